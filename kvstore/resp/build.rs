//! Compiles the reader's callbacks against the installed hiredis, and links its static library.

use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=src/reader.c");
    let mut build = cc::Build::new();
    build.file("src/reader.c").flag("-fno-stack-protector").compile("pavo_reader");

    let found = build.get_compiler().to_command().arg("-print-file-name=libhiredis.a").output().expect("run cc");
    let library = PathBuf::from(String::from_utf8_lossy(&found.stdout).trim());
    assert!(library.is_file(), "libhiredis.a was not found: install libhiredis-dev");
    println!("cargo::rerun-if-changed={}", library.display());
    // A copy keeps the system's library folder, and the C library in it, off the kernel's search path.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    std::fs::copy(&library, out.join("libhiredis.a")).expect("copy libhiredis.a");
    println!("cargo::rustc-link-lib=static=hiredis");
}
