//! `MIGRATE`. It keeps its keys' locks while it waits for the target, and no others.

use super::expiry::remove_at_once;
use super::prelude::*;
use crate::execute::reply_nested_error;
use crate::replication::socket::{Lines, Socket, encode};
use core::time::Duration;
use pavo_data::codec::Need;
use pavo_data::rdb::input::Input;
use pavo_data::rdb::{Dialect, payload};

const DEFAULT_TIMEOUT_MS: i64 = 1000;
/// Replies are read after so many keys, so that the target need not keep more.
const KEYS_AHEAD: usize = 64;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::batch(("migrate", "2.6.0", -6), WRITE | FREES | DANGEROUS | NOSCRIPT | MOVES_KEYS,
        &[key(3, RW | ACCESS | DELETE), KeySpec::new(Begin::Keyword("KEYS", -2),
            Find::Range { last: -1, step: 1, limit: 0 }, RW | ACCESS | DELETE | INCOMPLETE)], migrate,
        "address port key|\"\" db timeout-ms [COPY] [REPLACE] [AUTH password|AUTH2 user password] [KEYS key [key ...]]",
        "Moves keys to another server, which may be Redis or Valkey.").stated().located_by(locate)
        .secret(|a, index| Terms::parse(a).map_or(index > 5, |terms| terms.login.contains(&index))),
];

#[derive(Default)]
struct Terms {
    copies: bool,
    replaces: bool,
    /// The arguments that are its user and password, and those that are its keys.
    login: core::ops::Range<usize>,
    keys: core::ops::Range<usize>,
}

impl Terms {
    fn parse(a: Args) -> Result<Self> {
        let (mut options, mut terms) = (a.options(6), Self { keys: 3..4, ..Self::default() });
        while let Some(option) = options.next() {
            let start = options.index();
            match &*option {
                "copy" => terms.copies = true,
                "replace" => terms.replaces = true,
                "auth" | "auth2" => terms.login = start..start + options.several(option.len() - 3)?.len(),
                "keys" if a[3].is_empty() => return Ok(Self { keys: start..a.len(), ..terms }),
                "keys" => {
                    return Err(
                        "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string".into()
                    );
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(terms)
    }
}

fn locate(a: Args, visit: &mut dyn FnMut(usize, usize)) {
    Terms::parse(a).map_or(3..4, |terms| terms.keys).for_each(|index| visit(index, 0));
}

fn failed(doing: &str, error: Error) -> Error {
    if error.is_fatal() {
        error
    } else {
        format!("IOERR error or timeout {doing} to target instance: {}", error.cause()).into()
    }
}

struct Target<'s> {
    input: Input<Socket<'s>>,
    replaces: bool,
    /// The first error that it has replied with.
    refusal: Option<String>,
}

impl Target<'_> {
    fn send(&mut self, bytes: &[u8]) -> Result {
        self.input.source.send(bytes).map_err(|error| failed("writing", error))
    }

    /// Gives the text of a reply that is an error.
    fn refusal(&mut self) -> Result<Option<String>> {
        let line = self.input.line().map_err(|error| failed("reading", error))?;
        match line.split_first() {
            Some((b'+', _)) => Ok(None),
            Some((b'-', text)) => Ok(Some(String::from_utf8_lossy(text).into())),
            _ => Ok(Some("it does not speak Redis's protocol".into())),
        }
    }

    fn request(&mut self, words: &[&[u8]]) -> Result {
        if self.refusal.is_none() {
            self.send(&encode(words))?;
            self.refusal = self.refusal()?;
        }
        Ok(())
    }

    /// The payload goes in pieces, so it may be larger than memory.
    fn restore(&mut self, db: &mut Db, key: &[u8], entry: &Entry, is_valkey: bool) -> Result {
        let (dialect, mut len) = (Dialect::of_family(is_valkey).meeting(entry.head().need()), 0);
        payload::send(db, entry, dialect, &mut |piece| {
            len += piece.len();
            Ok(())
        })?;
        let lifetime = entry.deadline.map_or(0, |deadline| (deadline - db.now()).max(1));
        let head = encode(&[
            if self.input.source.server.cluster.is_some() { b"RESTORE-ASKING" } else { b"RESTORE" },
            key,
            &Digits::new(lifetime),
        ]);
        let (count, len) = (if self.replaces { b"*5" } else { b"*4" }, format!("${len}\r\n"));
        self.send(&[count, &head[2..], len.as_bytes()].concat())?;
        payload::send(db, entry, dialect, &mut |piece| self.send(piece))?;
        self.send(if self.replaces { b"\r\n$7\r\nREPLACE\r\n" } else { b"\r\n" })
    }

    /// Shows `moved` each key that the target has taken.
    fn take(&mut self, c: &mut Call, keys: &[&[u8]], moved: &mut dyn FnMut(&mut Call, &[u8]) -> Result) -> Result {
        let mut sent = Vec::new();
        for &key in keys {
            if let Some(entry) = c.db.find(key)? {
                self.restore(c.db, key, &entry, false)?;
                sent.push((key, entry.head().need()));
            }
        }
        let mut for_valkey = Vec::new();
        for (key, need) in sent {
            match self.refusal()? {
                None => moved(c, key)?,
                Some(text) if need == Need::FieldDeadlines && text.contains("payload version") => for_valkey.push(key),
                Some(text) => _ = self.refusal.get_or_insert(text),
            }
        }
        for key in for_valkey {
            let Some(entry) = c.db.find(key)? else { continue };
            self.restore(c.db, key, &entry, true)?;
            match self.refusal()? {
                None => moved(c, key)?,
                Some(text) => _ = self.refusal.get_or_insert(text),
            }
        }
        Ok(())
    }
}

#[cold]
fn migrate(c: &mut Batch, a: Args) -> Result {
    let (terms, timeout, db) = (Terms::parse(a)?, a.int(5)?, a.int(4)?);
    let mut keys = c.db.buffer(terms.keys.len())?;
    c.call().for_each_key(a.from(terms.keys.start).take(terms.keys.len()), true, |c, _, key| {
        c.db.find(key).map(|found| keys.extend(found.map(|_| key)))
    })?;
    if keys.is_empty() {
        c.out.status("NOKEY");
        return Ok(());
    }
    let (server, peer) = (c.server, c.client.peer.clone());
    let patience =
        Duration::from_millis(if timeout > 0 { timeout } else { DEFAULT_TIMEOUT_MS }.min(i32::MAX.into()) as u64);
    let (host, port) = crate::replication::parse_address(&a[1], &a[2])?;
    let mut stream = crate::replication::connect(server, (&host, port), Id::TlsCluster, patience)
        .map_err(|error| format!("IOERR error or timeout connecting to the client: {}", error.cause()))?;
    let socket = Socket { server, stream: &mut *stream, is_wanted: &|| !peer.is_killed(), patience: Some(patience) };
    let mut target = Target { input: Input::new(socket), replaces: terms.replaces, refusal: None };
    if !terms.login.is_empty() {
        target.request(&[&b"AUTH"[..]].into_iter().chain(terms.login.map(|index| a.at(index))).collect::<Vec<_>>())?;
    }
    target.request(&[b"SELECT", &Digits::new(db)])?;
    let moved = &mut |c: &mut Call, key: &[u8]| if terms.copies { Ok(()) } else { remove_at_once(c, key) };
    let mut groups = keys.chunks(KEYS_AHEAD).take(if target.refusal.is_none() { usize::MAX } else { 0 });
    // What the target has taken is gone from here, whatever became of the other keys.
    match (groups.try_for_each(|keys| target.take(&mut c.call(), keys, moved)), target.refusal) {
        (Err(error), _) if error.is_fatal() => return Err(error),
        (_, Some(text)) => reply_nested_error(c, &format!("ERR Target instance replied with error: {text}").into()),
        (Err(error), _) => reply_nested_error(c, &error),
        (Ok(()), None) => c.out.ok(),
    }
    Ok(())
}
