//! The longest common subsequence, by the usual table of prefixes. It keeps one row of lengths, and for
//! each cell only the bit that says which way the path leaves it.

use crate::prelude::*;
use core::ops::RangeInclusive;
use pavo_api::turn;

const CELL_WORK: usize = 4;

pub type Run = (RangeInclusive<usize>, RangeInclusive<usize>);

/// The stretches of each string that make up the subsequence, last first.
pub fn common_runs(db: &mut Db, left: &[u8], right: &[u8]) -> Result<Vec<Run>> {
    let cells = (left.len() + 1).saturating_mul(right.len() + 1);
    if cells.saturating_mul(4) > db.setting(Setting::ProtoMaxBulkLen) as usize {
        return Err("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len".into());
    }
    let (leads_up, row_words) = (directions(db, left, right)?, right.len().div_ceil(64));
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
fn directions(db: &mut Db, left: &[u8], right: &[u8]) -> Result<Vec<u64>> {
    let mut bits = db.buffer(left.len() * right.len().div_ceil(64))?;
    let width = if left.is_empty() { 0 } else { right.len() };
    let mut lengths: Vec<u32> = db.buffer(width)?;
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
        db.pace()?;
    }
    Ok(bits)
}
