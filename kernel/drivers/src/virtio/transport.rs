//! How a driver agrees on features with its device and gives it queues (4.1), by either interface.
//!
//! A legacy device has its registers at I/O ports, has 32 feature bits, and fixes the size of each queue (4.1.4.10).

use super::queue::{self, Virtqueue};
use crate::doorbell::Doorbell;
use crate::loss::Channel;
use crate::mmio::{PortWidth, Region, Registers};
use crate::pci::Function;
use crate::start::StartError::{self, Unsupported};
use crate::start::await_device;
use pavo_api::cores;

const QUEUE_MAX_BUFFERS: u16 = 1024;

const PCI_CAP_VENDOR: u8 = 9;
const CAP_COMMON_CFG: u8 = 1;
const CAP_NOTIFY_CFG: u8 = 2;
const CAP_DEVICE_CFG: u8 = 4;

// virtio_pci_common_cfg (4.1.4.3)
const DEVICE_FEATURE_SELECT: usize = 0;
const DEVICE_FEATURE: usize = 4;
const DRIVER_FEATURE_SELECT: usize = 8;
const DRIVER_FEATURE: usize = 12;
const DEVICE_STATUS: usize = 20;
const QUEUE_SELECT: usize = 22;
const QUEUE_SIZE: usize = 24;
const QUEUE_MSIX_VECTOR: usize = 26;
const QUEUE_ENABLE: usize = 28;
const QUEUE_NOTIFY_OFF: usize = 30;
const QUEUE_DESC: usize = 32;
const COMMON_CFG_BYTES: usize = 56;

// The legacy header, with MSI-X on (4.1.4.10)
const LEGACY_DEVICE_FEATURES: usize = 0;
const LEGACY_DRIVER_FEATURES: usize = 4;
const LEGACY_QUEUE_ADDRESS: usize = 8;
const LEGACY_QUEUE_SIZE: usize = 12;
const LEGACY_QUEUE_SELECT: usize = 14;
const LEGACY_QUEUE_NOTIFY: usize = 16;
const LEGACY_DEVICE_STATUS: usize = 18;
const LEGACY_QUEUE_VECTOR: usize = 22;
const LEGACY_HEADER_BYTES: usize = 24;

pub const NO_VECTOR: u16 = 0xffff;

const ACKNOWLEDGE: u8 = 1;
const DRIVER: u8 = 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;
const DEVICE_NEEDS_RESET: u8 = 64;

pub const F_ANY_LAYOUT: u64 = 1 << 27;
pub const F_INDIRECT_DESC: u64 = 1 << 28;
const F_EVENT_IDX: u64 = 1 << 29;
pub const F_VERSION_1: u64 = 1 << 32;
const F_ACCESS_PLATFORM: u64 = 1 << 33;

#[derive(Clone, Copy)]
enum Interface {
    Modern { common: Registers, notify: Registers, notify_multiplier: usize },
    Legacy(Region),
}

#[derive(Clone, Copy)]
pub struct Transport {
    pub function: Function,
    interface: Interface,
    status: Region,
    /// The fields that the kind of device defines.
    config: Region,
    features: u64,
}

/// The first structure of a type that is in a memory BAR, and where its capability is (4.1.4).
fn structure(function: &Function, cfg_type: u8, bytes_min: usize) -> Option<(Registers, u16)> {
    function.capabilities().find_map(|(id, at)| {
        (id == PCI_CAP_VENDOR && (function.read_config(at) >> 24) as u8 == cfg_type).then_some(())?;
        let [bar, offset, bytes] = [4, 8, 12].map(|field| function.read_config(at + field));
        let registers = function.map_bar(bar as u8).ok()?.part(offset as usize, bytes as usize)?;
        (registers.size() >= bytes_min).then_some((registers, at))
    })
}

impl Transport {
    fn modern(function: Function) -> Option<Self> {
        let (common, _) = structure(&function, CAP_COMMON_CFG, COMMON_CFG_BYTES)?;
        let (notify, capability) = structure(&function, CAP_NOTIFY_CFG, 2)?;
        let interface =
            Interface::Modern { common, notify, notify_multiplier: function.read_config(capability + 16) as usize };
        let (status, config) =
            (common.part(DEVICE_STATUS, 1)?.into(), structure(&function, CAP_DEVICE_CFG, 1)?.0.into());
        Some(Self { function, interface, status, config, features: 0 })
    }

    fn legacy(function: Function) -> Option<Self> {
        let ports = function.port_bar(0).filter(|_| function.device < 0x1040)?;
        let config = ports.part(LEGACY_HEADER_BYTES, ports.size().checked_sub(LEGACY_HEADER_BYTES)?)?;
        Some(Self {
            function,
            interface: Interface::Legacy(ports),
            status: ports.part(LEGACY_DEVICE_STATUS, 1)?,
            config,
            features: 0,
        })
    }

    /// Resets the device and runs `start`, which goes on from there (3.1.1). `choose` picks from the offered features.
    pub fn start<T>(
        function: &Function,
        choose: fn(u64) -> u64,
        start: fn(Self) -> Result<T, StartError>,
    ) -> Result<T, StartError> {
        let mut transport =
            Self::modern(*function).or_else(|| Self::legacy(*function)).ok_or(Unsupported("lacks its registers"))?;
        function.enable();
        transport.negotiate(choose).and_then(|()| start(transport)).inspect_err(|_| transport.stop())
    }

    fn negotiate(&mut self, choose: fn(u64) -> u64) -> Result<(), StartError> {
        self.status.write(0, 0_u8);
        await_device(|| self.status.read::<u8>(0) == 0)?;
        self.function.wake_on_msix(0)?;
        self.add_status(ACKNOWLEDGE);
        self.add_status(DRIVER);
        let choose = |offered| offered & (choose(offered) | F_EVENT_IDX | F_VERSION_1 | F_ACCESS_PLATFORM);
        match self.interface {
            Interface::Legacy(ports) => {
                self.features = choose(ports.read::<u32>(LEGACY_DEVICE_FEATURES).into());
                ports.write(LEGACY_DRIVER_FEATURES, self.features as u32);
            }
            Interface::Modern { common, .. } => {
                let [low, high] = [0_u32, 1].map(|half| {
                    common.write(DEVICE_FEATURE_SELECT, half);
                    u64::from(common.read::<u32>(DEVICE_FEATURE))
                });
                self.features = choose(high << 32 | low);
                for half in [0_u32, 1] {
                    common.write(DRIVER_FEATURE_SELECT, half);
                    common.write(DRIVER_FEATURE, (self.features >> (32 * half)) as u32);
                }
                self.add_status(FEATURES_OK);
                if self.status.read::<u8>(0) & FEATURES_OK == 0 || !self.has(F_VERSION_1) {
                    return Err(Unsupported("refuses the features that it offers"));
                }
            }
        }
        Ok(())
    }

    fn add_status(&self, bit: u8) {
        self.status.write(0, self.status.read::<u8>(0) | bit);
    }

    /// Whether all these features have been agreed on.
    pub fn has(&self, features: u64) -> bool {
        self.features & features == features
    }

    /// A field of the device's configuration, if it has the feature that the field goes with.
    pub fn field<T: PortWidth>(&self, offset: usize, feature: u64) -> Option<T> {
        self.config.part(offset, size_of::<T>()).filter(|_| self.has(feature)).map(|field| field.read(0))
    }

    /// Of that many queues, how many can each wake a core of their own. Vector `n` then wakes core `n`.
    pub fn route_vectors(&self, queues: u16) -> u16 {
        let has_vector = |&core: &u16| self.function.wake_core_on_msix(core, core.into()).is_ok();
        1 + (1..queues.min(cores::count() as u16)).take_while(has_vector).count() as u16
    }

    pub fn queue(&self, number: u16, vector: u16, channel: Channel) -> Result<Virtqueue, StartError> {
        let (registers, [select, size, vector_field]) = match self.interface {
            Interface::Modern { common, .. } => (common.into(), [QUEUE_SELECT, QUEUE_SIZE, QUEUE_MSIX_VECTOR]),
            Interface::Legacy(ports) => (ports, [LEGACY_QUEUE_SELECT, LEGACY_QUEUE_SIZE, LEGACY_QUEUE_VECTOR]),
        };
        registers.write(select, number);
        registers.write(vector_field, vector);
        if registers.read::<u16>(vector_field) != vector {
            return Err(Unsupported("lacks an MSI-X vector"));
        }
        let (size, doorbell) = match (registers.read::<u16>(size), self.interface) {
            (size, Interface::Modern { common, notify, notify_multiplier }) => {
                let offset = usize::from(common.read::<u16>(QUEUE_NOTIFY_OFF)) * notify_multiplier;
                (size.min(QUEUE_MAX_BUFFERS), notify.part(offset, 2).map(Region::from))
            }
            (size, Interface::Legacy(ports)) => (size, ports.part(LEGACY_QUEUE_NOTIFY, 2)),
        };
        let doorbell = doorbell.filter(|_| size.is_power_of_two()).ok_or(Unsupported("lacks a usable queue"))?;
        let queue = Virtqueue::new(number, size, Doorbell::new(doorbell, channel), self.has(F_EVENT_IDX))?;
        match self.interface {
            Interface::Legacy(ports) => {
                ports.write(LEGACY_QUEUE_ADDRESS, (queue.areas()[0].0 / queue::ALIGN_BYTES as u64) as u32)
            }
            Interface::Modern { common, .. } => {
                common.write(QUEUE_SIZE, size);
                for (area, address) in queue.areas().into_iter().enumerate() {
                    common.write(QUEUE_DESC + 8 * area, address.0 as u32);
                    common.write(QUEUE_DESC + 8 * area + 4, (address.0 >> 32) as u32);
                }
                common.write(QUEUE_ENABLE, 1_u16);
            }
        }
        Ok(queue)
    }

    /// Call once the device has its queues.
    pub fn go_live(&self) {
        self.add_status(DRIVER_OK);
    }

    /// Whether the device has given up, or has been reset or removed.
    pub fn has_failed(&self) -> bool {
        self.status.read::<u8>(0) & (DRIVER_OK | DEVICE_NEEDS_RESET) != DRIVER_OK
    }

    /// Afterwards the device touches no memory. A hypervisor's device need not heed the bus master bit alone.
    pub fn stop(&self) {
        self.status.write(0, 0_u8);
        self.status.read::<u8>(0);
        self.function.stop_dma();
    }
}
