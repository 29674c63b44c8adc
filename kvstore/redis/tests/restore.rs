//! `RESTORE`, on what real servers dumped and on random changes to that.
//!
//! Each line of payloads.txt has the version of Redis that made a payload, its name here, and its bytes in hex.

#[path = "common/collections.rs"]
mod common;

use common::{call, element_records, flatten, machine, start};
use pavo_redis::{Session, Value};
use pavo_sim::{Cut, Rng, for_seeds};

fn payloads() -> impl Iterator<Item = (&'static str, &'static str, Vec<u8>)> {
    include_str!("payloads.txt").lines().map(|line| {
        let [version, name, hex] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        (version, name, (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect())
    })
}

fn restore(session: &mut Session, payload: &[u8]) -> Value {
    session.call(&[b"RESTORE", b"k".as_slice(), b"0", payload, b"REPLACE"])
}

#[test]
fn payloads_of_each_version_give_their_values() {
    let long = "x".repeat(70);
    let numbers = "0 12 -1 127 128 -4096 4095 30000 -8000000 2000000000 -9000000000000000000";
    machine(0).boot(Cut::Never, |volume| {
        let mut session = start(volume).session();
        for (version, name, payload) in payloads() {
            let reply = restore(&mut session, &payload);
            let (lines, expected): (&[&str], String) = match name {
                "integer" => (&["GET k"], "-30000".into()),
                "compressed" => (&["GET k"], "ab".repeat(40)),
                "list" => (&["LRANGE k 0 -1"], format!("{numbers}  {long} {} end", "y".repeat(300))),
                "intset" => (&["SMEMBERS k"], "-5 1 70000".into()),
                "small-set" => (&["SORT k ALPHA"], "3 a b".into()),
                "set" => (&["SORT k ALPHA"], format!("a {long}")),
                "small-hash" => (&["HGETALL k"], "b 1 a v".into()),
                "hash" => (&["HGETALL k"], format!("a {long}")),
                "small-sorted" => (&["ZRANGE k 0 -1 WITHSCORES"], "b -3 a 1.5 c inf".into()),
                "sorted" => (&["ZRANGE k 0 -1 WITHSCORES"], format!("b -inf {long} 1.5")),
                "stream" => (
                    &["XRANGE k - +", "XPENDING k g", "XGROUP CREATECONSUMER k g bob"],
                    "1-1 a 1 b v 1-3 a 3 b v 900-0 other -7 2 1-1 1-3 ann 2 0".into(),
                ),
                "producer-stream" => (&["XLEN k"], "1".into()),
                "released-stream" => (&["XLEN k", "XPENDING k g - + 1"], "3 1-1  -1 1".into()),
                "small-expiring-hash" | "expiring-hash" => {
                    (&["HLEN k", "HPEXPIRETIME k FIELDS 2 a b"], "2 -1 5000000000000".into())
                }
                _ => {
                    assert!(matches!(&reply, Value::Error(text) if text.contains("Pavo")), "{name}: {reply:?}");
                    continue;
                }
            };
            assert_eq!(reply, Value::Status("OK".into()), "{version} {name}");
            let found: Vec<_> = lines.iter().flat_map(|line| flatten(call(&mut session, line))).collect();
            assert_eq!(found.join(" "), expected, "{version} {name}");
        }
    });
}

/// Changes a payload's value, and gives it the right checksum, so that the change reaches the parser.
fn mutate(rng: &mut Rng, payload: &[u8]) -> Vec<u8> {
    let mut bytes = payload[..payload.len() - 10].to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, rng.u8(..)),
            2 => bytes[0] = rng.u8(..30),
            3 => drop(bytes.splice(at..=at, [0x81].into_iter().chain((u64::MAX >> rng.u8(..64)).to_be_bytes()))),
            4 => bytes[at] = [0, 0x7f, 0x80, 0xc3, 0xf0, 0xf4, 0xfe, 0xff][rng.usize(..8)],
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
    }
    bytes.extend([10, 0]);
    bytes.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&bytes).to_le_bytes());
    bytes
}

/// `PAVO_FUZZ_SEEDS` makes it longer.
#[test]
fn fuzzed_payloads_are_refused_or_give_a_value_that_works() {
    const USES: &[&str] = &[
        "XINFO STREAM k FULL",
        "XREADGROUP GROUP g ann STREAMS k >",
        "XAUTOCLAIM k g bob 0 -",
        "XADD k MAXLEN ~ 1 * a b",
        "XGROUP DESTROY k g",
        "ZPOPMIN k",
        "SPOP k",
        "LPOP k",
        "HRANDFIELD k",
    ];
    let corpus: Vec<_> = payloads().map(|(.., payload)| payload).collect();
    for_seeds(0..std::env::var("PAVO_FUZZ_SEEDS").map_or(8, |seeds| seeds.parse().unwrap()), |seed| {
        machine(seed).boot(Cut::Never, |volume| {
            let (server, mut rng, mut accepted) = (start(volume), pavo_sim::random(), 0);
            let mut session = server.session();
            for original in corpus.iter().cycle().take(8000) {
                let mut replies = vec![restore(&mut session, &mutate(&mut rng, original))];
                // All of a hash's fields may have expired.
                if matches!(replies[0], Value::Status(_)) && call(&mut session, "EXISTS k") == Value::Integer(1) {
                    let Value::Bulk(dumped) = call(&mut session, "DUMP k") else {
                        panic!("the value cannot be dumped")
                    };
                    assert_eq!(restore(&mut session, &dumped), replies[0]);
                    replies.extend(USES.iter().map(|line| call(&mut session, line)));
                    accepted += 1;
                }
                assert!(
                    !replies.iter().any(|it| matches!(it, Value::Error(text) if text.starts_with("IOERR"))),
                    "{replies:?}"
                );
            }
            call(&mut session, "DEL k");
            assert!(accepted > 100 && element_records(&server) == 0);
        });
    });
}
