//! `pavo.txt`, the settings file on the boot disk.
//!
//! A line is `NAME=VALUE`, blank, or a comment that starts with `#`. Spaces around a name or a value do not count. A
//! value in double quotes is what stands between them, with no escapes. People edit the file on any system, so it may
//! have any line ending, and be UTF-8, or UTF-16 with a byte-order mark.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

pub const FILE_NAME: &str = "pavo.txt";
pub const FILE_MAX_BYTES: usize = 64 << 10;
/// The setting whose value counts as the start of the kernel's command line. `pavo run` has `--set` travel in it, since
/// every user of the host can see what QEMU is given as a command line.
pub const COMMAND_LINE: &str = "command-line";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Counted from 1.
    pub line: usize,
    /// In lower case.
    pub name: String,
    pub value: String,
}

/// No message repeats a value, which may be a password and would go to the screen.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{FILE_NAME} has {0} bytes, and may have {FILE_MAX_BYTES}")]
    TooLong(usize),
    #[error("{FILE_NAME} line {0}: {1}")]
    Line(usize, Mistake),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mistake {
    #[error("this is not UTF-8 text; save the file as UTF-8")]
    Encoding,
    #[error("write NAME=VALUE, or start the line with # to make it a comment")]
    Form,
    #[error("the value's quotes do not match; put one straight double quote at each end, or none")]
    Quotes,
    #[error("a comment needs a line of its own; if the # is part of the value, put the value in double quotes")]
    Comment,
    #[error("{0} was already set on line {1}; remove one of the two")]
    Repeated(String, usize),
}

pub fn parse(file: &[u8]) -> Result<Vec<Setting>, Error> {
    if file.len() > FILE_MAX_BYTES {
        return Err(Error::TooLong(file.len()));
    }
    let mut settings: Vec<Setting> = Vec::new();
    for (line, text) in (1..).zip(decode(file).replace("\r\n", "\n").split(['\n', '\r'])) {
        let Some((name, value)) = parse_line(text).map_err(|mistake| Error::Line(line, mistake))? else { continue };
        let name = name.to_ascii_lowercase();
        if let Some(earlier) = settings.iter().find(|earlier| earlier.name == name) {
            return Err(Error::Line(line, Mistake::Repeated(name, earlier.line)));
        }
        settings.push(Setting { line, name, value: value.into() });
    }
    Ok(settings)
}

/// The line that [`parse`] reads as this setting, if there is one: a value cannot hold a control character.
pub fn line(name: &str, value: &str) -> Option<String> {
    let text = format!("{name}=\"{value}\"");
    (parse_line(&text) == Ok(Some((name, value))) && !text.contains(['\n', '\r'])).then(|| text + "\r\n")
}

/// What cannot be decoded becomes U+FFFD, so that it harms no comment and can be blamed on its line.
fn decode(file: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match file {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(file).into(),
    }
}

fn parse_line(text: &str) -> Result<Option<(&str, &str)>, Mistake> {
    let text = trim(text);
    if text.is_empty() || text.starts_with('#') && !text.contains('\0') {
        return Ok(None);
    }
    if text.contains(|c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && c != '\t') {
        return Err(Mistake::Encoding);
    }
    let (name, value) = text.split_once('=').map(|(name, value)| (trim(name), trim(value))).ok_or(Mistake::Form)?;
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(Mistake::Form);
    }
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => Ok(Some((name, quoted))),
        // To guess here would set a password other than the one that its writer means.
        None if value.split_whitespace().any(|word| word.starts_with('#')) => Err(Mistake::Comment),
        None if value.starts_with(['"', '\'', '“', '„', '‘']) => Err(Mistake::Quotes),
        None => Ok(Some((name, value))),
    }
}

/// Besides spaces, drops what editors add unseen: a byte-order mark, a zero-width space, DOS's end of file.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::string::ToString;

    const FILE: &str = "# Café\nip=10.0.0.2/24\n\nrequirepass=é=a#b 100%\n";

    #[test]
    fn every_way_to_save_a_file_reads_the_same() {
        let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let files: [Vec<u8>; 8] = [
            FILE.into(),
            FILE.trim_end().into(),
            FILE.replace('\n', "\r").into(),
            FILE.replace('\n', " \t\n\u{a0} ").replace("ip=", "IP = ").into(),
            format!("{FILE}\u{1a}").into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            windows.into(),
        ];
        let setting = |line, name: &str, value: &str| Setting { line, name: name.into(), value: value.into() };
        for file in files {
            assert_eq!(
                parse(&file).unwrap(),
                [setting(2, "ip", "10.0.0.2/24"), setting(4, "requirepass", "é=a#b 100%")]
            );
        }
    }

    #[test]
    fn a_comment_may_be_in_any_code_page() {
        assert_eq!(parse(b"# Caf\xe9\nport=1").unwrap()[0].value, "1");
    }

    #[test]
    fn a_mistake_is_blamed_on_its_line_and_keeps_the_value_off_the_screen() {
        let cases: [(&[u8], Mistake); 10] = [
            (b"requirepass secret", Mistake::Form),
            (b"requirepass secret=", Mistake::Form),
            (b"=secret", Mistake::Form),
            (b"requirepass=secret\xe9", Mistake::Encoding),
            (b"#\0 \0", Mistake::Encoding),
            (b"requirepass=\"secret", Mistake::Quotes),
            ("requirepass=“secret”".as_bytes(), Mistake::Quotes),
            (b"requirepass=secret # mine", Mistake::Comment),
            (b"requirepass=\"secret\" # mine", Mistake::Comment),
            (b"Port=secret", Mistake::Repeated("port".into(), 1)),
        ];
        for (text, mistake) in cases {
            let error = parse(&[b"port=1\r\n\r\n", text].concat()).unwrap_err();
            assert!(!error.to_string().contains("secret"));
            assert_eq!(error, Error::Line(3, mistake));
        }
        assert_eq!(parse(&[b'\n'; FILE_MAX_BYTES + 1]), Err(Error::TooLong(FILE_MAX_BYTES + 1)));
    }

    #[test]
    fn a_written_line_reads_back() {
        for value in ["", " a ", "\"", "\"a\" # b", "é\t%41"] {
            assert_eq!(parse(line("name", value).unwrap().as_bytes()).unwrap()[0].value, value);
        }
        for value in ["a\nformat=pavo", "a\r", "\0"] {
            assert_eq!(line("name", value), None);
        }
    }
}
