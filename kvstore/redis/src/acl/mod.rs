//! Users. A change is on the volume before it takes effect, and takes effect for clients that are logged in.
//!
//! They are stored one to a line: the name and its rules, separated by tabs. The default user is stored only once
//! `ACL SETUSER` has changed it; until then `requirepass` alone defines it.
//!
//! A user whose line cannot be read is off and has no rights. The line stays as it is until that user is changed, and so
//! does that of a default user which the command line has replaced.

mod rules;

use crate::prelude::*;
use crate::table::Row;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::{ReadMostly, SpinLock};
use pavo_api::{Instant, log, turn};
use pavo_store::Store;
pub use rules::{Denial, Hash, Rules, Selector, Source, hash, hex};

const NOTE: &str = "users";
pub const DEFAULT: &[u8] = b"default";

/// Other notes, which change in the same commit as the users.
type Notes<'a> = &'a [(&'a str, Option<&'a [u8]>)];

pub struct User {
    pub name: Vec<u8>,
    rules: ReadMostly<Arc<Rules>>,
    is_unrestricted: AtomicBool,
    /// What is stored of this user, if that is not in force.
    kept_line: SpinLock<Option<Arc<[u8]>>>,
}

impl User {
    fn new(name: &[u8], rules: Rules) -> Arc<Self> {
        let is_unrestricted = AtomicBool::new(rules.allow_everything());
        let rules = ReadMostly::new(Arc::new(rules));
        Arc::new(Self { name: name.into(), rules, is_unrestricted, kept_line: SpinLock::new(None) })
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    pub fn check(&self, row: &Row, args: Args) -> core::result::Result<(), Denial> {
        if self.is_unrestricted() { Ok(()) } else { self.rules().check(row, args) }
    }

    fn set_rules(&self, rules: Rules) {
        self.is_unrestricted.store(rules.allow_everything(), Relaxed);
        let rules = Arc::new(rules);
        let _old = core::mem::replace(&mut *self.rules.lock(), rules);
        *self.kept_line.lock() = None;
    }

    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted.load(Relaxed)
    }

    pub fn is_open(&self) -> bool {
        let rules = self.rules.read();
        rules.is_enabled && rules.needs_no_password
    }
}

/// A refusal, as `ACL LOG` shows it.
#[derive(Clone)]
pub struct Refusal {
    pub count: i64,
    pub reason: &'static str,
    pub context: &'static str,
    pub object: String,
    pub user: String,
    pub at: Instant,
    pub client: String,
}

pub struct Users {
    pub default: Arc<User>,
    default_is_stored: AtomicBool,
    by_name: SpinLock<BTreeMap<Vec<u8>, Arc<User>>>,
    /// Newest first.
    pub refusals: SpinLock<VecDeque<Refusal>>,
}

fn with_password(mut rules: Rules, password: &[u8]) -> Rules {
    rules.needs_no_password = password.is_empty();
    rules.passwords = if password.is_empty() { Vec::new() } else { vec![hash(password)] };
    rules
}

/// Methods that change users need `LockId::ADMIN`.
impl Users {
    pub fn new() -> Self {
        let mut rules = Rules::new(true);
        let everything = ["on", "nopass", "~*", "+@all"].map(str::as_bytes);
        rules.apply_all(everything.into_iter(), Source::Client(true)).expect("these rules are valid");
        let default = User::new(DEFAULT, rules);
        let by_name = SpinLock::new(BTreeMap::from([(DEFAULT.into(), default.clone())]));
        Self { default, default_is_stored: AtomicBool::new(false), by_name, refusals: SpinLock::default() }
    }

    /// A new password from the command line restores the default user whole, which is the way back in after a lockout.
    /// `None` is a stored one that cannot be read.
    pub fn start(&self, store: &Store, password: Option<&[u8]>, is_from_command_line: bool) {
        match password {
            Some(password) => self.lock_default(password),
            None => _ = self.install(DEFAULT, Rules::new(false)),
        }
        for line in store.note(NOTE).unwrap_or_default().split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let mut words = line.split(|&byte| byte == b'\t');
            let (name, mut rules) = (words.next().unwrap_or_default(), Rules::new(false));
            if name == DEFAULT && is_from_command_line {
                log!("the password given at boot restores the default user, in place of the stored one");
                *self.default.kept_line.lock() = Some(line.into());
                continue;
            }
            match rules.apply_all(words, Source::Volume) {
                Ok(()) => _ = self.install(name, rules),
                Err(error) => {
                    log!(
                        "the stored user '{}' cannot be read, and is off: {}",
                        lossy(name).escape_debug(),
                        error.cause()
                    );
                    let line = Some(line.into());
                    *self.install(name, Rules::new(false)).kept_line.lock() = line;
                }
            }
        }
    }

    /// Gives the default user a password, or with an empty one none, and stores nothing.
    pub fn lock_default(&self, password: &[u8]) {
        self.default.set_rules(with_password((*self.default.rules()).clone(), password));
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<User>> {
        self.by_name.lock().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<User>> {
        self.by_name.lock().values().cloned().collect()
    }

    fn install(&self, name: &[u8], rules: Rules) -> Arc<User> {
        self.default_is_stored.fetch_or(name == DEFAULT, Relaxed);
        if let Some(user) = self.get(name) {
            user.set_rules(rules);
            return user;
        }
        let user = User::new(name, rules);
        self.by_name.lock().insert(name.into(), user.clone());
        user
    }

    /// Stores all users but those in `except`, and `new`.
    pub fn store(&self, store: &Store, except: &BTreeSet<&[u8]>, new: Option<(&[u8], &Rules)>, with: Notes) -> Result {
        let line = |name: &[u8], rules: &Rules| [name, b"\t", &rules.describe().join(&b'\t'), b"\n"].concat();
        let mut note = new.map(|(name, rules)| line(name, rules)).unwrap_or_default();
        for user in self.all().iter().filter(|user| !except.contains(&user.name[..])) {
            turn::step();
            let kept = user.kept_line.lock().clone();
            if let Some(line) = kept {
                note.extend(line.iter().chain(b"\n"));
            } else if user.name != DEFAULT || self.default_is_stored.load(Relaxed) {
                note.extend(line(&user.name, &user.rules()));
            }
        }
        Ok(store.set_notes(&[with, &[(NOTE, Some(&note[..]))]].concat())?)
    }

    pub fn set(&self, store: &Store, name: &[u8], rules: Rules, with: Notes) -> Result {
        self.store(store, &[name].into(), Some((name, &rules)), with)?;
        self.install(name, rules);
        Ok(())
    }

    fn set_default(&self, store: &Store, rules: Rules, with: Notes) -> Result {
        let line = self.default_is_stored.load(Relaxed).then_some((DEFAULT, &rules));
        self.store(store, &[DEFAULT].into(), line, with)?;
        self.default.set_rules(rules);
        Ok(())
    }

    /// `with` must store the password as a setting.
    pub fn set_default_password(&self, store: &Store, password: &[u8], with: Notes) -> Result {
        self.set_default(store, with_password((*self.default.rules()).clone(), password), with)
    }

    /// For when `with` stores the command line's password, which a default user that it replaced would override.
    pub fn store_with_default_in_force(&self, store: &Store, with: Notes) -> Result {
        if self.default_is_stored.load(Relaxed) {
            return self.store(store, &BTreeSet::new(), None, with);
        }
        self.set_default(store, (*self.default.rules()).clone(), with)
    }

    pub fn remove(&self, store: &Store, names: &BTreeSet<&[u8]>) -> Result<Vec<Arc<User>>> {
        self.store(store, names, None, &[])?;
        let removed: Vec<_> =
            names.iter().inspect(|_| turn::step()).filter_map(|name| self.by_name.lock().remove(*name)).collect();
        removed.iter().for_each(|user| user.set_rules(Rules::new(false)));
        Ok(removed)
    }
}
