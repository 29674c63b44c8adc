#!/bin/sh
# Makes pavo.img in the directory $1, which holds pavo.elf and both builds of
# GRUB. GRUB's boot sector comes from the system whose root is $TARGET_DIR.
set -eu

board=$(dirname "$0")
images=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cp "$TARGET_DIR/lib/grub/i386-pc/boot.img" "$board/grub.cfg" "$images"
# Windows's line endings, which every editor shows properly.
sed 's/$/\r/' "$board/pavo.txt" >"$images/pavo.txt"

# GRUB refuses a file with a section of relocations, though the kernel applies
# its own. A loader needs no sections, so this copy's count of them is zeroed.
cp "$images/pavo.elf" "$images/pavo-grub.elf"
dd if=/dev/zero of="$images/pavo-grub.elf" bs=1 seek=60 count=4 conv=notrunc status=none

mkdir "$scratch/root"
genimage --loglevel 0 --config "$board/genimage.cfg" \
    --rootpath "$scratch/root" --tmppath "$scratch/tmp" \
    --inputpath "$images" --outputpath "$images"
