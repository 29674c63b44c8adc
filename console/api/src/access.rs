//! Who may use the API: whoever the Redis port would let in.
//!
//! A login remembers its user and password and offers them again with every request, so changing the password ends every login.

use crate::http::{Refusal, Request, Result};
use crate::limits::{LOGIN_LIFETIME_SECONDS, LOGINS_MAX};
use crate::origin::split_host;
use crate::redis::Redis;
use crate::throttle::Throttle;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use core::net::IpAddr;
use core::time::Duration;
use pavo_api::sync::SpinLock;
use pavo_api::{Instant, runtime};

const TOKEN_BYTES: usize = 24;

#[derive(Clone)]
pub struct Credentials {
    user: Vec<u8>,
    password: Vec<u8>,
}

impl Credentials {
    /// An empty name is the default user's.
    pub fn new(user: &[u8], password: &[u8]) -> Self {
        Self { user: if user.is_empty() { b"default" } else { user }.into(), password: password.into() }
    }

    fn are_accepted_by(&self, redis: &mut Redis) -> bool {
        redis.authenticate(&self.user, &self.password)
    }
}

struct Login {
    token: String,
    credentials: Credentials,
    expires: Instant,
}

#[derive(Default)]
pub struct Access {
    /// Oldest first.
    logins: SpinLock<VecDeque<Login>>,
    throttle: SpinLock<Throttle>,
}

/// Takes the same time wherever the two differ.
fn same(a: &str, b: &str) -> bool {
    let difference = a.bytes().zip(b.bytes()).fold(0, |sum, (a, b)| core::hint::black_box(sum | (a ^ b)));
    a.len() == b.len() && difference == 0
}

/// Browsers share cookies among a host's ports, where several appliances may be.
fn cookie_name(request: &Request) -> String {
    format!("pavo{}", split_host(request.header("host").unwrap_or_default()).1)
}

fn set_cookie(request: &Request, token: &str, seconds: u64) -> String {
    let is_secure = request.header("origin").is_some_and(|origin| origin.starts_with("https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    format!("{}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}", cookie_name(request))
}

fn unauthorized(message: &str) -> Refusal {
    // A browser would answer a challenge of Basic with a dialog of its own.
    Refusal::new(401, message).with("WWW-Authenticate", "Bearer")
}

/// What an `Authorization` header has.
fn offered(header: &str) -> Option<Credentials> {
    let (scheme, credentials) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Credentials::new(b"", credentials.as_bytes()));
    }
    let pair = STANDARD.decode(credentials).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let mut parts = pair.splitn(2, |&byte| byte == b':');
    Some(Credentials::new(parts.next()?, parts.next()?))
}

impl Access {
    /// Authenticates `redis` as far as the request allows. Gives whether that took a login's cookie.
    pub fn admit(&self, request: &Request, peer: IpAddr, redis: &mut Redis) -> Result<bool> {
        let header = request.header("authorization").map(offered);
        // Where no password is needed, a caller may still choose to act as a user with fewer rights.
        let names_user = header.iter().flatten().any(|credentials| credentials.user != b"default");
        if redis.is_authenticated() && !names_user {
            return Ok(false);
        }
        if let Some(credentials) = header {
            let credentials = credentials.ok_or_else(|| unauthorized("use Bearer or Basic authorization"))?;
            return self.try_password(&credentials, peer, redis).map(|()| false);
        }
        let remembered = request.cookie(&cookie_name(request)).and_then(|token| {
            let (logins, now) = (self.logins.lock(), runtime().now());
            Some(logins.iter().find(|login| same(&login.token, token) && now < login.expires)?.credentials.clone())
        });
        if remembered.is_some_and(|credentials| credentials.are_accepted_by(redis)) {
            return Ok(true);
        }
        self.log_out(request);
        Err(unauthorized("log in, or send the password in an Authorization header"))
    }

    fn try_password(&self, credentials: &Credentials, peer: IpAddr, redis: &mut Redis) -> Result<()> {
        let attempt = self.throttle.lock().attempt(peer, runtime().now());
        if let Err(wait) = attempt {
            let seconds = wait.as_millis().div_ceil(1000).max(1);
            let message = format!("too many wrong passwords; try again in {seconds} s");
            return Err(Refusal::new(429, message).with("Retry-After", seconds));
        }
        if !credentials.are_accepted_by(redis) {
            return Err(unauthorized("wrong password"));
        }
        self.throttle.lock().succeeded(peer);
        Ok(())
    }

    /// Gives the value of a `Set-Cookie` header.
    pub fn log_in(
        &self,
        request: &Request,
        credentials: Credentials,
        peer: IpAddr,
        redis: &mut Redis,
    ) -> Result<String> {
        self.try_password(&credentials, peer, redis)?;
        let mut secret = [0; TOKEN_BYTES];
        runtime().fill_random(&mut secret);
        let token = URL_SAFE_NO_PAD.encode(secret);
        let cookie = set_cookie(request, &token, LOGIN_LIFETIME_SECONDS);
        let expires = runtime().now() + Duration::from_secs(LOGIN_LIFETIME_SECONDS);
        let mut logins = self.logins.lock();
        if logins.len() == LOGINS_MAX {
            logins.pop_front();
        }
        logins.push_back(Login { token, credentials, expires });
        Ok(cookie)
    }

    /// Gives the value of a `Set-Cookie` header.
    pub fn log_out(&self, request: &Request) -> String {
        if let Some(token) = request.cookie(&cookie_name(request)) {
            self.logins.lock().retain(|login| !same(&login.token, token));
        }
        set_cookie(request, "", 0)
    }
}
