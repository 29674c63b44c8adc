#!/bin/bash
# Makes pavo.qcow2 from build/pavo.img, in the directory $1. It is large enough to be a machine's only disk.
set -euo pipefail
qemu-img convert -f raw -O qcow2 "$(dirname "$0")/../build/pavo.img" "$1/pavo.qcow2"
qemu-img resize -q "$1/pavo.qcow2" 8G
