//! Copies the kernel and the disk image from the directory that `PAVO_BUILD` names to where the crate embeds them.
//! Without it, empty files stand in, so that the workspace builds with plain `cargo`, and `pavo run` refuses.

use std::path::Path;
use std::{env, fs};

fn read(name: &str) -> Vec<u8> {
    let Some(directory) = env::var_os("PAVO_BUILD") else { return Vec::new() };
    let path = Path::new(&directory).join(name);
    println!("cargo::rerun-if-changed={}", path.display());
    fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"))
}

fn main() {
    println!("cargo::rerun-if-env-changed=PAVO_BUILD");
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let write = |name, bytes: &[u8]| fs::write(Path::new(&out).join(name), bytes).expect("OUT_DIR is writable");
    write("pavo.elf", &read("pavo.elf"));

    // Most of the disk is the zeros at its end.
    let disk = read("pavo.img");
    write("pavo.img", &disk[..disk.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]);
    write("pavo.img.len", disk.len().to_string().as_bytes());
}
