//! A row with its function, as a module of commands declares them.

use super::{Batch, Call, Env};
use crate::prelude::*;
use crate::table::keys::{KeySpec, Locate};
use crate::table::{ChannelArguments, CommandTable, Cut, Description, Propagation, table};

/// The function, and so how much of the server it can reach.
#[derive(Clone, Copy)]
pub enum Run {
    Data(fn(&mut Call, Args) -> Result),
    Batch(fn(&mut Batch, Args) -> Result),
    /// The second function, if there is one, takes its place in a transaction or a script.
    Plain(fn(&mut Env, Args) -> Result, Option<fn(&mut Batch, Args) -> Result>),
}

#[derive(Clone, Copy)]
pub struct Command {
    description: Description,
    run: Run,
}

/// A command's name, the first version of Redis that has it, and its arity.
type Title = (&'static str, &'static str, i32);

impl Command {
    const fn new(title: Title, flags: u32, keys: &'static [KeySpec], run: Run, text: [&'static str; 2]) -> Self {
        Self {
            description: Description { flags, keys, ..Description::new(title.0, title.1, title.2, text[0], text[1]) },
            run,
        }
    }

    /// A command that needs only its keys.
    pub const fn data(
        title: Title,
        flags: u32,
        keys: &'static [KeySpec],
        function: fn(&mut Call, Args) -> Result,
        usage: &'static str,
        summary: &'static str,
    ) -> Self {
        Self::new(title, flags | ON_DATA, keys, Run::Data(function), [usage, summary])
    }

    /// A command that needs the server too.
    pub const fn batch(
        title: Title,
        flags: u32,
        keys: &'static [KeySpec],
        function: fn(&mut Batch, Args) -> Result,
        usage: &'static str,
        summary: &'static str,
    ) -> Self {
        Self::new(title, flags | ON_DATA, keys, Run::Batch(function), [usage, summary])
    }

    /// A command that touches no data, and so takes no lock.
    pub const fn plain(
        title: Title,
        flags: u32,
        function: fn(&mut Env, Args) -> Result,
        usage: &'static str,
        summary: &'static str,
    ) -> Self {
        Self::new(title, flags, &[], Run::Plain(function, None), [usage, summary])
    }

    /// For a plain command whose effect must wait for the commit, when it is part of a batch.
    pub const fn when_nested(mut self, function: fn(&mut Batch, Args) -> Result) -> Self {
        let Run::Plain(alone, _) = self.run else { panic!("only a plain command runs outside batches") };
        self.run = Run::Plain(alone, Some(function));
        self
    }

    pub const fn also_in(mut self, categories: &'static [&'static str]) -> Self {
        self.description.also_in = categories;
        self
    }

    pub const fn located_by(mut self, locate: Locate) -> Self {
        self.description.locate = Some(locate);
        self
    }

    pub const fn member_at(mut self, index: isize) -> Self {
        self.description.member = index;
        self
    }

    pub const fn payload_at(mut self, index: usize) -> Self {
        self.description.payload = index;
        self
    }

    pub const fn placed_by(mut self, channels: &'static [KeySpec]) -> Self {
        self.description.keys = channels;
        self
    }

    pub const fn channels(mut self, channels: ChannelArguments) -> Self {
        self.description.channels = channels;
        self
    }

    pub const fn stated(mut self) -> Self {
        self.description.propagation = Propagation::Stated;
        self
    }

    pub const fn always_propagated(mut self) -> Self {
        self.description.propagation = Propagation::Always;
        self
    }

    pub const fn cut(mut self, cut: fn(Args) -> Option<Cut>) -> Self {
        self.description.cut = cut;
        self
    }

    pub const fn unanswered(mut self, unanswered: fn(Args) -> Option<OwnedArgs>) -> Self {
        self.description.unanswered = unanswered;
        self
    }

    pub const fn secret(mut self, is_secret: fn(Args, usize) -> bool) -> Self {
        self.description.is_secret = is_secret;
        self
    }
}

/// A heading of the reference, the ACL category of its commands, and the commands.
pub type Group = (&'static str, &'static str, &'static [Command]);

/// Installs the table, if that has not been done. Gives each row's function, by its index.
pub fn install(groups: &[Group]) -> &'static [Run] {
    static FUNCTIONS: spin::Once<Vec<Run>> = spin::Once::new();
    FUNCTIONS.call_once(|| {
        let (mut table, mut functions) = (CommandTable::default(), Vec::new());
        for &(group, category, commands) in groups {
            for family in commands.chunk_by(|one, next| one.container() == next.container()) {
                for (command, category) in completed(family, category) {
                    table.add(command.description, group, category);
                    functions.push(command.run);
                }
            }
        }
        table.install();
        functions
    })
}

impl Command {
    fn container(&self) -> &'static str {
        self.description.name.split('|').next().unwrap_or_default()
    }
}

/// A command and its subcommands, with the container and the help that those need, each with its category.
fn completed(family: &[Command], category: &'static str) -> Vec<(Command, &'static str)> {
    let (name, mut rows): (_, Vec<_>) = (family[0].container(), family.iter().map(|&it| (it, category)).collect());
    let since = family.iter().map(|command| command.description.since).min().unwrap_or_default();
    if family[0].description.name != name {
        // A container that does nothing itself is in no category of its group.
        let container = Command::plain((name, since, -2), 0, help, "subcommand [argument ...]", "Has subcommands.");
        rows.insert(0, (container, ""));
    }
    if rows.len() > 1 {
        let flags = rows[1].0.description.flags & KEEPS_CACHING;
        let help = Command::plain((format!("{name}|help").leak(), since, 2), flags, help, "", "Lists the subcommands.");
        // In Redis `pubsub` stands for a flag, which no help has.
        rows.push((help, if category == "pubsub" { "" } else { category }));
    }
    rows
}

fn help(env: &mut Env, a: Args) -> Result {
    let container = table().top(&a[0]).ok_or(SYNTAX)?;
    let subcommands = table().subcommands(container);
    env.out.array(1 + 2 * subcommands.len());
    env.out.status(format!("{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:", container.title()));
    for row in subcommands {
        env.out.status(format!("{} {}", &row.title()[container.name.len() + 1..], row.usage).trim_end());
        env.out.status(format!("    {}", row.summary));
    }
    Ok(())
}
