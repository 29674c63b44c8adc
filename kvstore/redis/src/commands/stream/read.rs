//! Reading entries, alone or as a consumer of a group.

use super::{no_such_key_or_group, parse_end, parse_id, parse_start, reply_entries, reply_entry, reply_id};
use crate::commands::popping::Wait;
use crate::commands::prelude::*;
use pavo_data::types::collection::open;
use pavo_data::types::stream::{self, EntryId, Reader, Stream};

/// What a client that has waited gets at most, if it gave no count.
const WOKEN_MAX_ENTRIES: u64 = 1000;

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
            "block" | "count" => 1,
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
    first_key: usize,
    streams: usize,
}

impl<'a> Query<'a> {
    fn parse(c: &Call, a: Args<'a>, in_group: bool) -> Result<Self> {
        let mut query = Self { group: None, most: 0, wait: Wait::No, acknowledges: false, first_key: 0, streams: 0 };
        let only_in_group = |option: &str| match in_group {
            true => Ok(()),
            false => Err(format!("ERR The {option} option is only supported by XREADGROUP. You called XREAD instead.")),
        };
        let mut options = a.options(1);
        loop {
            match (&*options.next().ok_or(SYNTAX)?, options.left()) {
                ("block", 1..) if c.nesting() == Nesting::Script => {
                    return Err(
                        format!("ERR {} command is not allowed with BLOCK option from scripts", lossy(&a[0])).into()
                    );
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
                    return Err(
                        "ERR Unbalanced XREAD list of streams: for each stream key an ID or '$' must be specified."
                            .into(),
                    );
                }
                _ => return Err(SYNTAX),
            }
        }
        if in_group && query.group.is_none() {
            return Err("ERR Missing GROUP option for XREADGROUP".into());
        }
        if query.most == 0 {
            query.most = if c.woken_by().is_some() { WOKEN_MAX_ENTRIES } else { u64::MAX };
        }
        Ok(query)
    }

    /// Checks a stream and its group, and gives the id to read after. `None` is the group's last.
    fn start(&self, c: &mut Call, key: &[u8], id: &[u8]) -> Result<Option<EntryId>> {
        const DOLLAR: &str = "ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this \
                              consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would \
                              just return an empty result set.";
        const ARROW: &str =
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.";
        let stream: Stream = open(c.db, key)?;
        if let Some((group, _)) = self.group
            && stream.group(c.db, group)?.is_none()
        {
            return Err(no_such_key_or_group(key, group, " in XREADGROUP with GROUP option"));
        }
        match (id, self.group) {
            (b"$", None) => Ok(Some(stream.last)),
            (b"$", Some(_)) => Err(DOLLAR.into()),
            (b">", None) => Err(ARROW.into()),
            (b">", Some(_)) => Ok(None),
            (_, group) => Ok(Some(parse_id(id, 0)?).filter(|&id| id != EntryId::MAX || group.is_none())),
        }
    }

    /// Whether the key that a waiting client was woken for can be read. A reader without a group outwaits anything.
    fn may_resume(&self, c: &mut Call, key: &[u8]) -> Result<bool> {
        let is_stream = c.db.find(key)?.is_some_and(|entry| entry.kind == Kind::Stream);
        match self.group {
            None => Ok(is_stream),
            Some(_) if !is_stream => Err("UNBLOCKED the stream key no longer exists".into()),
            Some((group, _)) => match open::<Stream>(c.db, key)?.group(c.db, group)? {
                Some(_) => Ok(true),
                None => Err("NOGROUP the consumer group this client was blocked on no longer exists".into()),
            },
        }
    }

    /// Adds one stream's part to the reply, and says whether it has one.
    fn serve(&self, c: &mut Call, key: &[u8], after: Option<EntryId>) -> Result<bool> {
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
        &self,
        c: &mut Call,
        key: &[u8],
        (group, consumer): (&[u8], &[u8]),
        after: Option<EntryId>,
    ) -> Result<bool> {
        let start = c.out.bytes().len();
        let reply = &mut listing(
            c.out,
            |_, _| {},
            |out, value, (id, is_there)| {
                if is_there {
                    return reply_entry(out, id, value);
                }
                out.array(2);
                reply_id(out, id);
                out.null_array();
            },
        );
        let reader = Reader { group, consumer, most: self.most, acknowledges: self.acknowledges };
        let Some(delivered) = stream::deliver(c.db, key, reader, after, reply)? else { return Ok(false) };
        c.out.insert(start, |out| out.array(delivered.count as usize));
        if delivered.is_new_consumer {
            c.notify(event::STREAM, "xgroup-createconsumer", key);
        }
        Ok(true)
    }

    /// A replica in the same state delivers the same entries, so only the waiting is left out.
    fn propagate(&self, c: &mut Call, starts: &[(&[u8], Option<EntryId>)]) -> Result {
        let Some((group, consumer)) = self.group.filter(|_| c.propagates() && c.has_written()) else { return Ok(()) };
        let ids: Vec<_> = starts.iter().map(|&(_, after)| text_of(after)).collect();
        let mut words = vec![Bytes(b"XREADGROUP"), Bytes(b"GROUP"), Bytes(group), Bytes(consumer)];
        words.extend(i64::try_from(self.most).into_iter().flat_map(|most| [Bytes(b"COUNT"), Number(most)]));
        words.extend(self.acknowledges.then_some(Bytes(b"NOACK")));
        words.push(Bytes(b"STREAMS"));
        words.extend(starts.iter().map(|&(key, _)| Bytes(key)).chain(ids.iter().map(|id| Bytes(id))));
        c.propagate(&words)
    }
}

fn text_of(after: Option<EntryId>) -> Vec<u8> {
    after.map_or(b">".into(), EntryId::text)
}

pub fn read(c: &mut Call, a: Args, in_group: bool) -> Result {
    let (query, woken_by) = (Query::parse(c, a, in_group)?, c.woken_by());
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
    query.propagate(c, &starts)?;
    match query.wait {
        _ if served > 0 => {
            _ = c.out.insert(start, |out| if out.is_resp3() { out.map(served) } else { out.array(served) })
        }
        Wait::For(timeout) if c.may_block() => {
            // `$` must go on meaning what it means now.
            let mut command = OwnedArgs::new(a.from(0).take(query.first_key + query.streams));
            starts.iter().for_each(|&(_, after)| command.push(&text_of(after)));
            return c.block(Kind::Stream, keys, timeout, Some(command));
        }
        _ => c.out.null_array(),
    }
    Ok(())
}
