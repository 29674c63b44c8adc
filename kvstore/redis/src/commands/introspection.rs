//! `COMMAND`: the table, as clients read it.

use crate::acl::access_needed;
use crate::prelude::*;
use crate::table::{CATEGORIES, Row, table};
use pavo_api::{memory, turn};

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain("command", -1, 0, info, "", "Describes every command."),
    Command::plain("command|count", 2, 0, count, "", "Counts the commands."),
    Command::plain("command|list", -2, 0, list, "[FILTERBY ACLCAT category|PATTERN pattern|MODULE name]", "Lists the commands' names."),
    Command::plain("command|info", -2, 0, info, "[name ...]", "Returns the arity, flags and keys of commands."),
    Command::plain("command|docs", -2, 0, docs, "[name ...]", "Returns the summaries and arguments of commands."),
    Command::plain("command|getkeys", -3, 0, |env, a| getkeys(env, a, false), "command [argument ...]", "Picks out a command's keys."),
    Command::plain("command|getkeysandflags", -3, 0, |env, a| getkeys(env, a, true), "command [argument ...]", "Picks out a command's keys, with what it does to them."),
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

pub fn categories(row: &Row) -> impl Iterator<Item = &'static str> {
    (0..).zip(CATEGORIES).filter(|(bit, _)| row.categories & 1 << bit != 0).map(|(_, name)| name)
}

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
        "aclcat" => categories(row).any(|name| a.is(4, name)),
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

fn describe(out: &mut Reply, row: &Row) {
    turn::spend(4 * turn::STEP_WORK);
    let (range, is_movable) = match row.keys {
        Keys::Range(first, last, step) => ([first as i64, last as i64, step as i64], false),
        Keys::Counted(_) if row.has(STORES) => ([1; 3], true),
        _ => ([0; 3], true),
    };
    out.array(10);
    out.bulk(row.name);
    out.integer(row.arity.into());
    let flags = FLAG_NAMES.iter().filter(|flag| row.has(flag.0)).map(|flag| flag.1);
    let derived = [
        (row.has(WRITE) && !row.has(FREES | AMENDS), "denyoom"),
        (categories(row).any(|name| name == "pubsub"), "pubsub"),
        (is_movable, "movablekeys"),
    ];
    statuses(out, flags.chain(derived.iter().filter(|flag| flag.0).map(|flag| flag.1)));
    range.iter().for_each(|&number| out.integer(number));
    statuses(out, categories(row).map(|name| format!("@{name}")));
    // Tips and key specifications are for clusters.
    out.set(0);
    out.set(0);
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
        ["summary", row.summary, "since", "7.0.0", "group", &group].iter().for_each(|word| out.bulk(word));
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
    if matches!(row.keys, Keys::Range(0, ..)) {
        return Err("ERR The command has no key arguments".into());
    }
    if !row.accepts(args.len()) {
        return Err("ERR Invalid number of arguments specified for command".into());
    }
    memory::afford(args.len() * size_of::<(usize, u8)>())?;
    let mut keys = Vec::with_capacity(args.len());
    row.keys.each(args, row.flags, |index| keys.push((index, access_needed(row, keys.is_empty()))));
    if keys.is_empty() && !row.has(SCRIPT) {
        return Err("ERR Invalid arguments specified for command".into());
    }
    if row.name == "copy" || row.name == "sort" {
        keys.sort_unstable();
    }
    env.out.array(keys.len());
    for (index, access) in keys {
        turn::step();
        if with_flags {
            env.out.array(2);
        }
        env.out.bulk(&args[index]);
        if with_flags {
            let flags: [&[&str]; 4] = [&["RO"], &["RO", "access"], &["OW", "update"], &["RW", "access", "update"]];
            statuses(env.out, flags[usize::from(access)].iter());
        }
    }
    Ok(())
}
