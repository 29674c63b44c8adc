//! Questions to `pavo run`, over the serial port.

use alloc::string::String;
use core::time::Duration;
use pavo_api::{runtime, turn};
use pavo_x86::log;

const POLL_PERIOD: Duration = Duration::from_micros(250);
/// The port is given so many polls for its next byte before the fiber sleeps.
const EAGER_POLLS: usize = 64;

/// The answer to `line` is `answer_byte`, visible ASCII and a newline.
pub struct Question {
    pub line: &'static str,
    pub answer_byte: u8,
    pub patience: Duration,
    pub answer_max_bytes: usize,
}

/// Only one fiber at a time may read the port. `other` gets any input that is not the answer.
pub fn ask(question: &Question, other: &mut dyn FnMut(u8)) -> Option<String> {
    let (mut deadline, mut answer) = (runtime().now() + question.patience, None::<String>);
    log::tell_host(question.line);
    loop {
        let polls = if answer.is_some() { EAGER_POLLS } else { 1 };
        match ((0..polls).find_map(|_| log::read_input()), &mut answer) {
            (Some(byte), _) if byte == question.answer_byte => answer = Some(String::new()),
            (Some(b'\n'), Some(_)) => return answer,
            (Some(byte @ b' '..=b'~'), Some(text)) if text.len() < question.answer_max_bytes => {
                text.push(byte.into());
                deadline = runtime().now() + question.patience;
                turn::spend(8 * turn::STEP_WORK);
            }
            (Some(byte), _) => other(byte),
            (None, _) if runtime().now() > deadline => return None,
            (None, _) => runtime().sleep(POLL_PERIOD),
        }
    }
}
