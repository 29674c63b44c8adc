//! What an endpoint works with.

use crate::console::Console;
use crate::http::{Refusal, Request, Result};
use crate::redis::Redis;
use crate::text::unescape;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;
use serde_json::{Map, Value};

pub struct Call<'a> {
    pub console: &'a Console,
    pub request: &'a Request,
    pub peer: SocketAddr,
    pub redis: Redis,
    /// This peer needs no password.
    pub open: bool,
    /// A login's cookie let the request in.
    pub logged_in: bool,
    /// From the query and from the body.
    parameters: Map<String, Value>,
}

fn bad(message: String) -> Refusal {
    Refusal::new(400, message)
}

impl<'a> Call<'a> {
    pub fn new(console: &'a Console, request: &'a Request, peer: SocketAddr, redis: Redis) -> Result<Self> {
        let parsed = if request.body.is_empty() { Ok(Map::new()) } else { serde_json::from_slice(&request.body) };
        let mut parameters = parsed.map_err(|error| bad(format!("the body is not a JSON object: {error}")))?;
        let query = form_urlencoded::parse(request.query.as_bytes());
        parameters.extend(query.map(|(name, value)| (name.into(), value.into())));
        Ok(Self { console, request, peer, open: redis.is_authenticated(), redis, logged_in: false, parameters })
    }

    pub fn has(&self, name: &str) -> bool {
        self.parameters.contains_key(name)
    }

    pub fn text(&self, name: &str) -> Result<String> {
        match self.parameters.get(name) {
            Some(Value::String(text)) => Ok(text.clone()),
            Some(Value::Number(number)) => Ok(number.to_string()),
            _ => Err(bad(format!("give {name}, as a string or a number"))),
        }
    }

    /// A parameter that is escaped text.
    pub fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        unescape(&self.text(name)?)
            .ok_or_else(|| bad(format!(r"in {name}, a backslash must start \\, \t, \n, \r or \xNN")))
    }

    /// 0 if it is absent.
    pub fn number(&self, name: &str) -> Result<u64> {
        let text = if self.has(name) { self.text(name)? } else { return Ok(0) };
        text.parse().map_err(|_| bad(format!("{name} must be a whole number")))
    }
}
