//! Takes a dump or an append-only log into a volume, for a tool that has the volume to itself.
//!
//! A source is one or more parts. Each is a dump, commands, or a dump and then commands; only the first may have a dump.

mod log;
mod replay;
mod survey;

use crate::prelude::*;
use crate::scripting::merge::merge_libraries;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::RefCell;
use log::Log;
use pavo_data::Dataset;
use pavo_data::Role;
use pavo_data::db::libraries;
use pavo_data::rdb::Obstacle;
use pavo_data::rdb::import::Import;
use pavo_data::rdb::input::{CUT_SHORT, Input, Pull};
use pavo_data::rdb::transfer::{tentatively, verify_dump};
use replay::Replay;
pub use survey::{Finding, Survey};

const BASE_ALONE: Error = Error::text(
    "ERR it is the base of an append-only log, and lacks the writes made since; import the folder that has the whole log",
);

pub type Outcome<T> = core::result::Result<T, String>;
/// Fills some of a buffer, and says how much. 0 is the end.
pub type Read<'a> = Box<dyn FnMut(&mut [u8]) -> Outcome<usize> + 'a>;

pub struct Part<'a> {
    /// Present if it is one of the files that a manifest lists.
    pub name: Option<String>,
    pub read: Read<'a>,
}

#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub skips_unsupported: bool,
    /// Whether the volume's own keys and libraries go.
    pub replaces: bool,
}

struct Reading<'a, 's> {
    read: Read<'a>,
    survey: &'s RefCell<Survey>,
}

impl Pull for Reading<'_, '_> {
    fn pull(&mut self, buffer: &mut [u8]) -> Result<usize> {
        (self.read)(buffer).map_err(|cause| format!("ERR {cause}").into())
    }

    fn meet(&mut self, obstacle: Obstacle) -> Result {
        self.survey.borrow_mut().meet(obstacle)
    }
}

/// What is done with a source.
trait Taker {
    /// Says whether the dump calls itself the base of a log.
    fn dump(&mut self, input: &mut Input<Reading>) -> Result<bool>;

    fn commands(&mut self, log: &mut Log) -> Result;
}

fn take_part(taker: &mut dyn Taker, input: &mut Input<Reading>, is_first: bool, is_listed: bool) -> Result {
    let is_base = match input.peek(1)? {
        [] if !is_listed => return Err("ERR it is empty".into()),
        [] | [b'*' | b'#'] => false,
        _ if is_first => taker.dump(input)?,
        _ => return Err("ERR it does not start with a command".into()),
    };
    match input.is_at_end()? {
        true if is_base && !is_listed => Err(BASE_ALONE),
        true => Ok(()),
        false => taker.commands(&mut Log::new(input)),
    }
}

fn take_all(taker: &mut dyn Taker, parts: Vec<Part>, survey: &RefCell<Survey>) -> Result {
    for (index, Part { name, read }) in parts.into_iter().enumerate() {
        let input = &mut Input::new(Reading { read, survey });
        let taken = take_part(taker, input, index == 0, name.is_some());
        survey.borrow_mut().bytes += input.position();
        taken.map_err(|error| {
            let cause = error.cause();
            let place = if cause.ends_with(&CUT_SHORT.cause()) { input.pulled() } else { input.position() };
            match (&error, name.map(|name| format!("{name}: ")).unwrap_or_default()) {
                (Error::Store(_) | Error::NoRoomToStage(_), _) => error,
                (_, name) if cause.contains(" byte ") || cause == BASE_ALONE.cause() => {
                    format!("ERR {name}{cause}").into()
                }
                (_, name) => format!("ERR {name}{cause} (at byte {place})").into(),
            }
        })?;
    }
    Ok(())
}

struct Checker<'s>(&'s RefCell<Survey>);

impl Taker for Checker<'_> {
    fn dump(&mut self, input: &mut Input<Reading>) -> Result<bool> {
        let (file, keys) = verify_dump(input)?;
        let mut survey = self.0.borrow_mut();
        survey.keys += keys;
        merge_libraries(Vec::new(), survey.loadable(file.libraries)?).map(|_| file.starts_log)
    }

    fn commands(&mut self, log: &mut Log) -> Result {
        while log.next(self.0)?.is_some() {}
        Ok(())
    }
}

/// Reads a source without storing it. It goes on past what is unsupported, and stops at damage.
pub fn check(parts: Vec<Part>) -> (Survey, Outcome<()>) {
    crate::commands::install();
    let survey = RefCell::new(Survey::new(true));
    let outcome = take_all(&mut Checker(&survey), parts, &survey).map_err(|error| error.cause());
    (survey.into_inner(), outcome)
}

/// A dump goes to keyspaces that are out of sight. Commands need theirs in sight, so the volume's own are set aside meanwhile.
struct Importer<'a, 's> {
    dataset: &'a Arc<Dataset>,
    survey: &'s RefCell<Survey>,
    dump: Option<Import<'a>>,
    libraries: Vec<Vec<u8>>,
    replay: Option<(Replay, Import<'a>)>,
}

fn put_in_place(dataset: &Arc<Dataset>, keys: Import) -> Result {
    dataset.write(0, Role::Follower, |db| keys.replace_all(db))
}

impl Taker for Importer<'_, '_> {
    fn dump(&mut self, input: &mut Input<Reading>) -> Result<bool> {
        let dump = self.dump.insert(Import::read(self.dataset, input, || ())?);
        self.libraries = self.survey.borrow_mut().loadable(core::mem::take(&mut dump.libraries))?;
        Ok(dump.starts_log)
    }

    fn commands(&mut self, log: &mut Log) -> Result {
        let (replay, _) = match &mut self.replay {
            Some(begun) => begun,
            none => {
                let own = Import::set_aside(self.dataset)?;
                self.dump.take().map_or(Ok(()), |dump| put_in_place(self.dataset, dump))?;
                libraries::save(&self.dataset.store, self.libraries.iter().map(Vec::as_slice))?;
                none.insert((Replay::new(self.dataset), own))
            }
        };
        replay.run(log, self.survey)
    }
}

impl Importer<'_, '_> {
    fn finish(mut self, own_libraries: Vec<Vec<u8>>, replaces: bool) -> Result {
        let (dataset, store) = (self.dataset, &self.dataset.store);
        let new = match self.replay {
            None => self.dump.map_or_else(|| Import::begin(dataset), Ok)?,
            Some((_, own)) => {
                self.libraries = libraries::load(store)?;
                Import::set_aside(dataset).and_then(|new| put_in_place(dataset, own).map(|()| new))?
            }
        };
        self.survey.borrow_mut().keys = new.keys;
        let merged = merge_libraries(own_libraries, self.libraries)?;
        libraries::save(store, merged.iter().map(Vec::as_slice))?;
        if replaces { put_in_place(dataset, new) } else { new.add_to_data() }
    }
}

/// Adds a source's keys and libraries to the data, in place of any of the same name. After an error or a power cut, the
/// volume has all of that or none.
pub fn import(dataset: &Arc<Dataset>, parts: Vec<Part>, terms: Terms) -> Outcome<Survey> {
    crate::commands::install();
    let survey = RefCell::new(Survey::new(terms.skips_unsupported));
    let imported = tentatively(dataset, || {
        let own_libraries = if terms.replaces { Vec::new() } else { libraries::load(&dataset.store)? };
        let mut importer = Importer { dataset, survey: &survey, dump: None, libraries: Vec::new(), replay: None };
        take_all(&mut importer, parts, &survey)?;
        importer.finish(own_libraries, terms.replaces)
    });
    imported.map(|()| survey.into_inner()).map_err(|error| error.cause())
}
