//! The bootable image. Without `--cfg pavo_kernel` only its settings are compiled, for their tests.

#![cfg_attr(pavo_kernel, no_std, no_main)]

extern crate alloc;

#[cfg(pavo_kernel)]
mod candidate;
#[cfg(pavo_kernel)]
mod fault_rate;
#[cfg(pavo_kernel)]
mod files;
#[cfg(pavo_kernel)]
mod host;
#[cfg(pavo_kernel)]
mod network;
#[cfg(pavo_kernel)]
mod probe;
#[cfg(pavo_kernel)]
mod run;
#[cfg(any(pavo_kernel, test))]
#[cfg_attr(test, expect(dead_code))]
mod settings;
#[cfg(pavo_kernel)]
mod storage;
#[cfg(pavo_kernel)]
mod time;
#[cfg(pavo_kernel)]
mod watch;

#[cfg(not(pavo_kernel))]
fn main() -> std::process::ExitCode {
    eprintln!("pavo-appliance is a kernel: build it with `make`, and boot it with `pavo run`");
    std::process::ExitCode::FAILURE
}
