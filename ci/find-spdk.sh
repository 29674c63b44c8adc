#!/bin/bash
# Prints the folder of the SPDK to link, or nothing, and says on stderr which NVMe driver the image gets.
# SPDK_DIR names one; an empty SPDK_DIR means none; without it, pkg-config is asked.
set -euo pipefail

oldest=25

builtin_driver() {
  echo "NVMe driver: built-in ($1)" >&2
  exit 0
}

# One that was asked for by name must work, and one that was only found may be passed over.
unusable() {
  [ -n "${SPDK_DIR-}" ] || builtin_driver "the SPDK in $root $1"
  echo "ci/find-spdk.sh: SPDK_DIR is $root, which $1" >&2
  exit 1
}

if [ -n "${SPDK_DIR+set}" ]; then
  [ -n "$SPDK_DIR" ] || builtin_driver "SPDK_DIR is empty"
  root=$(realpath -m "$SPDK_DIR")
else
  flags=$(PKG_CONFIG_ALLOW_SYSTEM_CFLAGS=1 pkg-config --cflags-only-I spdk_nvme 2>/dev/null) ||
    builtin_driver "pkg-config finds no SPDK, and SPDK_DIR is not set"
  read -r include _ <<<"$flags"
  root=$(dirname "${include#-I}")
  root=${root%/build}
fi

[ -f "$root/include/spdk/version.h" ] || unusable "has no include/spdk/version.h"
version() {
  awk -v name="SPDK_VERSION_$1" '$1 == "#define" && $2 == name { print $3 }' "$root/include/spdk/version.h"
}
[ "$(version MAJOR)" -ge $oldest ] || unusable "is older than $oldest.01"
for folder in build/lib lib lib64 lib/x86_64-linux-gnu; do
  if [ -f "$root/$folder/libspdk_nvme.a" ]; then
    printf 'NVMe driver: SPDK %d.%02d, from %s\n' "$(version MAJOR)" "$(version MINOR)" "$root" >&2
    echo "$root"
    exit 0
  fi
done
unusable "has no static libspdk_nvme.a"
