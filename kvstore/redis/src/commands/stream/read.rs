//! Reading entries, alone or as a consumer of a group.

use super::{counted, no_such_key_or_group, parse_end, parse_id, parse_start, reply_entries, reply_entry, reply_id};
use crate::client::Nesting;
use crate::collections::stream::{Consumer, EntryId, Group, Pending, Stream};
use crate::collections::{Walk, edit, open};
use crate::commands::popping::Wait;
use crate::prelude::*;
use pavo_api::turn;

/// What a client that has waited gets at most, if it gave no count.
pub const WOKEN_MAX_ENTRIES: u64 = 1000;

pub fn range(c: &mut Call, a: Args, reverse: bool) -> Result {
    let (start, end) = if reverse { (3, 2) } else { (2, 3) };
    let (ids, mut most) = (parse_start(&a[start])?..=parse_end(&a[end])?, u64::MAX);
    for index in (4..a.len()).step_by(2) {
        c.pace()?;
        most = if a.is(index, "count") { a.int(index + 1)?.max(0) as u64 } else { return Err(SYNTAX) };
    }
    let stream: Stream = open(c, &a[1])?;
    if most == 0 && stream.exists {
        c.out.null_array();
        return Ok(());
    }
    reply_entries(c, &stream, ids, reverse, most).map(drop)
}

pub fn keys(a: Args, visit: &mut dyn FnMut(usize)) {
    let mut index = 1;
    loop {
        turn::step();
        index += match &*a.word(index) {
            "block" | "count" => 2,
            "group" => 3,
            "noack" => 1,
            "streams" => return (index + 1..).take((a.len() - index - 1) / 2).for_each(visit),
            _ => return,
        };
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
        let mut index = 1;
        loop {
            turn::step();
            match (&*a.word(index), a.len().saturating_sub(index + 1)) {
                ("block", 1..) if c.client.nesting == Nesting::Script => {
                    return Err(
                        format!("ERR {} command is not allowed with BLOCK option from scripts", lossy(&a[0])).into()
                    );
                }
                ("block", 1..) => query.wait = Wait::For(a.timeout_ms(index + 1)?),
                ("count", 1..) => query.most = a.int(index + 1)?.max(0) as u64,
                ("group", 2..) => {
                    only_in_group("GROUP")?;
                    (query.group, index) = (Some((a.at(index + 1), a.at(index + 2))), index + 1);
                }
                ("noack", _) => {
                    only_in_group("NOACK")?;
                    (query.acknowledges, index) = (true, index - 1);
                }
                ("streams", more @ 1..) if more.is_multiple_of(2) => {
                    (query.first_key, query.streams) = (index + 1, more / 2);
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
            index += 2;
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
        let stream: Stream = open(c, key)?;
        if let Some((group, _)) = self.group
            && stream.group(c, group)?.is_none()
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
        let is_stream = c.find(key)?.is_some_and(|entry| entry.kind == Kind::Stream);
        match self.group {
            None => Ok(is_stream),
            Some(_) if !is_stream => Err("UNBLOCKED the stream key no longer exists".into()),
            Some((group, _)) => match open::<Stream>(c, key)?.group(c, group)? {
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
                open(c, key).and_then(|it| reply_entries(c, &it, first..=EntryId::MAX, false, self.most))? > 0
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
        (name, consumer): (&[u8], &[u8]),
        after: Option<EntryId>,
    ) -> Result<bool> {
        let (served, is_new) = edit(c, key, |c, stream: &mut Stream| {
            let mut group = stream.group(c, name)?.ok_or(Error::damaged("a consumer group"))?;
            let first = after.unwrap_or(group.last).next();
            let has_news = |c: &mut Call, first| Ok::<_, Error>(stream.edge(c, first..=EntryId::MAX, false)?.is_some());
            let Some(first) = first else { return Ok((false, false)) };
            if after.is_none() && !has_news(c, first)? {
                return Ok((false, false));
            }
            let (mut consumer, is_new) = group.meet(c, stream, consumer)?;
            counted(c, |c| match after {
                None => self.deliver(c, stream, &mut group, &mut consumer, first),
                Some(_) => self.redeliver(c, stream, &mut group, &consumer, first),
            })?;
            consumer.save(c, stream)?;
            group.save(c, stream).map(|()| (true, is_new))
        })?;
        if is_new {
            c.notify(event::STREAM, "xgroup-createconsumer", key);
        }
        Ok(served)
    }

    fn deliver(
        &self,
        c: &mut Call,
        stream: &mut Stream,
        group: &mut Group,
        consumer: &mut Consumer,
        first: EntryId,
    ) -> Result<u64> {
        let (mut entries, mut count, now) = (stream.entries(c, first..=EntryId::MAX, false), 0, c.now());
        while count < self.most
            && let Some((id, value)) = entries.next(c, stream)?
        {
            reply_entry(c.out, id, value);
            group.advance(stream, id);
            if !self.acknowledges {
                let previous = group.pending(c, stream, id)?.map(|pending| pending.consumer);
                group.assign(c, stream, (id, previous), consumer, (now, 1))?;
            }
            count += 1;
        }
        Ok(count)
    }

    fn redeliver(
        &self,
        c: &mut Call,
        stream: &mut Stream,
        group: &mut Group,
        consumer: &Consumer,
        first: EntryId,
    ) -> Result<u64> {
        let ranks = group.pending_ranks(c, stream, Some(consumer), first..=EntryId::MAX)?;
        let (count, mut value, now) = (self.most.min(ranks.end - ranks.start), Vec::new(), c.now());
        let mut walk = Walk::new(ranks.start..ranks.start + count, false);
        while let Some((id, pending)) = group.next_pending(c, stream, Some(consumer), &mut walk)? {
            if stream.read(c, id, &mut value)? {
                reply_entry(c.out, id, &value);
                let deliveries = pending.deliveries.wrapping_add(1);
                group.put_pending(c, stream, id, Pending { delivered_ms: now, deliveries, ..pending })?;
            } else {
                c.out.array(2);
                reply_id(c.out, id);
                c.out.null_array();
            }
        }
        Ok(count)
    }
}

pub fn read(c: &mut Call, a: Args, in_group: bool) -> Result {
    let (query, woken_by) = (Query::parse(c, a, in_group)?, c.woken_by());
    let (keys, ids) = (a.from(query.first_key).take(query.streams), a.from(query.first_key + query.streams));
    let mut starts = c.buffer(query.streams)?;
    for (key, id) in keys.clone().zip(ids) {
        if woken_by.is_none() || (woken_by.as_deref() == Some(key) && starts.is_empty() && query.may_resume(c, key)?) {
            starts.push((key, query.start(c, key, id)?));
        }
        c.pace()?;
    }
    let (start, mut served) = (c.out.bytes().len(), 0);
    for &(key, after) in &starts {
        c.pace()?;
        served += usize::from(query.serve(c, key, after)?);
    }
    match query.wait {
        _ if served > 0 => {
            _ = c.out.insert(start, |out| if out.is_resp3() { out.map(served) } else { out.array(served) })
        }
        Wait::For(timeout) if c.may_block() => {
            // `$` must go on meaning what it means now.
            let mut command = OwnedArgs::new(a.from(0).take(query.first_key + query.streams));
            starts.iter().for_each(|(_, after)| command.push(&after.map_or(b">".into(), EntryId::text)));
            return c.block(Kind::Stream, keys, timeout, Some(command));
        }
        _ => c.out.null_array(),
    }
    Ok(())
}
