//! QEMU's command line.
//!
//! The ids `volume`, `nvme`, `blk`, `scsi`, `hd`, `net`, `nic` and `boot` are documented, so that arguments after `--` can change them with `-set`.

use crate::boot::BootMedium;
use crate::growth::Growth;
use crate::options::{Accel, Device, Nic, RunOptions};
use crate::settings::Settings;
use crate::size::Size;
use crate::tap::Tap;
use crate::volume::VolumeFile;
use anyhow::{Context, Result, bail, ensure};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

/// The serial number of the guest's disk.
pub const SERIAL: &str = "pavo";
/// The address that QEMU's DHCP server leases first.
const LEASED_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);

/// Where QEMU's user network has the host's 127.0.0.1.
pub const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);

/// x86-64-v2 with a source of entropy. Wider vectors and five-level paging only slow an emulated guest down.
const EMULATED_CPU: &str = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand";

/// How QEMU does the volume's I/O.
#[derive(Clone, Copy)]
pub enum Aio {
    IoUring,
    Threads,
}

pub enum Network {
    /// QEMU's own stack, which forwards each of these addresses of the host to the guest's.
    Forwarded(Vec<(SocketAddr, SocketAddr)>),
    Tap(Tap),
}

impl Network {
    pub fn forwarded(ports: Vec<(SocketAddr, u16)>, settings: &Settings) -> Result<Self> {
        let guest = settings.address.unwrap_or(LEASED_ADDRESS);
        ensure!(
            matches!(guest.octets(), [10, 0, 2, 4..=254]),
            "ip={guest} needs --tap; without one, the guest's address is in 10.0.2.4 to 10.0.2.254"
        );
        Ok(Self::Forwarded(ports.into_iter().map(|(host, port)| (host, (guest, port).into())).collect()))
    }
}

pub struct Machine<'a> {
    options: &'a RunOptions,
    network: Network,
    kvm: bool,
    medium: BootMedium,
    pub growth: Growth,
}

impl<'a> Machine<'a> {
    pub fn new(options: &'a RunOptions, network: Network, settings: &Settings) -> Result<Self> {
        let kvm = match options.accel {
            Accel::Tcg => false,
            Accel::Auto => check_kvm().is_ok(),
            Accel::Kvm => check_kvm().map(|()| true).context("KVM cannot run a guest here, so use --accel tcg")?,
        };
        Ok(Self {
            options,
            network,
            kvm,
            medium: BootMedium::new(options.boot, settings)?,
            growth: Growth::new(options.device)?,
        })
    }

    pub fn command(&self, volume: &VolumeFile, aio: Aio) -> Command {
        let options = self.options;
        let mut qemu = Command::new(env::var_os("PAVO_QEMU").unwrap_or_else(|| "qemu-system-x86_64".into()));
        qemu.args(["-M", "q35", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        // QEMU takes the first accelerator that starts.
        if self.kvm {
            qemu.args(["-accel", "kvm"]);
        }
        if !matches!(options.accel, Accel::Kvm) {
            qemu.args(["-accel", "tcg"]);
        }
        qemu.args([
            "-cpu",
            if self.kvm { "max" } else { EMULATED_CPU },
            "-smp",
            &smp(options.cpus.into(), &options.qemu_arguments),
            "-m",
            &format!("{}M", options.memory.0 >> 20),
        ]);
        qemu.args(["-chardev", "stdio,id=serial,signal=off", "-serial", "chardev:serial"]);
        qemu.args(["-device", "isa-debug-exit,id=exit,iobase=0xf4,iosize=4"]);
        self.medium.attach(&mut qemu);

        // By default QEMU pauses the guest when the host's disk is full, and nothing here would resume it.
        let reporting = "werror=report,rerror=report";
        self.growth.attach(&mut qemu);
        match options.device {
            Device::Nvme => attach_as_disk(&mut qemu, volume, aio, "nvme,id=nvme"),
            Device::VirtioBlk => attach_as_disk(&mut qemu, volume, aio, &format!("virtio-blk-pci,id=blk,{reporting}")),
            Device::VirtioScsi => {
                qemu.args(["-device", "virtio-scsi-pci,id=scsi"]);
                attach_as_disk(&mut qemu, volume, aio, &format!("scsi-hd,id=hd,bus=scsi.0,{reporting}"));
            }
            Device::Nvdimm => attach_as_nvdimm(&mut qemu, volume, options.memory),
        }

        qemu.arg("-netdev").arg(match &self.network {
            Network::Forwarded(pairs) => {
                let rules: Vec<_> = pairs.iter().map(|(host, guest)| format!("hostfwd=tcp:{host}-{guest}")).collect();
                let restrict = if options.isolate { "on" } else { "off" };
                format!("user,id=net,restrict={restrict},ipv6=off,{}", rules.join(",")).into()
            }
            Network::Tap(tap) => {
                let queues = tap.queues(options.cpus.into()).map(|queues| format!("queues={queues},"));
                let vhost = if matches!(options.nic, Nic::Virtio) && tap.has_vhost { "vhost=on," } else { "" };
                let netdev = format!("tap,id=net,script=no,downscript=no,{vhost}{}ifname=", queues.unwrap_or_default());
                ending_in(&netdev, tap.name.as_ref())
            }
        });
        let card = match options.nic {
            Nic::Virtio if matches!(&self.network, Network::Tap(tap) if tap.is_multi_queue) => {
                "virtio-net-pci,disable-legacy=on,mq=on"
            }
            Nic::Virtio => "virtio-net-pci,disable-legacy=on",
            Nic::E1000e => "e1000e",
            Nic::Igb => "igb",
        };
        qemu.args(["-device", &format!("{card},id=nic,netdev=net,romfile=,mac={}", mac_address(volume.path()))]);
        qemu.args(&options.qemu_arguments);
        qemu
    }
}

/// QEMU 7.2's emulator leaves out the memory barriers of a machine that can have only one CPU, though its devices run
/// beside that CPU. An empty socket keeps them. A limit would contradict the user's own `-smp`, so that gets none.
fn smp(cpus: u64, arguments: &[OsString]) -> String {
    let is_overridden = arguments.iter().any(|argument| argument == "-smp" || argument == "--smp");
    if cpus == 1 && !is_overridden { "1,maxcpus=2".into() } else { cpus.to_string() }
}

fn attach_as_disk(qemu: &mut Command, volume: &VolumeFile, aio: Aio, device: &str) {
    let aio = match aio {
        Aio::IoUring => "io_uring",
        Aio::Threads => "threads",
    };
    let drive = format!("id=volume,if=none,format=raw,cache=writeback,discard=unmap,aio={aio},file=");
    qemu.arg("-drive").arg(ending_in(&drive, volume.path().as_os_str()));
    qemu.args(["-device", &format!("{device},serial={SERIAL},drive=volume")]);
}

fn attach_as_nvdimm(qemu: &mut Command, volume: &VolumeFile, memory: Size) {
    let size = volume.size().0;
    let addresses = (memory.0 + size).next_multiple_of(1 << 20);
    qemu.args(["-M", "nvdimm=on", "-m", &format!("{}M,slots=1,maxmem={}M", memory.0 >> 20, addresses >> 20)]);
    let backend = format!("memory-backend-file,id=volume,share=on,size={size},mem-path=");
    qemu.arg("-object").arg(ending_in(&backend, volume.path().as_os_str()));
    qemu.args(["-device", "nvdimm,id=nvdimm,memdev=volume"]);
}

/// Options whose last value is the user's. QEMU reads a doubled comma as a plain one.
fn ending_in(options: &str, value: &OsStr) -> OsString {
    let value = value.as_bytes().iter().flat_map(|&byte| std::iter::repeat_n(byte, if byte == b',' { 2 } else { 1 }));
    OsString::from_vec(options.bytes().chain(value).collect())
}

/// The same on each boot of a volume, so that it keeps its lease, and different for guests that share a bridge.
fn mac_address(volume: &Path) -> String {
    let mut hasher = DefaultHasher::new();
    volume.hash(&mut hasher);
    let [a, b, c, ..] = hasher.finish().to_le_bytes();
    format!("52:54:00:{a:02x}:{b:02x}:{c:02x}")
}

/// Some virtual machines have a `/dev/kvm` that QEMU accepts and that then hangs the guest. Their CPU gives them away.
fn check_kvm() -> Result<()> {
    if !has_virtualization(&fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?) {
        bail!("the CPU has neither vmx nor svm");
    }
    File::options().read(true).write(true).open("/dev/kvm").context("cannot open /dev/kvm")?;
    Ok(())
}

fn has_virtualization(cpuinfo: &str) -> bool {
    let flags = cpuinfo.lines().find(|line| line.starts_with("flags")).unwrap_or_default();
    flags.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kvm_needs_a_cpu_flag() {
        assert!(has_virtualization("model\t: 85\nflags\t\t: fpu vmx sse2\n"));
        assert!(has_virtualization("flags\t\t: fpu svm\n"));
        assert!(!has_virtualization("model name\t: vmx\nflags\t\t: fpu svm_lock hypervisor\n"));
        assert!(!has_virtualization(""));
    }

    #[test]
    fn one_cpu_keeps_its_barriers_unless_the_user_counts_the_cpus() {
        assert_eq!([smp(1, &[]), smp(4, &[]), smp(1, &["-smp".into(), "4".into()])], ["1,maxcpus=2", "4", "1"]);
    }

    #[test]
    fn a_comma_in_a_name_starts_no_option() {
        assert_eq!(ending_in("if=none,file=", "/a,readonly=on".as_ref()), "if=none,file=/a,,readonly=on");
    }
}
