//! Links the image as a kernel: no system libraries, Pavo's layout, and musl for the pure functions that C code calls.

use std::{env, fs};

fn main() {
    println!("cargo::rustc-check-cfg=cfg(pavo_spdk)");
    if env::var_os("CARGO_CFG_PAVO_KERNEL").is_none() {
        return;
    }
    if env::var_os("DEP_PAVO_SPDK_LINKED").is_some() {
        println!("cargo::rustc-cfg=pavo_spdk");
    }
    let script = env::var("DEP_PAVO_X86_LINKER_SCRIPT").expect("pavo-x86 names its linker script");
    let musl = env::var("DEP_PAVO_X86_MUSL").expect("pavo-x86 names musl");
    // The libc crate asks for these, and the system's would take the place of musl.
    let empty_libraries = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    for name in ["c", "m", "rt", "pthread"] {
        fs::write(format!("{empty_libraries}/lib{name}.a"), "!<arch>\n").expect("OUT_DIR can be written");
    }
    println!("cargo::rustc-link-search=native={empty_libraries}");
    let layout = "-Wl,--build-id=none,-z,norelro,--no-eh-frame-hdr,--icf=all,-O2";
    for argument in ["-nostdlib", "-static", "-no-pie", layout, "-T", &script, &musl] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
