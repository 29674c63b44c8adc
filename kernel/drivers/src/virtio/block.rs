//! virtio-blk (5.2). Whatever its block size, it counts in sectors of 512 bytes.
//!
//! ```text
//! header     type: u32, reserved: u32, sector: u64
//! discard    sector: u64, num_sectors: u32, flags: u32
//! response   status: u8
//! ```

use super::disk::{Failure, Protocol, Unit, VirtioDisk};
use super::lane::{Data, RESPONSE_MAX_BYTES, Request};
use super::transport::{F_INDIRECT_DESC, Transport};
use crate::disk::{DEALLOCATE_MAX_PAGES, Disk, block_shift, printable};
use crate::pci::Function;
use crate::platform::PAGE_BYTES;
use crate::start::StartError;
use alloc::boxed::Box;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::task::Poll;
use pavo_api::DeviceError;
use pavo_cache::Command;

const SECTOR_SHIFT: u32 = 3;
const HEADER_BYTES: usize = 16;
const ID_BYTES: usize = 20;

const F_SIZE_MAX: u64 = 1 << 1;
const F_SEG_MAX: u64 = 1 << 2;
const F_RO: u64 = 1 << 5;
const F_BLK_SIZE: u64 = 1 << 6;
const F_FLUSH: u64 = 1 << 9;
const F_MQ: u64 = 1 << 12;
const F_DISCARD: u64 = 1 << 13;

// virtio_blk_config (5.2.4)
const CAPACITY: usize = 0;
const SIZE_MAX: usize = 8;
const SEG_MAX: usize = 12;
const BLK_SIZE: usize = 20;
const NUM_QUEUES: usize = 34;
const MAX_DISCARD_SECTORS: usize = 36;

const T_IN: u64 = 0;
const T_OUT: u64 = 1;
const T_FLUSH: u64 = 4;
const T_GET_ID: u64 = 8;
const T_DISCARD: u64 = 11;

struct Block;

pub fn start(function: &Function) -> Result<Box<dyn Disk>, StartError> {
    let wanted = |_| F_SIZE_MAX | F_SEG_MAX | F_RO | F_BLK_SIZE | F_FLUSH | F_MQ | F_DISCARD | F_INDIRECT_DESC;
    Transport::start(function, wanted, |transport| {
        VirtioDisk::<Block>::start(
            transport,
            0,
            transport.field(NUM_QUEUES, F_MQ).unwrap_or(1),
            transport.field(SEG_MAX, F_SEG_MAX),
        )
    })
}

#[inline]
fn with_request<T>(words: &[u64], data: Data<'_>, push: impl FnOnce(&Request<'_>) -> T) -> T {
    let mut header = [[0; 8]; 4];
    header.iter_mut().zip(words).for_each(|(place, word)| *place = word.to_le_bytes());
    let header = header[..words.len()].as_flattened();
    push(&Request { header, header_bytes: HEADER_BYTES, data, response_bytes: 1, is_response_last: true })
}

/// The two halves are read apart, so they are read until they stand still.
fn pages(transport: &Transport) -> Option<u64> {
    let read = || {
        Some(
            u64::from(transport.field::<u32>(CAPACITY + 4, 0)?) << 32 | u64::from(transport.field::<u32>(CAPACITY, 0)?),
        )
    };
    let sectors = (0..4).find_map(|_| read().filter(|&sectors| read() == Some(sectors)))?;
    // A device that has been removed reads as all ones.
    (sectors != u64::MAX).then_some(sectors >> SECTOR_SHIFT)
}

impl Protocol for Block {
    const DRIVER: &'static str = "virtio-blk";

    #[inline]
    fn encode<T>(_: &Unit, command: Command<'_>, push: impl FnOnce(&Request<'_>) -> T) -> T {
        let (words, len, data) = match command {
            Command::Read { first, frames } => ([T_IN, first.0 << SECTOR_SHIFT, 0, 0], 2, Data::Read(frames)),
            Command::Write { first, frames } => ([T_OUT, first.0 << SECTOR_SHIFT, 0, 0], 2, Data::Write(frames)),
            Command::Flush => ([T_FLUSH, 0, 0, 0], 2, Data::None),
            Command::Deallocate { first, pages } => {
                ([T_DISCARD, 0, first.0 << SECTOR_SHIFT, pages << SECTOR_SHIFT], 4, Data::None)
            }
        };
        with_request(&words[..len], data, push)
    }

    #[inline]
    fn outcome(response: &[u8; RESPONSE_MAX_BYTES], _: bool) -> Result<(), Failure> {
        match response[0] {
            0 => Ok(()),
            status => Err(Failure { error: DeviceError::Status(status.into()), is_transient: false }),
        }
    }

    fn units(_: &mut VirtioDisk<Self>) -> Vec<u32> {
        vec![0]
    }

    fn describe(disk: &mut VirtioDisk<Self>, id: u32) -> Result<Unit, StartError> {
        let transport = *disk.transport();
        let serial = with_request(&[T_GET_ID, 0], Data::Fetch(ID_BYTES), |request| disk.ask(request));
        let serial = serial.ok().map(|bytes| printable(&bytes)).filter(|serial| !serial.is_empty());
        disk.unit.name = serial.unwrap_or_else(|| format!("virtio-{}", transport.function.place()));
        block_shift(transport.field::<u32>(BLK_SIZE, F_BLK_SIZE).unwrap_or(512).into(), 0)?;
        if transport.has(F_RO) {
            return Err(StartError::ReadOnly);
        }
        let has_short_segments =
            transport.field::<u32>(SIZE_MAX, F_SIZE_MAX).is_some_and(|it| (1..PAGE_BYTES as u32).contains(&it));
        let discard_sectors = transport.field::<u32>(MAX_DISCARD_SECTORS, F_DISCARD).unwrap_or(0);
        Ok(Unit {
            id,
            name: disk.unit.name.clone(),
            pages: pages(&transport).ok_or(StartError::Unsupported("does not say its size"))?,
            block_shift: SECTOR_SHIFT,
            transfer_max_pages: if has_short_segments { 0 } else { usize::MAX },
            deallocate_max_pages: DEALLOCATE_MAX_PAGES.min((discard_sectors >> SECTOR_SHIFT).into()),
            has_cache: transport.has(F_FLUSH),
        })
    }

    fn poll_pages(disk: &mut VirtioDisk<Self>) -> Poll<Option<u64>> {
        Poll::Ready(pages(disk.transport()))
    }
}
