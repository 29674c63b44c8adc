//! One client's keys, as plain values, and random commands that change both.

use pavo_redis::Value;
use pavo_sim::Rng;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub type Command = Vec<Vec<u8>>;

#[derive(Clone, Default)]
pub struct Model {
    string: Vec<u8>,
    list: VecDeque<Vec<u8>>,
    set: BTreeSet<Vec<u8>>,
    copied_set: BTreeSet<Vec<u8>>,
    hash: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Each member is its score, padded.
    scores: BTreeSet<u32>,
    /// What it has added to the counter that all clients share.
    pub increments: i64,
}

pub fn command(words: &[&dyn AsRef<[u8]>]) -> Command {
    words.iter().map(|word| word.as_ref().to_vec()).collect()
}

fn member(score: u32) -> Vec<u8> {
    format!("{score:040}").into()
}

fn strings(reply: Value) -> Vec<Vec<u8>> {
    match reply {
        Value::Array(items) => items.into_iter().flat_map(strings).collect(),
        Value::Bulk(bytes) => vec![bytes],
        other => panic!("{other:?}"),
    }
}

impl Model {
    /// Does something at random, and gives the command that does the same.
    pub fn change(&mut self, client: usize, rng: &mut Rng) -> Command {
        let key = |kind: &str| format!("{kind}{client}");
        let most = [10, 300, 20_000, 300_000][rng.usize(..4)];
        let text = vec![rng.u8(b'a'..=b'z'); rng.usize(1..most)];
        let short = text[..text.len().min(2000)].to_vec();
        let scores: Vec<u32> = (0..rng.usize(1..120)).map(|_| rng.u32(..2000)).collect();
        match rng.usize(..13) {
            0 => {
                self.string.clone_from(&text);
                command(&[&"SET", &key("string"), &text, &"EX", &"100000"])
            }
            1 => {
                self.string.extend(&text);
                command(&[&"APPEND", &key("string"), &text])
            }
            2 => {
                let offset = rng.usize(..self.string.len() + 9);
                self.string.resize(self.string.len().max(offset + short.len()), 0);
                self.string[offset..][..short.len()].copy_from_slice(&short);
                command(&[&"SETRANGE", &key("string"), &offset.to_string(), &short])
            }
            3 => {
                self.list.extend([short.clone(), short.clone()]);
                command(&[&"RPUSH", &key("list"), &short, &short])
            }
            4 => {
                self.list.drain(..self.list.len().min(3));
                command(&[&"LPOP", &key("list"), &"3"])
            }
            5 => {
                self.set.extend(scores.iter().map(|&score| member(score)));
                [command(&[&"SADD", &key("set")]), scores.into_iter().map(member).collect()].concat()
            }
            6 => {
                self.copied_set = std::mem::take(&mut self.set).union(&self.copied_set).cloned().collect();
                let script = "redis.call('sunionstore', KEYS[1], KEYS[1], KEYS[2]) return redis.call('del', KEYS[2])";
                command(&[&"EVAL", &script, &"2", &key("copy"), &key("set")])
            }
            7 => {
                self.hash.insert(member(scores[0] % 50), short.clone());
                command(&[&"HSET", &key("hash"), &member(scores[0] % 50), &short])
            }
            8 => {
                self.hash.clear();
                self.copied_set.clear();
                command(&[&"DEL", &key("hash"), &key("copy")])
            }
            9 | 10 => {
                self.scores.extend(&scores);
                let pairs = scores.into_iter().flat_map(|score| [score.to_string().into(), member(score)]);
                [command(&[&"ZADD", &key("scores")]), pairs.collect()].concat()
            }
            11 => {
                self.scores.retain(|&score| score < scores[0]);
                command(&[&"ZREMRANGEBYSCORE", &key("scores"), &scores[0].to_string(), &"inf"])
            }
            _ => {
                self.increments += 1;
                command(&[&"INCR", &"shared"])
            }
        }
    }

    pub fn check(&self, client: usize, mut ask: impl FnMut(&str) -> Value) {
        let mut read = |command: &str| strings(ask(&command.replace('#', &client.to_string())));
        assert!(read("GETRANGE string# 0 -1") == [self.string.clone()], "the string of {client}");
        assert!(self.list == read("LRANGE list# 0 -1"), "the list of {client}");
        assert!(BTreeSet::from_iter(read("SMEMBERS set#")) == self.set, "the set of {client}");
        assert!(BTreeSet::from_iter(read("SMEMBERS copy#")) == self.copied_set, "the copied set of {client}");
        let pairs = read("HGETALL hash#");
        let hash: BTreeMap<_, _> = pairs.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect();
        assert!(hash == self.hash, "the hash of {client}");
        let members: Vec<_> = self.scores.iter().map(|&score| member(score)).collect();
        assert!(read("ZRANGE scores# 0 -1") == members, "the sorted set of {client}");
    }
}
