//! Keys of every type, and reading them back as lists of elements.

use crate::common::*;
use pavo_redis::{Session, Value};
use std::collections::BTreeMap;

/// Each key's type and elements.
pub type Contents = BTreeMap<String, (String, Vec<String>)>;

fn padded(text: String, len: usize) -> String {
    format!("{text:.<len$}")
}

fn run(session: &mut Session, command: String) {
    let reply = ask(session, &command);
    assert!(!reply.starts_with('-'), "{command:.60}: {reply}");
}

/// Each round gives every string, field and score another value, and takes out some elements.
pub fn write(session: &mut Session, round: usize) {
    for number in (0..900).filter(|number| number % (round + 1) == 0) {
        let value = padded(format!("{number}:{round}"), [8, 8, 200, 900][number % 4]);
        let name = padded(format!("string:{number}"), if number % 150 == 0 { 1500 } else { 0 });
        run(session, format!("SET {name} {value}{}", if number % 7 == 0 { " EX 999999" } else { "" }));
        let (of, element) = (number % 3, padded(format!("{number}"), [4, 4, 4, 200][number % 4]));
        run(session, format!("HSET hash:{of} {number} {value}"));
        run(session, format!("ZADD zset:{of} {round}{number} {element}"));
        run(session, format!("RPUSH list:{of} {round}:{element}"));
        run(session, format!("{} set:{of} {element}", if round == 2 { "SREM" } else { "SADD" }));
        run(session, format!("XADD stream:{of} {}-{number} f {value}", round + 1));
    }
    for of in 0..3 {
        run(session, format!("SET chunked:{of} {}", round.to_string().repeat(70_000)));
        run(session, format!("HSET small:{of} {round} x"));
        run(session, format!("HDEL hash:{of} {}", 30 * round + of));
        run(session, format!("XGROUP CREATE stream:{of} group{round} 0"));
        run(session, format!("XREADGROUP GROUP group{round} reader COUNT 90 STREAMS stream:{of} >"));
    }
}

/// `None` if the key is missing.
pub fn read(session: &mut Session, key: &str) -> Result<Option<(String, Vec<String>)>, String> {
    let mut items = |command: String| match session.call(&command.split(' ').collect::<Vec<_>>()) {
        Value::Error(text) => Err(text),
        Value::Array(items) => Ok(items.iter().map(show).collect()),
        Value::Map(pairs) => Ok(pairs.iter().flat_map(|(name, value)| [show(name), show(value)]).collect()),
        other => Ok(vec![show(&other)]),
    };
    let pairs = |items: Vec<String>| items.chunks(2).map(|pair| pair.join("=")).collect();
    let kind: String = items(format!("TYPE {key}"))?.remove(0);
    let mut elements: Vec<String> = match &*kind {
        "none" => return Ok(None),
        "string" => items(format!("GET {key}"))?,
        "list" => items(format!("LRANGE {key} 0 -1"))?,
        "set" => items(format!("SMEMBERS {key}"))?,
        "hash" => pairs(items(format!("HGETALL {key}"))?),
        "zset" => pairs(items(format!("ZRANGE {key} 0 -1 WITHSCORES"))?),
        _ => {
            let mut elements = items(format!("XRANGE {key} - +"))?;
            for group in items(format!("XINFO GROUPS {key}"))?.iter().map(|it| it.split(' ').nth(1).unwrap().to_owned())
            {
                let pending = items(format!("XPENDING {key} {group} - + 999"))?;
                elements.extend(pending.iter().map(|it| format!("{group} {}", it.split(' ').next().unwrap())));
            }
            elements
        }
    };
    if kind == "set" || kind == "hash" {
        elements.sort();
    }
    Ok(Some((kind, elements)))
}

/// Every key that `SCAN` gives, and how many errors.
pub fn scan(session: &mut Session) -> (Vec<String>, usize) {
    let (mut cursor, mut keys, mut errors) = ("0".to_owned(), Vec::new(), 0);
    loop {
        let reply = session.call(&["SCAN", &cursor, "COUNT", "50"]);
        let Value::Array(parts) = &reply else { panic!("{reply:?}") };
        let [next, Value::Array(page)] = &parts[..] else { panic!("{reply:?}") };
        let (failed, names): (Vec<_>, Vec<_>) = page.iter().map(show).partition(|it| it.starts_with("-IOERR"));
        (cursor, errors) = (show(next), errors + failed.len());
        keys.extend(names);
        if cursor == "0" {
            return (keys, errors);
        }
    }
}

pub fn contents(session: &mut Session) -> Contents {
    let (keys, errors) = scan(session);
    assert_eq!((errors, keys.len().to_string()), (0, ask(session, "DBSIZE")));
    keys.into_iter().map(|key| (key.clone(), read(session, &key).unwrap().unwrap())).collect()
}
