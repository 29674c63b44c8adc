//! As much of HTTP/1.1 as the console needs: keep-alive, and bodies with a stated length.

mod channel;
mod request;
mod response;

pub use channel::Channel;
pub use request::Request;
pub use response::{Refusal, Response};

pub type Result<T> = core::result::Result<T, Refusal>;
