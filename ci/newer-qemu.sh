#!/bin/bash
# Unpacks the QEMU of Debian's backports as build/tools/newer-qemu, for the tests of devices that an older one lacks.
# It installs nothing, and changes none of apt's settings.
set -euo pipefail
tools=$(realpath "$(dirname "$0")/..")/build/tools
[ ! -x "$tools/newer-qemu" ] || exit 0

release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # apt fills this in.
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
mkdir -p "$scratch"/{lists,cache/archives}/partial "$tools/qemu"
for suite in "$release" "$release-backports"; do
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
done >"$scratch/sources"
apt=(apt-get -qq -o "Dir::Etc::sourcelist=$scratch/sources" -o Dir::Etc::sourceparts=- -o Debug::NoLocking=yes
  -o "Dir::State::lists=$scratch/lists" -o "Dir::Cache=$scratch/cache")
"${apt[@]}" update
"${apt[@]}" install --download-only --reinstall --no-install-recommends -t "$release-backports" qemu-system-x86
for package in "$scratch"/cache/archives/*.deb; do
  dpkg-deb --extract "$package" "$tools/qemu"
done

cat >"$tools/newer-qemu" <<'WRAPPER'
#!/bin/sh
usr=$(dirname "$(realpath "$0")")/qemu/usr
LD_LIBRARY_PATH=$usr/lib/x86_64-linux-gnu exec "$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" -L "$usr/share/seabios" \
  -L /usr/share/seabios "$@"
WRAPPER
chmod +x "$tools/newer-qemu"
