//! Runs planned operations on an engine, and checks every answer.

use crate::Result;
use crate::engines::Engine;
use crate::workload::{Action, Digest, Model, Operation, Values};

fn check(found: Digest, expected: Digest, key: &[u8]) -> Result<()> {
    if found == expected { Ok(()) } else { Err(format!("a wrong answer at key \"{}\"", key.escape_ascii()).into()) }
}

fn read(engine: &mut impl Engine, key: &[u8], expected: Digest) -> Result<()> {
    let mut found = Digest::default();
    engine.get(key, |value| found.add(key, value))?;
    check(found, expected, key)
}

fn scan(engine: &mut impl Engine, start: &[u8], count: usize, expected: Digest) -> Result<()> {
    let mut found = Digest::default();
    engine.scan(start, count, |key, value| found.add(key, value))?;
    check(found, expected, start)
}

/// Each `group` operations share a flush, as those of that many clients would.
pub fn run(engine: &mut impl Engine, values: &Values, operations: &[Operation], group: usize) -> Result<()> {
    for group in operations.chunks(group) {
        let writes = |operation: &Operation| matches!(operation.action, Action::Write(_) | Action::ReadModifyWrite(..));
        engine.begin_group(group.iter().any(writes))?;
        for Operation { key, action } in group {
            match *action {
                Action::Read(expected) => read(engine, key.bytes(), expected)?,
                Action::Write(value) => engine.put(key.bytes(), values.get(value))?,
                Action::ReadModifyWrite(expected, value) => {
                    read(engine, key.bytes(), expected)?;
                    engine.put(key.bytes(), values.get(value))?;
                }
                Action::Scan(expected, count) => scan(engine, key.bytes(), count as usize, expected)?,
            }
        }
        engine.end_group()?;
    }
    Ok(())
}

/// Reads the whole database.
pub fn check_contents(engine: &mut impl Engine, model: &Model) -> Result<()> {
    engine.begin_group(false)?;
    scan(engine, b"user", model.len() + 1, model.digest_of_all())?;
    engine.end_group()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engines::Pavo;
    use crate::workload::Phase;

    #[test]
    fn the_store_passes_every_workload_and_a_skipped_write_is_noticed() {
        let directory = tempfile::tempdir().unwrap();
        pavo_hosted::run(64 << 20, || {
            let (mut pavo, mut model) =
                (Pavo::create(directory.path(), 64 << 20, 1 << 30).unwrap(), Model::new(200, 1));
            for phase in [Phase::Load, Phase::A, Phase::B, Phase::C, Phase::F, Phase::D, Phase::E] {
                let operations = model.plan(phase, 2000);
                run(&mut pavo, model.values(), &operations, 1000).unwrap();
                check_contents(&mut pavo, &model).unwrap();
            }
            model.plan(Phase::A, 100);
            assert!(check_contents(&mut pavo, &model).is_err());
            let reads = model.plan(Phase::C, 2000);
            assert!(run(&mut pavo, model.values(), &reads, 1000).is_err());
        });
    }
}
