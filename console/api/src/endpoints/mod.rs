//! Every path, and what a request must pass to reach it.

mod activity;
mod cache;
mod call;
mod cluster;
mod keys;
mod page;
mod replication;
mod settings;
mod status;
mod storage;

use crate::access::Credentials;
use crate::console::Console;
use crate::http::{Refusal, Request, Response, Result};
use crate::info::Info;
use crate::redis::Redis;
use crate::{assets, metrics, origin};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use call::Call;
use core::net::SocketAddr;
use pavo_redis::settings::Id;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
enum Handler {
    Json(fn(&mut Call<'_>) -> Result<Value>),
    Raw(fn(&mut Call<'_>) -> Result<Response>),
    /// Needs no password.
    Public(fn(&mut Call<'_>) -> Result<Response>),
}

use Handler::{Json, Public, Raw};

const ROUTES: &[(&str, &str, Handler)] = &[
    ("POST", "/api/login", Public(log_in)),
    ("POST", "/api/logout", Public(log_out)),
    ("GET", "/metrics", Raw(scrape)),
    ("GET", "/api/session", Json(status::session)),
    ("GET", "/api/stats", Json(status::stats)),
    ("GET", "/api/history", Json(status::history)),
    ("GET", "/api/cache", Json(cache::show)),
    ("PUT", "/api/rules", Json(cache::set_rule)),
    ("DELETE", "/api/rules", Json(cache::remove_rule)),
    ("GET", "/api/storage", Json(storage::show)),
    ("POST", "/api/snapshots", Json(storage::create_snapshot)),
    ("DELETE", "/api/snapshots", Json(storage::drop_snapshot)),
    ("POST", "/api/snapshots/rollback", Json(storage::roll_back)),
    ("POST", "/api/scrub", Json(storage::scrub)),
    ("POST", "/api/repair", Json(storage::repair)),
    ("GET", "/api/replication", Json(replication::show)),
    ("GET", "/api/cluster", Json(cluster::show)),
    ("GET", "/api/backup", Raw(replication::backup)),
    ("POST", "/api/backup/check", Json(replication::check_backup)),
    ("GET", "/api/keys", Json(keys::list)),
    ("GET", "/api/key", Json(keys::show)),
    ("GET", "/api/settings", Json(settings::list)),
    ("PUT", "/api/settings", Json(settings::change)),
    ("POST", "/api/settings/save", Json(settings::save)),
    ("GET", "/api/clients", Json(activity::clients)),
    ("DELETE", "/api/clients", Json(activity::disconnect)),
    ("DELETE", "/api/script", Json(activity::kill_script)),
    ("GET", "/api/slowlog", Json(activity::slow_log)),
    ("DELETE", "/api/slowlog", Json(activity::clear_slow_log)),
    ("GET", "/api/log", Json(activity::system_log)),
];

/// These paths read the server directly, so each asks for the right to a command that would show as much. The log may
/// hold the generated password.
const RIGHTS: &[(&str, &[&str])] = &[
    ("/metrics", &["INFO"]),
    ("/api/stats", &["INFO"]),
    ("/api/replication", &["INFO"]),
    ("/api/history", &["INFO"]),
    ("/api/storage", &["INFO"]),
    ("/api/cache", &["PAVO.PRIORITY", "LIST"]),
    ("/api/settings", &["CONFIG", "GET", "*"]),
    ("/api/log", &["CONFIG", "SET", "requirepass", ""]),
    ("/api/backup", &["SYNC"]),
    ("/api/backup/check", &["SYNC"]),
];

fn require_right(call: &Call<'_>) -> Result<()> {
    let Some((_, words)) = RIGHTS.iter().find(|(path, _)| *path == call.request.path) else { return Ok(()) };
    if call.redis.may(&words.iter().map(|word| word.as_bytes()).collect::<Vec<_>>()) {
        return Ok(());
    }
    Err(Refusal::new(403, format!("this needs the right to run {}", words[..words.len().min(2)].join(" "))))
}

fn route(request: &Request) -> Result<Handler> {
    let method = if request.method == "HEAD" { "GET" } else { &request.method };
    let routes = ROUTES.iter().filter(|route| route.1 == request.path);
    if let Some(route) = routes.clone().find(|route| route.0 == method) {
        return Ok(route.2);
    }
    match routes.map(|route| route.0).collect::<Vec<_>>().join(", ") {
        allowed if allowed.is_empty() => Err(Refusal::new(404, "there is no such path")),
        allowed => Err(Refusal::new(405, format!("this path takes {allowed}")).with("Allow", allowed)),
    }
}

pub fn answer(console: &Console, request: &Request, peer: SocketAddr) -> Result<Response> {
    // These tell nothing private, and load balancers ask under any name.
    match &*request.path {
        "/healthz" => return Ok(status::health(&console.server)),
        "/readyz" => return Ok(status::readiness(&console.server)),
        _ => {}
    }
    origin::check_host(request, |name| {
        let settings = console.server.settings();
        let mut listed = settings.text(Id::ConsoleHosts).split(u8::is_ascii_whitespace);
        !name.is_empty() && listed.any(|listed| listed.eq_ignore_ascii_case(name.as_bytes()))
    })?;
    // Another site may link to the page.
    if let Some(asset) = assets::serve(request) {
        return asset;
    }
    let handler = route(request)?;
    origin::check_origin(request)?;
    let mut call = Call::new(console, request, peer, Redis::new(console.server.session_for(peer)))?;
    if !matches!(handler, Public(_)) {
        call.logged_in = console.access.admit(request, peer.ip(), &mut call.redis)?;
        require_right(&call)?;
    }
    match handler {
        Json(handle) => handle(&mut call).map(|value| Response::json(200, &value)),
        Raw(handle) | Public(handle) => handle(&mut call),
    }
}

fn done() -> Value {
    json!({ "ok": true })
}

fn log_in(call: &mut Call<'_>) -> Result<Response> {
    let response = Response::json(200, &done());
    if call.open {
        return Ok(response);
    }
    let user = if call.has("user") { call.text("user")? } else { String::new() };
    let credentials = Credentials::new(user.as_bytes(), call.text("password")?.as_bytes());
    let cookie = call.console.access.log_in(call.request, credentials, call.peer.ip(), &mut call.redis)?;
    Ok(response.with("Set-Cookie", cookie))
}

fn log_out(call: &mut Call<'_>) -> Result<Response> {
    Ok(Response::json(200, &done()).with("Set-Cookie", call.console.access.log_out(call.request)))
}

fn scrape(call: &mut Call<'_>) -> Result<Response> {
    let page = metrics::page(&Info::fetch(&call.console.server, &[]), &call.console.server);
    Ok(Response::text(200, "text/plain; version=0.0.4; charset=utf-8", page))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_route_is_documented() {
        let docs = include_str!("../../../../docs/console.md");
        for (method, path, _) in super::ROUTES {
            assert!(docs.contains(&alloc::format!("`{method} {path}`")), "{method} {path}");
        }
    }
}
