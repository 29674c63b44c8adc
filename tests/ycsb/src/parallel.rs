//! Runs writes of different keys on Pavo from a client on each core.

use crate::engines::Pavo;
use crate::workload::{Operation, Values};
use crate::{Result, client};
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{cores, runtime};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Work {
    values: Values,
    operations: Vec<Operation>,
    next_group: AtomicUsize,
    /// Of each client that has ended.
    outcomes: SpinLock<Vec<std::result::Result<(), String>>>,
    ended: WaitQueue,
}

/// Each client takes the next group when its last is durable, so a core with other work to do takes fewer.
pub fn run(pavo: &mut Pavo, values: &Values, operations: Vec<Operation>, group: usize) -> Result<()> {
    let (next_group, outcomes, ended) = Default::default();
    let work = Arc::new(Work { values: values.clone(), operations, next_group, outcomes, ended });
    for core in 0..cores::count() {
        let (mut pavo, work) = (pavo.clone(), work.clone());
        let client = move || {
            let next = || work.operations.chunks(group).nth(work.next_group.fetch_add(1, Relaxed));
            let outcome = std::iter::from_fn(next).try_for_each(|it| client::run(&mut pavo, &work.values, it, group));
            work.outcomes.lock().push(outcome.map_err(|error| error.to_string()));
            work.ended.wake_all();
        };
        runtime().spawn_on(core, "client", Box::new(client))?;
    }
    work.ended.wait(|| (work.outcomes.lock().len() == cores::count()).then_some(()));
    Ok(work.outcomes.lock().drain(..).try_for_each(|outcome| outcome)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engines::Engine;
    use crate::workload::{Model, Phase};

    #[test]
    fn a_load_from_real_threads_is_whole_across_spills() {
        let directory = tempfile::tempdir().unwrap();
        pavo_hosted::run_on_cores(3, 64 << 20, || {
            let mut pavo = Pavo::create(directory.path(), 64 << 20, 1 << 30).unwrap();
            let mut model = Model::new(100, 1);
            let operations = model.plan(Phase::Load, 100_000);
            run(&mut pavo, model.values(), operations, 1000).unwrap();
            client::check_contents(&mut pavo, &model).unwrap();
            pavo.quiesce().unwrap();
        });
    }
}
