//! Reading entries, alone or as a consumer of a group.

use super::{announce_consumer, no_such_key_or_group, parse_end, parse_id, parse_start};
use super::{propagate_claim, reply_entries, reply_entry, reply_id, reply_id_and_parts};
use crate::commands::popping::Wait;
use crate::commands::prelude::*;
use core::time::Duration;
use pavo_data::types::collection::open;
use pavo_data::types::stream::{self, Delivered, Delivery, EntryId, Reader, Stream};

/// A waiting consumer looks for entries to claim no sooner than this after its last look.
const CLAIM_LOOKS_APART_MS: i64 = 20;

pub fn range(c: &mut Call, a: Args, reverse: bool) -> Result {
    let (start, end) = if reverse { (3, 2) } else { (2, 3) };
    let (mut options, ids, mut most) = (a.options(4), parse_start(&a[start])?..=parse_end(&a[end])?, u64::MAX);
    while options.take("count") {
        most = options.int()?.max(0) as u64;
    }
    options.end()?;
    let stream: Stream = open(c.db, &a[1])?;
    if most == 0 && stream.exists {
        c.out.null_array();
        return Ok(());
    }
    reply_entries(c, &stream, ids, reverse, most).map(drop)
}

/// A group or a consumer may be called `streams`.
pub fn locate(a: Args, visit: &mut dyn FnMut(usize, usize)) {
    let mut options = a.options(1);
    while let Some(option) = options.next() {
        let operands = match &*option {
            "block" | "count" | "claim" => 1,
            "group" => 2,
            "noack" => 0,
            "streams" => return (options.index()..).take(options.left() / 2).for_each(|index| visit(index, 0)),
            _ => return,
        };
        if options.several(operands).is_err() {
            return;
        }
    }
}

struct Query<'a> {
    /// Its name and the consumer's.
    group: Option<(&'a [u8], &'a [u8])>,
    most: u64,
    wait: Wait,
    acknowledges: bool,
    claims_after_ms: Option<i64>,
    /// When there can next be an entry to claim.
    next_claim_ms: Option<i64>,
    is_waiting: bool,
    first_key: usize,
    streams: usize,
}

impl<'a> Query<'a> {
    fn parse(c: &Call, a: Args<'a>, in_group: bool) -> Result<Self> {
        let mut query = Self {
            group: None,
            most: 0,
            wait: Wait::No,
            acknowledges: false,
            claims_after_ms: None,
            next_claim_ms: None,
            is_waiting: c.woken_by().is_some(),
            first_key: 0,
            streams: 0,
        };
        let only_in_group = |option: &str| match in_group {
            true => Ok(()),
            false => Err(format!("ERR The {option} option is only supported by XREADGROUP. You called XREAD instead.")),
        };
        let mut options = a.options(1);
        loop {
            match (&*options.next().ok_or(SYNTAX)?, options.left()) {
                ("claim", 1..) => {
                    only_in_group("CLAIM")?;
                    let millis = options.int_or("ERR min-idle-time is not an integer or out of range")?;
                    query.claims_after_ms = Some(millis).filter(|&millis| millis >= 0);
                    query.claims_after_ms.ok_or("ERR min-idle-time must be a positive integer")?;
                }
                ("block", 1..) => query.wait = Wait::For(options.timeout_ms()?),
                ("count", 1..) => query.most = options.int()?.max(0) as u64,
                ("group", 2..) => {
                    only_in_group("GROUP")?;
                    query.group = Some((options.value()?, options.value()?));
                }
                ("noack", _) => query.acknowledges = only_in_group("NOACK").map(|()| true)?,
                ("streams", more @ 1..) if more.is_multiple_of(2) => {
                    (query.first_key, query.streams) = (options.index(), more / 2);
                    break;
                }
                ("streams", 1..) => {
                    let (command, ids) =
                        if in_group { ("xreadgroup", "ID or '>'") } else { ("xread", "ID, '+', or '$'") };
                    let cause = format!("for each stream key an {ids} must be specified.");
                    return Err(format!("ERR Unbalanced '{command}' list of streams: {cause}").into());
                }
                _ => return Err(SYNTAX),
            }
        }
        if in_group && query.group.is_none() {
            return Err("ERR Missing GROUP option for XREADGROUP".into());
        }
        if query.most == 0 {
            query.most = u64::MAX;
        }
        Ok(query)
    }

    /// Checks a stream and its group, and gives the id to read after. `None` is the group's last.
    fn start(&self, c: &mut Call, key: &[u8], id: &[u8]) -> Result<Option<EntryId>> {
        let meaningless = |sign: char| {
            format!(
                "ERR The {sign} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer \
                 by specifying a proper ID, or use the > ID to get new messages. The {sign} ID would just return an empty \
                 result set."
            )
        };
        const ARROW: &str =
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.";
        c.count_next(usize::MAX);
        let stream: Stream = open(c.db, key)?;
        if let Some((group, _)) = self.group
            && stream.group(c.db, group)?.is_none()
        {
            return Err(no_such_key_or_group(key, group, " in XREADGROUP with GROUP option"));
        }
        match (id, self.group) {
            (b"$", None) => Ok(Some(stream.last)),
            (b"+", None) => {
                let last = stream.edge(c.db, EntryId::MIN..=EntryId::MAX, true)?;
                Ok(Some(last.and_then(EntryId::previous).unwrap_or(EntryId::MIN)))
            }
            (&[sign @ (b'$' | b'+')], Some(_)) => Err(meaningless(sign.into()).into()),
            (b">", None) => Err(ARROW.into()),
            (b">", Some(_)) => Ok(None),
            (_, group) => Ok(Some(parse_id(id, 0)?).filter(|&id| id != EntryId::MAX || group.is_none())),
        }
    }

    /// Whether the key that a waiting client was woken for is to be read. A reader without a group outwaits anything.
    fn may_resume(&self, c: &mut Call, key: &[u8]) -> Result<bool> {
        Ok(self.group.is_some() || c.db.find(key)?.is_some_and(|entry| entry.kind == Kind::Stream))
    }

    /// Adds one stream's part to the reply, and says whether it has one.
    fn serve(&mut self, c: &mut Call, key: &[u8], after: Option<EntryId>) -> Result<bool> {
        let start = c.out.bytes().len();
        if !c.out.is_resp3() {
            c.out.array(2);
        }
        c.out.bulk(key);
        let served = match (self.group, after.and_then(EntryId::next)) {
            (Some(names), _) => self.serve_group(c, key, names, after)?,
            (None, Some(first)) => {
                open(c.db, key).and_then(|it| reply_entries(c, &it, first..=EntryId::MAX, false, self.most))? > 0
            }
            (None, None) => false,
        };
        if !served {
            c.out.truncate(start);
        }
        Ok(served)
    }

    fn serve_group(
        &mut self,
        c: &mut Call,
        key: &[u8],
        (group, consumer): (&[u8], &[u8]),
        after: Option<EntryId>,
    ) -> Result<bool> {
        let (start, &mut Self { most, acknowledges, claims_after_ms, is_waiting, .. }) =
            (c.out.bytes().len(), &mut *self);
        let reply = &mut listing(
            c.out,
            |_, _| {},
            |out, value, (id, delivery)| {
                let (idle_ms, deliveries) = match delivery {
                    Delivery::Claimed { idle_ms, deliveries } => (idle_ms, deliveries as i64),
                    Delivery::New if claims_after_ms.is_some() => (0, 0),
                    Delivery::New | Delivery::Again => return reply_entry(out, id, value),
                    Delivery::Gone => {
                        out.array(2);
                        reply_id(out, id);
                        return out.null_array();
                    }
                };
                out.array(4);
                reply_id_and_parts(out, id, value);
                [idle_ms, deliveries].into_iter().for_each(|number| out.integer(number));
            },
        );
        let reader = Reader { group, consumer, most, acknowledges, claims_after_ms, is_waiting };
        let delivered = stream::deliver(c.db, key, reader, after, reply)?;
        c.out.insert(start, |out| out.array(delivered.count as usize));
        self.next_claim_ms = self.next_claim_ms.into_iter().chain(delivered.next_claim_ms).min();
        if delivered.is_new_consumer {
            announce_consumer(c, [key, group, consumer])?;
        }
        if c.propagates() {
            self.propagate(c, [key, group, consumer], after, &delivered)?;
        }
        Ok(delivered.count > 0 || after.is_some())
    }

    /// A replica in the same state delivers the same entries, but would claim others.
    fn propagate(&self, c: &mut Call, names: [&[u8]; 3], after: Option<EntryId>, delivered: &Delivered) -> Result {
        let ([key, group, consumer], now) = (names, c.db.now());
        for &(id, deliveries) in &delivered.claimed {
            c.db.pace().and(propagate_claim(c, names, id, now, deliveries))?;
        }
        let count @ 1.. = delivered.count as i64 - delivered.claimed.len() as i64 else { return Ok(()) };
        let (count, after) = (Digits::new(count), text_of(after));
        let start: [&[u8]; 6] = [b"XREADGROUP", b"GROUP", group, consumer, b"COUNT", &count];
        let option = self.acknowledges.then_some(&b"NOACK"[..]);
        c.propagate_words(start.into_iter().chain(option).chain([b"STREAMS", key, &after]))
    }
}

fn text_of(after: Option<EntryId>) -> Vec<u8> {
    after.map_or(b">".into(), EntryId::text)
}

pub fn read(c: &mut Call, a: Args, in_group: bool) -> Result {
    let (mut query, woken_by) = (Query::parse(c, a, in_group)?, c.woken_by());
    let (keys, ids) = (a.from(query.first_key).take(query.streams), a.from(query.first_key + query.streams));
    let mut starts = c.db.buffer(query.streams)?;
    for (key, id) in keys.clone().zip(ids) {
        if woken_by.is_none() || (woken_by.as_deref() == Some(key) && starts.is_empty() && query.may_resume(c, key)?) {
            starts.push((key, query.start(c, key, id)?));
        }
        c.db.pace()?;
    }
    let (start, mut served) = (c.out.bytes().len(), 0);
    for &(key, after) in &starts {
        c.db.pace()?;
        served += usize::from(query.serve(c, key, after)?);
    }
    match query.wait {
        _ if served > 0 => {
            _ = c.out.insert(start, |out| if out.is_resp3() { out.map(served) } else { out.array(served) })
        }
        Wait::For(timeout) if c.may_block() => {
            // `$` must go on meaning what it means now.
            let mut command = OwnedArgs::new(a.from(0).take(query.first_key + query.streams));
            starts.iter().for_each(|&(_, after)| command.push(&text_of(after)));
            c.block(Kind::Stream, keys, timeout, Some(command))?;
            if let Some(millis) = query.next_claim_ms.map(|time| time.saturating_sub(c.db.now())) {
                c.look_again_after(Duration::from_millis(millis.clamp(CLAIM_LOOKS_APART_MS, i32::MAX.into()) as u64));
            }
        }
        _ => c.out.null_array(),
    }
    Ok(())
}
