//! `LCS`.

use super::prelude::*;
use pavo_data::types::string::lcs::common_runs;
use pavo_data::types::string::{self};

pub fn lcs(c: &mut Call, a: Args) -> Result {
    let entries = [c.db.find(&a[1])?, c.db.find(&a[2])?];
    if entries.iter().flatten().any(|entry| entry.kind != Kind::String) {
        return Err("ERR The specified keys must contain string values".into());
    }
    let (mut wants_len, mut wants_ranges, mut with_lens, mut min_len) = (false, false, false, 0);
    let mut options = a.options(3);
    while let Some(option) = options.next() {
        match &*option {
            "len" => wants_len = true,
            "idx" => wants_ranges = true,
            "withmatchlen" => with_lens = true,
            "minmatchlen" => min_len = options.int()?.max(0) as usize,
            _ => return Err(SYNTAX),
        }
    }
    if wants_len && wants_ranges {
        return Err("ERR If you want both the length and indexes, please just use IDX.".into());
    }
    let mut read = |entry: &Option<Entry>| entry.as_ref().map_or(Ok(Vec::new()), |entry| string::read_all(c.db, entry));
    let (left, right) = (read(&entries[0])?, read(&entries[1])?);
    let runs = common_runs(c.db, &left, &right)?;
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
