//! `pavo`, the host command.

mod boot;
mod check;
mod export;
mod forwarding;
mod front;
mod growth;
mod guest;
mod import;
mod limits;
mod log;
mod offline;
mod options;
mod progress;
mod qemu;
mod repair;
mod run;
mod secrets;
mod service;
mod settings;
mod size;
mod source;
mod tap;
mod tls;
mod volume;

use clap::Parser;
use std::io::Write;
use std::process::ExitCode;

/// A storage appliance that speaks the Redis protocol and holds more data than it has memory
#[derive(Parser)]
#[command(name = "pavo", version)]
enum Command {
    /// Boot the appliance in QEMU and serve until Ctrl-C
    Run(options::RunOptions),
    /// Verify a volume without changing it; exit with 0 if it is whole, and 1 if not
    Check(check::CheckOptions),
    /// Give up what is damaged in a volume, and list it
    Repair(repair::RepairOptions),
    /// Add the keys of a Redis or Valkey dump, or of an append-only log, to a volume
    Import(import::ImportOptions),
    /// Write a volume's keys as a dump that Redis and Valkey load
    Export(export::ExportOptions),
}

fn main() -> ExitCode {
    let command = Command::try_parse().unwrap_or_else(|error| secrets::without_stray_word(error).exit());
    let report: fn(String) = if matches!(command, Command::Run(_)) { log::warn } else { warn };
    let outcome = match command {
        Command::Run(options) => run::run(&options),
        Command::Check(options) => check::check(&options),
        Command::Repair(options) => repair::repair(&options),
        Command::Import(options) => import::import(&options),
        Command::Export(options) => export::export(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(format!("pavo: error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Prints a line. Unlike `println!` it survives a closed pipe or terminal, which must not cut a shutdown short.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// As [`say`], on standard error.
fn warn(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
