//! What a user may do, and the language of `ACL SETUSER`.

use crate::prelude::*;
use crate::table::keys::{MAY_CHANGE, MAY_READ};
use crate::table::{CATEGORIES, ChannelArguments, Row, table};
use pavo_api::turn;
use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

pub fn hash(password: &[u8]) -> Hash {
    Sha256::digest(password).into()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

const BAD_SYNTAX: &str = "Syntax error";
const UNKNOWN_NAME: &str = "Unknown command or category name in ACL";

type Applied = core::result::Result<(), &'static str>;

/// Where rules come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// With whether a new selector may use all channels.
    Client(bool),
    /// A stored user may have key patterns after `~*`, which add nothing.
    Volume,
}

impl Source {
    fn has_all_channels(self) -> bool {
        self == Self::Client(true)
    }
}

/// Why a selector refuses a command. A later variant means that it got further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    /// The index of the argument.
    Key(usize),
    Channel(usize),
}

impl Denial {
    #[cold]
    pub fn explain(self, user: &[u8], row: &Row) -> String {
        match self {
            Self::Command => format!("User {} has no permissions to run the '{}' command", lossy(user), row.name),
            Self::Key(_) => "No permissions to access a key".into(),
            Self::Channel(_) => "No permissions to access a channel".into(),
        }
    }
}

/// One set of commands, keys and channels that may be used together.
#[derive(Clone)]
pub struct Selector {
    /// By row of the command table.
    allowed: Vec<bool>,
    /// Commands that are allowed only with this first argument.
    first_arguments: Vec<(u16, Vec<u8>)>,
    /// The rules that lead to those two, starting with `+@all` or `-@all`.
    command_rules: Vec<Vec<u8>>,
    keys: Vec<(u8, Vec<u8>)>,
    channels: Vec<Vec<u8>>,
}

impl Selector {
    fn new(all_channels: bool) -> Self {
        Self {
            allowed: vec![false; table().rows.len()],
            first_arguments: Vec::new(),
            command_rules: vec![b"-@all".into()],
            keys: Vec::new(),
            channels: if all_channels { vec![b"*".into()] } else { Vec::new() },
        }
    }

    fn has_all_keys(&self) -> bool {
        self.keys.iter().any(|(access, pattern)| *access == MAY_READ | MAY_CHANGE && pattern == b"*")
    }

    fn has_all_channels(&self) -> bool {
        self.channels.iter().any(|pattern| pattern == b"*")
    }

    fn apply(&mut self, rule: &[u8], source: Source) -> Applied {
        // It may be compared with every earlier one.
        let earlier = self.keys.len() + self.channels.len() + self.command_rules.len() + self.first_arguments.len();
        turn::spend(turn::STEP_WORK + self.allowed.len() + earlier * (8 + rule.len() / 8));
        let lower = rule.to_ascii_lowercase();
        if rule.iter().any(|byte| byte.is_ascii_whitespace() || *byte == 0) {
            return Err(BAD_SYNTAX);
        }
        match &lower[..] {
            b"allkeys" | b"~*" => self.keys = vec![(MAY_READ | MAY_CHANGE, b"*".into())],
            b"resetkeys" => self.keys.clear(),
            b"allchannels" | b"&*" => self.channels = vec![b"*".into()],
            b"resetchannels" => self.channels.clear(),
            b"allcommands" | b"+@all" | b"nocommands" | b"-@all" => {
                let is_allowed = matches!(lower[0], b'a' | b'+');
                self.allowed.fill(is_allowed);
                self.first_arguments.clear();
                self.command_rules = vec![if is_allowed { b"+@all" } else { b"-@all" }.into()];
            }
            [b'~' | b'%', ..] if source == Source::Volume && self.has_all_keys() => {}
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] if self.has_all_channels() => {
                return Err(
                    "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not \
                            have any effect. Try 'resetchannels' to start with an empty list of channels",
                );
            }
            [b'&', ..] if self.channels.iter().any(|known| *known == rule[1..]) => {}
            [b'&', ..] => self.channels.push(rule[1..].into()),
            [sign @ (b'+' | b'-'), name @ ..] => {
                self.set_commands(name, *sign == b'+')?;
                self.command_rules.retain(|earlier| earlier[1..] != *name);
                self.command_rules.push(lower);
            }
            _ => return Err(BAD_SYNTAX),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Applied {
        if self.has_all_keys() {
            return Err(
                "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any \
                        effect. Try 'resetkeys' to start with an empty list of patterns",
            );
        }
        let tilde = rule.iter().position(|&byte| byte == b'~').ok_or(BAD_SYNTAX)?;
        let access = match &rule[..tilde].to_ascii_lowercase()[..] {
            b"" | b"%rw" | b"%wr" => MAY_READ | MAY_CHANGE,
            b"%r" => MAY_READ,
            b"%w" => MAY_CHANGE,
            _ => return Err(BAD_SYNTAX),
        };
        match self.keys.iter_mut().find(|known| known.1 == rule[tilde + 1..]) {
            Some(known) => known.0 |= access,
            None => self.keys.push((access, rule[tilde + 1..].into())),
        }
        if self.has_all_keys() {
            // The language allows no pattern after this one, so no description may have one.
            self.keys.retain(|(_, pattern)| pattern == b"*");
        }
        Ok(())
    }

    fn set_commands(&mut self, name: &[u8], is_allowed: bool) -> Applied {
        let table = table();
        let rows: Vec<&Row> = if let [b'@', category @ ..] = name {
            let bit = CATEGORIES.iter().position(|known| known.as_bytes() == category).ok_or(UNKNOWN_NAME)?;
            table.rows.iter().filter(|row| row.categories & 1 << bit != 0).collect()
        } else if let Some(row) = table.named(name) {
            [row].into_iter().chain(table.subcommands(row)).collect()
        } else {
            let bar = name.iter().rposition(|&byte| byte == b'|').filter(|_| is_allowed).ok_or(UNKNOWN_NAME)?;
            let row = table.named(&name[..bar]).filter(|row| row.subcommands.is_empty()).ok_or(UNKNOWN_NAME)?;
            if row.name.contains('|') {
                return Err("Allowing first-arg of a subcommand is not supported");
            }
            let first = Some(&name[bar + 1..]).filter(|first| !first.is_empty()).ok_or(BAD_SYNTAX)?;
            self.first_arguments.push((row.index, first.into()));
            return Ok(());
        };
        for row in rows {
            turn::spend(self.first_arguments.len());
            self.allowed[usize::from(row.index)] = is_allowed;
            self.first_arguments.retain(|(index, _)| *index != row.index);
        }
        Ok(())
    }

    pub fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        turn::spend(8 * self.channels.len());
        let allows = |pattern: &Vec<u8>| if is_pattern { pattern == name } else { glob::matches(pattern, name) };
        self.has_all_channels() || self.channels.iter().any(allows)
    }

    fn check(&self, row: &Row, args: Args) -> core::result::Result<(), Denial> {
        let has_first = |(index, first): &(u16, Vec<u8>)| {
            *index == row.index && args.get(1).is_some_and(|given| given.eq_ignore_ascii_case(first))
        };
        if !self.allowed[usize::from(row.index)] && !row.has(NO_AUTH) && !self.first_arguments.iter().any(has_first) {
            return Err(Denial::Command);
        }
        let mut denied = None;
        row.each_key_with_spec(args, &mut |index, spec| {
            turn::spend(8 * self.keys.len());
            let needed = spec.needs;
            let allows =
                |(access, pattern): &(u8, Vec<u8>)| access & needed == needed && glob::matches(pattern, &args[index]);
            if denied.is_none() && !self.keys.iter().any(allows) {
                denied = Some(Denial::Key(index));
            }
        });
        let mut channels = match row.channels {
            ChannelArguments::None => 0..0,
            ChannelArguments::First => 1..2,
            ChannelArguments::All | ChannelArguments::Patterns => 1..args.len(),
        };
        let refused =
            channels.find(|&index| !self.allows_channel(&args[index], row.channels == ChannelArguments::Patterns));
        denied.or(refused.map(Denial::Channel)).map_or(Ok(()), Err)
    }

    pub fn describe_commands(&self) -> Vec<u8> {
        self.command_rules.join(&b' ')
    }

    pub fn describe_keys(&self) -> Vec<u8> {
        let prefix = |access: u8| [&b"%R~"[..], b"%W~", b"~"][usize::from(access) - 1];
        self.keys.iter().map(|(access, pattern)| [prefix(*access), pattern].concat()).collect::<Vec<_>>().join(&b' ')
    }

    pub fn describe_channels(&self) -> Vec<u8> {
        self.channels.iter().map(|pattern| [b"&", &pattern[..]].concat()).collect::<Vec<_>>().join(&b' ')
    }

    fn describe(&self) -> Vec<u8> {
        turn::step();
        let reset = if self.has_all_channels() { Vec::new() } else { b"resetchannels".into() };
        let parts = [self.describe_keys(), reset, self.describe_channels(), self.describe_commands()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&b' ')
    }
}

#[derive(Clone)]
pub struct Rules {
    pub is_enabled: bool,
    pub needs_no_password: bool,
    pub passwords: Vec<Hash>,
    /// The first is the one that rules outside parentheses change.
    pub selectors: Vec<Selector>,
}

impl Rules {
    pub fn new(all_channels: bool) -> Self {
        Self {
            is_enabled: false,
            needs_no_password: false,
            passwords: Vec::new(),
            selectors: vec![Selector::new(all_channels)],
        }
    }

    pub fn allow_everything(&self) -> bool {
        let root = &self.selectors[0];
        root.has_all_keys() && root.has_all_channels() && root.allowed.iter().all(|&allowed| allowed)
    }

    /// Whether every key may be read and written.
    pub fn allow_all_keys(&self) -> bool {
        self.selectors.iter().any(Selector::has_all_keys)
    }

    /// Whether `key` may be read, or with `None` every key.
    pub fn allow_reading(&self, key: Option<&[u8]>) -> bool {
        let covers = |pattern: &[u8]| pattern == b"*" || key.is_some_and(|key| glob::matches(pattern, key));
        self.selectors
            .iter()
            .flat_map(|each| &each.keys)
            .inspect(|_| turn::spend(8))
            .any(|(access, pattern)| access & MAY_READ != 0 && covers(pattern))
    }

    pub fn check(&self, row: &Row, args: Args) -> core::result::Result<(), Denial> {
        let mut furthest = Denial::Command;
        for selector in &self.selectors {
            turn::spend(64 + 8 * selector.first_arguments.len());
            match selector.check(row, args) {
                Ok(()) => return Ok(()),
                Err(denial) => furthest = furthest.max(denial),
            }
        }
        Err(furthest)
    }

    /// Applies rules in order. A selector may be one word or several.
    pub fn apply_all<'a>(&mut self, mut words: impl Iterator<Item = &'a [u8]>, source: Source) -> Result {
        while let Some(first) = words.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                let unmatched = || format!("ERR Unmatched parenthesis in acl selector starting at '{}'.", lossy(first));
                rule.push(b' ');
                rule.extend_from_slice(words.next().ok_or_else(unmatched)?);
            }
            let shown = if rule.starts_with(b">") || rule.starts_with(b"<") { &rule[..1] } else { &rule[..] };
            self.apply(&rule, source)
                .map_err(|reason| format!("ERR Error in ACL SETUSER modifier '{}': {reason}", lossy(shown)))?;
        }
        Ok(())
    }

    fn apply(&mut self, rule: &[u8], source: Source) -> Applied {
        turn::spend(turn::STEP_WORK + 8 * (rule.len() + self.passwords.len()));
        match &rule.to_ascii_lowercase()[..] {
            b"" | b"sanitize-payload" | b"skip-sanitize-payload" => {}
            word @ (b"on" | b"off") => self.is_enabled = word == b"on",
            word @ (b"nopass" | b"resetpass") => {
                self.needs_no_password = word == b"nopass";
                self.passwords.clear();
            }
            b"reset" => *self = Self::new(source.has_all_channels()),
            b"clearselectors" => self.selectors.truncate(1),
            [sign @ (b'>' | b'#' | b'<' | b'!'), ..] => {
                let hash = if matches!(sign, b'>' | b'<') { hash(&rule[1..]) } else { parse_hash(&rule[1..])? };
                let known = self.passwords.iter().position(|known| *known == hash);
                if matches!(sign, b'>' | b'#') {
                    self.passwords.extend(known.is_none().then_some(hash));
                    self.needs_no_password = false;
                } else {
                    self.passwords
                        .remove(known.ok_or("The password you are trying to remove from the user does not exist")?);
                }
            }
            [b'(', .., b')'] => {
                let mut selector = Selector::new(source.has_all_channels());
                let mut words = rule[1..rule.len() - 1].split(|&byte| byte == b' ').filter(|word| !word.is_empty());
                words.try_for_each(|word| selector.apply(word, source))?;
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply(rule, source)?,
        }
        Ok(())
    }

    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        [if self.is_enabled { "on" } else { "off" }].into_iter().chain(self.needs_no_password.then_some("nopass"))
    }

    /// Rules that make a new user equal to this one.
    pub fn describe(&self) -> Vec<Vec<u8>> {
        let flags = self.flags().map(|flag| flag.as_bytes().to_vec());
        let passwords = self.passwords.iter().map(|hash| format!("#{}", hex(hash)).into_bytes());
        let root = self.selectors[0].describe();
        let others = self.selectors[1..].iter().map(|selector| [b"(", &selector.describe()[..], b")"].concat());
        flags.chain(passwords).chain(root.split(|&byte| byte == b' ').map(<[u8]>::to_vec)).chain(others).collect()
    }
}

fn parse_hash(text: &[u8]) -> core::result::Result<Hash, &'static str> {
    let digit = |byte: u8| char::from(byte).to_digit(16).filter(|_| !byte.is_ascii_uppercase());
    let bytes = text.chunks(2).map(|pair| Some((digit(pair[0])? << 4 | digit(*pair.get(1)?)?) as u8));
    bytes
        .collect::<Option<Vec<u8>>>()
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or("The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters")
}
