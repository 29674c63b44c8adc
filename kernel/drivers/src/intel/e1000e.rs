//! The 82574, with legacy descriptors. Names and sections are its datasheet's.
//!
//! ```text
//! receive (7.1.3)     address: u64, length: u16, checksum: u16, status: u8, errors: u8, vlan: u16
//! transmit (7.2.10)   address: u64, length: u16, cso: u8, cmd: u8, status: u8, css: u8, vlan: u16
//! ```

use super::rings::{Format, ReceiveRing, TransmitRing};
use super::update;
use crate::pci::Function;
use crate::start::StartError;
use pavo_net::Nic;

// Registers (10.2)
const TIPG: usize = 0x0410;
const RECEIVE_RING: usize = 0x2800;
const TRANSMIT_RING: usize = 0x3800;
const TXDCTL: usize = 0x3828;
const RFCTL: usize = 0x5008;
const GCR: usize = 0x5b00;

const TIPG_COPPER: u32 = 8 | 2 << 10 | 10 << 20;
/// Write back each descriptor as it is finished. Bit 22 must be set.
const TXDCTL_EACH: u32 = 1 << 24 | 1 << 22 | 1 << 16;
const RFCTL_EXSTEN: u32 = 1 << 15;
const GCR_REQUIRED: u32 = 1 << 22;

const FORMAT: Format = Format {
    status_shift: 32,
    length_shift: 0,
    // CE, SE, SEQ, CXE and RXE.
    frame_errors: 0x97 << 40,
    // TCPE, and IXSM, which says that the other bits mean nothing.
    checksum_doubts: 1 << 45 | 1 << 34,
    sending: |_| 0,
};

pub fn start(function: &Function) -> Result<Nic, StartError> {
    super::start(function, "e1000e", |registers| {
        update(registers, GCR, GCR_REQUIRED, 0);
        update(registers, RFCTL, 0, RFCTL_EXSTEN);
        registers.write(TXDCTL, TXDCTL_EACH);
        registers.write(TIPG, TIPG_COPPER);
        Ok((ReceiveRing::new(registers, RECEIVE_RING, FORMAT)?, TransmitRing::new(registers, TRANSMIT_RING, FORMAT)?))
    })
}
