#!/bin/bash
# Shows that the simulator can fail: removes each safeguard in turn, in a copy of the tree, and expects a test to fail.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=build/mutant
rm -rf "$copy/tree"
mkdir -p "$copy/tree"
tar --exclude=./.git --exclude=./build --exclude=./target --exclude=node_modules --exclude='*.vol' -c . |
  tar -x -C "$copy/tree"
export CARGO_TARGET_DIR=$PWD/$copy/target
cd "$copy/tree"
unset PAVO_SIM_CUTS PAVO_SIM_HISTORIES PAVO_SEED
status=0

mutate() {
  local name=$1 crate=${crate:-store} file original
  file=kvstore/$crate/src/$2
  original=$(<"$file")
  if [[ $original != *"$3"* ]]; then
    echo "$name: $2 no longer has: $3"
    exit 1
  fi
  printf '%s\n' "${original/"$3"/"$4"}" >"$file"
  cargo test --locked -q -p "pavo-$crate" --tests "${5:-the_store}" >../log 2>&1 || true
  if ! grep -m1 -oE '^---- \S+' ../log | sed "s/^/without $name: /"; then
    echo "without $name: NOT NOTICED"
    tail ../log
    status=1
  fi
  printf '%s\n' "$original" >"$file"
}

mutate "the log's flush" flusher.rs 'self.mapping.sync()?;' ''
mutate "the flush of a commit's data" engine/commit.rs 'store.mapping.sync().map_err(Error::ReadOnly)?;' ''
mutate "the first slot's flush" superblock.rs 'mapping.sync()?;' 'if slot != first { mapping.sync()?; }'
mutate "the second slot's flush" superblock.rs 'mapping.sync()?;' 'if slot == first { mapping.sync()?; }'
mutate "recovery's flush" open.rs 'mapping.sync()' 'Ok(())'
mutate "the collector's pointer check" write.rs 'is_collector && now != write.old;' 'false;' gives_way
mutate "the collector's check of hunks" write.rs '&& now != write.old;' '&& now.pointer != write.old.pointer;' gives_way
mutate "a patch's check of its base" batch.rs ' && self.writes[patch.write].old == patch.old' '' base_has_moved
mutate "a salvage's check of patches" log/record.rs 'from.u32()? == last.check()' 'from.u32().is_some()' a_salvage
mutate "the witness" flusher.rs 'witnesses_owed.max(1)' 'witnesses_owed' damaged_log
mutate "a lookup's look at the gaps" version.rs 'gap.depth <= depth && gap.covers(key)' 'gap.depth == Depth::TOP' damage_gives
PAVO_SIM_CUTS=1 mutate "a compaction's look at the gaps" engine/compaction.rs '!is_over_gap &&' '' damage_gives
mutate "the removal of entries in doubt" engine/repair.rs 'if is_in_doubt || record' 'if record' damage_gives
mutate "a place's edition" places.rs ' && slot.edition.load(Relaxed) == edition' ''
mutate "a rollback's new filters" engine/admin.rs 'version.recent = Recent::default();' ''
mutate "the rescue" engine/schedule.rs 'survey.stuck > 0' 'false' damaged_bodies
elect() { crate=cluster PAVO_SIM_HISTORIES=2000 mutate "$1" election.rs "$2" "$3" no_acknowledged; }
elect "the siblings' consent" ' && candidacy.consents.len() >= needed.1' ''
elect "a sibling's look at the candidate's offset" '&& header.offset >= self.my_offset()' ''
exit $status
