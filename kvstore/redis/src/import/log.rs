//! Reads the commands of an append-only file, and leaves out those that Pavo cannot take.
//!
//! They are in Redis's protocol. Between them may be lines that start with `#`, such as times.

use super::Survey;
use crate::prelude::*;
use crate::replication::apply::{lacking, row_of};
use crate::table::{Cut, table};
use core::cell::RefCell;
use pavo_data::limits::{DATABASES, KEY_MAX_BYTES, NAME_MAX_BYTES};
use pavo_data::rdb::input::{Input, Pull};
use pavo_data::rdb::{Obstacle, load, name_foreign_value};

const LINE_MAX_BYTES: usize = 1024;

pub struct Log<'i> {
    input: &'i mut Input<dyn Pull + 'i>,
    /// Each file starts in database 0.
    pub database: usize,
    /// Where the last command began.
    pub start: u64,
    open_transaction: Option<u64>,
}

impl<'i> Log<'i> {
    pub fn new(input: &'i mut Input<dyn Pull + 'i>) -> Self {
        Self { input, database: 0, start: 0, open_transaction: None }
    }

    fn damaged(place: u64, what: &str) -> Error {
        format!("ERR it is damaged at byte {place}: {what}").into()
    }

    fn line(&mut self) -> Result<Vec<u8>> {
        let (mut line, place) = (Vec::new(), self.input.position());
        while !line.ends_with(b"\n") {
            if line.len() == LINE_MAX_BYTES {
                return Err(Self::damaged(place, "a line does not end"));
            }
            line.push(self.input.bytes(1)?[0]);
        }
        line.strip_suffix(b"\r\n").map(Vec::from).ok_or_else(|| Self::damaged(place, "a line does not end in CR LF"))
    }

    fn count(&mut self, kind: u8, what: &str) -> Result<usize> {
        let place = self.input.position();
        let count = if self.input.bytes(1)?[0] == kind { parse_integer(&self.line()?) } else { None };
        count
            .and_then(|count| count.try_into().ok())
            .ok_or_else(|| Self::damaged(place, &format!("{what} should start here")))
    }

    fn command(&mut self) -> Result<Option<OwnedArgs>> {
        while self.input.peek(1)? == b"#" {
            self.line()?;
        }
        if self.input.is_at_end()? {
            let cut = |place| {
                format!("ERR it ends inside the transaction that starts at byte {place}, so it has been cut short")
            };
            return self.open_transaction.map_or(Ok(None), |place| Err(cut(place).into()));
        }
        self.start = self.input.position();
        let mut args = OwnedArgs::default();
        for _ in 0..self.count(b'*', "a command")?.max(1) {
            let (len, place) = (self.count(b'$', "an argument")?, self.input.position());
            if (place - self.start).saturating_add(len as u64) > self.input.piece_max_bytes as u64 {
                return Err(Self::damaged(place, "a command is far too large"));
            }
            args.push(self.input.bytes(len)?);
            if self.input.bytes(2)? != b"\r\n" {
                return Err(Self::damaged(place, "an argument is not as long as it says"));
            }
        }
        Ok(Some(args))
    }

    /// What stands in the way of a command on data.
    fn judge(&self, row: &Row, args: Args) -> Option<Obstacle> {
        let (mut key, cut) = (None, (row.cut)(args));
        row.each_key(args, |index| key = key.filter(|_| args[index].len() <= KEY_MAX_BYTES).or(Some(args.at(index))));
        let name_step = row.category_names().find_map(|category| match (category, cut) {
            ("set" | "sortedset", _) => Some(1),
            ("hash", Some(Cut::Items { width: 2, .. })) => Some(2),
            _ => None,
        });
        let what = match (key, cut) {
            _ if self.database >= DATABASES && !row.has(STORED_APART) => "a database above 15".into(),
            (Some(key), _) if key.len() > KEY_MAX_BYTES => "a key of more than 64 KiB".into(),
            (_, Some(Cut::Payload { at })) => name_foreign_value(&args[at])?,
            _ if args.from(2).step_by(name_step?).any(|name| name.len() > NAME_MAX_BYTES) => load::LONG_NAME.into(),
            _ => return None,
        };
        Some(Obstacle { what, key: key.map(|key| (self.database as u64, key.into())) })
    }

    /// The next command that changes data. It belongs to [`Self::database`].
    pub fn next(&mut self, survey: &RefCell<Survey>) -> Result<Option<OwnedArgs>> {
        while let Some(command) = self.command()? {
            let (args, mut survey) = (command.args(), survey.borrow_mut());
            survey.commands += 1;
            match (&*args.word(0), row_of(args)) {
                ("select", _) => {
                    let database = args.int(1).ok().and_then(|database| database.try_into().ok());
                    self.database = database.ok_or_else(|| Self::damaged(self.start, "SELECT names no database"))?;
                }
                ("multi", _) => self.open_transaction = Some(self.start),
                ("exec", _) => self.open_transaction = None,
                (_, Ok(None)) => {}
                (_, Err(_)) if table().find(args).is_none() => survey.meet(lacking(args, self.database))?,
                (_, Err(error)) => return Err(Self::damaged(self.start, &error.cause())),
                (_, Ok(Some(row))) => match self.judge(row, args) {
                    Some(obstacle) => survey.meet(obstacle)?,
                    None => {
                        let code = args.from(2).last().filter(|last| row.has(STORED_APART) && last.starts_with(b"#!"));
                        if code.map_or(Ok(true), |code| survey.try_library(code))? {
                            return Ok(Some(command));
                        }
                    }
                },
            }
        }
        Ok(None)
    }
}
