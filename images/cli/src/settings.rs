//! `--settings` and `--set`, on their way to the guest. The guest knows the settings and judges them; the host looks only
//! at those that bear on its own work. No message here repeats a word that may be a password.

use anyhow::{Context, Result, anyhow, bail, ensure};
use pavo_settings_file::{COMMAND_LINE, FILE_MAX_BYTES, FILE_NAME};
use std::ffi::OsString;
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Debug)]
struct Given {
    name: String,
    value: Vec<u8>,
    /// In the file of `--settings`.
    line: Option<usize>,
}

/// Those of the file, then the others in the order given. The last of a name wins.
#[derive(Debug, Default)]
pub struct Settings {
    given: Vec<Given>,
    path: PathBuf,
    /// The static address from `ip=`.
    pub address: Option<Ipv4Addr>,
    /// The device to erase, from `format=`.
    pub format: Option<String>,
}

impl Settings {
    pub fn read(file: Option<&Path>, arguments: &[OsString]) -> Result<Self> {
        let mut settings = Self::default();
        if let Some(path) = file {
            settings.add_file(path)?;
        }
        for (number, argument) in (1..).zip(arguments) {
            let is_of_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
            let bytes = argument.as_bytes();
            let (name @ [_, ..], [b'=', value @ ..]) = bytes.split_at(bytes.iter().take_while(is_of_name).count())
            else {
                bail!("--set number {number} is not NAME=VALUE");
            };
            settings.add(&String::from_utf8_lossy(name).to_ascii_lowercase(), value, None);
        }
        settings.note_own()?;
        Ok(settings)
    }

    /// The file may be a pipe, so it is read once and its length is not asked.
    fn add_file(&mut self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the settings {path:?}"))?;
        ensure!(bytes.len() <= FILE_MAX_BYTES, "the settings {path:?} are longer than {FILE_MAX_BYTES} bytes");
        self.path = path.into();
        let parsed = pavo_settings_file::parse(&bytes).map_err(|error| match error {
            pavo_settings_file::Error::Line(line, mistake) => anyhow!("{path:?} line {line}: {mistake}"),
            other => other.into(),
        })?;
        parsed.iter().for_each(|setting| self.add(&setting.name, setting.value.as_bytes(), Some(setting.line)));
        Ok(())
    }

    fn add(&mut self, name: &str, value: &[u8], line: Option<usize>) {
        self.given.retain(|earlier| earlier.name != name);
        self.given.push(Given { name: name.into(), value: value.into(), line });
    }

    fn note_own(&mut self) -> Result<()> {
        for Given { name, value, line } in &self.given {
            let place = line.map(|line| format!("{:?} line {line}: ", self.path)).unwrap_or_default();
            let text = String::from_utf8_lossy(value);
            match name.as_str() {
                "ip" if !["dhcp", "auto", "no"].iter().any(|word| word.eq_ignore_ascii_case(&text)) => {
                    let form = || format!("{place}ip is not ADDRESS/PREFIX, such as 192.168.1.20/24");
                    self.address = Some(address_with_prefix(&text).with_context(form)?);
                }
                "gateway" if text.parse::<Ipv4Addr>().is_err() => bail!("{place}gateway is not an IPv4 address"),
                "format" => self.format = Some(text.into()),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.given.iter().find(|given| given.name == name).map(|given| &given.value[..])
    }

    pub fn is(&self, name: &str, word: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case(word.as_bytes()))
    }

    /// `None` also for one that is no port, which the guest will refuse.
    pub fn port(&self, name: &str) -> Option<u16> {
        str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.add(name, value.as_bytes(), None);
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        if self.get(name).is_none() {
            self.add(name, value.as_bytes(), None);
        }
    }

    /// So that a replica can follow 127.0.0.1, and give its primary the port that others reach it on.
    pub fn describe_forwarding(&mut self, port: u16) {
        self.add("host-forward", format!("{}:{port}", crate::qemu::HOST_ADDRESS).as_bytes(), None);
    }

    /// The text of the disk's `pavo.txt`.
    pub fn file(&self) -> Result<String> {
        text_of(&self.given)
    }

    /// The same for a direct boot, where what is not from the file counts as a command line: it may hold any text, and
    /// its `format=` may erase a Pavo volume.
    pub fn module(&self) -> Result<String> {
        let (from_file, others) = self.given.split_at(self.given.partition_point(|given| given.line.is_some()));
        let words = Given { name: COMMAND_LINE.into(), value: command_line(others).into(), line: None };
        text_of(from_file.iter().chain([&words]))
    }

    /// The guest's refusal, with the user's name for the file if it blames a line of that.
    pub fn locate(&self, refusal: String) -> String {
        let mut places = self.given.iter().filter_map(|given| given.line).map(|line| format!(" line {line}: "));
        match refusal.strip_prefix(FILE_NAME).filter(|rest| places.any(|place| rest.starts_with(&place))) {
            Some(rest) => format!("{:?}{rest}", self.path),
            None => refusal,
        }
    }
}

/// A setting from the user's file keeps the number of its line, by which the guest names it.
fn text_of<'a>(settings: impl IntoIterator<Item = &'a Given>) -> Result<String> {
    let mut lines = Vec::new();
    for Given { name, value, line } in settings {
        lines.resize(line.map_or(lines.len(), |line| line - 1), "\n".into());
        let text = str::from_utf8(value).ok().and_then(|value| pavo_settings_file::line(name, value));
        lines.push(
            text.with_context(|| format!("the value of {name} is not one line of text, so it needs --boot direct"))?,
        );
    }
    Ok(lines.concat())
}

/// Space-separated `NAME=VALUE`, with `%XX` for each byte of a value that is not plainly visible.
fn command_line(settings: &[Given]) -> String {
    let word = |Given { name, value, .. }: &Given| {
        value.iter().fold(format!("{name}="), |mut word, &byte| {
            if byte.is_ascii_graphic() && byte != b'%' {
                word.push(byte.into());
            } else {
                write!(word, "%{byte:02X}").expect("a String takes any text");
            }
            word
        })
    };
    settings.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn address_with_prefix(text: &str) -> Option<Ipv4Addr> {
    let (address, prefix) = text.split_once('/')?;
    prefix.parse::<u8>().ok().filter(|&bits| bits <= 32).and(address.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &[&str]) -> Result<Settings> {
        Settings::read(None, &arguments.iter().map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn a_value_cannot_spill_into_another_setting() {
        let settings = parse(&["requirepass=a format=pavo\n100%é", "ip=10.0.2.9/24"]).unwrap();
        let module = "command-line=\"requirepass=a%20format=pavo%0A100%25%C3%A9 ip=10.0.2.9/24\"\r\n";
        assert_eq!(settings.module().unwrap(), module);
        assert_eq!(settings.address, Some(Ipv4Addr::new(10, 0, 2, 9)));
    }

    #[test]
    fn mistakes_are_refused_in_one_line_that_has_no_secret() {
        let secrets = ["secret", "requirepass secret", "requirepass:secret=", "ip=10.0.0.1/8 requirepass=secret"];
        let others = ["ip=10.0.0.1", "ip=10.0.0.1/33", "ip=a\nb/8", "gateway=router", "a\nb=1", "=1"];
        for argument in secrets.into_iter().chain(others) {
            let message = parse(&[argument]).unwrap_err().to_string();
            assert!(message.lines().count() == 1 && !message.contains("secret"), "{message}");
        }
    }
}
