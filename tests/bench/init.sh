#!/bin/busybox sh
# shellcheck shell=dash
# The peer's whole user space: brings up the devices, and becomes the one program that is measured.
# The kernel's command line sets $role, $address and $memory_mib, and gives the fault program its arguments.
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
for module in /modules/*; do insmod "$module"; done
until [ -e /dev/nvme0n1 ]; do sleep 0.01; done
echo 1 >/proc/sys/vm/overcommit_memory
echo never >/sys/kernel/mm/transparent_hugepage/enabled
ip address add "${address:?}" dev eth0
ip link set eth0 up

# Random reads would take minutes to fill the page cache, and until then would find less in it than they could.
fill_page_cache() {
  local file
  for file in "$@"; do
    dd if="$file" of=/dev/null bs=256K count=$((${memory_mib:?} * 3 / $#)) 2>/dev/null
  done
}

enter_volume() {
  mount -t ext4 -o noatime /dev/nvme0n1 /volume
  cd /volume
  for directory in dev proc sys; do mount --bind "/$directory" "$directory"; done
  cp /server.conf .
}

case "${role:?}" in
faults) exec /faults /dev/nvme0n1 "$@" ;;
hosted)
  # A device's cache lasts only while something has it open.
  exec 3</dev/nvme0n1
  fill_page_cache /dev/nvme0n1
  exec /pavo-hosted --volume /dev/nvme0n1 --memory "${memory_mib}M" --bind "${address%/*}" --set protected-mode=no
  ;;
kvrocks)
  enter_volume
  fill_page_cache data/db/*.sst
  exec chroot . ./kvrocks -c /server.conf
  ;;
redis)
  enter_volume
  exec chroot . ./*-server /server.conf
  ;;
esac
