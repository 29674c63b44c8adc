//! Why a connection failed, and a count of those that clients made.

use crate::limits::FAILURE_LOG_PERIOD;
use core::net::SocketAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::net::NetError;
use pavo_api::{log, runtime};
use rustls::{AlertDescription as Alert, CertificateError as Bad, Error, InvalidMessage};

pub const NOT_TLS: NetError = NetError::Tls("the other side does not speak TLS");
pub const SLOW: NetError = NetError::Tls("the other side did not finish the handshake in time");
pub const ABANDONED: NetError = NetError::Tls("the other side left during the handshake");
pub const TOO_LONG: NetError = NetError::Tls("the other side's handshake is too long");

pub fn cause(error: &Error) -> NetError {
    NetError::Tls(match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion) => {
            return NOT_TLS;
        }
        Error::NoCertificatesPresented => "the other side gave no certificate, and tls-auth-clients needs one",
        Error::InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => {
            "the other side's certificate has expired"
        }
        Error::InvalidCertificate(Bad::NotValidYet | Bad::NotValidYetContext { .. }) => {
            "the other side's certificate is not valid yet; check the clocks"
        }
        Error::InvalidCertificate(Bad::InvalidPurpose | Bad::InvalidPurposeContext { .. }) => {
            "the other side's certificate is not for that use, by its extended key usage"
        }
        Error::InvalidCertificate(_) => "the other side's certificate is not from an authority in tls-ca-cert-file",
        Error::PeerIncompatible(_) | Error::AlertReceived(Alert::ProtocolVersion | Alert::InsufficientSecurity) => {
            "the two sides share no version or cipher"
        }
        Error::AlertReceived(Alert::HandshakeFailure) => "the other side found no cipher or certificate that it takes",
        Error::AlertReceived(Alert::CertificateRequired) => "the other side needs a certificate",
        Error::AlertReceived(Alert::CertificateExpired) => "the other side says that Pavo's certificate has expired",
        Error::AlertReceived(
            Alert::UnknownCA | Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate,
        ) => "the other side does not trust Pavo's certificate",
        Error::AlertReceived(_) => "the other side gave up",
        Error::DecryptError => "a record was damaged on its way",
        _ => "the other side broke the protocol",
    })
}

/// The handshakes of clients that have failed.
#[derive(Default)]
pub struct Failures {
    count: AtomicU64,
    silent_until: AtomicU64,
}

impl Failures {
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub fn note(&self, peer: SocketAddr, error: NetError) {
        self.count.fetch_add(1, Relaxed);
        let now = runtime().now();
        let is_due = |until| (now.0 >= until).then_some((now + FAILURE_LOG_PERIOD).0);
        if self.silent_until.fetch_update(Relaxed, Relaxed, is_due).is_ok() {
            log!("a client at {peer} was turned away: {error}");
        }
    }
}
