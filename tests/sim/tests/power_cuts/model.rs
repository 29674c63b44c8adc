//! A plain database, and random commands together with what they do to it.

use crate::{Command, items, pick, words};
use pavo_redis::{Session, Value};
use pavo_sim::Rng;
use std::collections::BTreeMap;
use std::rc::Rc;

const KEYS_PER_TYPE: u8 = 5;
const FAR_FUTURE_MS: u64 = 40_000_000_000_000;

/// What reading a key whole gives, in a fixed order, and its deadline.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    parts: Vec<Rc<[u8]>>,
    deadline: Option<u64>,
}

/// A key's first letter is its type: string, hash, list, member set or sorted set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Database(pub BTreeMap<Vec<u8>, Entry>);

/// Sorts the rows of `width` parts each.
fn sort_rows(parts: &mut Vec<Rc<[u8]>>, width: usize) {
    let mut rows: Vec<_> = parts.chunks(width).map(<[_]>::to_vec).collect();
    rows.sort();
    *parts = rows.concat();
}

fn row_width(key: &[u8]) -> Option<usize> {
    match key[0] {
        b'h' | b'z' => Some(2),
        b'm' => Some(1),
        _ => None,
    }
}

pub fn read_command(key: &[u8]) -> Command {
    let key = str::from_utf8(key).unwrap();
    words(&match &key[..1] {
        "s" => format!("GET {key}"),
        "h" => format!("HGETALL {key}"),
        "l" => format!("LRANGE {key} 0 -1"),
        "m" => format!("SMEMBERS {key}"),
        _ => format!("ZRANGE {key} 0 -1 WITHSCORES"),
    })
}

pub fn parts_of(key: &[u8], reply: Value) -> Vec<Rc<[u8]>> {
    let mut parts = items(reply).into_iter().map(Rc::from).collect();
    row_width(key).inspect(|&width| sort_rows(&mut parts, width));
    parts
}

pub fn random_key(kinds: &[u8], rng: &mut Rng) -> Vec<u8> {
    vec![pick(rng, kinds), b'0' + rng.u8(..KEYS_PER_TYPE)]
}

impl Database {
    pub fn read(session: &mut Session) -> Self {
        let keys = items(session.call(&["KEYS", "*"]));
        assert_eq!(session.call(&["DBSIZE"]), Value::Integer(keys.len() as i64));
        let entry = |key: Vec<u8>| {
            let parts = parts_of(&key, session.call(&read_command(&key)));
            let Value::Integer(deadline) = session.call(&[b"PEXPIRETIME", &key[..]]) else { panic!("no deadline") };
            (key, Entry { parts, deadline: deadline.try_into().ok() })
        };
        Self(keys.into_iter().map(entry).collect())
    }

    pub fn parts(&self, key: &[u8]) -> &[Rc<[u8]>] {
        self.0.get(key).map_or(&[], |entry| &entry.parts)
    }

    /// Makes up a command that succeeds, and applies it.
    pub fn random_command(&mut self, value_max: usize, rng: &mut Rng) -> Command {
        let key = random_key(crate::private::KINDS, rng);
        let mut value = vec![rng.u8(..); rng.usize(1..=value_max)];
        value[0] = rng.u8(..);
        let mut command = match rng.u8(..40) {
            0 if rng.u8(..8) == 0 => {
                self.0.clear();
                return words("FLUSHDB");
            }
            1 | 2 => {
                self.0.remove(&key);
                words("DEL")
            }
            3 | 4 => {
                let deadline = FAR_FUTURE_MS + rng.u64(..1000);
                self.0.entry(key.clone()).and_modify(|entry| entry.deadline = Some(deadline));
                words(&format!("PEXPIREAT {deadline}"))
            }
            5..8 if self.0.contains_key(&key) => self.duplicate(&key, rng),
            _ if key[0] == b's' => self.change_string(&key, value, rng),
            _ => self.change_collection(&key, value, rng),
        };
        self.0.retain(|_, entry| !entry.parts.is_empty());
        command.insert(1, key);
        command
    }

    fn duplicate(&mut self, key: &[u8], rng: &mut Rng) -> Command {
        let target = vec![key[0], b'0' + (key[1] - b'0' + rng.u8(1..KEYS_PER_TYPE)) % KEYS_PER_TYPE];
        self.0.insert(target.clone(), self.0[key].clone());
        if rng.bool() {
            return vec![b"COPY".into(), target, b"REPLACE".into()];
        }
        self.0.remove(key);
        vec![b"RENAME".into(), target]
    }

    fn change_string(&mut self, key: &[u8], value: Vec<u8>, rng: &mut Rng) -> Command {
        let entry = self.0.entry(key.to_vec()).or_default();
        let mut string = entry.parts.first().map_or(Vec::new(), |part| part.to_vec());
        let mut command = match rng.u8(..8) {
            0 | 1 if string.len() < 30_000 => {
                string.extend(&value);
                words("APPEND")
            }
            2 => {
                let offset = pick(rng, &[0, 100, 20_000]);
                string.resize(string.len().max(offset + value.len()), 0);
                string[offset..][..value.len()].copy_from_slice(&value);
                words(&format!("SETRANGE {offset}"))
            }
            _ => {
                (string, entry.deadline) = (value.clone(), None);
                words("SET")
            }
        };
        entry.parts = vec![string.into()];
        command.push(value);
        command
    }

    fn change_collection(&mut self, key: &[u8], value: Vec<u8>, rng: &mut Rng) -> Command {
        let parts = &mut self.0.entry(key.to_vec()).or_default().parts;
        let Some(width) = row_width(key) else {
            let (name, value) = match rng.u8(..6) {
                0 | 1 => ("LPUSH", Some(value).inspect(|value| parts.insert(0, value[..].into()))),
                2 | 3 => ("RPUSH", Some(value).inspect(|value| parts.push(value[..].into()))),
                4 => ("LPOP", parts.drain(..parts.len().min(1)).next().and(None)),
                _ => ("RPOP", parts.pop().and(None)),
            };
            return words(name).into_iter().chain(value).collect();
        };
        let (name, score) = (vec![b'a' + rng.u8(..20); pick(rng, &[1, 70])], rng.u16(..).to_string().into_bytes());
        if let Some(row) = parts.chunks(width).position(|row| *row[0] == name) {
            parts.drain(row * width..(row + 1) * width);
        }
        let (command, row) = match (key[0], rng.u8(..4) > 0) {
            (b'h', true) => (vec![b"HSET".into(), name.clone(), value.clone()], vec![name, value]),
            (b'm', true) => (vec![b"SADD".into(), name.clone()], vec![name]),
            (_, true) => (vec![b"ZADD".into(), score.clone(), name.clone()], vec![name, score]),
            (b'h', _) => (vec![b"HDEL".into(), name], vec![]),
            (b'm', _) => (vec![b"SREM".into(), name], vec![]),
            _ => (vec![b"ZREM".into(), name], vec![]),
        };
        parts.extend(row.into_iter().map(Rc::from));
        sort_rows(parts, width);
        command
    }
}
