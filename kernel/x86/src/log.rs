//! The log: each line goes to the serial port, the screen and a ring in memory.
//!
//! On the serial port the date comes last, since programs know a line by how it starts.

use crate::limits::LOG_RING_BYTES;
use crate::ring::{Line, Ring};
use crate::{clock, screen};
use pavo_api::Instant;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use pavo_api::sync::SpinLock;
use pavo_drivers::serial::Serial;
use spin::Once;

static SERIAL: Once<Option<Serial>> = Once::new();
/// Its lock also keeps lines apart on the serial port.
static RING: SpinLock<Ring<LOG_RING_BYTES>> = SpinLock::new(Ring::EMPTY);

pub(crate) fn start() {
    // SAFETY: a PC has its first serial port there, or nothing.
    SERIAL.call_once(|| unsafe { Serial::open(0x3f8) });
}

fn serial() -> Option<&'static Serial> {
    SERIAL.get()?.as_ref()
}

fn send(line: &str, date: &str) {
    if let Some(serial) = serial() {
        ["pavo: ", line, date, "\r\n"].iter().for_each(|part| serial.write(part.as_bytes()));
    }
}

/// Writes to the serial port alone, without a lock.
pub(crate) fn to_serial(line: &str) {
    match clock::date() {
        Some(date) => send(line, Line::new(format_args!(" [{date}]")).as_str()),
        None => send(line, ""),
    }
}

pub fn line(text: fmt::Arguments<'_>) {
    let line = Line::new(text);
    let mut ring = RING.lock();
    ring.push(Line::new(format_args!("{} {}", clock::now().0, line.as_str())).as_str());
    to_serial(line.as_str());
    match clock::date() {
        Some(date) => screen::add_line(Line::new(format_args!("{date:#} {}", line.as_str())).as_str()),
        None => screen::add_line(line.as_str()),
    }
}

/// A line for the screen and the serial port, which the ring does not keep.
pub(crate) fn show_secret(text: fmt::Arguments<'_>) {
    let line = Line::new(text);
    let _ring = RING.lock();
    send(line.as_str(), "");
    screen::add_line(line.as_str());
}

/// A line for the program at the other end of the serial port, which is no part of the log.
pub fn tell_host(line: &str) {
    let _ring = RING.lock();
    send(line, "");
}

/// The newest lines, oldest first, each with its time.
pub fn recent() -> Vec<(Instant, String)> {
    let mut bytes = Vec::with_capacity(LOG_RING_BYTES);
    bytes.extend(RING.lock().bytes());
    let parse = |line: &str| line.split_once(' ').and_then(|(at, text)| Some((Instant(at.parse().ok()?), text.into())));
    String::from_utf8_lossy(&bytes).lines().filter_map(parse).collect()
}

/// A byte that has come in on the serial port.
pub fn read_input() -> Option<u8> {
    serial()?.read()
}
