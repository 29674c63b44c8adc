//! Finding the storage devices, and choosing the volume among them.

use crate::candidate::{Candidate, Place};
use crate::settings::{BootSettings, Setting};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;
use pavo_api::{Mapping, log, partition};
use pavo_drivers::catalog::{Driver, driver_of};
use pavo_drivers::disk::{Disk, StartError};
use pavo_drivers::nvdimm::Nvdimm;
use pavo_drivers::nvme::{Builtin, Nvme};
use pavo_drivers::pci::Function;
use pavo_store::Contents;
use pavo_x86::{firmware, memory};

const TIMEOUT_DEFAULT_MS: u64 = 30_000;

type StartNvme = fn(Function, Duration) -> Result<Box<dyn Disk>, StartError>;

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
    /// The boot loader has said that its disk has the image's partition table.
    has_booted_image: bool,
    /// A device that cannot be started may hold the volume.
    has_unusable: bool,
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
            has_booted_image: settings
                .take("boot-partition")
                .is_some_and(|id| id.value == format!("{:08x}-01", partition::SIGNATURE)),
            has_unusable: false,
        })
    }

    /// `None` if the machine has no usable device. The devices that are not chosen are shut down.
    pub fn open(&mut self, functions: &[Function]) -> Result<Option<Box<dyn Disk>>, String> {
        let mut disks = self.start_disks(functions);
        let candidates = self.list_candidates(&mut disks);
        let choice = (!candidates.is_empty()).then(|| self.choose(&mut disks, &candidates)).transpose();
        let chosen = choice.clone().ok().flatten().map(|candidate| (disks.remove(candidate.disk), candidate));
        disks.iter_mut().for_each(|disk| disk.shut_down());
        choice?;
        let open = |(disk, it): (_, &Candidate)| {
            it.open(disk).map_err(|error| format!("device {} is not usable: {error}", it.name))
        };
        chosen.map(open).transpose()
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

    fn refuse(&mut self, device: impl core::fmt::Display, error: StartError) {
        log!("{device} is not usable: {error}");
        self.has_unusable |= error != StartError::ReadOnly;
    }

    fn start_disks(&mut self, functions: &[Function]) -> Vec<Box<dyn Disk>> {
        let mut disks = Vec::new();
        for function in functions {
            let started = match driver_of(function) {
                Some(Driver::Nvme) => (self.start_nvme)(*function, self.timeout),
                Some(Driver::Disk(start)) => start(function),
                Some(Driver::Card(..)) | None => continue,
            };
            started.map(|disk| disks.push(disk)).unwrap_or_else(|error| self.refuse(function, error));
        }
        for region in &firmware::get().nvdimms {
            // SAFETY: the firmware describes the region, and the kernel maps frames at their addresses.
            let started = unsafe {
                memory::map_persistent(region.range.clone()).map_err(Into::into).and_then(|at| Nvdimm::new(region, at))
            };
            match started {
                Ok(disk) => disks.push(Box::new(disk)),
                Err(error) => self.refuse(format_args!("the NVDIMM at {:#x}", region.range.start), error),
            }
        }
        disks
    }

    fn list_candidates(&mut self, disks: &mut [Box<dyn Disk>]) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for (index, disk) in disks.iter_mut().enumerate() {
            for namespace in disk.namespaces().map_err(|error| self.refuse("a device", error)).unwrap_or_default() {
                match Candidate::find(&mut **disk, (index, namespace), self.has_booted_image) {
                    Ok(found) => candidates.extend(found),
                    Err(error) => self.refuse(format_args!("device {}", disk.info().serial), error),
                }
            }
        }
        candidates
    }

    /// The one that is named; else the only one; else the only one with a volume; else the only blank one; else the free
    /// space of the boot disk.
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
        if let [only] = candidates
            && only.place != Place::FreeSpace
        {
            return Ok(only);
        }
        let contents: Vec<_> = candidates.iter().map(|it| it.inspect(&mut *disks[it.disk])).collect();
        let having = |wanted: fn(Place, &Result<Contents, StartError>) -> bool| {
            candidates.iter().zip(&contents).filter(move |(it, contents)| wanted(it.place, contents)).map(|(it, _)| it)
        };
        // A device that cannot be read may be the volume, and an empty one must not quietly take its place. So may a
        // partition that holds nothing known.
        let is_doubtful = |place, contents: &_| match contents {
            Ok(Contents::Foreign) => place == Place::Partition,
            contents => !matches!(contents, Ok(Contents::Blank)),
        };
        let may_hold_data = having(is_doubtful).next().is_some();
        let volume = only(having(|_, it| matches!(it, Ok(Contents::Pavo | Contents::Newer(_)))));
        let blanks = having(|place, it| place != Place::FreeSpace && matches!(it, Ok(Contents::Blank)));
        let free = only(having(|place, _| place == Place::FreeSpace))
            .filter(|_| !self.has_unusable && blanks.clone().next().is_none());
        volume.or(only(blanks).or(free).filter(|_| !may_hold_data)).ok_or_else(|| {
            for (candidate, contents) in candidates.iter().zip(&contents) {
                log!(
                    "device {}, {} MiB: {}",
                    candidate.name,
                    candidate.mebibytes(),
                    describe(candidate.place, contents)
                );
            }
            "choose one of these devices with volume=NAME, or one to erase with format=NAME".into()
        })
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn describe(place: Place, contents: &Result<Contents, StartError>) -> String {
    match contents {
        Ok(Contents::Blank | Contents::Foreign) if place == Place::FreeSpace => "free space beside the image".into(),
        Ok(Contents::Blank) => "blank".into(),
        Ok(Contents::Pavo) => "a Pavo volume".into(),
        Ok(Contents::Newer(_)) => "a volume of a newer Pavo".into(),
        Ok(Contents::Foreign) => "other data".into(),
        Err(error) => format!("cannot be read: {error}"),
    }
}
