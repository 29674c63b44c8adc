//! What the files and the settings come to. A connection keeps the context that it began with.

use crate::failures::{self, Failures};
use crate::files::{File, Pair};
use crate::limits::HANDSHAKE_TIMEOUT;
use crate::sessions::{SessionLimits, Sessions};
use crate::stream::{Handshake, Payer, TlsStream};
use crate::suites::Choice;
use crate::trust::Trust;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use pavo_api::net::{NetError, Stream};
use pavo_api::{Instant, runtime};
use rustls::client::UnbufferedClientConnection;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::UnbufferedServerConnection;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};

/// Whether a client must show a certificate, where there are authorities to judge it by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    No,
    Yes,
    Optional,
}

pub struct Options<'a> {
    /// Shown to clients, and to servers too unless there is `as_client`.
    pub own: Option<Pair>,
    pub as_client: Option<Pair>,
    pub authorities: Option<File>,
    pub client_auth: ClientAuth,
    pub choice: Choice<'a>,
    pub prefers_own_order: bool,
    pub sessions: Option<SessionLimits>,
}

/// Whether one port asks its clients for certificates.
#[derive(Clone, Copy)]
pub enum Asking {
    /// As [`Options::client_auth`] says.
    AsSet,
    Never,
    Always,
}

/// How one port takes clients.
#[derive(Clone, Copy)]
pub struct Gate {
    pub asking: Asking,
    /// What a client that speaks no TLS is told.
    pub refusal: &'static [u8],
}

pub struct Context {
    /// By [`Asking`]. Each has its own sessions.
    servers: Option<[Arc<ServerConfig>; 3]>,
    client: Option<Arc<ClientConfig>>,
    chain_bytes: usize,
    /// Of the own certificate, in seconds since 1970.
    pub expires: Option<u64>,
}

#[derive(Debug)]
struct Clock;

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_micros(runtime().unix_micros())))
    }
}

fn versions(provider: &CryptoProvider) -> Vec<&'static SupportedProtocolVersion> {
    provider.cipher_suites.iter().map(|suite| suite.version()).collect()
}

fn server(
    options: &Options<'_>,
    provider: &Arc<CryptoProvider>,
    own: &CertifiedKey,
    trust: Option<Trust>,
) -> ServerConfig {
    let builder = ServerConfig::builder_with_details(provider.clone(), Arc::new(Clock))
        .with_protocol_versions(&versions(provider))
        .expect("each version has a suite");
    let builder = match trust {
        Some(trust) => builder.with_client_cert_verifier(Arc::new(trust)),
        None => builder.with_no_client_auth(),
    };
    let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(own.clone())));
    config.ignore_client_order = options.prefers_own_order;
    config.send_tls13_tickets = options.sessions.iter().len();
    if let Some(limits) = options.sessions {
        config.session_storage = Arc::new(Sessions::new(limits));
    }
    config
}

fn client(provider: &Arc<CryptoProvider>, own: Option<CertifiedKey>, trust: Trust) -> ClientConfig {
    let builder = ClientConfig::builder_with_details(provider.clone(), Arc::new(Clock))
        .with_protocol_versions(&versions(provider))
        .expect("each version has a suite")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust));
    match own {
        Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
        None => builder.with_no_client_auth(),
    }
}

impl Context {
    pub fn new(options: &Options<'_>) -> Result<Self, String> {
        if !runtime().has_good_randomness() {
            return Err("TLS needs a good source of randomness, and this machine has none: \
                        its CPU lacks RDRAND, which a virtual machine gets with the CPU type 'host'"
                .into());
        }
        #[expect(deprecated, reason = "ring has no post-quantum exchange of keys, but builds with no operating system")]
        let provider = Arc::new(CryptoProvider { cipher_suites: options.choice.suites()?, ..ring::default_provider() });
        let (own, expires) = options.own.as_ref().map(Pair::load).transpose()?.unzip();
        let as_client = options.as_client.as_ref().map(Pair::load).transpose()?.map(|(key, _)| key).or(own.clone());
        let trust = options.authorities.as_ref().map(|file| Trust::new(file, &provider)).transpose()?;
        let mut of_clients = trust.clone().filter(|_| options.client_auth != ClientAuth::No);
        of_clients.iter_mut().for_each(|trust| trust.is_mandatory = options.client_auth == ClientAuth::Yes);
        let bytes = |key: &CertifiedKey| key.cert.iter().map(|certificate| certificate.len()).sum();
        Ok(Self {
            chain_bytes: own.iter().chain(&as_client).map(bytes).max().unwrap_or(0),
            servers: own.map(|own| {
                [of_clients, None, trust.clone()].map(|trust| Arc::new(server(options, &provider, &own, trust)))
            }),
            client: trust.map(|trust| Arc::new(client(&provider, as_client, trust))),
            expires,
        })
    }

    /// The handshake follows as the stream is used.
    pub fn accept(
        &self,
        socket: Box<dyn Stream>,
        gate: Gate,
        payer: Payer,
        failures: &Arc<Failures>,
    ) -> Result<Box<dyn Stream>, NetError> {
        let servers = self.servers.as_ref().ok_or(NetError::Tls("there is no tls-cert-file"))?;
        let side = UnbufferedServerConnection::new(servers[gate.asking as usize].clone());
        let handshake = Handshake {
            deadline: runtime().now() + HANDSHAKE_TIMEOUT,
            chain_bytes: self.chain_bytes,
            welcome: Some((failures.clone(), gate.refusal)),
        };
        Ok(Box::new(TlsStream::new(socket, side.map_err(|error| failures::cause(&error))?, payer, handshake)))
    }

    /// Waits for the handshake. If `host` is a name, the server is told it.
    pub fn connect(
        &self,
        socket: Box<dyn Stream>,
        host: &str,
        payer: Payer,
        deadline: Instant,
    ) -> Result<Box<dyn Stream>, NetError> {
        let config = self.client.clone().ok_or(NetError::Tls("there is no tls-ca-cert-file to judge a server by"))?;
        let name =
            ServerName::try_from(String::from(host)).or(Err(NetError::Tls("the host's name is not one of DNS")))?;
        let side = UnbufferedClientConnection::new(config, name).map_err(|error| failures::cause(&error))?;
        let handshake = Handshake { deadline, chain_bytes: self.chain_bytes, welcome: None };
        let mut stream = TlsStream::new(socket, side, payer, handshake);
        stream.shake_hands()?;
        Ok(Box::new(stream))
    }
}
