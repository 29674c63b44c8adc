//! The host's tap interface.

use anyhow::{Result, ensure};
use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsRawFd;

pub struct Tap {
    pub name: String,
    /// Whether it was made with `multi_queue`. Linux lets a tap be opened only in the way that it was made.
    pub is_multi_queue: bool,
    /// Whether the host's kernel can carry a virtio card's frames, in place of QEMU.
    pub has_vhost: bool,
}

impl Tap {
    /// QEMU would create a missing tap, and leave it down and with no address.
    pub fn find(name: &str) -> Result<Self> {
        let c_name = CString::new(name)?;
        // SAFETY: the name is a C string that outlives the call.
        let index = unsafe { libc::if_nametoindex(c_name.as_ptr()) };
        ensure!(index != 0, "there is no interface {name:?}; create it with: ip tuntap add {name:?} mode tap");
        let has_vhost = File::options().read(true).write(true).open("/dev/vhost-net").is_ok();
        Ok(Self { name: name.into(), is_multi_queue: opens_as_multi_queue(name), has_vhost })
    }

    /// What to ask QEMU for, which opens a tap of one queue as a plain one.
    pub fn queues(&self, cpus: u64) -> Option<u64> {
        self.is_multi_queue.then_some(cpus.max(2))
    }
}

/// sysfs would say, but it may show another network namespace. QEMU reports any other reason for a failure.
fn opens_as_multi_queue(name: &str) -> bool {
    let Ok(tun) = File::options().read(true).write(true).open("/dev/net/tun") else { return false };
    // SAFETY: zeros are a valid request.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | libc::IFF_MULTI_QUEUE) as _;
    // SAFETY: the request outlives the call.
    unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) == 0 }
}
