#!/bin/busybox sh
# shellcheck shell=dash
# The peer's whole user space: mounts the volume, brings up the network, and becomes the server on the volume.
# The kernel's command line sets $address.
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs none /dev
for module in /modules/*; do insmod "$module"; done
until [ -e /dev/nvme0n1 ]; do sleep 0.01; done
mount -t ext4 -o noatime /dev/nvme0n1 /volume
mount -t proc none /volume/proc
mount -t sysfs none /volume/sys
mount -t devtmpfs none /volume/dev
echo 1 >/volume/proc/sys/vm/overcommit_memory
echo never >/volume/sys/kernel/mm/transparent_hugepage/enabled
ip address add "${address:?}" dev eth0
ip link set eth0 up
cd /volume
[ ! -e kvrocks ] || exec chroot . ./kvrocks -c /server.conf
exec chroot . ./*-server /server.conf
