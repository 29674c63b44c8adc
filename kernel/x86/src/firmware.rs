//! What ACPI's tables say: the cores, PCIe's configuration ranges, the power button, the ways to switch off and reset, and NVDIMMs.
//!
//! No AML is run. The one value needed from it, the sleep type for "off", is a constant that is found by its name.

use crate::memory::paging::{self, Access};
use acpi::address::{AddressSpace, GenericAddress};
use acpi::fadt::Fadt;
use acpi::madt::{Madt, MadtEntry};
use acpi::mcfg::Mcfg;
use acpi::sdt::{SdtHeader, Signature};
use acpi::{AcpiHandler, AcpiTable, AcpiTables, PhysicalMapping};
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};
use core::ptr::NonNull;
use pavo_drivers::nvdimm;
use spin::Once;
use x86_64::instructions::port::Port;

const POWER_BUTTON: u16 = 1 << 8;
const SCI_ENABLE: u16 = 1;
const SLEEP_TYPE: u16 = 7 << 10;
const SLEEP_ENABLE: u16 = 1 << 13;

/// The memory-mapped configuration space of some buses.
pub struct PciSegment {
    pub number: u16,
    pub buses: RangeInclusive<u8>,
    /// Where bus 0 would be.
    pub base: u64,
}

#[derive(Default)]
pub struct Firmware {
    pub apic_ids: Vec<u32>,
    pub pci_segments: Vec<PciSegment>,
    pub nvdimms: Vec<nvdimm::Region>,
    pub pm_timer_port: Option<u16>,
    /// The port and the value that reset the machine.
    pub(crate) reset: Option<(u16, u8)>,
    /// Blocks A and B.
    status_ports: [Option<u16>; 2],
    control_ports: [Option<u16>; 2],
    off_types: Option<[u8; 2]>,
}

static FIRMWARE: Once<Firmware> = Once::new();

pub fn get() -> &'static Firmware {
    try_get().expect("the firmware's tables are read at boot")
}

pub(crate) fn try_get() -> Option<&'static Firmware> {
    FIRMWARE.get()
}

fn table_bytes(range: Range<usize>) -> &'static [u8] {
    paging::map_physical(range.start as u64..range.end as u64, Access::ReadOnly).expect("there is memory to map ACPI");
    // SAFETY: the range is mapped, and the firmware keeps its tables out of usable memory.
    unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) }
}

#[derive(Clone)]
struct Identity;

impl AcpiHandler for Identity {
    unsafe fn map_physical_region<T>(&self, address: usize, size: usize) -> PhysicalMapping<Self, T> {
        // An old table is shorter than its type.
        let bytes = table_bytes(address..address + size.max(size_of::<T>()));
        // SAFETY: the range was just mapped, for good.
        unsafe { PhysicalMapping::new(address, NonNull::from(bytes).cast(), size, bytes.len(), Self) }
    }

    fn unmap_physical_region<T>(_: &PhysicalMapping<Self, T>) {}
}

#[repr(C, packed)]
struct Nfit(SdtHeader);

// SAFETY: the table starts with the common header.
unsafe impl AcpiTable for Nfit {
    const SIGNATURE: Signature = Signature::NFIT;

    fn header(&self) -> &SdtHeader {
        &self.0
    }
}

fn port(block: Option<GenericAddress>) -> Option<u16> {
    block.filter(|block| block.address_space == AddressSpace::SystemIo)?.address.try_into().ok().filter(|&it| it != 0)
}

/// The first two elements of `Name (_S5, Package () {...})` (ACPI 6.5, 7.4.2).
fn off_types(aml: &[u8]) -> Option<[u8; 2]> {
    let package = &aml[aml.windows(5).position(|bytes| bytes == b"_S5_\x12")? + 5..];
    let mut rest = package.get(usize::from(package.first()? >> 6) + 2..)?;
    let mut integer = || {
        let (value, len) = match *rest {
            [value @ (0 | 1), ..] => (value, 1),
            [0x0a, value, ..] => (value, 2),
            [0x0b, value, _, ..] => (value, 3),
            _ => return None,
        };
        rest = &rest[len..];
        Some(value)
    };
    Some([integer()?, integer().unwrap_or(0)])
}

pub(crate) fn start(root: Option<(u64, bool)>) {
    let mut firmware = Firmware::default();
    // SAFETY: the loader found the root table there.
    let tables =
        root.and_then(|(at, wide)| unsafe { AcpiTables::from_rsdt(Identity, 2 * u8::from(wide), at as usize) }.ok());
    if let Some(tables) = tables {
        firmware.read(&tables);
    }
    FIRMWARE.call_once(|| firmware);
}

impl Firmware {
    fn read(&mut self, tables: &AcpiTables<Identity>) {
        if let Ok(madt) = tables.find_table::<Madt>() {
            const ENABLED: u32 = 1;
            self.apic_ids.extend(madt.get().entries().filter_map(|entry| match entry {
                MadtEntry::LocalApic(core) if core.flags & ENABLED != 0 => Some(core.apic_id.into()),
                MadtEntry::LocalX2Apic(core) if core.flags & ENABLED != 0 => Some(core.x2apic_id),
                _ => None,
            }));
            // Some firmware lists a core in both forms.
            self.apic_ids.sort_unstable();
            self.apic_ids.dedup();
        }
        if let Ok(mcfg) = tables.find_table::<Mcfg>() {
            self.pci_segments.extend(mcfg.entries().iter().map(|entry| PciSegment {
                number: entry.pci_segment_group,
                buses: entry.bus_number_start..=entry.bus_number_end,
                base: entry.base_address,
            }));
        }
        if let Ok(nfit) = tables.find_table::<Nfit>() {
            let start = nfit.physical_start();
            self.nvdimms = nvdimm::regions(table_bytes(start..start + nfit.0.length as usize));
        }
        let mut code = tables.dsdt().into_iter().chain(tables.ssdts());
        self.off_types = code.find_map(|aml| off_types(table_bytes(aml.address..aml.address + aml.length as usize)));
        let Ok(fadt) = tables.find_table::<Fadt>() else { return };
        self.pm_timer_port = port(fadt.pm_timer_block().ok().flatten());
        self.status_ports = [fadt.pm1a_event_block().ok(), fadt.pm1b_event_block().ok().flatten()].map(port);
        self.control_ports = [fadt.pm1a_control_block().ok(), fadt.pm1b_control_block().ok().flatten()].map(port);
        let can_reset = fadt.header().revision >= 2 && { fadt.flags }.supports_system_reset_via_fadt();
        self.reset = port(fadt.reset_register().ok().filter(|_| can_reset)).map(|port| (port, fadt.reset_value));
        self.take_over(&fadt);
    }

    /// Until ACPI is enabled, the firmware cuts the power as soon as the button is pressed (ACPI 6.5, 16.3.1).
    fn take_over(&self, fadt: &Fadt) {
        let (Some(control), Ok(events)) = (self.control_ports[0], fadt.pm1a_event_block()) else { return };
        // SAFETY: the firmware names these ports. Their interrupt is not routed, so the button is only polled.
        unsafe {
            let enabled = || Port::<u16>::new(control).read() & SCI_ENABLE != 0;
            if !enabled() && fadt.smi_cmd_port != 0 && fadt.acpi_enable != 0 {
                Port::new(fadt.smi_cmd_port as u16).write(fadt.acpi_enable);
                (0..1_000_000).find(|_| enabled());
            }
            self.take_power_button();
            for status in self.status_ports.into_iter().flatten() {
                Port::new(status + u16::from(events.bit_width / 16).max(2)).write(POWER_BUTTON);
            }
        }
    }

    /// Whether the power button has been pressed since the last call.
    pub fn take_power_button(&self) -> bool {
        // SAFETY: the firmware names these ports, and writing a status bit clears it.
        self.status_ports.into_iter().flatten().map(Port::<u16>::new).any(|mut status| unsafe {
            let pressed = status.read() & POWER_BUTTON != 0;
            if pressed {
                status.write(POWER_BUTTON);
            }
            pressed
        })
    }

    /// Returns if the firmware does not say how.
    pub(crate) fn power_off(&self) {
        for (control, sleep_type) in self.control_ports.into_iter().zip(self.off_types.into_iter().flatten()) {
            let Some(mut control) = control.map(Port::<u16>::new) else { continue };
            // SAFETY: the firmware names this port and this value.
            unsafe {
                let others = control.read() & !SLEEP_TYPE;
                control.write(others | u16::from(sleep_type & 7) << 10 | SLEEP_ENABLE);
            }
        }
    }
}
