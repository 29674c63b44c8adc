//! The 82576 and its successors, with one pair of queues and advanced descriptors. Names and sections are the 82576's.
//!
//! ```text
//! received (7.1.5)    packet type and hash: u64, status: 20 bits, errors: 12, length: u16, vlan: u16
//! transmit (7.2.2.3)  address: u64, length: u16, type: u8, cmd: u8, status: 4 bits, options: 10, paylen: 18
//! ```

use super::rings::{FRAME_MAX_BYTES, Format, RECEIVE_BUFFER_BYTES, ReceiveRing, TransmitRing};
use super::update;
use crate::mmio::Registers;
use crate::pci::Function;
use crate::start::{StartError, await_device};
use pavo_net::Nic;

// Registers (8.1.3)
const EIMS: usize = 0x1524;
const IVAR: usize = 0x1700;
const RLPML: usize = 0x5004;
const RECEIVE_RING: usize = 0xc000;
const SRRCTL: usize = 0xc00c;
const TRANSMIT_RING: usize = 0xe000;
/// RXDCTL or TXDCTL, from a ring's first register.
const DCTL: usize = 0x28;

const DCTL_ENABLE: u32 = 1 << 25;
/// Write back each descriptor as it is finished.
const DCTL_WTHRESH_1: u32 = 1 << 16;
const SRRCTL_ONE_ADVANCED_BUFFER: u32 = 1 << 25;
const IVAR_VALID: u32 = 0x80;
const TX_DTYP_DATA: u64 = 3 << 20;
const TX_DEXT: u64 = 1 << 29;

const FORMAT: Format = Format {
    status_shift: 0,
    length_shift: 32,
    // RXE.
    frame_errors: 1 << 31,
    // L4E.
    checksum_doubts: 1 << 29,
    sending: |bytes| TX_DTYP_DATA | TX_DEXT | bytes << 46,
};

/// A queue's tail may be written only once the queue shows that it is on (4.5.9).
fn switch(registers: Registers, ring: usize, enable: u32) -> Result<(), StartError> {
    registers.write(ring + DCTL, enable | DCTL_WTHRESH_1);
    Ok(await_device(|| registers.read::<u32>(ring + DCTL) & DCTL_ENABLE == enable)?)
}

pub fn start(function: &Function) -> Result<Nic, StartError> {
    super::start(function, "igb", |registers| {
        [RECEIVE_RING, TRANSMIT_RING].into_iter().try_for_each(|ring| switch(registers, ring, 0))?;
        let rings =
            (ReceiveRing::new(registers, RECEIVE_RING, FORMAT)?, TransmitRing::new(registers, TRANSMIT_RING, FORMAT)?);
        registers.write(SRRCTL, SRRCTL_ONE_ADVANCED_BUFFER | (RECEIVE_BUFFER_BYTES >> 10) as u32);
        registers.write(RLPML, FRAME_MAX_BYTES as u32 + 4);
        update(registers, IVAR, IVAR_VALID, 0xff);
        registers.write(EIMS, 1_u32);
        // The queues show that they are on only while their whole direction is.
        registers.write(super::RCTL, super::RCTL_ON);
        registers.write(super::TCTL, super::TCTL_ON);
        [RECEIVE_RING, TRANSMIT_RING].into_iter().try_for_each(|ring| switch(registers, ring, DCTL_ENABLE))?;
        Ok(rings)
    })
}
