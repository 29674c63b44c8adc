//! The flags of `pavo run`.

use crate::size::Size;
use clap::{Args, ValueEnum};
use std::ffi::OsString;
use std::net::{AddrParseError, IpAddr};
use std::path::PathBuf;

#[derive(Args)]
#[command(after_help = "The environment variables PAVO_QEMU and PAVO_OVMF name another QEMU and UEFI firmware.")]
pub struct RunOptions {
    /// The volume; a missing one is created as a sparse file
    #[arg(long, value_name = "FILE", default_value = "pavo.vol")]
    pub volume: PathBuf,

    /// The size of a new volume [default: 4G]; a smaller volume grows to it, and none shrinks
    #[arg(long)]
    pub size: Option<Size>,

    /// The guest's memory, 64M or more
    #[arg(long, value_name = "SIZE", default_value = "512M")]
    pub memory: Size,

    /// The guest's cores, 1 to 64
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub cpus: u8,

    /// The host's address to listen on, of IPv4 or IPv6; any but a loopback one keeps protected mode on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address, conflicts_with = "tap")]
    pub bind: IpAddr,

    /// The Redis port; 0 takes any free one
    #[arg(long, default_value_t = 6379, conflicts_with = "tap")]
    pub port: u16,

    /// The console's port [default: 8080, or any free one if that is taken or --port is 0]
    #[arg(long, value_name = "PORT", conflicts_with = "tap")]
    pub console_port: Option<u16>,

    /// The Redis port for TLS, which the console then speaks too; 0 takes any free one; --set port=0 closes the plain one
    #[arg(long, value_name = "PORT")]
    pub tls_port: Option<u16>,

    /// The certificate and its chain; a change to any of these files takes effect with no restart
    #[arg(long, value_name = "PEM")]
    pub tls_cert_file: Option<String>,

    /// Its private key
    #[arg(long, value_name = "PEM")]
    pub tls_key_file: Option<String>,

    /// The authorities from which clients need a certificate
    #[arg(long, value_name = "PEM")]
    pub tls_ca_cert_file: Option<String>,

    /// The port of the cluster's bus, with --set cluster-enabled=yes [default: the port plus 10000]
    #[arg(long, value_name = "PORT")]
    pub cluster_port: Option<u16>,

    /// A file of NAME=VALUE lines, as pavo.txt has; the place for a password
    #[arg(long = "settings", value_name = "FILE")]
    pub settings_file: Option<PathBuf>,

    /// A CONFIG setting, or one of the machine's such as ip=ADDRESS/PREFIX, dns=ADDRESS or format=SERIAL; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE")]
    pub settings: Vec<OsString>,

    /// Put the guest on this tap interface, where it is reached at its own address
    #[arg(long, value_name = "NAME")]
    pub tap: Option<String>,

    /// Let the guest open no connection, which it does only to follow a primary
    #[arg(long, conflicts_with = "tap")]
    pub isolate: bool,

    /// The guest's network card
    #[arg(long, value_enum, default_value_t = Nic::Virtio)]
    pub nic: Nic,

    /// How the kernel is loaded
    #[arg(long, value_enum, default_value_t = Boot::Direct)]
    pub boot: Boot,

    /// What the volume is to the guest
    #[arg(long, value_enum, default_value_t = Device::Nvme)]
    pub device: Device,

    /// How QEMU runs the guest; auto takes KVM where it works, and else emulates
    #[arg(long, value_enum, default_value_t = Accel::Auto)]
    pub accel: Accel,

    /// Added to the end of QEMU's command line
    #[arg(last = true, value_name = "QEMU ARGUMENTS")]
    pub qemu_arguments: Vec<OsString>,
}

impl RunOptions {
    /// Whether other machines can reach the forwarded ports.
    pub fn is_exposed(&self) -> bool {
        !self.bind.is_loopback()
    }
}

fn address(text: &str) -> Result<IpAddr, AddrParseError> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse().map(|address: IpAddr| address.to_canonical())
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Nic {
    Virtio,
    E1000e,
    /// Needs QEMU 8.0 or later
    Igb,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Boot {
    /// QEMU loads it, which is quickest
    Direct,
    /// SeaBIOS starts GRUB from the disk image
    Bios,
    /// OVMF starts GRUB from the disk image
    Uefi,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Device {
    Nvme,
    /// Durable against a kill of QEMU, but not against a crash of the host
    Nvdimm,
    VirtioBlk,
    VirtioScsi,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Accel {
    Auto,
    Kvm,
    Tcg,
}
