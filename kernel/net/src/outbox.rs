//! One core's use of a transmitter that several share.
//!
//! Frames are built and summed in the core's own memory. The lock is taken once for a batch, to copy it to the device.

use crate::batch::Batch;
use crate::limits::{LARGE_FRAME_MAX_BYTES, OUTBOX_MAX_BYTES, OUTBOX_MAX_FRAMES};
use crate::nic::{Offload, Transmitter};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::cores::Padded;
use pavo_api::sync::SpinLock;

struct Outbox {
    device: Arc<Padded<SpinLock<Box<dyn Transmitter>>>>,
    batch: Batch<Option<Offload>>,
    building_bytes: usize,
}

/// A transmitter for each of that many cores. A core that is alone gets the device itself.
pub fn share(device: Box<dyn Transmitter>, cores: usize) -> Vec<Box<dyn Transmitter>> {
    if cores == 1 {
        return vec![device];
    }
    let device = Arc::new(Padded(SpinLock::new(device)));
    let outbox = |_| -> Box<dyn Transmitter> {
        let batch = Batch::new(OUTBOX_MAX_FRAMES, OUTBOX_MAX_BYTES);
        Box::new(Outbox { device: device.clone(), batch, building_bytes: 0 })
    };
    (0..cores).map(outbox).collect()
}

impl Transmitter for Outbox {
    fn has_room(&mut self) -> bool {
        self.batch.has_room(LARGE_FRAME_MAX_BYTES) || self.flush()
    }

    fn buffer(&mut self, bytes: usize) -> &mut [u8] {
        self.building_bytes = bytes;
        self.batch.buffer(bytes)
    }

    fn send(&mut self, offload: Option<Offload>) {
        self.batch.push(offload, self.building_bytes);
    }

    fn flush(&mut self) -> bool {
        if self.batch.is_empty() {
            return true;
        }
        let mut device = self.device.lock();
        let mut copied = false;
        while device.has_room()
            && let Some((offload, frame)) = self.batch.pop()
        {
            device.buffer(frame.len()).copy_from_slice(frame);
            device.send(offload);
            copied = true;
        }
        (!copied || device.flush()) && self.batch.is_empty()
    }

    fn remind(&mut self) {
        self.device.lock().remind();
    }
}
