# make          build/pavo (the host command, with the kernel inside), build/pavo.elf and build/pavo.img
# make run      boot on ./pavo.vol; ARGS goes to `pavo run`
# make test     the linters and every test; ARGS goes to pytest
# make soak     the long variants of the tests, then the short ones on 2 and 4 cores; ARGS goes to pytest
# make bench    Pavo beside its peers; ARGS goes to the benchmark (try ARGS=--help)
# make lint     the linters alone
# make install  copy into PREFIX, which is /usr/local unless given
# make dist     a Debian package and a qcow2 image, in build/
#
# Each target first installs what it needs and the machine lacks.

export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin

PREFIX ?= /usr/local
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
TRIPLE := x86_64-unknown-linux-gnu
# These keep the kernel under 4 MiB, with SPDK too. What every command runs is inlined by its own attributes.
SMALL_CODE := -inlinedefault-threshold=90 -inline-cold-callsite-threshold=0 -unroll-runtime=false
KERNEL_CODE := -C relocation-model=static -C relro-level=off $(SMALL_CODE:%=-C llvm-args=%)
KERNEL_CARGO := RUSTFLAGS="--cfg pavo_kernel $(KERNEL_CODE)" cargo
KERNEL_FLAGS := --locked -p pavo-appliance --profile kernel --target $(TRIPLE)
CLI_FLAGS := --release -p pavo-cli
CLI_DIR := release
VENV := build/venv/bin

.PHONY: all run test soak bench lint install dist clean kernel-and-needs needs-build needs-run needs-test needs-bench needs-dist
.NOTPARALLEL:
.DELETE_ON_ERROR:

all: build/pavo

# Cargo knows what is out of date. The kernel is replaced only when it differs, since all the rest follows from it.
build/pavo.elf: needs-build
	@mkdir -p build
	spdk=$$(ci/find-spdk.sh) && SPDK_DIR=$$spdk $(KERNEL_CARGO) build $(KERNEL_FLAGS)
	@cargo run --locked --quiet --release -p pavo-pack -- $(TARGET_DIR)/$(TRIPLE)/kernel/pavo-appliance $@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

build/NOTICES.txt: build/pavo.elf Cargo.lock console/web/package-lock.json packaging/notices.py
	spdk=$$(ci/find-spdk.sh 2>/dev/null) && SPDK_DIR=$$spdk packaging/notices.py >$@

build/pavo.img: build/pavo.elf build/NOTICES.txt ci/disk-image.sh $(wildcard buildroot-config/board/pavo/* buildroot-config/configs/*)
	ci/disk-image.sh

build/pavo: build/pavo.img needs-build
	PAVO_BUILD="$(CURDIR)/build" cargo build --locked $(CLI_FLAGS)
	@install -s $(TARGET_DIR)/$(CLI_DIR)/pavo $@

run: needs-run all
	@exec build/pavo run $(ARGS)

# The host command is built with the Rust tests here, which saves compiling the store and the server once more.
test: CLI_FLAGS := --workspace --bins --tests
test: CLI_DIR := debug
test: kernel-and-needs lint all
	@PAVO_BUILD="$(CURDIR)/build" ci/test.sh $(ARGS)

# On a fresh machine the one mostly waits for downloads, and the other ends on a single core.
kernel-and-needs: needs-build
	@ci/install.sh test & $(MAKE) build/pavo.elf; built=$$?; wait $$! && exit $$built

soak: needs-test all build/pavo-hosted
	PAVO_SIM_CUTS=1000000 cargo test --locked -p pavo-sim -p pavo-store
	PAVO_SIM_HISTORIES=10000 cargo test --locked --release -p pavo-cluster
	ci/mutate.sh
	ci/go-programs.sh
	@$(VENV)/pytest --soak $(ARGS)
	@$(VENV)/pytest --cpus 2 $(ARGS)
	@$(VENV)/pytest --cpus 4 $(ARGS)

build/pavo-hosted: needs-build
	@mkdir -p build
	cargo build --locked --profile native -p pavo-hosted
	@install -s $(TARGET_DIR)/native/pavo-hosted $@

# The benchmark builds its native driver in a namespace with no network.
bench: needs-bench all build/pavo-hosted
	@cargo fetch --locked --quiet --target $(TRIPLE)
	@PYTHONPATH=tests python3 -m bench $(ARGS)

lint: needs-test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	spdk=$$(ci/find-spdk.sh) && SPDK_DIR=$$spdk $(KERNEL_CARGO) clippy $(KERNEL_FLAGS) -- -D warnings
	npm --prefix console/web run --silent lint
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy
	shellcheck .ci/run $(wildcard ci/*.sh packaging/debian/p* tests/*/*.sh buildroot-config/board/*/*.sh)

install: all
	install -D -t "$(DESTDIR)$(PREFIX)/bin" build/pavo
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/pavo" build/pavo.img build/pavo.elf
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/pavo" build/NOTICES.txt $(wildcard README.md CHANGELOG.md CONTRIBUTING.md docs/*.md docs/*.png docs/*.svg docs/*.json)

dist: needs-dist all
	ci/package.sh build
	ci/qcow2.sh build

clean:
	rm -rf build $(TARGET_DIR) console/web/node_modules

needs-build needs-run needs-test needs-bench needs-dist:
	@ci/install.sh $(@:needs-%=%)
