//! Tells QEMU when the volume's file has grown, since it never looks by itself.

use crate::limits::GROWTH_POLL;
use crate::log::warn;
use crate::options::Device;
use crate::size::Size;
use anyhow::Result;
use rustix::io::{FdFlags, fcntl_setfd};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread;

/// A connection to QEMU's monitor.
pub struct Growth {
    ours: UnixStream,
    theirs: UnixStream,
    can_resize: bool,
}

impl Growth {
    pub fn new(device: Device) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        Ok(Self { ours, theirs, can_resize: matches!(device, Device::VirtioBlk | Device::VirtioScsi) })
    }

    pub fn attach(&self, qemu: &mut Command) {
        if self.can_resize {
            qemu.args(["-chardev", &format!("socket,id=growth,fd={}", self.theirs.as_raw_fd())]);
            qemu.args(["-mon", "chardev=growth,mode=control"]);
        }
    }

    /// `known` is the size that QEMU is started with.
    pub fn watch(&self, volume: File, mut known: Size) -> Result<()> {
        let (mut requests, mut replies, can_resize) = (self.ours.try_clone()?, self.ours.try_clone()?, self.can_resize);
        thread::spawn(move || io::copy(&mut replies, &mut io::sink()));
        let mut look = move || -> io::Result<()> {
            let size = Size(volume.metadata()?.len());
            if size <= known {
                return Ok(());
            }
            known = size;
            if !can_resize {
                let remedy = "so it is used from the next start; --device virtio-blk grows at once";
                warn(format_args!(
                    "pavo: the volume's file has grown to {size}, but QEMU cannot resize this device, {remedy}"
                ));
                return Ok(());
            }
            // The guest's flushes cover the file's data, not its length.
            volume.sync_all()?;
            let resize =
                format!(r#""block_resize","arguments":{{"device":"volume","size":{}}}"#, size.0.next_multiple_of(4096));
            write!(requests, r#"{{"execute":"qmp_capabilities"}}{{"execute":{resize}}}"#)
        };
        thread::spawn(move || {
            loop {
                thread::sleep(GROWTH_POLL);
                look()
                    .unwrap_or_else(|error| warn(format_args!("pavo: cannot follow the size of the volume: {error}")));
            }
        });
        Ok(())
    }
}
