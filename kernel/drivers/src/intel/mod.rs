//! Intel's gigabit controllers. They share their rings, and most of their registers.

mod e1000e;
mod igb;
mod rings;

use crate::mmio::Registers;
use crate::pci::Function;
use crate::start::{StartError, await_device};
use alloc::boxed::Box;
use core::time::Duration;
pub use e1000e::start as start_e1000e;
pub use igb::start as start_igb;
use pavo_net::Nic;
use pavo_net::nic::{Mtu, Offloads, QueuePair};
use rings::{MTU_MAX_BYTES, ReceiveRing, TransmitRing};

/// How long the device needs after a reset before it may be touched.
const RESET_SETTLE_MS: u64 = 10;

const CTRL: usize = 0x0000;
const STATUS: usize = 0x0008;
const CTRL_EXT: usize = 0x0018;
const MDIC: usize = 0x0020;
const ICR: usize = 0x00c0;
const IMS: usize = 0x00d0;
const IMC: usize = 0x00d8;
const RCTL: usize = 0x0100;
const TCTL: usize = 0x0400;
const RXCSUM: usize = 0x5000;
const RAL: usize = 0x5400;
const RAH: usize = 0x5404;
const REGISTERS_BYTES: usize = 0x1_0000;

const CTRL_GIO_MASTER_DISABLE: u32 = 1 << 2;
const CTRL_SLU: u32 = 1 << 6;
const CTRL_FRCSPD: u32 = 1 << 11;
const CTRL_FRCDPLX: u32 = 1 << 12;
const CTRL_RST: u32 = 1 << 26;
const STATUS_LU: u32 = 1 << 1;
const STATUS_GIO_MASTER_ENABLE: u32 = 1 << 19;
const CTRL_EXT_DRV_LOAD: u32 = 1 << 28;
const MDIC_PHY_CONTROL: u32 = 1 << 21;
const MDIC_WRITE: u32 = 1 << 26;
const MDIC_READY: u32 = 1 << 28;
/// Powered up, with auto-negotiation enabled and restarted.
const PHY_NEGOTIATE: u32 = 0x1340;
/// RXT0 on the 82574, and RXDW on the others.
const ICR_RECEIVED: u32 = 1 << 7;
/// EN, MPE for IPv6's groups, LPE for jumbo frames, BAM and SECRC.
const RCTL_ON: u32 = 1 << 1 | 1 << 4 | 1 << 5 | 1 << 15 | 1 << 26;
const TCTL_PSP: u32 = 1 << 3;
/// EN, PSP, and the collision threshold and distance for full duplex.
const TCTL_ON: u32 = 1 << 1 | TCTL_PSP | 0x0f << 4 | 0x3f << 12;
const RXCSUM_TUOFLD: u32 = 1 << 9;
const RAH_AV: u32 = 1 << 31;

fn update(registers: Registers, offset: usize, set: u32, clear: u32) {
    registers.write(offset, registers.read::<u32>(offset) & !clear | set);
}

/// Stops whatever the firmware left running, and brings the link up.
fn reset(registers: Registers) -> Result<(), StartError> {
    registers.write(IMC, u32::MAX);
    registers.write(RCTL, 0_u32);
    registers.write(TCTL, TCTL_PSP);
    update(registers, CTRL, CTRL_GIO_MASTER_DISABLE, 0);
    // The reset goes ahead even if requests stay pending: it is the only cure for that.
    let _ = await_device(|| registers.read::<u32>(STATUS) & STATUS_GIO_MASTER_ENABLE == 0);
    update(registers, CTRL, CTRL_RST, 0);
    pavo_api::runtime().sleep(Duration::from_millis(RESET_SETTLE_MS));
    await_device(|| registers.read::<u32>(CTRL) & CTRL_RST == 0 && registers.read::<u32>(RAH) & RAH_AV != 0)?;
    registers.write(IMC, u32::MAX);
    update(registers, CTRL_EXT, CTRL_EXT_DRV_LOAD, 0);
    update(registers, CTRL, CTRL_SLU, CTRL_FRCSPD | CTRL_FRCDPLX | CTRL_GIO_MASTER_DISABLE);
    registers.write(MDIC, MDIC_WRITE | MDIC_PHY_CONTROL | PHY_NEGOTIATE);
    Ok(await_device(|| registers.read::<u32>(MDIC) & MDIC_READY != 0)?)
}

type MakeRings = fn(Registers) -> Result<(ReceiveRing, TransmitRing), StartError>;

fn start(function: &Function, name: &'static str, make_rings: MakeRings) -> Result<Nic, StartError> {
    let registers =
        function.map_bar(0)?.part(0, REGISTERS_BYTES).ok_or(StartError::Unsupported("lacks its registers"))?;
    function.enable();
    let start = || {
        reset(registers)?;
        function.wake_on_msi()?;
        let address =
            (u64::from(registers.read::<u32>(RAH)) << 32 | u64::from(registers.read::<u32>(RAL))).to_le_bytes();
        if address[0] & 1 != 0 {
            return Err(StartError::Unsupported("lacks a MAC address"));
        }
        let (mut receiver, transmitter) = make_rings(registers)?;
        update(registers, RXCSUM, RXCSUM_TUOFLD, 0);
        registers.write(RCTL, RCTL_ON);
        receiver.give_all();
        registers.write(TCTL, TCTL_ON);
        Ok(Nic {
            name,
            mac: core::array::from_fn(|byte| address[byte]),
            offloads: Offloads::None,
            mtu: Mtu { advised: None, most: MTU_MAX_BYTES },
            has_link: Box::new(move || registers.read::<u32>(STATUS) & STATUS_LU != 0),
            stop: Box::new({
                let function = *function;
                move || function.stop_dma()
            }),
            queues: alloc::vec![QueuePair { receiver: Box::new(receiver), transmitter: Box::new(transmitter) }],
        })
    };
    start().inspect_err(|_| function.stop_dma())
}
