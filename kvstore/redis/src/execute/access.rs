//! Keeps a restart from loosening access.
//!
//! - A setting that guards access is on the volume before it takes effect, in one commit with the users that it changes.
//! - A value from the command line wins over the stored one, unless that very value has been overruled: by `CONFIG SET`,
//!   or for `requirepass` by any change to the default user. So one that stays in a settings file undoes nothing, and
//!   another one is the way back in.
//! - A password on the command line never leaves the default user open.
//!
//! The note `overruled` has the form of the stored settings, with the SHA-256 of each such value.

use super::Shared;
use crate::acl::{DEFAULT, Hash, Rules, hash};
use crate::prelude::*;
use crate::settings::{Setting, SettingError, Settings, TABLE, entries, set_entry};
use pavo_api::log;
use pavo_store::Store;

const SETTINGS_NOTE: &str = "settings";
const OVERRULED_NOTE: &str = "overruled";
const PASSWORD: usize = Id::RequirePass as usize;
const PROTECTION: usize = Id::ProtectedMode as usize;

/// The settings on this boot's command line, by their rows.
#[derive(Clone, Default)]
pub struct Given(Vec<(usize, Hash)>);

impl Given {
    fn get(&self, row: usize) -> Option<&Hash> {
        self.0.iter().find(|given| given.0 == row).map(|given| &given.1)
    }
}

/// The settings that the volume has, and why any of them is left at its default.
pub fn stored_settings(store: &Store, memory_bytes: u64) -> (Settings, Vec<SettingError>) {
    let mut settings = Settings::new(memory_bytes);
    let refused = settings.load(&store.note(SETTINGS_NOTE).unwrap_or_default());
    (settings, refused)
}

/// How a setting's value in force stands to the volume and the command line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// A restart finds it on the volume.
    Saved,
    /// `CONFIG REWRITE` has yet to store it.
    Unsaved,
    /// It comes from the boot, and the volume does not have it.
    Given,
    /// A restart with the same command line brings back the value that is there.
    Overridden,
}

/// For each row of the table.
pub fn standings(server: &Shared) -> Vec<Standing> {
    let (stored, _) = stored_settings(&server.store, pavo_api::runtime().stats().memory_bytes);
    let settings = server.settings.lock().clone();
    let standing = |(index, row): (usize, &Setting)| {
        let value = settings.text_at(index);
        match (server.given.get(index).map(|given| *given == hash(value)), value == stored.text_at(index)) {
            _ if row.boot_only => Standing::Given,
            (Some(true), false) => Standing::Given,
            // A change to a setting that guards access overrules the command line, if it is stored at all.
            (Some(false), false) if row.guards_access => Standing::Overridden,
            (Some(false), true) if !row.guards_access => Standing::Overridden,
            (_, true) => Standing::Saved,
            (_, false) => Standing::Unsaved,
        }
    };
    TABLE.iter().enumerate().map(standing).collect()
}

/// What the volume and the command line come to.
pub struct Boot {
    pub settings: Settings,
    pub given: Given,
    /// The command line's, if it has one.
    password: Option<Vec<u8>>,
    is_password_new: bool,
    has_lost_password: bool,
}

impl Boot {
    /// `asked` has the values that `overrides` give.
    pub fn new(store: &Store, asked: &Settings, overrides: &[(String, String)], memory_bytes: u64) -> Self {
        let (mut settings, refused) = stored_settings(store, memory_bytes);
        refused.iter().for_each(|error| log!("a stored setting is ignored: {error}"));
        let overruled = store.note(OVERRULED_NOTE).unwrap_or_default();
        let (mut given, mut is_password_new) = (Given::default(), false);
        for (index, row) in overrides.iter().filter_map(|(name, _)| Setting::find(name.as_bytes())) {
            let digest = hash(asked.text_at(index));
            given.0.push((index, digest));
            if entries(&overruled).any(|entry| entry == (row.name.as_bytes(), &digest[..])) {
                log!("{} has been changed since the same value was last given at boot, and the change stays", row.name);
            } else {
                settings.copy_at(asked, index);
                is_password_new |= index == PASSWORD;
            }
        }
        let password = given.get(PASSWORD).map(|_| asked.text(Id::RequirePass).into());
        let is_lost = |error: &SettingError| matches!(error, SettingError::Invalid { name: "requirepass", .. });
        let has_lost_password = !is_password_new && refused.iter().any(is_lost);
        Self { settings, given, password, is_password_new, has_lost_password }
    }

    /// Puts the users and the settings in force.
    pub fn apply(mut self, server: &Shared) {
        let stored = (!self.has_lost_password).then(|| self.settings.text(Id::RequirePass));
        server.users.start(&server.store, stored, self.is_password_new);
        if let Some(password) = self.password.filter(|password| !password.is_empty() && server.users.default.is_open())
        {
            log!("the default user has no stored password, so it takes the one given at boot");
            self.settings.set("requirepass", &password).expect("the command line has been checked");
            server.users.lock_default(&password);
        }
        server.apply(self.settings, true);
    }
}

/// The two notes, as they are to be.
struct Notes {
    settings: Vec<u8>,
    overruled: Vec<u8>,
}

impl Notes {
    /// With the values of these rows from `settings`. Other entries stay as they are, even those that do not load here.
    fn changed(server: &Shared, settings: &Settings, rows: impl IntoIterator<Item = usize>) -> Self {
        let [mut stored, mut overruled] =
            [SETTINGS_NOTE, OVERRULED_NOTE].map(|name| server.store.note(name).unwrap_or_default());
        for row in rows {
            let (name, given) = (TABLE[row].name, server.given.get(row));
            // `pavo run` turns protection off, and the same volume may later be booted on an open network.
            let is_left_to_boot = row == PROTECTION && given.is_some() && settings.number(Id::ProtectedMode) == 0;
            set_entry(&mut stored, name, (!is_left_to_boot).then(|| settings.text_at(row)));
            if let Some(digest) = given {
                set_entry(&mut overruled, name, (!is_left_to_boot).then_some(digest));
            }
        }
        Self { settings: stored, overruled }
    }

    fn list(&self) -> [(&str, Option<&[u8]>); 2] {
        [(SETTINGS_NOTE, Some(&self.settings)), (OVERRULED_NOTE, Some(&self.overruled))]
    }
}

/// Stores those of the rows that guard access, and gives the default user its password if that is one of them. The
/// caller holds `LockId::ADMIN`, here and below.
pub fn store_settings(server: &Shared, settings: &Settings, rows: &[usize]) -> Result {
    let mut guards = rows.iter().copied().filter(|&row| TABLE[row].guards_access).peekable();
    if guards.peek().is_none() {
        return Ok(());
    }
    let notes = Notes::changed(server, settings, guards);
    if rows.contains(&PASSWORD) {
        server.users.set_default_password(&server.store, settings.text(Id::RequirePass), &notes.list())
    } else {
        Ok(server.store.set_notes(&notes.list())?)
    }
}

pub fn store_user(server: &Shared, name: &[u8], rules: Rules) -> Result {
    let settings = (name == DEFAULT).then(|| server.settings.lock().clone());
    let notes = settings.map(|settings| Notes::changed(server, &settings, [PASSWORD]));
    server.users.set(&server.store, name, rules, &notes.iter().flat_map(Notes::list).collect::<Vec<_>>())
}

/// `CONFIG REWRITE`.
pub fn store_all_settings(server: &Shared) -> Result {
    let settings = server.settings.lock().clone();
    let mut note = settings.encode();
    if server.given.get(PROTECTION).is_some() {
        let (name, stored) = (TABLE[PROTECTION].name, server.store.note(SETTINGS_NOTE).unwrap_or_default());
        set_entry(&mut note, name, entries(&stored).find(|entry| entry.0 == name.as_bytes()).map(|entry| entry.1));
    }
    server.users.store_with_default_in_force(&server.store, &[(SETTINGS_NOTE, Some(&note))])
}
