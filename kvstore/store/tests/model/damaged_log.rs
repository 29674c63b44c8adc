//! Recovery tells lost batches from a torn end, wherever the loss is.

use crate::common::*;
use pavo_api::{Mapping, PageNo, runtime};
use pavo_sim::{Cut, Sim};
use pavo_store::{OpenError, Options, Store, Stranded, class};
use std::sync::Arc;
use std::time::Duration;

const BATCHES: u32 = 60;

/// Each batch has a block of its own, in four segments. The power goes so long after the last is acknowledged.
fn logged(quiet: Duration) -> (Sim, Vec<PageNo>) {
    let mut sim = formatted(5, 4096, &tiny());
    let write = |store: &Store| {
        (0..BATCHES).for_each(|number| store.wait_durable(put(store, number, 500).unwrap()).unwrap());
        runtime().sleep(quiet);
    };
    with_store(&mut sim, &tiny(), write).unwrap();
    let blocks = blocks_of(&sim, |class| class == class::LOG);
    assert_eq!(blocks.len(), BATCHES as usize);
    (sim, blocks)
}

fn without(whole: &Sim, pages: &[PageNo]) -> Sim {
    let mut sim = formatted(5, 4096, &tiny());
    sim.disk = whole.disk.clone();
    pages.iter().for_each(|&page| sim.disk.block_mut(page).fill(0));
    sim
}

#[test]
fn any_run_of_lost_blocks_is_noticed_and_a_salvage_keeps_all_the_others() {
    let (whole, blocks) = logged(Duration::from_millis(100));
    let runs = (0..blocks.len()).flat_map(|first| [1, 16, 40].map(|len| first..blocks.len().min(first + len)));
    for run in runs.step_by(2) {
        let (mut sim, page) = (without(&whole, &blocks[run.clone()]), blocks[run.start]);
        let lost = u64::from(BATCHES) - run.start as u64;
        assert_eq!(with_store(&mut sim, &tiny(), |_| ()), Err(OpenError::LogDamaged { page, lost }));
        assert!(problems(&mut sim)[0].contains(&format!("block {page} is damaged")));

        let kept = sim.boot(Cut::Never, |volume| {
            let keep_all = &mut |batch: &Stranded| batch.writes().map(|_| true).collect();
            let (store, loss) = Store::open_with(Arc::new(Mapping::new(volume)), tiny(), Some(keep_all)).unwrap();
            assert_eq!((loss.map(|loss| loss.batches), store.needs_repair()), (Some(run.len() as u64), true));
            store.give_up_damage(&store.isolate_damage(&mut |_, _| {}).unwrap(), &mut |_| {}).unwrap();
            Vec::from_iter((0..BATCHES).filter(|&number| get(&store, number) == Ok(Some(vec![number as u8; 500]))))
        });
        assert_eq!(kept.unwrap(), Vec::from_iter((0..BATCHES).filter(|&number| !run.contains(&(number as usize)))));
        assert!(problems(&mut sim).iter().all(|problem| problem.starts_with("superblock")));
    }
}

#[test]
fn a_cut_at_the_moment_of_the_last_reply_hides_the_loss_of_no_more_than_that_batch() {
    let (whole, blocks) = logged(Duration::ZERO);
    let opened = with_store(&mut without(&whole, &blocks[blocks.len() - 2..]), &tiny(), |_| ());
    assert!(matches!(opened, Err(OpenError::LogDamaged { .. })), "{opened:?}");
}

#[test]
fn a_lost_segment_is_noticed_without_the_witness_too() {
    let (whole, blocks) = logged(Duration::ZERO);
    let opened = with_store(&mut without(&whole, &[&blocks[16..32], &[4, 5].map(PageNo)].concat()), &tiny(), |_| ());
    assert_eq!(opened, Err(OpenError::LogDamaged { page: blocks[16], lost: u64::from(BATCHES) - 17 }));
}

#[test]
fn a_truncated_log_keeps_the_batches_before_an_unreadable_block() {
    let (mut sim, blocks) = logged(Duration::ZERO);
    sim.disk.make_unreadable(blocks[20]);
    let count = |store: &Store| (0..BATCHES).filter(|&number| get(store, number).unwrap().is_some()).count();
    let options = Options { truncate_damaged_log: true, ..tiny() };
    // The power goes as soon as it has opened.
    assert_eq!(with_store(&mut sim, &options, |_| ()), Ok(()));
    assert_eq!((problems(&mut sim), with_store(&mut sim, &tiny(), count)), (vec![], Ok(20)));
}
