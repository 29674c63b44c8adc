#!/bin/bash
# Puts the Tcl tests of Redis 7.0.15 in build/redis-tests, from the distribution's source package. It needs no root, and
# leaves apt's own lists alone.
set -euo pipefail
cd "$(dirname "$0")/.."

version=7.0.15
target=$PWD/build/redis-tests
[ -d "$target" ] && exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial sources unpacked
for file in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
  [ -f "$file" ] && sed -E 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file" >"sources/$(basename "$file")"
done
apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$work/sources"
  -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
echo "Fetching the tests of Redis $version"
"${apt[@]}" update
"${apt[@]}" source --download-only redis >/dev/null
if [ ! -f "redis_$version.orig.tar.gz" ]; then
  echo "ci/redis-tests.sh: this distribution's Redis is not $version; copy that release's tests folder into $target" >&2
  exit 1
fi
tar -xf "redis_$version.orig.tar.gz" -C unpacked --strip-components=1 "redis-$version/tests"
mkdir -p "$(dirname "$target")"
mv unpacked "$target"
