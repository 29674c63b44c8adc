//! What QEMU boots: the kernel with the settings as its module, or a copy of the disk image with them in its `pavo.txt`.
//!
//! Each is a file in memory that QEMU inherits, so no other user sees a setting, and nothing is left behind however the
//! processes end.

use crate::options::Boot;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use fatfs::{FileSystem, FsOptions};
use rustix::fs::{MemfdFlags, memfd_create};
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Cursor, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

static KERNEL: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pavo.elf"));
/// The disk image, without the zeros at its end.
static DISK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pavo.img"));
const DISK_BYTES: usize = include!(concat!(env!("OUT_DIR"), "/pavo.img.len"));

const SECTOR_BYTES: usize = 512;
/// Where the MBR gives the first sector of its first partition.
const FIRST_PARTITION_START: usize = 0x1c6;
/// Where distributions keep a UEFI firmware with its variables in the same file.
const OVMF_PATHS: [&str; 3] = ["/usr/share/ovmf/OVMF.fd", "/usr/share/qemu/OVMF.fd", "/usr/share/edk2/x64/OVMF.4m.fd"];

pub struct BootMedium {
    file: File,
    /// Present if the file is the kernel.
    module: Option<File>,
    firmware: Option<OsString>,
}

impl BootMedium {
    pub fn new(boot: Boot, settings: &Settings) -> Result<Self> {
        ensure!(!KERNEL.is_empty(), "this pavo was built without a kernel; build it with make");
        let (file, module) = match boot {
            Boot::Direct => (in_memory(KERNEL)?, Some(in_memory(settings.module()?.as_bytes())?)),
            Boot::Bios | Boot::Uefi => (in_memory(&disk_with(&settings.file()?)?)?, None),
        };
        Ok(Self { file, module, firmware: (boot == Boot::Uefi).then(find_ovmf).transpose()? })
    }

    pub fn attach(&self, qemu: &mut Command) {
        let path = path_of(&self.file);
        if let Some(module) = &self.module {
            qemu.args(["-kernel", &path, "-initrd", &path_of(module)]);
        } else {
            qemu.args(["-drive", &format!("id=boot,if=none,format=raw,file={path}")]);
            qemu.args(["-device", "ide-hd,id=disk,drive=boot,bootindex=0", "-device", "VGA"]);
        }
        if let Some(firmware) = &self.firmware {
            qemu.arg("-bios").arg(firmware);
        }
    }
}

fn in_memory(bytes: &[u8]) -> Result<File> {
    let mut file = File::from(memfd_create("pavo", MemfdFlags::empty())?);
    file.write_all(bytes)?;
    Ok(file)
}

fn path_of(inherited: &File) -> String {
    format!("/proc/self/fd/{}", inherited.as_raw_fd())
}

fn disk_with(settings: &str) -> Result<Vec<u8>> {
    let mut disk = DISK.to_vec();
    disk.resize(DISK_BYTES, 0);
    let sector = u32::from_le_bytes(*disk[FIRST_PARTITION_START..].first_chunk().expect("the image has an MBR"));
    let partition = FileSystem::new(Cursor::new(&mut disk[sector as usize * SECTOR_BYTES..]), FsOptions::new())?;
    {
        let mut file = partition.root_dir().create_file(pavo_settings_file::FILE_NAME)?;
        file.truncate()?;
        file.write_all(settings.as_bytes())?;
    }
    partition.unmount()?;
    Ok(disk)
}

fn find_ovmf() -> Result<OsString> {
    let installed = || OVMF_PATHS.iter().find(|path| Path::new(path).exists()).map(OsString::from);
    let missing = "the UEFI firmware is missing; install it (on Debian, the package ovmf), or name it in PAVO_OVMF";
    env::var_os("PAVO_OVMF").or_else(installed).context(missing)
}
