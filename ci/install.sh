#!/bin/bash
# Installs what a Makefile target needs and this machine lacks: Debian packages, as root or through sudo, and for
# the tests a Python environment in build/venv.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each need is a Debian package, then the program or file that shows it is there, however it was installed.
build=(gcc:cc binutils:objcopy libc6-dev:/usr/include/stdio.h libhiredis-dev:/usr/include/hiredis/read.h
  musl-dev:/usr/lib/x86_64-linux-musl/libc.a grub-common:grub-mkimage grub-pc-bin:/usr/lib/grub/i386-pc/boot.img
  grub-efi-amd64-bin:/usr/lib/grub/x86_64-efi/kernel.img genimage:genimage mtools:mcopy dosfstools:mkdosfs
  nodejs:node npm:npm python3:python3)
run=(qemu-system-x86:"${PAVO_QEMU:-qemu-system-x86_64}" redis-tools:redis-cli)
peers=(openssl:openssl redis-server:redis-server iproute2:ip util-linux:unshare e2fsprogs:mke2fs)
test=(prometheus-redis-exporter:prometheus-redis-exporter tcl:tclsh shellcheck:shellcheck dnsmasq-base:dnsmasq
  procps:ps ovmf:/usr/share/ovmf/OVMF.fd chromium:chromium
  nutcracker:nutcracker fdisk:sfdisk iputils-ping:ping adduser:adduser
  # A machine that lacks it runs another init. Without systemd-sysv that stays so, and so no unit is started.
  systemd:systemd-analyze)
dist=(qemu-utils:qemu-img)
bench=(busybox-static:busybox cpio:cpio liblmdb-dev:/usr/include/lmdb.h
  libjemalloc2:/usr/lib/x86_64-linux-gnu/libjemalloc.so.2)

fail() {
  echo "ci/install.sh: $*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    fail "there is no sudo; run this as root, then try again: $*"
  fi
}

install_packages() {
  [ $# -gt 0 ] || return 0
  command -v apt-get >/dev/null || fail "install the equivalents of these Debian packages, then try again: $*"
  echo "Installing $*"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=120 "$@" >/dev/null
}

install_missing() {
  local need missing=()
  for need in "$@"; do
    [ -e "${need#*:}" ] || command -v "${need#*:}" >/dev/null || missing+=("${need%%:*}")
  done
  install_packages "${missing[@]}"
  # Debian starts the servers that it has just installed, one on the port that Pavo wants. Only the programs are needed.
  for need in redis-server prometheus-redis-exporter nutcracker; do
    if [[ " ${missing[*]} " = *" $need "* && -d /run/systemd/system ]]; then
      as_root systemctl disable --now "$need"
    fi
  done
}

check_rust() {
  local oldest=1.95 found
  command -v cargo >/dev/null || fail "Rust is missing; install it with rustup (https://rustup.rs)"
  found=$(rustc --version | cut -d' ' -f2)
  printf '%s\n' "$oldest" "$found" | sort --check=quiet --version-sort ||
    fail "Rust $found is too old; install $oldest or newer with rustup (https://rustup.rs)"
}

install_linters() {
  { cargo fmt --version && cargo clippy --version; } &>/dev/null || rustup component add rustfmt clippy
}

install_venv() {
  cmp -s ci/requirements.txt build/venv/requirements.txt && return
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python3 -m venv --clear build/venv
  build/venv/bin/pip install --quiet --disable-pip-version-check --requirement ci/requirements.txt
  cp ci/requirements.txt build/venv/
}

install_node_clients() {
  local folder=tests/compat/node
  [ "$folder/node_modules" -nt "$folder/package-lock.json" ] ||
    npm ci --prefix "$folder" --silent --no-audit --no-fund --ignore-scripts --omit=optional
}

# Installing its package would start a Prometheus server, so only the one program is unpacked.
install_promtool() {
  if [ -x build/tools/promtool ] || command -v promtool >/dev/null; then return; fi
  mkdir -p build/tools
  (
    cd build/tools
    apt-get download -qq prometheus 2>/dev/null || { as_root apt-get update -qq && apt-get download -qq prometheus; }
    dpkg-deb --fsys-tarfile prometheus_*.deb | tar --extract --strip-components=3 ./usr/bin/promtool
    rm prometheus_*.deb
  )
}

# Other releases, which Pavo must follow, whose dumps must import, and which the benchmark runs natively.
# Without micromamba, those tests are skipped.
install_other_peers() {
  command -v micromamba >/dev/null || return 0
  [ -x build/peers/redis/bin/redis-server ] ||
    micromamba create -qy -p "$PWD/build/peers/redis" -c conda-forge 'redis-server>=8,<9' || true
  [ -x build/peers/valkey/bin/valkey-server ] ||
    micromamba create -qy -p "$PWD/build/peers/valkey" -c conda-forge 'valkey-server>=9,<10' || true
  [ -x build/peers/redis-6/bin/redis-server ] ||
    micromamba create -qy -p "$PWD/build/peers/redis-6" -c conda-forge 'redis-server>=6.2,<7' || true
}

# Debian builds RocksDB with its assertions on, so the benchmark runs a release build.
install_release_rocksdb() {
  command -v micromamba >/dev/null || return 0
  [ -e build/peers/rocksdb/lib/librocksdb.so ] ||
    micromamba create -qy -p "$PWD/build/peers/rocksdb" -c conda-forge 'rocksdb>=11,<12' || true
}

case "${1-}" in
build)
  check_rust
  install_missing "${build[@]}"
  ;;
run) install_missing "${build[@]}" "${run[@]}" ;;
dist) install_missing "${dist[@]}" ;;
bench)
  install_missing "${build[@]}" "${run[@]}" "${peers[@]}" "${bench[@]}"
  install_other_peers
  install_release_rocksdb
  ;;
test)
  check_rust
  install_missing "${build[@]}" "${run[@]}" "${peers[@]}" "${test[@]}" "${dist[@]}"
  install_linters
  install_promtool
  ci/newer-qemu.sh || echo "No newer QEMU, so the tests of igb are skipped"
  install_other_peers
  install_venv
  install_node_clients
  ci/redis-tests.sh
  ;;
*) fail "usage: ci/install.sh build|run|test|bench|dist" ;;
esac
