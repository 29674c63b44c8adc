//! Responses, and the headers that every one carries.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use core::fmt::{Display, Write};
use serde_json::{Value, json};

/// The page may load and call only its own origin, and no other page may frame, embed or sniff anything from here.
const SECURITY_HEADERS: &str = "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Referrer-Policy: same-origin\r\n\
    X-Content-Type-Options: nosniff\r\n";

/// Why a request is not served. It goes out as `{"error": message}`.
#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    pub message: String,
    pub header: Option<(&'static str, String)>,
}

impl Refusal {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), header: None }
    }

    pub fn with(self, name: &'static str, value: impl Display) -> Self {
        Self { header: Some((name, value.to_string())), ..self }
    }
}

/// Makes a body of unknown length. It gives each piece to a sink, which says whether to go on, and fails unless it gets
/// to the end.
pub type Producer = Box<dyn Fn(&mut dyn FnMut(&[u8]) -> bool) -> Result<(), Refusal>>;

pub struct Response {
    status: u16,
    headers: String,
    pub body: Cow<'static, [u8]>,
    pub producer: Option<Producer>,
}

impl Response {
    /// A response that may be cached, if it is validated before each use.
    pub fn asset(status: u16, content_type: &str, body: &'static [u8]) -> Self {
        let headers = format!("Content-Type: {content_type}\r\nCache-Control: no-cache\r\n");
        Self { status, headers, body: body.into(), producer: None }
    }

    pub fn text(status: u16, content_type: &str, body: String) -> Self {
        let headers = format!("Content-Type: {content_type}\r\nCache-Control: no-store\r\n");
        Self { status, headers, body: body.into_bytes().into(), producer: None }
    }

    pub fn download(file_name: &str, producer: Producer) -> Self {
        let empty = Self::text(200, "application/octet-stream", String::new());
        Self { producer: Some(producer), ..empty }
            .with("Content-Disposition", format!("attachment; filename={file_name}"))
    }

    pub fn json(status: u16, value: &Value) -> Self {
        Self::text(status, "application/json", serde_json::to_string(value).expect("a value has string keys") + "\n")
    }

    /// `value` must not come from the request.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        let _ = write!(self.headers, "{name}: {value}\r\n");
        self
    }

    pub fn has_body(&self) -> bool {
        self.status != 304
    }

    pub fn head(&self, keep_alive: bool) -> String {
        let reason = match self.status {
            200 => "OK",
            304 => "Not Modified",
            400 => "Bad Request",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "Not Found",
            405 => "Method Not Allowed",
            406 => "Not Acceptable",
            408 => "Request Timeout",
            411 => "Length Required",
            413 => "Content Too Large",
            415 => "Unsupported Media Type",
            422 => "Unprocessable Content",
            429 => "Too Many Requests",
            431 => "Request Header Fields Too Large",
            503 => "Service Unavailable",
            _ => "",
        };
        let Self { status, headers, body, producer } = self;
        let close = if keep_alive { "" } else { "Connection: close\r\n" };
        let length = match producer {
            Some(_) => "Transfer-Encoding: chunked".into(),
            None => format!("Content-Length: {}", body.len()),
        };
        format!("HTTP/1.1 {status} {reason}\r\n{length}\r\n{headers}{close}{SECURITY_HEADERS}\r\n")
    }
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        let response = Self::json(refusal.status, &json!({ "error": refusal.message }));
        match refusal.header {
            Some((name, value)) => response.with(name, value),
            None => response,
        }
    }
}
