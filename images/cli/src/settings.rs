//! `--set`, on its way to the guest. The guest knows the settings and judges them; the host looks only at those that
//! bear on its own work.

use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::fmt::Write;
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;

/// Settings in the order given. The last of a name wins.
#[derive(Debug, Default)]
pub struct Settings {
    pairs: Vec<(String, Vec<u8>)>,
    /// The static address from `ip=`.
    pub address: Option<Ipv4Addr>,
    /// The guest's own port, from `port=`.
    pub port: Option<u16>,
    /// The same from `console-port=`, where 0 turns the console off.
    pub console_port: Option<u16>,
    /// The device to erase, from `format=`.
    pub format: Option<String>,
}

impl Settings {
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut settings = Self::default();
        for argument in arguments {
            let bytes = argument.as_bytes();
            let Some(equals) = bytes.iter().position(|&byte| byte == b'=') else {
                bail!("--set {argument:?} has no value; write --set NAME=VALUE");
            };
            let (name, value) = (String::from_utf8_lossy(&bytes[..equals]).to_ascii_lowercase(), &bytes[equals + 1..]);
            let is_name =
                !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            ensure!(is_name, "unknown setting {name:?}; write --set NAME=VALUE");
            let text = String::from_utf8_lossy(value);
            match name.as_str() {
                "ip" if !["dhcp", "auto", "no"].iter().any(|word| word.eq_ignore_ascii_case(&text)) => {
                    let form = || format!("ip={text:?} is not ADDRESS/PREFIX, such as 192.168.1.20/24");
                    settings.address = Some(address_with_prefix(&text).with_context(form)?);
                }
                "gateway" if text.parse::<Ipv4Addr>().is_err() => bail!("gateway={text:?} is not an IPv4 address"),
                "port" => settings.port = text.parse().ok().filter(|&port| port != 0),
                "format" => settings.format = Some(text.into()),
                "console-port" => settings.console_port = text.parse().ok(),
                _ => {}
            }
            settings.pairs.retain(|(earlier, _)| *earlier != name);
            settings.pairs.push((name, value.to_vec()));
        }
        Ok(settings)
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        if self.pairs.iter().all(|(given, _)| given != name) {
            self.pairs.push((name.into(), value.into()));
        }
    }

    /// So that a replica can follow 127.0.0.1, and give its primary the port that others reach it on.
    pub fn describe_forwarding(&mut self, port: u16) {
        self.pairs.retain(|(name, _)| name != "host-forward");
        self.pairs.push(("host-forward".into(), format!("{}:{port}", crate::qemu::HOST_ADDRESS).into()));
    }

    /// The text of `pavo.txt`.
    pub fn file(&self) -> Result<String> {
        let line = |(name, value): &(String, Vec<u8>)| {
            let line = str::from_utf8(value).ok().and_then(|value| pavo_settings_file::line(name, value));
            line.with_context(|| format!("the value of {name} is not one line of text, so it needs --boot direct"))
        };
        self.pairs.iter().map(line).collect()
    }

    /// Space-separated `NAME=VALUE`, with `%XX` for each byte of a value that is not plainly visible.
    pub fn command_line(&self) -> String {
        let word = |(name, value): &(String, Vec<u8>)| {
            value.iter().fold(format!("{name}="), |mut word, &byte| {
                if byte.is_ascii_graphic() && byte != b'%' {
                    word.push(byte.into());
                } else {
                    write!(word, "%{byte:02X}").expect("a String takes any text");
                }
                word
            })
        };
        self.pairs.iter().map(word).collect::<Vec<_>>().join(" ")
    }
}

fn address_with_prefix(text: &str) -> Option<Ipv4Addr> {
    let (address, prefix) = text.split_once('/')?;
    prefix.parse::<u8>().ok().filter(|&bits| bits <= 32).and(address.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &[&str]) -> Result<Settings> {
        Settings::parse(&arguments.iter().map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn a_value_cannot_spill_into_another_setting() {
        let settings = parse(&["requirepass=a format=pavo\n100%é", "ip=10.0.2.9/24"]).unwrap();
        assert_eq!(settings.command_line(), "requirepass=a%20format=pavo%0A100%25%C3%A9 ip=10.0.2.9/24");
        assert_eq!(settings.address, Some(Ipv4Addr::new(10, 0, 2, 9)));
    }

    #[test]
    fn mistakes_are_refused_in_one_line() {
        for argument in ["appendfsync", "ip=10.0.0.1", "ip=10.0.0.1/33", "ip=a\nb/8", "gateway=router", "a\nb=1", "=1"]
        {
            let message = parse(&[argument]).unwrap_err().to_string();
            assert_eq!(message.lines().count(), 1, "{message}");
        }
    }
}
