//! Keeps other sites' pages out, with or without a password.
//!
//! A page can reach the console in two ways. It can make its own DNS name point here, and so share an origin with the
//! console; the `Host` check stops that. Or it can send from its own origin; the `Origin` check stops that.

use crate::http::{Refusal, Request, Result};
use alloc::format;
use core::net::{Ipv4Addr, Ipv6Addr};

/// The name and the port, which may be empty, of a `Host` header.
pub fn split_host(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit())).unwrap_or((host, ""))
}

/// Whether DNS has no say in where `name` leads.
fn is_literal(name: &str) -> bool {
    let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<Ipv4Addr>().is_ok()
        || bracketed.is_some_and(|name| name.parse::<Ipv6Addr>().is_ok())
}

/// `is_listed` says whether the operator has given the console a DNS name.
pub fn check_host(request: &Request, is_listed: impl FnOnce(&str) -> bool) -> Result<()> {
    let host = request.header("host").ok_or_else(|| Refusal::new(400, "the request has no Host header"))?;
    let (name, _) = split_host(host);
    if is_literal(name) || is_listed(name) {
        return Ok(());
    }
    Err(Refusal::new(403, format!("use the console's IP address, or add {name} to the setting console-hosts")))
}

pub fn check_origin(request: &Request) -> Result<()> {
    let is_own = |origin: &str| {
        // A proxy in front may have added TLS.
        let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        authority.zip(request.header("host")).is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
    };
    // A plain GET has no Origin, and another port of this host is the same site to a cookie.
    let fetched_by_other = request.header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    if fetched_by_other || !request.header("origin").is_none_or(is_own) {
        return Err(Refusal::new(403, "another site's page may not use the console"));
    }
    // A form cannot send this type, and a script must ask first.
    if !request.body.is_empty() && !request.lists("content-type", "application/json") {
        return Err(Refusal::new(415, "a body needs Content-Type: application/json"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(headers: &str) -> Request {
        Request::parse(format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n{{}}").as_bytes()).unwrap().unwrap().0
    }

    #[test]
    fn a_host_is_an_address_or_a_listed_name() {
        let allows = |host| check_host(&request(&format!("Host: {host}")), |name| name == "pavo.test").is_ok();
        assert!(
            ["10.0.0.2", "127.0.0.1:8080", "[::1]:80", "[::1]", "LocalHost:1", "pavo.test:8080"].map(allows)
                == [true; 6]
        );
        assert!(
            ["", "evil.test", "127.0.0.1.evil.test", "localhost.evil.test:80", "localhost:a"].map(allows) == [false; 5]
        );
        assert!(check_host(&request("A: b"), |_| true).is_err());
    }

    #[test]
    fn an_origin_is_the_console_s_own_or_absent() {
        let allows = |header| check_origin(&request(&format!("Host: localhost:8080\r\n{header}"))).is_ok();
        assert!(allows("A: b") && allows("Origin: http://localhost:8080") && allows("Sec-Fetch-Site: none"));
        assert!(allows("Content-Length: 2\r\nContent-Type: application/json; charset=utf-8"));
        for header in [
            "Origin: null",
            "Origin: http://localhost:3000",
            "Origin: http://localhost:8080.evil.test",
            "Sec-Fetch-Site: same-site",
            "Content-Length: 2\r\nContent-Type: text/plain",
            "Content-Length: 2\r\nContent-Type: text/plain; application/json",
        ] {
            assert!(!allows(header), "{header}");
        }
    }
}
