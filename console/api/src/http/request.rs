//! A request, and its parsing.

use super::{Refusal, Result};
use crate::limits::{BODY_MAX_BYTES, HEAD_MAX_BYTES, HEADERS_MAX};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

/// Headers on which checks rest. A second copy could mean one thing here and another to a proxy.
const SINGLE_HEADERS: [&str; 4] = ["host", "origin", "content-length", "authorization"];

pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: Vec<u8>,
    pub keep_alive: bool,
    /// Names are in lower case.
    headers: Vec<(String, String)>,
}

impl Request {
    /// The request at the front of `bytes` and its length, or `None` if more must come.
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>> {
        let too_large =
            || Refusal::new(431, format!("headers are limited to {HEADERS_MAX} and {HEAD_MAX_BYTES} bytes"));
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut head = httparse::Request::new(&mut headers);
        let head_bytes = match head.parse(&bytes[..bytes.len().min(HEAD_MAX_BYTES)]) {
            Ok(httparse::Status::Complete(head_bytes)) => head_bytes,
            Ok(httparse::Status::Partial) if bytes.len() < HEAD_MAX_BYTES => return Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
            Err(error) => return Err(Refusal::new(400, format!("this is not an HTTP/1 request: {error}"))),
        };
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let owned = |header: &httparse::Header<'_>| {
            (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).trim().into())
        };
        let mut request = Self {
            method: head.method.unwrap_or_default().into(),
            path: path.into(),
            query: query.into(),
            body: Vec::new(),
            keep_alive: false,
            headers: head.headers.iter().map(owned).collect(),
        };
        if let Some(name) = SINGLE_HEADERS.iter().find(|name| request.values(name).count() > 1) {
            return Err(Refusal::new(400, format!("the request has more than one {name} header")));
        }
        request.keep_alive = head.version == Some(1) && !request.lists("connection", "close");
        let end = head_bytes + request.body_bytes()?;
        Ok(bytes.get(head_bytes..end).map(|body| (Self { body: body.into(), ..request }, end)))
    }

    fn body_bytes(&self) -> Result<usize> {
        if self.header("transfer-encoding").is_some() {
            return Err(Refusal::new(411, "send a Content-Length; chunked requests are not accepted"));
        }
        match self.header("content-length") {
            None => Ok(0),
            Some(text) if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) => {
                Err(Refusal::new(400, "Content-Length is not a number"))
            }
            Some(text) => (text.parse().ok().filter(|&bytes| bytes <= BODY_MAX_BYTES))
                .ok_or_else(|| Refusal::new(413, format!("a body is limited to {BODY_MAX_BYTES} bytes"))),
        }
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.iter().filter(move |header| header.0 == name).map(|header| header.1.as_str())
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.values(name).next()
    }

    /// Whether a header that is a list has `token` in it, with or without parameters.
    pub fn lists(&self, name: &str, token: &str) -> bool {
        let mut items = self.values(name).flat_map(|value| value.split(','));
        items.any(|item| item.split(';').next().is_some_and(|item| item.trim().eq_ignore_ascii_case(token)))
    }

    pub fn cookie(&self, name: &str) -> Option<&str> {
        let mut pairs = self.values("cookie").flat_map(|value| value.split(';'));
        pairs.find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_whole_only_at_its_last_byte() {
        let bytes = b"PUT /api/rules?a=1 HTTP/1.1\r\nCOOKIE: xa=1; a=2\r\nContent-Length: 2\r\n\r\n{}GET /";
        let end = bytes.len() - 5;
        assert!((0..end).all(|cut| Request::parse(&bytes[..cut]).is_ok_and(|parsed| parsed.is_none())));
        let (request, length) = Request::parse(bytes).unwrap().unwrap();
        assert_eq!((length, &*request.path, &*request.query, &*request.body), (end, "/api/rules", "a=1", &b"{}"[..]));
        assert!(request.keep_alive && request.cookie("a") == Some("2"));
    }

    #[test]
    fn a_fuzzed_request_is_refused_or_judged_alike_whatever_follows_it() {
        const SAMPLE: &[u8] = b"PUT /api/rules?a=%41 HTTP/1.1\r\nHost: [::1]:80\r\nOrigin: http://[::1]:80\r\n\
            Cookie: a=1; b=2\r\nConnection: keep-alive, close;q=1\r\nContent-Length: 2\r\n\r\n{}";
        const PIECES: [&[u8]; 8] =
            [b"\r\n", b"\n", b":", b" ", b"]", b"\xc3", b"\xe2\x80\xa8", b"99999999999999999999"];
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let mut bytes = SAMPLE.to_vec();
            for _ in 0..rng.u8(1..4) {
                let at = rng.usize(..bytes.len());
                match rng.u8(..3) {
                    0 => bytes[at] = rng.u8(..),
                    1 => drop(bytes.drain(at..bytes.len().min(at + rng.usize(1..9)))),
                    _ => drop(bytes.splice(at..at, PIECES[rng.usize(..PIECES.len())].iter().copied())),
                }
            }
            let Ok(Some((request, length))) = Request::parse(&bytes) else { continue };
            let _ = (crate::origin::check_host(&request, |_| false), crate::origin::check_origin(&request));
            assert!(request.cookie("b").is_none_or(|value| !value.contains(['\r', '\n', ';'])));
            assert!(matches!(Request::parse(&bytes[..length - 1]), Ok(None)));
            let (again, same_length) = Request::parse(&[&bytes[..length], SAMPLE].concat()).unwrap().unwrap();
            assert_eq!((again.path, again.body, same_length), (request.path, request.body, length));
            accepted += 1;
        }
        assert!(accepted > 10_000);
    }

    #[test]
    fn what_is_ambiguous_or_too_large_is_refused_before_its_body_comes() {
        let (long, many) = (format!("A: {}", "a".repeat(HEAD_MAX_BYTES)), ["A: a"; HEADERS_MAX + 1].join("\r\n"));
        for (headers, status) in [
            ("Content-Length: 16385", 413),
            ("Content-Length: 99999999999999999999999", 413),
            ("Content-Length: +1", 400),
            ("Content-Length: 1\r\nContent-Length: 2", 400),
            ("Host: a\r\nhost: b", 400),
            ("Transfer-Encoding: chunked", 411),
            ("no colon", 400),
            (&long, 431),
            (&many, 431),
        ] {
            let parsed = Request::parse(format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes());
            assert_eq!(parsed.err().map(|refusal| refusal.status), Some(status), "{headers:.40}");
        }
    }
}
