//! What a source has been found to hold.

use crate::prelude::*;
use crate::scripting::merge;
use pavo_data::rdb::Obstacle;

/// A damaged log could name any number of commands.
const KINDS_MAX: usize = 1000;

/// All the obstacles of one kind.
pub struct Finding {
    pub first: Obstacle,
    pub count: u64,
}

#[derive(Default)]
pub struct Survey {
    pub keys: u64,
    pub commands: u64,
    pub bytes: u64,
    pub unsupported: Vec<Finding>,
    goes_on: bool,
}

impl Survey {
    pub(super) fn new(goes_on: bool) -> Self {
        Self { goes_on, ..Self::default() }
    }

    pub(super) fn meet(&mut self, obstacle: Obstacle) -> Result {
        let has_room = self.unsupported.len() < KINDS_MAX;
        match self.unsupported.iter_mut().find(|finding| finding.first.what == obstacle.what) {
            _ if !self.goes_on => {
                return Err(format!("ERR {obstacle}; --skip-unsupported leaves such things out").into());
            }
            Some(finding) => finding.count += 1,
            None if has_room => self.unsupported.push(Finding { first: obstacle, count: 1 }),
            None => return Err(format!("ERR it has over {KINDS_MAX} kinds of things that Pavo does not take").into()),
        }
        Ok(())
    }

    /// Says whether the library loads.
    pub(super) fn try_library(&mut self, code: &[u8]) -> Result<bool> {
        let Err(error) = merge::load(code) else { return Ok(true) };
        let title = lossy(code.split(|&byte| byte == b'\n').next().unwrap_or_default());
        let what = format!("the library \"{}\" ({})", title.escape_debug(), error.cause().escape_debug());
        self.meet(Obstacle { what, key: None }).map(|()| false)
    }

    pub(super) fn loadable(&mut self, libraries: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        libraries
            .into_iter()
            .filter_map(|code| self.try_library(&code).map(|loads| loads.then_some(code)).transpose())
            .collect()
    }
}
