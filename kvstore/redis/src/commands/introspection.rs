//! `COMMAND`: the table, as clients read it.

use super::prelude::*;
use crate::table::table;
use pavo_api::{memory, turn};

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("command", "2.8.13", -1), 0, info, "", "Describes every command."),
    Command::plain(("command|count", "2.8.13", 2), 0, count, "", "Counts the commands."),
    Command::plain(("command|list", "7.0.0", -2), 0, list,
        "[FILTERBY ACLCAT category|PATTERN pattern|MODULE name]", "Lists the commands' names."),
    Command::plain(("command|info", "2.8.13", -2), 0, info,
        "[name ...]", "Returns the arity, flags and keys of commands."),
    Command::plain(("command|docs", "7.0.0", -2), 0, docs,
        "[name ...]", "Returns the summaries and arguments of commands."),
    Command::plain(("command|getkeys", "2.8.13", -3), 0, |env, a| getkeys(env, a, false),
        "command [argument ...]", "Picks out a command's keys."),
    Command::plain(("command|getkeysandflags", "7.0.0", -3), 0, |env, a| getkeys(env, a, true),
        "command [argument ...]", "Picks out a command's keys, with what it does to them."),
];

const FLAG_NAMES: [(u32, &str); 9] = [
    (WRITE, "write"),
    (READ, "readonly"),
    (ADMIN, "admin"),
    (NOSCRIPT, "noscript"),
    (BLOCKING, "blocking"),
    (FAST, "fast"),
    (NO_AUTH, "no_auth"),
    (NO_MULTI, "no_multi"),
    (WHILE_BUSY, "allow_busy"),
];

fn statuses(out: &mut Reply, words: impl Iterator<Item = impl AsRef<[u8]>>) {
    let words: Vec<_> = words.collect();
    out.set(words.len());
    words.iter().for_each(|word| out.status(word));
}

fn count(env: &mut Env, _: Args) -> Result {
    env.out.integer(table().top_level().count() as i64);
    Ok(())
}

fn list(env: &mut Env, a: Args) -> Result {
    let filter = a.word(3);
    if a.len() != 2 && !(a.len() == 5 && a.is(2, "filterby") && matches!(&*filter, "aclcat" | "pattern" | "module")) {
        return Err(SYNTAX);
    }
    let mut lowercase = OwnedArgs::copy_of(a)?;
    lowercase.make_lowercase();
    let is_wanted = |row: &&Row| match &*filter {
        "aclcat" => row.category_names().any(|name| a.is(4, name)),
        "pattern" => glob::matches(&lowercase.args()[4], row.name.as_bytes()),
        other => other.is_empty(),
    };
    env.out.array(table().rows.iter().filter(is_wanted).count());
    table().rows.iter().filter(is_wanted).for_each(|row| env.out.bulk(row.name));
    Ok(())
}

/// The rows that the arguments name, or all.
fn chosen(a: Args) -> Result<Vec<Option<&'static Row>>> {
    memory::afford(2 * a.len() * size_of::<&Row>())?;
    Ok(match a.len() {
        ..=2 => table().top_level().map(Some).collect(),
        _ => a.from(2).map(|name| table().named(name)).collect(),
    })
}

fn info(env: &mut Env, a: Args) -> Result {
    let rows = chosen(a)?;
    env.out.array(rows.len());
    for row in rows {
        match row {
            Some(row) => describe(env.out, row),
            None => env.out.null(),
        }
    }
    Ok(())
}

/// The first key, the last and the step, as far as one range covers the keys, and whether there can be others.
fn legacy_range(specs: &[KeySpec]) -> ([i64; 3], bool) {
    let (mut range, mut is_movable) = ([0; 3], false);
    for spec in specs {
        let (Begin::Index(first), Find::Range { last, step, .. }) = (spec.begin, spec.find) else {
            is_movable = true;
            continue;
        };
        let (first, last) = (first as i64, if last < 0 { last as i64 } else { first as i64 + last as i64 });
        match range {
            [0, ..] => range = [first, last, step as i64],
            [_, end, 1] if end + 1 == first && step == 1 => range[1] = last,
            _ => is_movable = true,
        }
    }
    (range, is_movable)
}

fn key_flags(out: &mut Reply, flags: u16) {
    statuses(out, (0..).zip(KEY_FLAG_NAMES).filter(|(bit, _)| flags & 1 << bit != 0).map(|(_, name)| name));
}

/// A step of a key specification. `keyword` comes before its numbers.
fn search_step(out: &mut Reply, name: &str, kind: &str, keyword: Option<&str>, numbers: &[(&str, i64)]) {
    out.bulk(name);
    out.map(2);
    ["type", kind, "spec"].iter().for_each(|word| out.bulk(word));
    out.map(usize::from(keyword.is_some()) + numbers.len());
    keyword.into_iter().flat_map(|keyword| ["keyword", keyword]).for_each(|word| out.bulk(word));
    for &(name, number) in numbers {
        out.bulk(name);
        out.integer(number);
    }
}

fn describe_spec(out: &mut Reply, spec: &KeySpec) {
    out.map(3);
    out.bulk("flags");
    key_flags(out, spec.flags);
    let mut begin = |kind, keyword, numbers: &[_]| search_step(out, "begin_search", kind, keyword, numbers);
    match spec.begin {
        Begin::Index(index) => begin("index", None, &[("index", index as i64)]),
        Begin::Keyword(word, from) => begin("keyword", Some(word), &[("startfrom", from as i64)]),
        Begin::Unknown => begin("unknown", None, &[]),
    }
    let mut find = |kind, numbers: &[_]| search_step(out, "find_keys", kind, None, numbers);
    match spec.find {
        Find::Range { last, step, limit } => {
            find("range", &[("lastkey", last as i64), ("keystep", step as i64), ("limit", limit as i64)]);
        }
        Find::Counted { step } => find("keynum", &[("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)]),
        Find::Unknown => find("unknown", &[]),
    }
}

fn describe(out: &mut Reply, row: &Row) {
    turn::spend(4 * turn::STEP_WORK);
    let (range, is_movable) = legacy_range(row.keys);
    out.array(10);
    out.bulk(row.name);
    out.integer(row.arity.into());
    let flags = FLAG_NAMES.iter().filter(|flag| row.has(flag.0)).map(|flag| flag.1);
    let derived = [
        (row.has(WRITE) && !row.has(FREES | AMENDS), "denyoom"),
        (row.category_names().any(|name| name == "pubsub"), "pubsub"),
        (is_movable, "movablekeys"),
    ];
    statuses(out, flags.chain(derived.iter().filter(|flag| flag.0).map(|flag| flag.1)));
    range.iter().for_each(|&number| out.integer(number));
    statuses(out, row.category_names().map(|name| format!("@{name}")));
    // Tips say how to spread a command over a cluster.
    out.set(0);
    out.set(row.keys.len());
    row.keys.iter().for_each(|spec| describe_spec(out, spec));
    out.array(row.subcommands.len());
    table().subcommands(row).iter().for_each(|row| describe(out, row));
}

fn docs(env: &mut Env, a: Args) -> Result {
    let chosen = chosen(a)?;
    let mut rows = Vec::with_capacity(chosen.len());
    rows.extend(chosen.into_iter().flatten());
    document(env.out, &rows);
    Ok(())
}

fn document(out: &mut Reply, rows: &[&Row]) {
    out.map(rows.len());
    for row in rows {
        turn::spend(4 * turn::STEP_WORK);
        let has_usage = !row.usage.is_empty() && row.subcommands.is_empty();
        out.bulk(row.name);
        out.map(3 + usize::from(has_usage) + usize::from(!row.subcommands.is_empty()));
        let group = row.group.to_ascii_lowercase().replace(' ', "-");
        ["summary", row.summary, "since", row.since, "group", &group].iter().for_each(|word| out.bulk(word));
        if has_usage {
            out.bulk("arguments");
            out.array(1);
            out.map(2);
            ["name", row.usage, "type", "string"].iter().for_each(|word| out.bulk(word));
        }
        if !row.subcommands.is_empty() {
            out.bulk("subcommands");
            document(out, &table().subcommands(row).iter().collect::<Vec<_>>());
        }
    }
}

fn getkeys(env: &mut Env, a: Args, with_flags: bool) -> Result {
    let args = Args(a.0.part(2..a.len()));
    let row = table().find(args).ok_or("ERR Invalid command specified")?;
    if !row.has_keys() {
        return Err("ERR The command has no key arguments".into());
    }
    if !row.accepts(args.len()) {
        return Err("ERR Invalid number of arguments specified for command".into());
    }
    memory::afford(args.len() * size_of::<(usize, u16)>())?;
    let mut keys = Vec::with_capacity(args.len());
    row.each_key_with_spec(args, &mut |index, spec| {
        // Where the options decide, it gives what every form of the command needs.
        let flags = if spec.flags & VARIABLE != 0 && spec.needs == MAY_CHANGE { OW | UPDATE } else { spec.flags };
        keys.push((index, flags & !VARIABLE));
    });
    let is_overcounted = row.keys.iter().any(|spec| match (spec.begin, spec.find) {
        (Begin::Index(at), Find::Counted { step }) => {
            args.int(at).is_ok_and(|count| count > ((args.len() - at - 1) / step) as i64)
        }
        _ => false,
    });
    if is_overcounted {
        keys.clear();
    }
    if keys.is_empty() && !row.has(SCRIPT) {
        return Err("ERR Invalid arguments specified for command".into());
    }
    env.out.array(keys.len());
    for (index, flags) in keys {
        turn::step();
        if with_flags {
            env.out.array(2);
        }
        env.out.bulk(&args[index]);
        if with_flags {
            key_flags(env.out, flags);
        }
    }
    Ok(())
}
