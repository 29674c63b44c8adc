//! Compiles the C part of the small libc, and tells other build scripts where the linker script and musl are.

use std::env;
use std::path::Path;

const DEBIAN_MUSL: &str = "/usr/lib/x86_64-linux-musl/libc.a";

fn main() {
    println!("cargo::rerun-if-env-changed=PAVO_MUSL_LIBC");
    println!("cargo::rerun-if-changed=src/libc/fortify.c");
    println!("cargo::rerun-if-changed=link.ld");
    let folder = env::var("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::metadata=linker_script={folder}/link.ld");
    if env::var_os("CARGO_CFG_PAVO_KERNEL").is_some() {
        let musl = env::var("PAVO_MUSL_LIBC").unwrap_or_else(|_| DEBIAN_MUSL.into());
        assert!(Path::new(&musl).is_file(), "{musl} was not found: install musl-dev, or set PAVO_MUSL_LIBC");
        println!("cargo::metadata=musl={musl}");
        cc::Build::new()
            .file("src/libc/fortify.c")
            .flag("-fno-builtin")
            .link_lib_modifier("+whole-archive")
            .compile("pavo_libc");
    }
}
