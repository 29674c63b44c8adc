//! Shows how far long work has got: as a bar on a terminal, and otherwise as a line now and then.

use indicatif::{ProgressBar, ProgressStyle};
use std::cell::Cell;
use std::time::{Duration, Instant};

const LINES_APART: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    doing: &'static str,
    last_line: Cell<Instant>,
}

impl Progress {
    /// Until it is given a total, it counts bytes.
    pub fn new(doing: &'static str) -> Self {
        let progress = Self { bar: ProgressBar::no_length(), doing, last_line: Instant::now().into() };
        progress.set_style("{binary_bytes}, {binary_bytes_per_sec}");
        progress
    }

    fn set_style(&self, template: &str) {
        self.bar.set_style(
            ProgressStyle::with_template(&format!("{} {template}", self.doing)).expect("the template is valid"),
        );
    }

    pub fn set(&self, done: u64, total: Option<u64>) {
        if let Some(total) = total.filter(|_| total != self.bar.length()) {
            self.set_style("{wide_bar} {percent:>3}% ({eta} left)");
            self.bar.set_length(total);
        }
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.last_line.get().elapsed() >= LINES_APART {
            self.last_line.set(Instant::now());
            let amount = total.map_or(format!("{} MiB", done >> 20), |total| format!("{}%", 100 * done / total.max(1)));
            crate::warn(format_args!("{}: {amount}", self.doing));
        }
    }

    pub fn advance(&self, more: u64, total: Option<u64>) {
        self.set(self.bar.position() + more, total);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
