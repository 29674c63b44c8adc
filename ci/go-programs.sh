#!/bin/bash
# Lints and builds the tests' programs in Go, into build/go. Debian 12's Go is too old for them, so a machine with no Go
# of its own gets conda-forge's. With neither, the tests that need them are skipped.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$PWD/build
export PATH=$PATH:$build/tools/go/bin CGO_ENABLED=0
if ! command -v go >/dev/null; then
  if ! command -v micromamba >/dev/null; then
    echo "No Go and no micromamba, so the tests with go-redis and Porcupine are skipped"
    exit 0
  fi
  micromamba create -qy -p "$build/tools/go" -c conda-forge 'go-nocgo>=1.26'
fi
cd tests/cluster/go
gofmt -d .
go vet ./...
go build -o "$build/go/" ./...
