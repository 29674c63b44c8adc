//! Finding the storage devices, and choosing the volume among them. Nothing here writes to one.

use crate::settings::{BootSettings, Setting};
use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::{DeviceError, Mapping, PageNo, log};
use pavo_cache::limits::TRANSFER_MAX_PAGES;
use pavo_cache::{Command, Frame, Tag};
use pavo_drivers::disk::{Disk, DiskError};
use pavo_drivers::dma::Dma;
use pavo_drivers::nvdimm::Nvdimm;
use pavo_drivers::nvme::{self, Builtin, Nvme};
use pavo_drivers::pci::Function;
use pavo_store::Contents;
use pavo_x86::{firmware, memory};

const TIMEOUT_DEFAULT_MS: u64 = 30_000;

type StartNvme = fn(Function, Duration) -> Result<Box<dyn Disk>, DiskError>;

/// The drivers that this image has and this CPU can run. The first is the default.
fn nvme_drivers() -> Vec<(&'static str, StartNvme)> {
    let builtin: StartNvme = |function, timeout| Ok(Box::new(Nvme::new(Builtin::start(function)?, timeout)?));
    #[cfg(pavo_spdk)]
    match pavo_spdk::missing_extension() {
        Some(extension) => log!("SPDK is not used: it was compiled for a CPU with {extension}, which this one lacks"),
        None => {
            let spdk: StartNvme =
                |function, timeout| Ok(Box::new(Nvme::new(pavo_spdk::Spdk::start(function)?, timeout)?));
            return vec![("spdk", spdk), ("builtin", builtin)];
        }
    }
    vec![("builtin", builtin)]
}

pub struct Storage {
    start_nvme: StartNvme,
    timeout: Duration,
    volume: Option<Setting>,
    format: Option<Setting>,
}

/// A namespace that could be the volume.
struct Candidate {
    disk: usize,
    namespace: u32,
    name: String,
    pages: u64,
}

impl Storage {
    pub fn new(settings: &mut BootSettings) -> Result<Self, String> {
        let drivers = nvme_drivers();
        let names = drivers.iter().map(|driver| driver.0).collect::<Vec<_>>().join(" or ") + " here";
        let driver = |name: &str| drivers.iter().find(|driver| driver.0 == name);
        let timeout = |value: &str| value.parse().ok().filter(|millis| (10..=3_600_000).contains(millis));
        Ok(Self {
            start_nvme: settings.take_as("nvme-driver", &names, driver)?.unwrap_or(&drivers[0]).1,
            timeout: Duration::from_millis(
                settings.take_as("nvme-timeout-ms", "from 10 to 3600000", timeout)?.unwrap_or(TIMEOUT_DEFAULT_MS),
            ),
            volume: settings.take("volume"),
            format: settings.take("format"),
        })
    }

    /// `None` if the machine has no usable device. The devices that are not chosen are shut down.
    pub fn open(&self, functions: &[Function]) -> Result<Option<Box<dyn Disk>>, String> {
        let mut disks = self.start_disks(functions);
        let candidates = list_candidates(&mut disks);
        let choice = (!candidates.is_empty()).then(|| self.choose(&mut disks, &candidates)).transpose();
        let chosen = choice.clone().ok().flatten().map(|candidate| (disks.remove(candidate.disk), candidate));
        disks.iter_mut().for_each(|disk| disk.shut_down());
        choice?;
        let Some((mut disk, candidate)) = chosen else { return Ok(None) };
        disk.select(candidate.namespace)
            .map_err(|error| format!("device {} is not usable: {error}", candidate.name))?;
        Ok(Some(disk))
    }

    /// The name of the device that may be erased. A line in the settings file is there at every boot, so it must not
    /// erase the volume that it made.
    pub fn erasable(&self, volume: &Mapping) -> Result<Option<&str>, String> {
        let Some(format) = &self.format else { return Ok(None) };
        let contents = || pavo_store::probe(volume).map_err(|error| format!("the device could not be read: {error}"));
        if format.is_from_file() && matches!(contents()?, Contents::Pavo | Contents::Newer(_)) {
            log!("{}", format.refuse("format= is ignored: only the command line can erase a Pavo volume"));
            return Ok(None);
        }
        Ok(Some(&format.value))
    }

    fn start_disks(&self, functions: &[Function]) -> Vec<Box<dyn Disk>> {
        let mut disks = Vec::new();
        for function in functions.iter().filter(|function| nvme::is_controller(function)) {
            match (self.start_nvme)(*function, self.timeout) {
                Ok(disk) => disks.push(disk),
                Err(error) => log!("{function} is not usable: {error}"),
            }
        }
        for region in &firmware::get().nvdimms {
            // SAFETY: the firmware describes the region, and the kernel maps frames at their addresses.
            let started = unsafe {
                memory::map_persistent(region.range.clone()).map_err(Into::into).and_then(|at| Nvdimm::new(region, at))
            };
            match started {
                Ok(disk) => disks.push(Box::new(disk)),
                Err(error) => log!("the NVDIMM at {:#x} is not usable: {error}", region.range.start),
            }
        }
        disks
    }

    /// The one that is named; else the only one; else the only one with a volume; else the only blank one.
    fn choose<'a>(&self, disks: &mut [Box<dyn Disk>], candidates: &'a [Candidate]) -> Result<&'a Candidate, String> {
        let named = self.volume.as_ref().or(self.format.as_ref().filter(|_| candidates.len() > 1));
        if let Some(setting) = named {
            let matches = |candidate: &&Candidate| candidate.name == setting.value;
            return only(candidates.iter().filter(matches)).ok_or_else(|| {
                let how_many = if candidates.iter().any(|it| matches(&it)) { "more than one" } else { "no" };
                let names = candidates.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ");
                let Setting { name, value, .. } = setting;
                setting.refuse(format_args!("{name}={value} names {how_many} device; this machine has {names}"))
            });
        }
        if let [only] = candidates {
            return Ok(only);
        }
        let buffer = Dma::new(TRANSFER_MAX_PAGES * BLOCK_BYTES).map_err(|error| error.to_string())?;
        let contents: Vec<_> = candidates.iter().map(|it| inspect(&mut *disks[it.disk], it, &buffer)).collect();
        let having = |wanted: fn(&Result<Contents, DiskError>) -> bool| {
            candidates.iter().zip(&contents).filter(move |(_, contents)| wanted(contents)).map(|(it, _)| it)
        };
        // A device that cannot be read may be the volume, and a blank one must not quietly take its place.
        let may_hold_data = having(|it| !matches!(it, Ok(Contents::Blank | Contents::Foreign))).next().is_some();
        let volume = only(having(|it| matches!(it, Ok(Contents::Pavo | Contents::Newer(_)))));
        let blank = only(having(|it| matches!(it, Ok(Contents::Blank)))).filter(|_| !may_hold_data);
        volume.or(blank).ok_or_else(|| {
            for (Candidate { name, pages, .. }, contents) in candidates.iter().zip(&contents) {
                log!("device {name}, {} MiB: {}", pages / 256, describe(contents));
            }
            "choose one of these devices with volume=NAME, or one to erase with format=NAME".into()
        })
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn describe(contents: &Result<Contents, DiskError>) -> String {
    match contents {
        Ok(Contents::Blank) => "blank".into(),
        Ok(Contents::Pavo) => "a Pavo volume".into(),
        Ok(Contents::Newer(_)) => "a volume of a newer Pavo".into(),
        Ok(Contents::Foreign) => "other data".into(),
        Err(error) => format!("cannot be read: {error}"),
    }
}

fn list_candidates(disks: &mut [Box<dyn Disk>]) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for (index, disk) in disks.iter_mut().enumerate() {
        let namespaces = disk.namespaces().inspect_err(|error| log!("a device lists no namespaces: {error}"));
        for namespace in namespaces.unwrap_or_default() {
            match (disk.select(namespace), disk.info().serial) {
                (Ok(()), name) => candidates.push(Candidate { disk: index, namespace, name, pages: disk.pages() }),
                (Err(error), name) => log!("device {name} is not usable: {error}"),
            }
        }
    }
    candidates
}

fn inspect(disk: &mut dyn Disk, candidate: &Candidate, buffer: &Dma) -> Result<Contents, DiskError> {
    disk.select(candidate.namespace)?;
    let frames: [Frame; TRANSFER_MAX_PAGES] =
        core::array::from_fn(|index| Frame((buffer.physical(0).0 / BLOCK_BYTES as u64) as u32 + index as u32));
    let most = disk.info().transfer_max_pages.min(TRANSFER_MAX_PAGES);
    let mut read = |first: PageNo, blocks: &mut [u8]| -> Result<(), DeviceError> {
        for (offset, part) in (0..).step_by(most).zip(blocks.chunks_mut(most * BLOCK_BYTES)) {
            let command = Command::Read { first: first.plus(offset), frames: &frames[..part.len() / BLOCK_BYTES] };
            disk.submit(Tag(0), command).expect("an idle device takes a command");
            disk.ring();
            let completion = core::iter::repeat_with(|| disk.complete()).flatten().next();
            // The poll that finds nothing is the one that acknowledges.
            disk.complete();
            completion.expect("every command completes").result?;
            // SAFETY: the part is no longer than the buffer, which the device has finished with.
            part.copy_from_slice(unsafe { core::slice::from_raw_parts(buffer.at(0).as_ptr(), part.len()) });
        }
        Ok(())
    };
    Ok(pavo_store::probe_device(candidate.pages, &mut read)?)
}
