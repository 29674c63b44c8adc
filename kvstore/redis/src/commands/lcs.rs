//! `LCS`: the longest common subsequence, by the usual table of prefixes. It keeps one row of lengths, and for
//! each cell only the bit that says which way the path leaves it.

use crate::prelude::*;
use core::ops::RangeInclusive;
use pavo_api::turn;

const CELL_WORK: usize = 4;

pub fn lcs(c: &mut Call, a: Args) -> Result {
    let entries = [c.find(&a[1])?, c.find(&a[2])?];
    if entries.iter().flatten().any(|entry| entry.kind != Kind::String) {
        return Err("ERR The specified keys must contain string values".into());
    }
    let (mut wants_len, mut wants_ranges, mut with_lens, mut min_len) = (false, false, false, 0);
    let mut at = 3;
    while at < a.len() {
        match &*a.word(at) {
            "len" => wants_len = true,
            "idx" => wants_ranges = true,
            "withmatchlen" => with_lens = true,
            "minmatchlen" => {
                at += 1;
                min_len = a.int(at)?.max(0) as usize;
            }
            _ => return Err(SYNTAX),
        }
        at += 1;
    }
    if wants_len && wants_ranges {
        return Err("ERR If you want both the length and indexes, please just use IDX.".into());
    }
    let mut read = |entry: &Option<Entry>| entry.as_ref().map_or(Ok(Vec::new()), |entry| blob::read_all(c, entry));
    let (left, right) = (read(&entries[0])?, read(&entries[1])?);
    let runs = common_runs(c, &left, &right)?;
    let len: usize = runs.iter().map(|run| run.0.clone().count()).sum();
    if wants_ranges {
        let runs: Vec<_> = runs.iter().filter(|run| run.0.clone().count() >= min_len).collect();
        c.out.map(2);
        c.out.bulk("matches");
        c.out.array(runs.len());
        for (one, other) in runs {
            c.out.array(2 + usize::from(with_lens));
            for range in [one, other] {
                c.out.array(2);
                c.out.integer(*range.start() as i64);
                c.out.integer(*range.end() as i64);
            }
            if with_lens {
                c.out.integer(one.clone().count() as i64);
            }
        }
        c.out.bulk("len");
    }
    if wants_len || wants_ranges {
        c.out.integer(len as i64);
    } else {
        c.out.bulk(runs.iter().rev().flat_map(|run| &left[run.0.clone()]).copied().collect::<Vec<u8>>());
    }
    Ok(())
}

type Run = (RangeInclusive<usize>, RangeInclusive<usize>);

/// The stretches of each string that make up the subsequence, last first.
fn common_runs(c: &mut Call, left: &[u8], right: &[u8]) -> Result<Vec<Run>> {
    let cells = (left.len() + 1).saturating_mul(right.len() + 1);
    if cells.saturating_mul(4) > c.server.setting(Id::ProtoMaxBulkLen) as usize {
        return Err("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len".into());
    }
    let (leads_up, row_words) = (directions(c, left, right)?, right.len().div_ceil(64));
    let mut runs: Vec<Run> = Vec::new();
    let (mut row, mut column) = (left.len(), right.len());
    while row > 0 && column > 0 {
        turn::spend(8 * CELL_WORK);
        if left[row - 1] == right[column - 1] {
            let joined = runs.pop_if(|run| (*run.0.start(), *run.1.start()) == (row, column));
            (row, column) = (row - 1, column - 1);
            let ends = joined.map_or((row, column), |run| (*run.0.end(), *run.1.end()));
            runs.push((row..=ends.0, column..=ends.1));
        } else if leads_up[(row - 1) * row_words + (column - 1) / 64] >> ((column - 1) % 64) & 1 == 1 {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    Ok(runs)
}

/// For each cell whose two bytes differ, whether the length above it is greater than the one to its left.
fn directions(c: &mut Call, left: &[u8], right: &[u8]) -> Result<Vec<u64>> {
    let mut bits = c.buffer(left.len() * right.len().div_ceil(64))?;
    let width = if left.is_empty() { 0 } else { right.len() };
    let mut lengths: Vec<u32> = c.buffer(width)?;
    lengths.resize(width, 0);
    for &byte in left {
        let (mut diagonal, mut beside) = (0, 0);
        for (lengths, others) in lengths.chunks_mut(64).zip(right.chunks(64)) {
            let mut word = 0;
            for (place, (length, &other)) in lengths.iter_mut().zip(others).enumerate() {
                let above = *length;
                word |= u64::from(above > beside) << place;
                beside = if byte == other { diagonal + 1 } else { above.max(beside) };
                (*length, diagonal) = (beside, above);
            }
            bits.push(word);
            turn::spend(64 * CELL_WORK);
        }
        c.pace()?;
    }
    Ok(bits)
}
