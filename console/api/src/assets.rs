//! The page's files, which build.rs makes.

use crate::http::{Refusal, Request, Response, Result};

const ETAG: &str = concat!("W/\"", env!("PAGE_VERSION"), "\"");

struct Asset {
    path: &'static str,
    content_type: &'static str,
    bytes: &'static [u8],
    gzipped: bool,
}

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

/// The two small ones are plain, so that any tool can fetch `/`.
static ASSETS: [Asset; 4] = [
    Asset { path: "/", content_type: "text/html; charset=utf-8", bytes: built!("page/index.html"), gzipped: false },
    Asset { path: "/icon.svg", content_type: "image/svg+xml", bytes: built!("page/icon.svg"), gzipped: false },
    Asset {
        path: "/app.js",
        content_type: "text/javascript; charset=utf-8",
        bytes: built!("app.js.gz"),
        gzipped: true,
    },
    Asset { path: "/app.css", content_type: "text/css; charset=utf-8", bytes: built!("app.css.gz"), gzipped: true },
];

/// `None` if the request is not for one of the files.
pub fn serve(request: &Request) -> Option<Result<Response>> {
    let asset = ASSETS.iter().find(|asset| asset.path == request.path)?;
    if !matches!(&*request.method, "GET" | "HEAD") {
        return Some(Err(Refusal::new(405, "this path takes GET").with("Allow", "GET, HEAD")));
    }
    // With no such header, any coding is acceptable (RFC 9110, 12.5.3).
    if asset.gzipped && request.header("accept-encoding").is_some() && !request.lists("accept-encoding", "gzip") {
        return Some(Err(Refusal::new(406, "this file is kept only in gzip form")));
    }
    let status = if request.lists("if-none-match", ETAG) { 304 } else { 200 };
    let response = Response::asset(status, asset.content_type, asset.bytes).with("ETag", ETAG);
    Some(Ok(if asset.gzipped { response.with("Content-Encoding", "gzip") } else { response }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_page_is_under_150_kib() {
        assert!(super::ASSETS.iter().map(|asset| asset.bytes.len()).sum::<usize>() < 150 << 10);
    }
}
