//! Replies read back, for callers in the same address space: scripts, the console and tests.

use alloc::string::String;
use alloc::vec::Vec;
use pavo_decimal::parse_integer;

/// One element of a reply. An aggregate's elements follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Status(&'a [u8]),
    Error(&'a [u8]),
    Integer(i64),
    Bulk(&'a [u8]),
    /// Starts with its format, such as `txt:`.
    Verbatim(&'a [u8]),
    Double(&'a [u8]),
    BigNumber(&'a [u8]),
    Boolean(bool),
    Null,
    /// RESP2's `$-1` and `*-1`.
    Missing,
    Array(usize),
    /// Counted in pairs.
    Map(usize),
    Set(usize),
    Push(usize),
}

impl<'a> Token<'a> {
    /// Takes a token off the front of `bytes`, or gives `None` if they do not start with a whole one.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (&kind, rest) = bytes.split_first()?;
        let (line, rest) = rest.split_at(rest.iter().position(|&byte| byte == b'\r')?);
        let mut rest = rest.get(2..)?;
        let count = || usize::try_from(parse_integer(line)?).ok();
        let token = match kind {
            b'+' => Self::Status(line),
            b'-' => Self::Error(line),
            b':' => Self::Integer(parse_integer(line)?),
            b',' => Self::Double(line),
            b'(' => Self::BigNumber(line),
            b'#' => Self::Boolean(line == b"t"),
            b'_' => Self::Null,
            b'$' | b'*' if line == b"-1" => Self::Missing,
            b'$' | b'=' => {
                let (body, after) = rest.split_at_checked(count()?)?;
                rest = after.get(2..)?;
                if kind == b'$' { Self::Bulk(body) } else { Self::Verbatim(body) }
            }
            b'*' => Self::Array(count()?),
            b'%' => Self::Map(count()?),
            b'~' => Self::Set(count()?),
            b'>' => Self::Push(count()?),
            _ => return None,
        };
        *bytes = rest;
        Some(token)
    }
}

/// A whole reply. Sets and pushes are arrays; verbatim text and numbers that are not integers are bulks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    Null,
    Array(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl Value {
    /// Takes a reply off the front of `bytes`. It recurses, so it is for replies that this server wrote.
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(match Token::take(bytes)? {
            Token::Status(text) => Self::Status(String::from_utf8_lossy(text).into()),
            Token::Error(text) => Self::Error(String::from_utf8_lossy(text).into()),
            Token::Integer(number) => Self::Integer(number),
            Token::Boolean(truth) => Self::Integer(truth.into()),
            Token::Bulk(body) | Token::Double(body) | Token::BigNumber(body) => Self::Bulk(body.into()),
            Token::Verbatim(body) => Self::Bulk(body.get(4..)?.into()),
            Token::Null | Token::Missing => Self::Null,
            Token::Array(count) | Token::Set(count) | Token::Push(count) => {
                Self::Array((0..count).map(|_| Self::take(bytes)).collect::<Option<_>>()?)
            }
            Token::Map(pairs) => {
                Self::Map((0..pairs).map(|_| Some((Self::take(bytes)?, Self::take(bytes)?))).collect::<Option<_>>()?)
            }
        })
    }
}
