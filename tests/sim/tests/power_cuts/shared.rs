//! Keys that all clients change at once.

use crate::{Command, Excuses, Outcome, items, words};
use pavo_redis::{Session, Value};
use pavo_sim::random;
use std::cell::Cell;

const BALANCES: &str = "MGET account0 account1 account2 account3";
const TOTAL: i64 = 4000;
const TOKENS: usize = 12;
const TRANSFER: &str = "redis.call('DECRBY', KEYS[1], ARGV[1]) return redis.call('INCRBY', KEYS[2], ARGV[1])";

#[derive(Default)]
pub struct Shared {
    increments_sent: Cell<i64>,
    /// The highest count that any client has been told, by its own `INCR` or by a `GET`.
    count_told: Cell<i64>,
}

fn numbers(reply: Value) -> impl Iterator<Item = i64> {
    items(reply).into_iter().map(|digits| str::from_utf8(&digits).unwrap().parse().unwrap())
}

fn atomically(commands: &[&str]) -> Vec<Command> {
    ["MULTI"].iter().chain(commands).chain(&["EXEC"]).map(|text| words(text)).collect()
}

fn both_lists() -> Vec<Command> {
    atomically(&["LRANGE queue0 0 -1", "LRANGE queue1 0 -1"])
}

fn expect_tokens(reply: Value) {
    let mut tokens: Vec<_> = numbers(reply).collect();
    tokens.sort_unstable();
    assert!(tokens.iter().copied().eq(0..TOKENS as i64), "the lists hold {tokens:?}");
}

impl Shared {
    pub fn set_up(&self, session: &mut Session) {
        session.call(&words(&format!("MSET account0 {TOTAL} account1 0 account2 0 account3 0 count 0")));
        (0..TOKENS).for_each(|token| drop(session.call(&words(&format!("RPUSH queue0 {token}")))));
    }

    pub fn verify(&self, session: &mut Session) {
        assert_eq!(numbers(session.call(&words(BALANCES))).sum::<i64>(), TOTAL);
        expect_tokens(session.pipeline(&both_lists()).pop().unwrap());
        let count = numbers(session.call(&["GET", "count"])).sum();
        assert!((self.count_told.get()..=self.increments_sent.get()).contains(&count), "the count is {count}");
        self.count_told.set(count);
        self.increments_sent.set(count);
    }

    pub fn step(&self, session: &mut Session, excuses: Excuses) -> bool {
        let rng = &mut random();
        let [from, to] = [0; 2].map(|_| format!("account{}", rng.u8(..4)));
        let (amount, list) = (rng.u8(..).to_string(), rng.u8(..2));
        let kind = match rng.u8(..7) {
            // As in Redis, a command that fails inside a transaction or a script does not undo those before it.
            2..=4 if excuses.reads => 0,
            kind => kind,
        };
        self.increments_sent.set(self.increments_sent.get() + i64::from(kind == 0));
        let commands = match kind {
            0 => vec![words("INCR count")],
            1 => vec![words("GET count")],
            2 => atomically(&[&format!("DECRBY {from} {amount}"), &format!("INCRBY {to} {amount}")]),
            3 => vec![["EVAL", TRANSFER, "2", &from, &to, &amount].map(|word| word.as_bytes().to_vec()).into()],
            4 => both_lists(),
            5 => vec![words(BALANCES)],
            _ => vec![words(&format!("LMOVE queue{list} queue{} LEFT RIGHT", 1 - list))],
        };
        let reply = session.pipeline(&commands).pop().unwrap();
        match (excuses.judge(&reply), kind) {
            (Outcome::Done, 0 | 1) => self.count_told.set(self.count_told.get().max(numbers(reply).sum())),
            (Outcome::Done, 4) => expect_tokens(reply),
            (Outcome::Done, 5) => assert_eq!(numbers(reply).sum::<i64>(), TOTAL),
            (outcome, _) => return outcome != Outcome::Doubtful,
        }
        true
    }
}
