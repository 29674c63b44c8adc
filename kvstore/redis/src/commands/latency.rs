//! `SLOWLOG`, `COMMANDLOG` and `LATENCY`.

use super::prelude::*;
use crate::stats::Excess;
use crate::table::{Row, table};
use core::fmt::Write;

const OPERATOR: u32 = ADMIN | NOSCRIPT;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("slowlog|get", "2.2.12", -2), ADMIN, slowlog_get, "[count]", "Returns the latest slow commands."),
    Command::plain(("slowlog|len", "2.2.12", 2), ADMIN, |env, _| log_len(env, Excess::Time),
        "", "Counts the slow log's entries."),
    Command::plain(("slowlog|reset", "2.2.12", 2), ADMIN, |env, _| log_reset(env, Excess::Time),
        "", "Empties the slow log."),
    Command::plain(("commandlog|get", "8.1.0", 4), ADMIN, |env, a| log_get(env, a.get(2), excess(a, 3)?),
        "count SLOW|LARGE-REQUEST|LARGE-REPLY", "Returns the latest commands that were slow or large."),
    Command::plain(("commandlog|len", "8.1.0", 3), ADMIN, |env, a| log_len(env, excess(a, 2)?),
        "SLOW|LARGE-REQUEST|LARGE-REPLY", "Counts a log's entries."),
    Command::plain(("commandlog|reset", "8.1.0", 3), ADMIN, |env, a| log_reset(env, excess(a, 2)?),
        "SLOW|LARGE-REQUEST|LARGE-REPLY", "Empties a log."),
    Command::plain(("latency|latest", "2.8.13", 2), OPERATOR, latest,
        "", "Returns the latest and the worst spike of each event."),
    Command::plain(("latency|history", "2.8.13", 3), OPERATOR, history,
        "event", "Returns the spikes of `command` or `fast-command`."),
    Command::plain(("latency|reset", "2.8.13", -2), OPERATOR, reset, "[event ...]", "Forgets spikes."),
    Command::plain(("latency|doctor", "2.8.13", 2), OPERATOR, doctor, "", "Sums up the spikes in words."),
    Command::plain(("latency|histogram", "7.0.0", -2), OPERATOR, histogram,
        "[command ...]", "Returns how long commands have taken, in powers of two."),
];

fn excess(a: Args, index: usize) -> Result<Excess> {
    let kinds = [("slow", Excess::Time), ("large-request", Excess::Request), ("large-reply", Excess::Reply)];
    Ok(a.options(index)
        .choice(&kinds)
        .ok_or("ERR type should be one of the following: slow, large-request, large-reply")?)
}

fn slowlog_get(env: &mut Env, a: Args) -> Result {
    log_get(env, Some(a.get(2).unwrap_or(b"10")).filter(|_| a.len() <= 3), Excess::Time)
}

#[cold]
fn log_get(env: &mut Env, count: Option<&[u8]>, excess: Excess) -> Result {
    let count = count.and_then(parse_integer).filter(|&count| count >= -1);
    let count = count.ok_or("ERR count should be greater than or equal to -1")? as usize;
    let entries: Vec<_> = env.server.stats.logs.of(excess).lock().entries.iter().take(count).cloned().collect();
    env.out.array(entries.len());
    for entry in entries {
        env.out.array(6);
        [entry.id as i64, entry.unix_seconds, entry.amount as i64].iter().for_each(|&number| env.out.integer(number));
        env.out.array(entry.words.len());
        entry.words.iter().for_each(|word| env.out.bulk(word));
        env.out.bulk(entry.address);
        env.out.bulk(entry.name);
    }
    Ok(())
}

fn log_len(env: &mut Env, excess: Excess) -> Result {
    let len = env.server.stats.logs.of(excess).lock().entries.len();
    env.out.integer(len as i64);
    Ok(())
}

fn log_reset(env: &mut Env, excess: Excess) -> Result {
    env.server.stats.logs.of(excess).lock().entries.clear();
    env.out.ok();
    Ok(())
}

fn latest(env: &mut Env, _: Args) -> Result {
    let events = env.server.stats.spikes.lock().clone();
    env.out.array(events.len());
    for (name, spikes) in events {
        let (at, millis) = spikes.samples.back().copied().unwrap_or_default();
        env.out.array(4);
        env.out.bulk(name);
        [at, millis as i64, spikes.worst as i64].iter().for_each(|&number| env.out.integer(number));
    }
    Ok(())
}

fn history(env: &mut Env, a: Args) -> Result {
    let spikes = env.server.stats.spikes.lock().get(&*a.word(2)).cloned().unwrap_or_default();
    env.out.array(spikes.samples.len());
    for (at, millis) in spikes.samples {
        env.out.array(2);
        env.out.integer(at);
        env.out.integer(millis as i64);
    }
    Ok(())
}

fn reset(env: &mut Env, a: Args) -> Result {
    let is_named = |name: &str| a.len() == 2 || a.from(2).any(|given| given == name.as_bytes());
    let forgotten = env.server.stats.spikes.lock().extract_if(.., |name, _| is_named(name)).count();
    env.out.integer(forgotten as i64);
    Ok(())
}

fn doctor(env: &mut Env, _: Args) -> Result {
    let mut report = match env.server.setting(Id::LatencyMonitorThreshold) {
        0 => "Spikes are not recorded. Set latency-monitor-threshold to record them.\n".into(),
        millis => format!("Commands that take {millis} ms or more are recorded. SLOWLOG GET names them.\n"),
    };
    for (name, spikes) in env.server.stats.spikes.lock().iter() {
        let _ = writeln!(report, "{name}: {} latency spikes, the worst of {} ms.", spikes.samples.len(), spikes.worst);
    }
    env.out.verbatim(report);
    Ok(())
}

fn histogram(env: &mut Env, a: Args) -> Result {
    let is_named = |row: &Row| {
        let container = row.name.split('|').next().unwrap_or_default();
        a.len() == 2 || (2..a.len()).any(|index| a.is(index, row.name) || a.is(index, container))
    };
    let stats = &env.server.stats;
    let rows: Vec<_> = table().rows.iter().filter(|row| stats.totals(row).calls() > 0 && is_named(row)).collect();
    env.out.map(rows.len());
    for row in rows {
        let mut steps: Vec<_> = stats.totals(row).cumulative().filter(|step| step.1 > 0).collect();
        steps.dedup_by_key(|step| step.1);
        env.out.bulk(row.name);
        env.out.map(2);
        env.out.bulk("calls");
        env.out.integer(steps.last().map_or(0, |step| step.1 as i64));
        env.out.bulk("histogram_usec");
        env.out.map(steps.len());
        steps.iter().flat_map(|step| [step.0, step.1]).for_each(|number| env.out.integer(number as i64));
    }
    Ok(())
}
