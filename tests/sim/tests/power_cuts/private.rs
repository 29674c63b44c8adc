//! A client's own database.

use crate::model::{Database, parts_of, random_key, read_command};
use crate::{Excuses, Outcome, words};
use pavo_redis::{Session, Value};
use pavo_sim::random;
use std::cell::RefCell;

pub const KINDS: &[u8] = b"sshlmz";

pub struct Private {
    number: usize,
    value_max: usize,
    /// What the database may be after a cut. The first is the last one that was acknowledged.
    states: RefCell<Vec<Database>>,
}

impl Private {
    pub fn new(number: usize, value_max: usize) -> Self {
        Self { number, value_max, states: RefCell::new(vec![Database::default()]) }
    }

    pub fn select(&self, session: &mut Session) {
        assert_eq!(session.call(&["SELECT", &self.number.to_string()]), Value::Status("OK".into()));
    }

    pub fn verify(&self, session: &mut Session) {
        self.select(session);
        let found = Database::read(session);
        let states = self.states.replace(vec![found.clone()]);
        let differing = |state: &Database| {
            let keys = state.0.keys().chain(found.0.keys()).filter(|key| state.0.get(*key) != found.0.get(*key));
            keys.map(|key| key.escape_ascii().to_string()).collect::<Vec<_>>()
        };
        let differences: Vec<_> = states.iter().map(differing).collect();
        assert!(states.contains(&found), "database {} differs from each allowed state in {differences:?}", self.number);
    }

    /// Says whether the client still knows what its database holds.
    pub fn step(&self, session: &mut Session, excuses: Excuses) -> bool {
        let (rng, mut state) = (&mut random(), self.states.borrow()[0].clone());
        if rng.u8(..5) == 0 {
            let key = random_key(KINDS, rng);
            let reply = session.call(&read_command(&key));
            assert!(
                excuses.judge(&reply) != Outcome::Done || parts_of(&key, reply) == state.parts(&key),
                "a wrong reply"
            );
            return true;
        }
        // A command that fails inside a pipeline or a transaction would leave the rest without a model.
        let (count, is_atomic) = if excuses.reads { (1, false) } else { (rng.usize(1..5), rng.bool()) };
        let mut commands = Vec::new();
        for index in 0..count {
            commands.push(state.random_command(self.value_max, rng));
            if !is_atomic || index + 1 == count {
                self.states.borrow_mut().push(state.clone());
            }
        }
        if is_atomic {
            commands = [vec![words("MULTI")], commands, vec![words("EXEC")]].concat();
        }
        let mut replies = session.pipeline(&commands);
        if let (true, Some(Value::Array(inner))) = (is_atomic, replies.last()) {
            replies = inner.clone();
        }
        // Commands after one that the device failed under may miss what it should have written.
        let judged = replies.iter().position(|reply| excuses.judge(reply) == Outcome::Doubtful);
        replies.truncate(judged.map_or(replies.len(), |last| last + 1));
        let outcomes: Vec<_> = replies.iter().map(|reply| excuses.judge(reply)).collect();
        let mut states = self.states.borrow_mut();
        if outcomes.iter().all(|outcome| *outcome == Outcome::Done) {
            *states = vec![state];
        } else if outcomes == [Outcome::Refused] && count == 1 {
            states.truncate(1);
        } else {
            assert!(outcomes.contains(&Outcome::Doubtful), "the volume has room for all this, but gave {replies:?}");
            return false;
        }
        true
    }
}
