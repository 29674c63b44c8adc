//! Compiles the glue against the SPDK that `SPDK_DIR` names, and links its static libraries. Without one, nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LIBRARIES: [&str; 3] = ["spdk_nvme", "spdk_util", "spdk_log"];
/// In an installation, and in a source tree that has been built.
const LIBRARY_FOLDERS: [&str; 4] = ["build/lib", "lib", "lib64", "lib/x86_64-linux-gnu"];
const SOURCES: [&str; 3] = ["src/controller.c", "src/env.c", "src/posix.c"];

/// musl has these, but they would make a system call.
const SYSTEM_CALLS: &str = "close closelog epoll_create1 epoll_ctl epoll_wait eventfd freeaddrinfo freeifaddrs \
    getaddrinfo getifaddrs getpeername getsockname getsockopt ioctl mmap openlog read write";

fn symbols(filter: &str, archives: &[PathBuf]) -> BTreeSet<String> {
    let output = Command::new("nm").args(["-g", "--format=posix", filter]).args(archives).output().expect("run nm");
    assert!(output.status.success(), "nm cannot read {archives:?}");
    String::from_utf8_lossy(&output.stdout).lines().filter_map(|line| Some(line.split_once(' ')?.0.into())).collect()
}

/// SPDK's fabrics, tracing and hot-plug code refers to much that PCIe never calls. Each such name panics.
fn write_stubs(path: &Path, libraries: &[PathBuf], others: &[PathBuf]) {
    let defined = symbols("--defined-only", &[libraries, others].concat());
    let missing = symbols("--undefined-only", libraries);
    let names = missing.difference(&defined).map(String::as_str).filter(|&name| name != "_GLOBAL_OFFSET_TABLE_");
    let stub = |name| {
        format!(
            ".section .text.{name},\"ax\"\n.weak {name}\n{name}: lea 1f(%rip), %rdi\njmp pavo_spdk_never_called\n1: .asciz \"{name}\"\n"
        )
    };
    let stubs: String = names.chain(SYSTEM_CALLS.split_whitespace()).map(stub).collect();
    fs::write(path, stubs + ".section .note.GNU-stack,\"\"\n").expect("write the stubs");
}

/// The names of the `__NAME__` macros that the compiler defines for the architecture that SPDK was configured for.
fn extensions(root: &Path, mut compiler: Command) -> String {
    let config = fs::read_to_string(root.join("include/spdk/config.h")).expect("read spdk/config.h");
    let architecture = config.lines().find_map(|line| line.strip_prefix("#define SPDK_CONFIG_ARCH "));
    compiler.arg(format!("-march={}", architecture.unwrap_or("native").trim()));
    let output = compiler.args(["-dM", "-E", "-x", "c", "/dev/null"]).output().expect("run cc");
    assert!(output.status.success(), "cc does not know SPDK's architecture, {architecture:?}");
    let macros = String::from_utf8_lossy(&output.stdout);
    macros
        .lines()
        .filter_map(|line| line.strip_prefix("#define __")?.strip_suffix("__ 1"))
        .collect::<Vec<_>>()
        .join(" ")
}

fn main() {
    println!("cargo::rustc-check-cfg=cfg(pavo_spdk)");
    println!("cargo::rerun-if-env-changed=SPDK_DIR");
    println!("cargo::rerun-if-changed=src");
    let root =
        env::var_os("SPDK_DIR").filter(|root| !root.is_empty() && env::var_os("CARGO_CFG_PAVO_KERNEL").is_some());
    let Some(root) = root.map(PathBuf::from) else { return };
    let folder = LIBRARY_FOLDERS.iter().map(|folder| root.join(folder)).find(|it| it.join("libspdk_nvme.a").is_file());
    let folder = folder.unwrap_or_else(|| panic!("SPDK_DIR is {}, which has no libspdk_nvme.a", root.display()));
    let libraries = LIBRARIES.map(|name| folder.join(format!("lib{name}.a")));

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut build = cc::Build::new();
    println!("cargo::rustc-env=PAVO_SPDK_EXTENSIONS={}", extensions(&root, build.get_compiler().to_command()));
    let libgcc = build.get_compiler().to_command().arg("-print-libgcc-file-name").output().expect("run cc");
    let libgcc = PathBuf::from(String::from_utf8_lossy(&libgcc.stdout).trim());
    let musl = PathBuf::from(env::var_os("DEP_PAVO_X86_MUSL").expect("pavo-x86 names musl"));
    write_stubs(&out.join("stubs.s"), &libraries, &[musl, libgcc.clone()]);
    build.include(root.join("include")).files(SOURCES).file(out.join("stubs.s"));
    build.flag("-Wno-unused-parameter").define("_GNU_SOURCE", None).link_lib_modifier("+whole-archive");
    build.compile("pavo_spdk_glue");

    // Copies keep the system's library folder, and the C library in it, off the kernel's search path.
    for (name, path) in LIBRARIES.iter().zip(&libraries).chain([(&"gcc", &libgcc)]) {
        println!("cargo::rerun-if-changed={}", path.display());
        fs::write(out.join(format!("lib{name}.a")), fs::read(path).expect("read a library")).expect("copy a library");
        println!("cargo::rustc-link-lib=static={name}");
    }
    println!("cargo::rustc-cfg=pavo_spdk");
    println!("cargo::metadata=linked=1");
}
