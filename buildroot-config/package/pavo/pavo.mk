################################################################################
#
# pavo
#
################################################################################

PAVO_SITE = $(BR2_EXTERNAL_PAVO_PATH)/..
PAVO_SITE_METHOD = local
PAVO_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS = \
	--exclude=/build --exclude=/target --exclude=node_modules --exclude='*.vol'
PAVO_DEPENDENCIES = hiredis host-nodejs host-rustc
PAVO_INSTALL_TARGET = NO
PAVO_INSTALL_IMAGES = YES

# The kernel has no operating system under it. It takes only the ABI from this
# triple, whose precompiled core library comes with the host's Rust.
PAVO_TRIPLE = x86_64-unknown-linux-gnu

PAVO_CARGO_ENV = \
	$(PKG_COMMON_CARGO_ENV) \
	RUSTFLAGS="--cfg pavo_kernel -C relocation-model=static -C relro-level=off -C llvm-args=-inlinedefault-threshold=90 \
		-C llvm-args=-inline-cold-callsite-threshold=0 -C llvm-args=-unroll-runtime=false" \
	CC_x86_64_unknown_linux_gnu="$(TARGET_CC)" \
	PAVO_MUSL_LIBC="$(STAGING_DIR)/lib/libc.a"

define PAVO_BUILD_CMDS
	cd $(@D) && $(TARGET_MAKE_ENV) $(PAVO_CARGO_ENV) \
		cargo build --locked -p pavo-appliance --profile kernel --target $(PAVO_TRIPLE)
endef

define PAVO_INSTALL_IMAGES_CMDS
	$(TARGET_OBJCOPY) --strip-all \
		$(@D)/target/$(PAVO_TRIPLE)/kernel/pavo-appliance $(BINARIES_DIR)/pavo.elf
endef

$(eval $(generic-package))
