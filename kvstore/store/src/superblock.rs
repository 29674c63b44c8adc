//! The superblock: the only thing on the volume that is written in place.
//!
//! ```text
//! "PAVOVOL\0" | format version u32 | segment pages u32 | generation u64 | volume id u64 | features | the manifest's blob
//! features:  count | count * (length | name)
//! ```
//!
//! Pages 0 and 1 are one slot and pages 2 and 3 the other. A commit writes and flushes one slot, then the other, so a
//! power cut can tear only one of them. Between commits all four pages say the same, so damage to any three neither
//! loses the volume nor brings back an older commit whose segments have been reused.
//!
//! Format 1 has neither an id nor features. The first commit after it is opened makes it format 2.

use crate::address::{Geometry, Lsn};
use crate::blob::Blob;
use crate::class;
use crate::codec::{Reader, Writer};
use crate::error::OpenError;
use crate::limits::{FORMAT_VERSION, SUPERBLOCK_COPIES, VOLUME_MIN_SEGMENTS};
use crate::log::Witness;
use crate::options::Options;
use crate::raw::read_patiently;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::block::{self, BLOCK_BYTES, Block};
use pavo_api::{DeviceError, Mapping, PageNo, runtime};

const MAGIC: &[u8] = b"PAVOVOL\0";
/// A device is blank if this much at each end is zero.
const BLANK_PAGES: u64 = 256;
/// What a partition table or a boot sector has at byte 510.
const BOOT_SIGNATURE: [u8; 2] = [0x55, 0xaa];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Blank,
    /// A Pavo volume, though perhaps a damaged one.
    Pavo,
    Newer(u32),
    Foreign,
}

#[derive(Clone, Debug)]
pub(crate) struct Superblock {
    pub format: u32,
    pub geometry: Geometry,
    pub generation: u64,
    /// Random, so that the witness of an earlier volume on the device is not believed.
    pub id: u64,
    pub features: Vec<String>,
    /// Empty on a volume that has never been opened.
    pub manifest: Blob,
}

type ReadBlocks<'a> = dyn FnMut(PageNo, &mut [u8]) -> Result<(), DeviceError> + 'a;

/// The four pages as they were found.
pub(crate) struct Copies([Result<Vec<u8>, DeviceError>; SUPERBLOCK_COPIES]);

impl Superblock {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.bytes(&self.format.to_le_bytes());
        bytes.bytes(&self.geometry.segment_pages().to_le_bytes());
        bytes.u64(self.generation);
        if self.format > 1 {
            bytes.u64(self.id);
            bytes.length(self.features.len());
            self.features.iter().for_each(|name| bytes.string(name.as_bytes()));
        }
        self.manifest.encode(&mut bytes);
        assert!(bytes.len() <= block::PAYLOAD_BYTES, "a blob has few enough extents");
        bytes
    }

    fn decode(block: &[u8]) -> Option<Self> {
        let mut from = Reader(block.strip_prefix(MAGIC)?);
        let format = from.u32().filter(|format| (1..=FORMAT_VERSION).contains(format))?;
        let (geometry, generation) = (Geometry::new(from.u32()?)?, from.u64()?);
        let (id, count) = if format > 1 { (from.u64()?, from.length()?) } else { (0, 0) };
        let features =
            (0..count).map(|_| Some(String::from_utf8_lossy(from.string()?).into())).collect::<Option<_>>()?;
        Some(Self { format, geometry, generation, id, features, manifest: Blob::decode(&mut from)? })
    }

    pub fn require_known(self, known: &[&str]) -> Result<Self, OpenError> {
        let unknown = self.features.iter().filter(|name| !known.contains(&name.as_str()));
        let names: Vec<String> = unknown.map(|name| name.escape_debug().collect()).collect();
        if names.is_empty() { Ok(self) } else { Err(OpenError::UnknownFeatures(names.join(", "))) }
    }

    /// Writes both slots, `first` first. Everything that this names must be durable already.
    pub fn publish(&self, mapping: &Mapping, first: usize) -> Result<(), DeviceError> {
        let bytes = self.encode();
        for slot in [first, 1 - first] {
            let page = PageNo(2 * slot as u64);
            let mut pair = vec![[0; BLOCK_BYTES]; 2];
            for (copy, block) in pair.iter_mut().enumerate() {
                block[..bytes.len()].copy_from_slice(&bytes);
                block::seal_for_any_release(block, page.plus(copy as u64), class::SUPERBLOCK);
            }
            mapping.write_raw(page, pair.as_flattened())?;
            mapping.sync()?;
        }
        Ok(())
    }
}

impl Copies {
    pub fn read(mapping: &Mapping) -> Self {
        Self::read_with(mapping.pages(), &mut |page, blocks| read_patiently(mapping, page, blocks))
    }

    fn read_with(pages: u64, read: &mut ReadBlocks<'_>) -> Self {
        Self(core::array::from_fn(|copy| {
            let mut block = vec![0; BLOCK_BYTES];
            if pages > copy as u64 {
                read(PageNo(copy as u64), &mut block)?;
            }
            Ok(block)
        }))
    }

    fn bytes(&self, copy: usize) -> Option<&Block> {
        self.0[copy].as_ref().ok()?.first_chunk()
    }

    fn verified(&self, copy: usize) -> Option<&Block> {
        self.bytes(copy).filter(|block| block::verify(block, PageNo(copy as u64)) == Some(class::SUPERBLOCK))
    }

    fn decoded(&self, copy: usize) -> Option<Superblock> {
        Superblock::decode(self.verified(copy)?)
    }

    /// The copies that cannot be used.
    pub fn bad(&self) -> impl Iterator<Item = PageNo> {
        (0..SUPERBLOCK_COPIES).filter(|&copy| self.decoded(copy).is_none()).map(|copy| PageNo(copy as u64))
    }

    /// Unless all four copies are `newest`, the slot to write first: the less whole, or else the older.
    pub fn stale_slot(&self, newest: &Superblock) -> Option<usize> {
        let is_current = |copy| self.decoded(copy).is_some_and(|found| found.generation == newest.generation);
        let worth = |slot: usize| {
            let copies = [2 * slot, 2 * slot + 1];
            (copies.iter().filter_map(|&copy| self.decoded(copy)).count(), copies.into_iter().any(is_current))
        };
        (!(0..SUPERBLOCK_COPIES).all(is_current)).then(|| usize::from(worth(1) < worth(0)))
    }

    /// `None` if nothing here is Pavo's.
    fn contents(&self) -> Option<Contents> {
        let version = |block: &Block| Reader(block.strip_prefix(MAGIC)?).u32();
        if self.verified(0).is_none() && self.bytes(0).is_some_and(|block| block[510..512] == BOOT_SIGNATURE) {
            return Some(Contents::Foreign);
        }
        // A newer format may have another checksum, so a copy that does not verify counts if none does.
        let verified = (0..SUPERBLOCK_COPIES).filter_map(|copy| version(self.verified(copy)?)).max();
        match verified.or_else(|| (0..SUPERBLOCK_COPIES).filter_map(|copy| version(self.bytes(copy)?)).max())? {
            version if version > FORMAT_VERSION => Some(Contents::Newer(version)),
            _ => Some(Contents::Pavo),
        }
    }

    fn first_error(&self) -> Option<DeviceError> {
        self.0.iter().find_map(|copy| copy.as_ref().err().copied())
    }

    pub fn newest(&self) -> Result<Superblock, OpenError> {
        let otherwise = |error| self.first_error().map_or(error, OpenError::Device);
        match self.contents() {
            Some(Contents::Newer(version)) => Err(OpenError::Newer(version)),
            Some(Contents::Pavo) => (0..SUPERBLOCK_COPIES)
                .filter_map(|copy| self.decoded(copy))
                .max_by_key(|found| found.generation)
                .ok_or_else(|| otherwise(OpenError::Superblock)),
            _ => Err(otherwise(OpenError::NotAVolume)),
        }
    }
}

/// Says what the device holds. It writes nothing.
pub fn probe(mapping: &Mapping) -> Result<Contents, DeviceError> {
    probe_device(mapping.pages(), &mut |page, blocks| read_patiently(mapping, page, blocks))
}

/// As [`probe`], for a device of `device_pages` that is not mapped.
pub fn probe_device(device_pages: u64, read: &mut ReadBlocks<'_>) -> Result<Contents, DeviceError> {
    let copies = Copies::read_with(device_pages, read);
    if let Some(contents) = copies.contents() {
        return Ok(contents);
    }
    let pages = BLANK_PAGES.min(device_pages);
    let mut end = vec![0; pages as usize * BLOCK_BYTES];
    for first in [0, device_pages - pages] {
        read(PageNo(first), &mut end)?;
        if end.iter().fold(0, |any, byte| any | byte) != 0 {
            return Ok(Contents::Foreign);
        }
    }
    Ok(Contents::Blank)
}

/// Makes the device an empty volume, whatever it held.
pub fn format(mapping: &Mapping, options: &Options) -> Result<(), OpenError> {
    let geometry = Geometry::new(options.segment_pages).expect("segment_pages is a power of two from 8 to 512");
    let (bytes, minimum) = (mapping.pages() * BLOCK_BYTES as u64, VOLUME_MIN_SEGMENTS * geometry.segment_bytes());
    if bytes < minimum {
        return Err(OpenError::TooSmall { bytes, minimum });
    }
    let (id, features, manifest) = (runtime().random_u64(), Vec::new(), Blob::default());
    Superblock { format: FORMAT_VERSION, geometry, generation: 0, id, features, manifest }.publish(mapping, 0)?;
    Witness::start(mapping, id, Lsn(0))?;
    Ok(mapping.sync()?)
}
