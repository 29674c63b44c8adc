#!/bin/bash
# Shows that the simulator can fail: removes each safeguard in turn, in a copy of the tree, and expects a failing seed.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=build/mutant
rm -rf "$copy/tree"
mkdir -p "$copy/tree"
tar --exclude=./.git --exclude=./build --exclude=./target --exclude=node_modules --exclude='*.vol' -c . |
  tar -x -C "$copy/tree"
export CARGO_TARGET_DIR=$PWD/$copy/target
cd "$copy/tree"
unset PAVO_SIM_CUTS PAVO_SEED
status=0

mutate() {
  local name=$1 file=kvstore/store/src/$2 original
  original=$(<"$file")
  if [[ $original != *"$3"* ]]; then
    echo "$name: $2 no longer has: $3"
    exit 1
  fi
  printf '%s\n' "${original/"$3"/"$4"}" >"$file"
  cargo test --locked -q -p pavo-store --test model the_store >../log 2>&1 || true
  if ! grep -m1 -o 'seed [0-9]* failed' ../log | sed "s/^/without $name: /"; then
    echo "without $name: NOT NOTICED"
    tail ../log
    status=1
  fi
  printf '%s\n' "$original" >"$file"
}

mutate "the log's flush" log/flusher.rs 'self.mapping.sync()?;' ''
mutate "the flush of a commit's data" engine/commit.rs 'store.mapping.sync().map_err(Error::ReadOnly)?;' ''
mutate "the first slot's flush" superblock.rs 'mapping.sync()?;' 'if slot != first { mapping.sync()?; }'
mutate "the second slot's flush" superblock.rs 'mapping.sync()?;' 'if slot == first { mapping.sync()?; }'
mutate "recovery's flush" open.rs 'mapping.sync()' 'Ok(())'
mutate "the collector's pointer check" write.rs 'write.is_void = is_collector;' 'let _ = is_collector;'
exit $status
