//! `pavo-pack KERNEL OUT` strips the linked kernel and compresses all but its entry code, which unpacks the rest.
//!
//! ```text
//! linked   | entry, note, 0      | code | read-only data | data | zeros |
//! packed   | entry, note, length | zeros                                | code and data, as an LZ4 block of that length |
//! ```

use anyhow::{Context, Result, bail, ensure};
use lz4::block::CompressionMode;
use std::{env, fs};

const LZ4_LEVEL_MAX: i32 = 12;
const PAGE_BYTES: usize = 4096;
const ELF_HEADER_BYTES: usize = 64;
const PT_LOAD: usize = 1;
const PT_NOTE: usize = 4;

/// An ELF64 program header, as its seven words. The first holds the type below the flags.
#[derive(Clone, Copy)]
struct Segment {
    kind_and_flags: usize,
    offset: usize,
    address: usize,
    file_bytes: usize,
    memory_bytes: usize,
    alignment: usize,
}

fn number(bytes: &[u8], at: usize, len: usize) -> Result<usize> {
    let field = bytes.get(at..at + len).context("it ends within a header")?;
    Ok(field.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

impl Segment {
    const BYTES: usize = 56;

    fn all_of(kind: usize, elf: &[u8]) -> Result<Vec<Self>> {
        let read = |index: usize| {
            let word = |word: usize| number(elf, number(elf, 32, 8)? + index * Self::BYTES + 8 * word, 8);
            let (kind_and_flags, offset, address) = (word(0)?, word(1)?, word(3)?);
            Ok(Self {
                kind_and_flags,
                offset,
                address,
                file_bytes: word(4)?,
                memory_bytes: word(5)?,
                alignment: word(6)?,
            })
        };
        let all: Vec<_> = (0..number(elf, 56, 2)?).map(read).collect::<Result<_>>()?;
        Ok(all.into_iter().filter(|segment| segment.kind_and_flags as u32 as usize == kind).collect())
    }

    fn contents<'a>(&self, elf: &'a [u8]) -> Result<&'a [u8]> {
        elf.get(self.offset..self.offset + self.file_bytes).context("it ends within a segment")
    }

    fn encode(self) -> impl Iterator<Item = u8> {
        let Self { kind_and_flags, offset, address, file_bytes, memory_bytes, alignment } = self;
        [kind_and_flags, offset, address, address, file_bytes, memory_bytes, alignment]
            .into_iter()
            .flat_map(usize::to_le_bytes)
    }
}

fn pack(elf: &[u8]) -> Result<Vec<u8>> {
    ensure!(elf.starts_with(b"\x7fELF\x02\x01"), "it is not a 64-bit ELF file");
    let (&[entry, code, constants, data], &[note]) =
        (&Segment::all_of(PT_LOAD, elf)?[..], &Segment::all_of(PT_NOTE, elf)?[..])
    else {
        bail!("its segments are not those of kernel/x86/link.ld");
    };
    let Some((text, [0, 0, 0, 0])) = entry.contents(elf)?.split_last_chunk() else {
        bail!("its entry code does not end with room for a length");
    };
    let mut plain = Vec::new();
    for segment in [code, constants, data] {
        plain.resize(segment.address - code.address, 0);
        plain.extend(segment.contents(elf)?);
    }
    let block = lz4::block::compress(&plain, Some(CompressionMode::HIGHCOMPRESSION(LZ4_LEVEL_MAX)), false)?;

    let end = (data.address + data.memory_bytes).next_multiple_of(PAGE_BYTES);
    let offset = (PAGE_BYTES + entry.file_bytes).next_multiple_of(PAGE_BYTES);
    let segments = [
        Segment { offset: PAGE_BYTES, memory_bytes: end - entry.address, ..entry },
        Segment { offset, address: end, file_bytes: block.len(), memory_bytes: block.len(), ..constants },
        Segment { offset: PAGE_BYTES + note.address - entry.address, ..note },
    ];
    let mut packed = elf[..ELF_HEADER_BYTES].to_vec();
    // The program headers follow at once, and there are no sections.
    packed[32..48].copy_from_slice(&(ELF_HEADER_BYTES as u128).to_le_bytes());
    packed[56..64].copy_from_slice(&(segments.len() as u64).to_le_bytes());
    packed.extend(segments.into_iter().flat_map(Segment::encode));
    packed.resize(PAGE_BYTES, 0);
    packed.extend(text);
    packed.extend(u32::try_from(block.len())?.to_le_bytes());
    packed.resize(offset, 0);
    packed.extend(block);
    Ok(packed)
}

fn main() -> Result<()> {
    let [_, kernel, out] = &env::args().collect::<Vec<_>>()[..] else { bail!("usage: pavo-pack KERNEL OUT") };
    let elf = fs::read(kernel).with_context(|| format!("cannot read {kernel}"))?;
    let packed = pack(&elf).with_context(|| format!("cannot pack {kernel}"))?;
    fs::write(out, packed).with_context(|| format!("cannot write {out}"))
}
