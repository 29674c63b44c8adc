//! The boot settings: those in the disk's settings file, then those on the command line, which win.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use pavo_settings_file::{COMMAND_LINE, FILE_NAME};
use percent_encoding::percent_decode;

pub struct Setting {
    pub name: String,
    pub value: String,
    /// In the settings file.
    line: Option<usize>,
}

impl Setting {
    pub fn is_from_file(&self) -> bool {
        self.line.is_some()
    }

    /// The message for a problem with this setting, which says where it was written.
    pub fn refuse(&self, problem: impl Display) -> String {
        match self.line {
            Some(line) => format!("{FILE_NAME} line {line}: {problem}"),
            None => format!("{problem}"),
        }
    }
}

/// The image takes out the settings that are its own. The rest are the server's.
pub struct BootSettings(Vec<Setting>);

impl BootSettings {
    pub fn parse(file: &[u8], command_line: &[u8]) -> Result<Self, String> {
        let from_file = pavo_settings_file::parse(file).map_err(|error| format!("{error}"))?.into_iter();
        let mut settings =
            Self(from_file.map(|it| Setting { name: it.name, value: it.value, line: Some(it.line) }).collect());
        if let Some(words) = settings.take(COMMAND_LINE) {
            settings.add_words(words.value.as_bytes())?;
        }
        settings.add_words(command_line)?;
        Ok(settings)
    }

    fn add_words(&mut self, command_line: &[u8]) -> Result<(), String> {
        for (number, word) in (1..).zip(command_line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())) {
            let decode = |text| percent_decode(text).decode_utf8().ok().map(String::from);
            let equals = word.iter().position(|&byte| byte == b'=').filter(|&at| at > 0);
            // The word may be a password, so the message does not repeat it.
            let (name, value) = equals
                .and_then(|at| Some((decode(&word[..at])?.to_ascii_lowercase(), decode(&word[at + 1..])?)))
                .ok_or_else(|| format!("word {number} of the command line is not NAME=VALUE in UTF-8"))?;
            self.0.retain(|earlier| earlier.name != name);
            self.0.push(Setting { name, value, line: None });
        }
        Ok(())
    }

    pub fn take(&mut self, name: &str) -> Option<Setting> {
        Some(self.0.remove(self.0.iter().position(|setting| setting.name == name)?))
    }

    /// `expected` describes the values that `parse` accepts.
    pub fn take_as<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(setting) = self.take(name) else { return Ok(None) };
        parse(&setting.value).map(Some).ok_or_else(|| setting.refuse(format_args!("{name} must be {expected}")))
    }

    /// For a setting that is `no` unless it is given.
    pub fn take_yes(&mut self, name: &str) -> Result<bool, String> {
        let parse = |value: &str| matches!(value, "yes" | "no").then(|| value == "yes");
        Ok(self.take_as(name, "yes or no", parse)? == Some(true))
    }

    pub fn into_rest(self) -> Vec<Setting> {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_decoded_and_wins() {
        let mut settings = BootSettings::parse(b"port=1\r\nip = x\r\n", b" PORT=2  requirepass=a%20b=%25 ").unwrap();
        assert_eq!(settings.take("port").unwrap().value, "2");
        assert_eq!(settings.take("requirepass").unwrap().value, "a b=%");
        assert!(settings.take("port").is_none());
        let refused = settings.take_as("ip", "a number", |value| value.parse::<u8>().ok());
        assert_eq!(refused, Err("pavo.txt line 2: ip must be a number".into()));
    }

    #[test]
    fn a_bad_word_is_named_by_its_place() {
        for line in [&b"a=1 secret"[..], b"a=1 =2", b"a=1 b=%ff"] {
            let error = BootSettings::parse(b"", line).err().unwrap();
            assert_eq!(error, "word 2 of the command line is not NAME=VALUE in UTF-8");
        }
    }
}
