//! A 16550 serial port, polled, at 115200 baud with 8 data bits and no parity.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use x86_64::instructions::port::Port;

const DATA: u16 = 0;
const INTERRUPT_ENABLE: u16 = 1;
const FIFO_CONTROL: u16 = 2;
const LINE_CONTROL: u16 = 3;
const MODEM_CONTROL: u16 = 4;
const LINE_STATUS: u16 = 5;
const SCRATCH: u16 = 7;

const DATA_READY: u8 = 1;
/// Parity error, framing error and break, which an unconnected line can produce.
const NOISE: u8 = 0x1c;
const TRANSMITTER_EMPTY: u8 = 1 << 5;
const FIFO_BYTES: usize = 16;
/// A port that stays busy for this many polls loses the rest of the line, rather than stopping the machine. Until
/// it moves again, later lines do not wait for it at all.
const BUSY_POLLS_MAX: u32 = 1 << 20;

pub struct Serial {
    base: u16,
    is_stuck: AtomicBool,
}

impl Serial {
    /// # Safety
    /// The eight ports from `base` must be a serial port's, or nothing's.
    pub unsafe fn open(base: u16) -> Option<Self> {
        let serial = Self { base, is_stuck: AtomicBool::new(false) };
        serial.set(SCRATCH, 0x5a);
        (serial.get(SCRATCH) == 0x5a).then(|| {
            // While the top bit of the line control is set, the first two registers hold the divisor.
            let divisor = [(LINE_CONTROL, 0x80), (DATA, 1), (INTERRUPT_ENABLE, 0)];
            let mode = [(LINE_CONTROL, 3), (INTERRUPT_ENABLE, 0), (FIFO_CONTROL, 1), (MODEM_CONTROL, 3)];
            divisor.into_iter().chain(mode).for_each(|(register, value)| serial.set(register, value));
            serial
        })
    }

    fn get(&self, register: u16) -> u8 {
        // SAFETY: `open` was promised that the port is this device's.
        unsafe { Port::new(self.base + register).read() }
    }

    fn set(&self, register: u16, value: u8) {
        // SAFETY: as in `get`.
        unsafe { Port::new(self.base + register).write(value) }
    }

    pub fn write(&self, bytes: &[u8]) {
        for burst in bytes.chunks(FIFO_BYTES) {
            let polls = if self.is_stuck.load(Relaxed) { 1 } else { BUSY_POLLS_MAX };
            let is_stuck = !(0..polls).any(|_| self.get(LINE_STATUS) & TRANSMITTER_EMPTY != 0);
            self.is_stuck.store(is_stuck, Relaxed);
            if is_stuck {
                return;
            }
            burst.iter().for_each(|&byte| self.set(DATA, byte));
        }
    }

    pub fn read(&self) -> Option<u8> {
        let status = self.get(LINE_STATUS);
        (status & DATA_READY != 0).then(|| self.get(DATA)).filter(|_| status & NOISE == 0)
    }
}
