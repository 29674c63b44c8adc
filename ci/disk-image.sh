#!/bin/bash
# Makes build/pavo.img from build/pavo.elf as Buildroot would, from the same files, but with this machine's GRUB.
set -euo pipefail
cd "$(dirname "$0")/.."

setting() {
  sed -n "s/^BR2_TARGET_GRUB2_$1=\"\(.*\)\"\$/\1/p" buildroot-config/configs/pavo_defconfig
}

images=build/images
rm -rf $images
mkdir -p $images/efi-part/EFI/BOOT
cp build/pavo.elf $images
read -ra modules < <(setting BUILTIN_MODULES_PC)
grub-mkimage -O i386-pc -o $images/grub.img -p "($(setting BOOT_PARTITION))/boot/grub" "${modules[@]}"
read -ra modules < <(setting BUILTIN_MODULES_EFI)
grub-mkimage -O x86_64-efi -o $images/efi-part/EFI/BOOT/bootx64.efi -p /EFI/BOOT "${modules[@]}"
TARGET_DIR=/usr buildroot-config/board/pavo/post-image.sh $images
mcopy -i $images/pavo.img@@1M build/NOTICES.txt ::
mv $images/pavo.img build/pavo.img
rm -r $images
