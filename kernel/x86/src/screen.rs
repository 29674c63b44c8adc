//! The screen, in text or framebuffer mode: a status line on top, and the newest lines of the log below it.
//!
//! Video memory is slow and is never read. A copy of the text says which cells have changed.

use crate::boot_info::Display;
use crate::memory::paging::{self, Access};
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};
use pavo_api::sync::SpinLock;

const COLUMNS_MAX: usize = 128;
const ROWS_MAX: usize = 48;
/// The status may wrap once, and a blank row follows it.
const STATUS_ROWS: usize = 3;
const GLYPH_HEIGHT: usize = RasterHeight::Size16.val();
const GLYPH_WIDTH: usize = get_raster_width(FontWeight::Regular, RasterHeight::Size16);

struct Screen {
    display: Option<Display>,
    columns: usize,
    rows: usize,
    next_row: usize,
    cells: [[u8; COLUMNS_MAX]; ROWS_MAX],
}

static SCREEN: SpinLock<Screen> =
    SpinLock::new(Screen { display: None, columns: 0, rows: 0, next_row: 0, cells: [[0; _]; _] });

pub(crate) fn start(display: Display) {
    let (columns, rows) = match display.pixel_bytes {
        None => (display.width, display.height),
        Some(_) => (display.width / GLYPH_WIDTH, display.height / GLYPH_HEIGHT),
    };
    let end = display.address + (display.pitch_bytes * display.height) as u64;
    let fits = display.width * display.pixel_bytes.unwrap_or(2) <= display.pitch_bytes;
    if !fits || columns == 0 || rows <= STATUS_ROWS || paging::map_physical(display.address..end, Access::Video).is_err() {
        return;
    }
    // SAFETY: the loader says that this range is video memory, and it is mapped.
    unsafe { (display.address as *mut u8).write_bytes(0, (end - display.address) as usize) };
    let mut screen = SCREEN.lock();
    (screen.display, screen.columns, screen.rows) = (Some(display), columns.min(COLUMNS_MAX), rows.min(ROWS_MAX));
    screen.next_row = STATUS_ROWS;
    screen.cells.as_flattened_mut().fill(b' ');
    drop(screen);
    set_status("starting");
}

/// Gives up if the screen is busy, since a crash may have interrupted its holder.
fn with_screen(draw: impl FnOnce(&mut Screen)) {
    if let Some(mut screen) = (0..1 << 20).find_map(|_| SCREEN.try_lock()).filter(|screen| screen.display.is_some()) {
        draw(&mut screen);
    }
}

fn printable(text: &str) -> impl Iterator<Item = u8> {
    text.chars().map(|character| if matches!(character, ' '..='~') { character as u8 } else { b'?' })
}

pub fn set_status(status: &str) {
    with_screen(|screen| {
        let mut text = printable("Pavo: ").chain(printable(status));
        (0..STATUS_ROWS - 1).for_each(|row| screen.set_row(row, &mut text));
    });
}

pub(crate) fn add_line(line: &str) {
    with_screen(|screen| {
        let mut text = printable(line).peekable();
        while text.peek().is_some() {
            if screen.next_row == screen.rows {
                screen.scroll();
            }
            screen.set_row(screen.next_row, &mut text);
            screen.next_row += 1;
        }
    });
}

impl Screen {
    /// Moves by half the log's rows, so that few lines pay for a redraw.
    fn scroll(&mut self) {
        let step = (self.rows - STATUS_ROWS).div_ceil(2);
        for row in STATUS_ROWS..self.rows {
            let below = if row + step < self.rows { self.cells[row + step] } else { [b' '; _] };
            self.set_row(row, &mut below.into_iter());
        }
        self.next_row -= step;
    }

    fn set_row(&mut self, row: usize, text: &mut impl Iterator<Item = u8>) {
        let Some(display) = self.display else { return };
        for (column, cell) in self.cells[row][..self.columns].iter_mut().enumerate() {
            let character = text.next().unwrap_or(b' ');
            if core::mem::replace(cell, character) != character {
                draw(display, row, column, character);
            }
        }
    }
}

fn draw(display: Display, row: usize, column: usize, character: u8) {
    // SAFETY: the cell is on the screen, whose memory is mapped.
    let put = |y: usize, x_bytes: usize, byte: u8| unsafe {
        (display.address as *mut u8).add(y * display.pitch_bytes + x_bytes).write_volatile(byte);
    };
    let Some(pixel_bytes) = display.pixel_bytes else {
        put(row, 2 * column, character);
        return put(row, 2 * column + 1, if row < STATUS_ROWS { 0x0f } else { 0x07 });
    };
    let Some(glyph) = get_raster(character.into(), FontWeight::Regular, RasterHeight::Size16) else { return };
    for (y, pixels) in glyph.raster().iter().enumerate().take(GLYPH_HEIGHT) {
        for (x, &grey) in pixels.iter().enumerate().take(GLYPH_WIDTH) {
            // Equal bytes are grey in any order of colours. Where colours share bytes, only black and white are.
            let byte = if pixel_bytes > 2 { grey } else { 0xff * u8::from(grey > 0x60) };
            let at = (column * GLYPH_WIDTH + x) * pixel_bytes;
            (at..at + pixel_bytes).for_each(|at| put(row * GLYPH_HEIGHT + y, at, byte));
        }
    }
}
