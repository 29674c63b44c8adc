//! The certificates in force.
//!
//! - They come from the files that the settings name, or from `PAVO.TLS`. What that stores holds for as long as the files
//!   that it replaced stay the same, so the newer of the two wins.
//! - A change is tried whole before it is stored or takes effect.
//! - With no context, a connection that needs TLS fails. None goes on without it.
//!
//! The note `tls` has the form of the stored settings. An entry is the SHA-256 of the files, then the text in their place.

use crate::acl::{Hash, hash};
use crate::prelude::*;
use crate::settings::{Settings, TABLE, entries, set_entry};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::RangeInclusive;
use core::time::Duration;
use pavo_api::net::{NetError, Stream};
use pavo_api::sync::SpinLock;
use pavo_api::{Instant, log, memory, runtime};
use pavo_store::Store;
use pavo_tls::limits::FILE_MAX_BYTES;
use pavo_tls::{Choice, ClientAuth, Context, Failures, File, Gate, Options, Pair, Payer, SessionLimits};

const NOTE: &str = "tls";
const NO_CONTEXT: NetError = NetError::Tls("no certificate is in force; the log says why");
pub const ROWS: RangeInclusive<usize> = Id::TlsPort as usize..=Id::TlsDhParamsFile as usize;

/// Gives the file of a name, or says why it cannot.
pub type Files = Arc<dyn Fn(&str) -> core::result::Result<Vec<u8>, String> + Send + Sync>;
type Checked<T> = core::result::Result<T, String>;

/// What `PAVO.TLS` can replace, by its subcommand.
#[derive(Clone, Copy)]
pub struct Role {
    name: &'static str,
    files: &'static [Id],
}

impl Role {
    pub const OWN: Self = Self { name: "CERT", files: &[Id::TlsCertFile, Id::TlsKeyFile] };
    pub const AS_CLIENT: Self = Self { name: "CLIENT-CERT", files: &[Id::TlsClientCertFile, Id::TlsClientKeyFile] };
    pub const AUTHORITIES: Self = Self { name: "CA", files: &[Id::TlsCaCertFile] };
}

pub struct Tls {
    files: Files,
    context: SpinLock<Option<Arc<Context>>>,
    pub failures: Arc<Failures>,
}

/// Settings that have been tried.
pub struct Trial(Option<Context>);

fn name(id: Id) -> &'static str {
    TABLE[id as usize].name
}

impl Default for Tls {
    fn default() -> Self {
        Self::new(Arc::new(|_| Err("this server has no files".into())))
    }
}

impl Tls {
    pub fn new(files: Files) -> Self {
        Self { files, context: SpinLock::default(), failures: Arc::default() }
    }

    /// Those of a role's files that are named, and the digest of what can be read of them.
    fn read(&self, settings: &Settings, role: Role) -> (Checked<Vec<File>>, Hash) {
        let read = |&id: &Id| {
            let path = lossy(settings.text(id));
            let name = format!("{} {}", name(id), path.escape_debug());
            match (self.files)(&path) {
                Ok(bytes) if bytes.len() <= FILE_MAX_BYTES => Ok(File { name, bytes }),
                Ok(_) => Err(format!("{name} is longer than {} KiB", FILE_MAX_BYTES >> 10)),
                Err(cause) => Err(format!("{name} cannot be read: {cause}")),
            }
        };
        let files: Vec<_> = role.files.iter().filter(|&&id| settings.number(id) != 0).map(read).collect();
        let digests: Vec<_> = files.iter().flatten().flat_map(|file| hash(&file.bytes)).collect();
        (files.into_iter().collect(), hash(&digests))
    }

    /// None, or one for each of the role's settings.
    fn files_of(&self, settings: &Settings, note: &[u8], role: Role) -> Checked<Vec<File>> {
        let (files, digest) = self.read(settings, role);
        let stored = entries(note).find(|entry| entry.0 == role.name.as_bytes());
        if let Some(bytes) = stored.and_then(|(_, entry)| entry.strip_prefix(&digest)) {
            let file = File { name: format!("the text of PAVO.TLS {}", role.name), bytes: bytes.into() };
            return Ok(vec![file; role.files.len()]);
        }
        files.and_then(|files| match role.files {
            &[chain, key] if files.len() == 1 => Err(format!("{} and {} need each other", name(chain), name(key))),
            _ => Ok(files),
        })
    }

    fn try_with(&self, settings: &Settings, note: &[u8]) -> Checked<Trial> {
        let outward = [Id::TlsReplication, Id::TlsCluster].into_iter().find(|&id| settings.number(id) != 0);
        let serves = settings.number(Id::TlsPort) != 0;
        if !serves && outward.is_none() {
            return Ok(Trial(None));
        }
        let pair = |role, passphrase| -> Checked<_> {
            let files = <[File; 2]>::try_from(self.files_of(settings, note, role)?).ok();
            Ok(files.map(|[chain, key]| Pair { chain, key, passphrase: settings.text(passphrase).into() }))
        };
        let [protocols, ciphers, ciphersuites] =
            [Id::TlsProtocols, Id::TlsCiphers, Id::TlsCiphersuites].map(|id| lossy(settings.text(id)));
        let options = Options {
            own: pair(Role::OWN, Id::TlsKeyFilePass)?,
            as_client: pair(Role::AS_CLIENT, Id::TlsClientKeyFilePass)?,
            authorities: self.files_of(settings, note, Role::AUTHORITIES)?.pop(),
            client_auth: [ClientAuth::No, ClientAuth::Yes, ClientAuth::Optional]
                [settings.number(Id::TlsAuthClients) as usize],
            choice: Choice { protocols: &protocols, ciphers: &ciphers, ciphersuites: &ciphersuites },
            prefers_own_order: settings.number(Id::TlsPreferServerCiphers) != 0,
            sessions: (settings.number(Id::TlsSessionCaching) != 0).then(|| SessionLimits {
                count: Some(settings.number(Id::TlsSessionCacheSize) as usize)
                    .filter(|&it| it > 0)
                    .unwrap_or(usize::MAX),
                lifetime: Duration::from_secs(settings.number(Id::TlsSessionCacheTimeout) as u64),
            }),
        };
        match outward {
            _ if serves && options.own.is_none() => Err("tls-port needs tls-cert-file and tls-key-file".into()),
            Some(id) if options.authorities.is_none() => {
                Err(format!("{} needs tls-ca-cert-file, by which the other server is judged", name(id)))
            }
            _ => Context::new(&options).map(|context| Trial(Some(context))),
        }
    }

    /// With no `store`, the files alone must do.
    pub fn try_out(&self, settings: &Settings, store: Option<&Store>) -> Checked<Trial> {
        memory::unmetered(|| self.try_with(settings, &store.and_then(|store| store.note(NOTE)).unwrap_or_default()))
    }

    /// The caller holds `LockId::ADMIN`, here and below.
    pub fn adopt(&self, Trial(context): Trial) {
        let now = runtime().unix_micros() / 1_000_000;
        match context.as_ref().and_then(|context| context.expires).map(|expires| expires.checked_sub(now)) {
            Some(Some(seconds)) => log!("the TLS certificate is good for {} more days", seconds / 86_400),
            Some(None) => log!("the TLS certificate has expired, so clients will refuse it"),
            None => {}
        }
        let old = memory::unmetered(|| core::mem::replace(&mut *self.context.lock(), context.map(Arc::new)));
        drop(old);
    }

    /// Stores `text` in place of a role's files, and puts it in force.
    pub fn replace(&self, settings: &Settings, store: &Store, role: Role, text: &[u8]) -> Result {
        if text.len() > limits::TLS_TEXT_MAX_BYTES {
            return Err(format!("ERR the text is longer than {} KiB", limits::TLS_TEXT_MAX_BYTES >> 10).into());
        }
        let mut note = store.note(NOTE).unwrap_or_default();
        set_entry(&mut note, role.name, Some(&[&self.read(settings, role).1, text].concat()));
        let trial = memory::unmetered(|| self.try_with(settings, &note)).map_err(|cause| format!("ERR {cause}"))?;
        trial.0.as_ref().ok_or("ERR TLS is not in use: tls-port, tls-replication and tls-cluster are all off")?;
        store.set_note(NOTE, Some(&note))?;
        self.adopt(trial);
        Ok(())
    }

    fn context(&self) -> core::result::Result<Arc<Context>, NetError> {
        self.context.lock().clone().ok_or(NO_CONTEXT)
    }

    /// When the certificate expires, in seconds since 1970.
    pub fn expires(&self) -> Option<u64> {
        self.context().ok()?.expires
    }

    pub fn accept(&self, socket: Box<dyn Stream>, gate: Gate, payer: Payer) -> Option<Box<dyn Stream>> {
        let peer = socket.peer_address();
        let stream = self.context().and_then(|context| context.accept(socket, gate, payer, &self.failures));
        stream.inspect_err(|&error| self.failures.note(peer, error)).ok()
    }

    pub fn connect(
        &self,
        socket: Box<dyn Stream>,
        host: &str,
        deadline: Instant,
    ) -> core::result::Result<Box<dyn Stream>, NetError> {
        self.context()?.connect(socket, host, Arc::new(memory::Account::new(runtime().budget())), deadline)
    }
}
