#!/bin/bash
# Puts the Tcl tests of Redis 8.0 in build/redis-8.0-tests, from Debian 13's source package. It needs no root, and leaves
# apt's own lists alone. DEBIAN_MIRROR names the archive, if apt on this machine does not use Debian's.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$PWD/build/redis-8.0-tests
[ -d "$target" ] && exit 0

# shellcheck disable=SC2016 # These are apt's placeholders.
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$' || true)}
if [ -z "$mirror" ]; then
  echo "ci/redis-tests.sh: apt knows no Debian archive; name one in DEBIAN_MIRROR, and install debian-archive-keyring" >&2
  exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial unpacked
echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
  -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
echo "Fetching the tests of Redis 8.0"
"${apt[@]}" update
"${apt[@]}" source --download-only redis >/dev/null
tar -xf redis_8.0.*.orig.tar.* -C unpacked --strip-components=1 --wildcards --no-wildcards-match-slash '*/tests'
mkdir -p "$(dirname "$target")"
mv unpacked "$target"
