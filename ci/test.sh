#!/bin/bash
# Runs the Rust tests, then the tests on the booted image, and ends with one line that counts both.
# Arguments go to pytest.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

log=build/test.log
status=0
cargo test --locked --workspace --no-fail-fast 2>&1 | tee "$log" || status=1
# Tests spend a part of their time waiting, so one more runs than there are cores.
build/venv/bin/pytest --numprocesses=$(($(nproc) + 1)) --maxprocesses=5 --dist=worksteal "$@" 2>&1 | tee -a "$log" || status=1

count() {
  grep -E '^test result: |^=+ .* in [0-9.]+s.* =+$' "$log" | grep -oE "[0-9]+ ($1)" | awk '{n += $1} END {print n + 0}'
}

echo
grep '^SKIPPED' "$log"
[ $status = 0 ] && verdict=ok || verdict=FAILED
echo "test result: $verdict. $(count passed) passed; $(count 'failed|error') failed; $(count 'skipped|ignored') skipped"
exit $status
