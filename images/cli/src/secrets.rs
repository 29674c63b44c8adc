//! Keeps passwords out of `ps`, out of messages, and out of what may be a log.

use crate::log::{say, warn};
use anyhow::{Context, Result};
use clap::error::{ContextKind, ErrorKind};
use pavo_redis::settings::TABLE;
use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The field of `/proc/PID/stat` that has the address of the arguments, counted from the one after the program's name.
const ARG_START_FIELD: usize = 45;

fn secret_names() -> impl Iterator<Item = &'static str> {
    TABLE.iter().filter(|row| row.secret).flat_map(|row| row.names())
}

/// An argument as others may see it. That is never longer than the argument.
fn masked(argument: &[u8]) -> Vec<u8> {
    let setting = argument.strip_prefix(b"--set=").unwrap_or(argument);
    let name = setting.split(|&byte| byte == b'=').next().unwrap_or_default();
    let value_bytes = setting.len().saturating_sub(name.len() + 1);
    if value_bytes == 0 || !secret_names().any(|secret| secret.as_bytes().eq_ignore_ascii_case(name)) {
        return argument.into();
    }
    [&argument[..argument.len() - value_bytes], b"*"].concat()
}

/// Overwrites the values of secret settings in this process's arguments, which `ps` reads from its memory. Call it once
/// they have been parsed, since [`env::args`] is of no use afterwards.
pub fn hide_arguments() -> Result<()> {
    let joined = |form: fn(&[u8]) -> Vec<u8>| -> Vec<u8> {
        env::args_os().flat_map(|argument| form(argument.as_bytes()).into_iter().chain([0])).collect()
    };
    let (given, mut shown) = (joined(<[u8]>::to_vec), joined(masked));
    if given == shown {
        return Ok(());
    }
    shown.resize(given.len(), 0);
    let status = fs::read_to_string("/proc/self/stat")?;
    let field = status.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(ARG_START_FIELD));
    let start: u64 = field.context("/proc/self/stat is too short")?.parse()?;
    // A loader that was run by name has arguments of its own in front.
    let ahead = fs::read("/proc/self/cmdline")?.strip_suffix(&given[..]).context("the arguments have moved")?.len();
    Ok(File::options().write(true).open("/proc/self/mem")?.write_all_at(&shown, start + ahead as u64)?)
}

/// `--set requirepass two words` leaves words over, which clap would quote.
pub fn without_stray_word(error: clap::Error) -> clap::Error {
    let is_flag = error.get(ContextKind::InvalidArg).is_some_and(|word| word.to_string().starts_with("--"));
    let names = |argument: &OsStr, name: &str| argument.to_string_lossy().to_ascii_lowercase().contains(name);
    match secret_names().find(|name| env::args_os().any(|argument| names(&argument, name))) {
        Some(name) if error.kind() == ErrorKind::UnknownArgument && !is_flag => clap::Error::raw(
            ErrorKind::UnknownArgument,
            format!("an argument belongs to no flag; write --set {name}=VALUE, in quotes if it has spaces\n"),
        ),
        _ => error,
    }
}

/// Where the password goes that the guest makes up.
pub enum PasswordOutlet {
    Printed,
    File(PathBuf),
}

impl PasswordOutlet {
    /// A person reads a terminal, and a program that has started Pavo reads a pipe. But a container's log is a pipe too,
    /// which is why `is_exposed`, by `--bind`, matters. All else is taken for a log.
    pub fn choose(volume: &Path, is_exposed: bool) -> Self {
        let output = io::stdout().as_fd().try_clone_to_owned().and_then(|output| File::from(output).metadata());
        if io::stdout().is_terminal() || !is_exposed && output.is_ok_and(|output| output.file_type().is_fifo()) {
            Self::Printed
        } else {
            Self::File(volume.with_added_extension("password"))
        }
    }

    /// `line` is the guest's, which has the password in it.
    pub fn show(&self, line: &str, password: &str) {
        let Self::File(path) = self else { return crate::say(line) };
        let notice = "pavo: protected mode is on and no password is set";
        match write_password(path, password) {
            Ok(()) => say(format_args!("{notice}, so use the one in {path:?}")),
            Err(error) => warn(format_args!("{notice}; set requirepass, since {path:?} cannot be written: {error}")),
        }
    }
}

/// Makes the file anew, so that it has this mode whatever was there, and so that no link is followed.
fn write_password(path: &Path, password: &str) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    writeln!(File::options().write(true).create_new(true).mode(0o600).open(path)?, "{password}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_of_secrets_are_masked() {
        for (given, shown) in [
            ("requirepass=a=b c", "requirepass=*"),
            ("--set=MasterAuth=x", "--set=MasterAuth=*"),
            ("requirepass=", "requirepass="),
            ("requirepass", "requirepass"),
            ("masteruser=app", "masteruser=app"),
        ] {
            assert_eq!(masked(given.as_bytes()), shown.as_bytes());
        }
    }
}
