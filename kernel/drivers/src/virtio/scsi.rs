//! virtio-scsi (5.6), with the few commands of SPC-4 and SBC-3 that a disk needs.
//!
//! ```text
//! header     lun: [u8; 8], id: u64, task_attr: u8, prio: u8, crn: u8, cdb: [u8; 32]
//! response   sense_len: u32, residual: u32, status_qualifier: u16, status: u8, response: u8, sense: [u8; 96]
//! ```
//!
//! A unit's id is its target, and then the two bytes of its LUN. An error's status is the sense key and the additional
//! sense code, or else 0xff and virtio's response, or 0xfe and SCSI's status.

use super::disk::{Answer, Failure, Protocol, Unit, VirtioDisk};
use super::lane::{Data, HEADER_MAX_BYTES, PARAMETERS_BYTES, RESPONSE_MAX_BYTES, Request};
use super::transport::{F_INDIRECT_DESC, NO_VECTOR, Transport};
use crate::disk::{DEALLOCATE_MAX_PAGES, Disk, block_shift, printable};
use crate::loss::Channel;
use crate::pci::Function;
use crate::start::StartError;
use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::task::Poll;
use pavo_api::DeviceError;
use pavo_cache::Command;

const CDB: usize = 19;
const HEADER_BYTES: usize = CDB + 32;
const SENSE: usize = 12;
const RESPONSE_BYTES: usize = SENSE + 96;
const FIRST_REQUEST_QUEUE: u16 = 2;
/// A target with more units than one answer lists is asked for each of these.
const LUNS_MAX: u32 = 256;

// virtio_scsi_config (5.6.4)
const NUM_QUEUES: usize = 0;
const SEG_MAX: usize = 4;
const MAX_SECTORS: usize = 8;
const MAX_TARGET: usize = 30;

const S_RESET: u8 = 4;
const S_BUSY: u8 = 5;

const INQUIRY: u8 = 0x12;
const MODE_SENSE_6: u8 = 0x1a;
const SYNCHRONIZE_CACHE_10: u8 = 0x35;
const UNMAP: u8 = 0x42;
const READ_16: u8 = 0x88;
const WRITE_16: u8 = 0x8a;
const READ_CAPACITY_16: [u8; 14] = [0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, PARAMETERS_BYTES as u8];
const REPORT_LUNS: [u8; 10] = [0xa0, 0, 0, 0, 0, 0, 0, 0, 0, PARAMETERS_BYTES as u8];
const SERIAL_PAGE: u8 = 0x80;
const LIMITS_PAGE: u8 = 0xb0;
const PROVISIONING_PAGE: u8 = 0xb2;

const CHECK_CONDITION: u8 = 0x02;
const BUSY: u8 = 0x08;
const TASK_SET_FULL: u8 = 0x28;
const RECOVERED_ERROR: u8 = 1;
const NOT_READY: u8 = 2;
const UNIT_ATTENTION: u8 = 6;

struct Scsi;

pub fn start(function: &Function) -> Result<Box<dyn Disk>, StartError> {
    Transport::start(
        function,
        |_| F_INDIRECT_DESC,
        |transport| {
            // A device may insist on its control and event queues, which stay empty. It keeps their addresses.
            for number in 0..FIRST_REQUEST_QUEUE {
                core::mem::forget(transport.queue(number, NO_VECTOR, Channel::VirtioDisk)?);
            }
            let queues = transport.field::<u32>(NUM_QUEUES, 0).unwrap_or(1).min(0x7fff) as u16;
            VirtioDisk::<Scsi>::start(transport, FIRST_REQUEST_QUEUE, queues, transport.field(SEG_MAX, 0))
        },
    )
}

#[inline]
fn with_request<T>(id: u32, cdb: &[u8], parameters: &[u8], data: Data<'_>, push: impl FnOnce(&Request<'_>) -> T) -> T {
    let mut header = [0; HEADER_MAX_BYTES];
    header[..4].copy_from_slice(&(1 << 24 | id).to_be_bytes());
    header[CDB..][..cdb.len()].copy_from_slice(cdb);
    header[HEADER_BYTES..][..parameters.len()].copy_from_slice(parameters);
    let header = &header[..HEADER_BYTES + parameters.len()];
    push(&Request { header, header_bytes: HEADER_BYTES, data, response_bytes: RESPONSE_BYTES, is_response_last: false })
}

fn ask(disk: &mut VirtioDisk<Scsi>, id: u32, cdb: &[u8]) -> Answer {
    with_request(id, cdb, &[], Data::Fetch(PARAMETERS_BYTES), |request| disk.ask(request))
}

fn inquire(disk: &mut VirtioDisk<Scsi>, id: u32, page: Option<u8>) -> Answer {
    ask(disk, id, &[INQUIRY, page.is_some().into(), page.unwrap_or(0), 0, PARAMETERS_BYTES as u8])
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// The block shift and the size in pages.
fn geometry(capacity: &[u8; PARAMETERS_BYTES]) -> Result<(u32, u64), StartError> {
    let shift = block_shift(number(&capacity[8..12]), 0)?;
    Ok((shift, number(&capacity[..8]).wrapping_add(1) >> shift))
}

/// The LUNs of a target, in the flat form that virtio wants.
fn luns(disk: &mut VirtioDisk<Scsi>, target: u32) -> Vec<u32> {
    let Ok(list) = ask(disk, target << 16 | 0x4000, &REPORT_LUNS) else { return Vec::new() };
    match list[8..].get(..number(&list[..4]) as usize) {
        Some(listed) => listed.chunks_exact(8).map(|lun| number(&lun[..2]) as u32 & 0x3fff).collect(),
        None => (0..LUNS_MAX).collect(),
    }
}

impl Protocol for Scsi {
    const DRIVER: &'static str = "virtio-scsi";

    #[inline]
    fn encode<T>(unit: &Unit, command: Command<'_>, push: impl FnOnce(&Request<'_>) -> T) -> T {
        let extent = |first: u64, pages: u64| {
            u128::from(first << unit.block_shift) << 32 | u128::from(pages << unit.block_shift)
        };
        let transfer = |opcode: u8, first, pages: usize| {
            (u128::from(opcode) << 120 | extent(first, pages as u64) << 16).to_be_bytes()
        };
        let mut list = [0; 24];
        let (cdb, list_bytes, data) = match command {
            Command::Read { first, frames } => (transfer(READ_16, first.0, frames.len()), 0, Data::Read(frames)),
            Command::Write { first, frames } => (transfer(WRITE_16, first.0, frames.len()), 0, Data::Write(frames)),
            Command::Flush => (transfer(SYNCHRONIZE_CACHE_10, 0, 0), 0, Data::None),
            Command::Deallocate { first, pages } => {
                (list[1], list[3]) = (22, 16);
                list[8..].copy_from_slice(&(extent(first.0, pages) << 32).to_be_bytes());
                let mut cdb = transfer(UNMAP, 0, 0);
                cdb[8] = list.len() as u8;
                (cdb, list.len(), Data::None)
            }
        };
        with_request(unit.id, &cdb, &list[..list_bytes], data, push)
    }

    #[inline]
    fn outcome(response: &[u8; RESPONSE_MAX_BYTES], is_transfer: bool) -> Result<(), Failure> {
        let sense = &response[SENSE..];
        // Sense data has a fixed format, or is made of descriptors.
        let (key, code) = if sense[0] & 0x7e == 0x72 { (sense[1] & 15, sense[2]) } else { (sense[2] & 15, sense[12]) };
        let (status, is_transient) = match (response[11], response[10]) {
            (0, 0) if !is_transfer || response[4..8] == [0; 4] => return Ok(()),
            (0, CHECK_CONDITION) if key == RECOVERED_ERROR => return Ok(()),
            (0, CHECK_CONDITION) => ([key, code], matches!(key, NOT_READY | UNIT_ATTENTION)),
            (0, status) => ([0xfe, status], matches!(status, BUSY | TASK_SET_FULL)),
            (response, _) => ([0xff, response], matches!(response, S_RESET | S_BUSY)),
        };
        Err(Failure { error: DeviceError::Status(u16::from_be_bytes(status)), is_transient })
    }

    /// Only disks, so no CD-ROM.
    fn units(disk: &mut VirtioDisk<Self>) -> Vec<u32> {
        let mut units = Vec::new();
        for target in 0..=disk.transport().field::<u16>(MAX_TARGET, 0).unwrap_or(0).min(255).into() {
            let ids = luns(disk, target).into_iter().map(|lun| target << 16 | 0x4000 | lun);
            units.extend(ids.filter(|&id| inquire(disk, id, None).is_ok_and(|identity| identity[0] == 0)));
        }
        units
    }

    fn describe(disk: &mut VirtioDisk<Self>, id: u32) -> Result<Unit, StartError> {
        let serial =
            inquire(disk, id, Some(SERIAL_PAGE)).map(|page| printable(&page[4..][..usize::from(page[3]).min(60)]));
        let place = || format!("scsi-{}/{}:{}", disk.transport().function.place(), id >> 16, id & 0x3fff);
        disk.unit.name = serial.ok().filter(|serial| !serial.is_empty()).unwrap_or_else(place);
        let capacity = ask(disk, id, &READ_CAPACITY_16)?;
        let (block_shift, pages) = geometry(&capacity)?;
        if ask(disk, id, &[MODE_SENSE_6, 0, 0x3f, 0, PARAMETERS_BYTES as u8]).is_ok_and(|modes| modes[2] & 0x80 != 0) {
            return Err(StartError::ReadOnly);
        }
        let limits = inquire(disk, id, Some(LIMITS_PAGE)).unwrap_or([0; _]);
        let can_unmap = capacity[14] & 0x80 != 0
            && inquire(disk, id, Some(PROVISIONING_PAGE)).is_ok_and(|page| page[5] & 0x80 != 0);
        // For these two, 0 means no limit.
        let sectors = disk.transport().field::<u32>(MAX_SECTORS, 0).map_or(0, u64::from);
        let most = [(number(&limits[8..12]), block_shift), (sectors, 3)].into_iter().filter(|limit| limit.0 > 0);
        Ok(Unit {
            id,
            name: disk.unit.name.clone(),
            pages,
            block_shift,
            transfer_max_pages: most.map(|(blocks, shift)| (blocks >> shift) as usize).min().unwrap_or(usize::MAX),
            deallocate_max_pages: if can_unmap {
                DEALLOCATE_MAX_PAGES.min(number(&limits[20..24]) >> block_shift)
            } else {
                0
            },
            has_cache: true,
        })
    }

    fn poll_pages(disk: &mut VirtioDisk<Self>) -> Poll<Option<u64>> {
        let (id, shift) = (disk.unit.id, disk.unit.block_shift);
        let answer = with_request(id, &READ_CAPACITY_16, &[], Data::Fetch(PARAMETERS_BYTES), |request| {
            disk.poll_question(request)
        });
        answer.map(|capacity| Some(geometry(&capacity.ok()?).ok().filter(|found| found.0 == shift)?.1))
    }
}
