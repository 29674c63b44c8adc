#!/bin/bash
# Packs what `make` has built as a Debian package, in the directory $1.
set -euo pipefail
destination=$(realpath "$1")
cd "$(dirname "$0")/.."

umask 022
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
make --silent --assume-old=all install DESTDIR="$root" PREFIX=/usr
install -D -m 644 -t "$root/usr/lib/systemd/system" packaging/pavo.service
install -D -m 644 packaging/pavo.default "$root/etc/default/pavo"
# postinst lets the service's group read it.
install -D -m 600 -t "$root/etc/pavo" packaging/pavo.conf

libc=$(objdump -T build/pavo | grep -oP 'GLIBC_\K[\d.]+' | sort --version-sort | tail -1)
install -D -t "$root/DEBIAN" packaging/debian/p*
install -m 644 -t "$root/DEBIAN" packaging/debian/conffiles
cat >"$root/DEBIAN/control" <<CONTROL
Package: pavo
Version: $(build/pavo --version | cut -d' ' -f2)
Architecture: amd64
Maintainer: The Pavo developers
Section: database
Priority: optional
Installed-Size: $(du -sk --apparent-size "$root" | cut -f1)
Depends: adduser, libc6 (>= $libc), libgcc-s1, qemu-system-x86
Recommends: ovmf, redis-tools
Description: storage appliance that speaks the Redis protocol
 Pavo is a unikernel that keeps far more data on NVMe than it has memory.
 This package has the pavo command, which boots it in QEMU and checks its
 volumes, a systemd unit, and a disk image for BIOS and UEFI machines.
CONTROL
dpkg-deb --root-owner-group --build "$root" "$destination"
