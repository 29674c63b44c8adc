//! Whether a peer's certificate comes from one of the authorities. As in Redis, the names in it are not compared with anything.
//!
//! rustls's verifier refuses two kinds that OpenSSL takes, and that its commands make by default. Those are judged here:
//!
//! - A certificate that is itself in the authorities' file, as from `openssl req -x509`.
//! - One of version 1, as from `openssl x509 -req`. An authority with no name constraints must have signed it directly.

use crate::files::File;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{self, Decode, Encode, Reader, SliceReader};
use x509_cert::spki::SubjectPublicKeyInfoOwned;
use x509_cert::{Certificate, Version};

/// With more authorities than this, clients are not told their names.
const HINTS_MAX: usize = 32;

#[derive(Clone, Debug)]
pub struct Trust {
    listed: Arc<[CertificateDer<'static>]>,
    roots: Arc<RootCertStore>,
    of_clients: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
    pub is_mandatory: bool,
}

/// A value's DER without its tag and length, as rustls has names and algorithms.
fn contents(value: &impl Encode) -> der::Result<Vec<u8>> {
    Ok(AnyRef::from_der(&value.to_der()?)?.value().into())
}

fn has_signed<'a>(
    key: &SubjectPublicKeyInfoOwned,
    algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    (message, signature): (&[u8], &[u8]),
) -> bool {
    let kind = contents(&key.algorithm).unwrap_or_default();
    let mut suited = algorithms.filter(|algorithm| *algorithm.public_key_alg_id() == *kind);
    suited.any(|algorithm| algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok())
}

fn of_version_1(der: &[u8]) -> Option<Certificate> {
    Certificate::from_der(der).ok().filter(|it| it.tbs_certificate().version() == Version::V1)
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let validity = certificate.tbs_certificate().validity();
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet.into()),
        now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired.into()),
        _ => Ok(()),
    }
}

impl Trust {
    pub fn new(file: &File, provider: &Arc<CryptoProvider>) -> Result<Self, String> {
        let (listed, mut roots) = (file.certificates()?, RootCertStore::empty());
        for (number, certificate) in (1..).zip(&listed) {
            let damaged = |_| file.refuse(format_args!("is damaged: certificate {number} is not X.509"));
            roots.add(certificate.clone()).map_err(damaged)?;
        }
        let roots = Arc::new(roots);
        let of_clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build();
        Ok(Self {
            listed: listed.into(),
            roots,
            of_clients: of_clients.expect("there is an authority"),
            algorithms: provider.signature_verification_algorithms,
            is_mandatory: true,
        })
    }

    fn is_signed_directly(&self, der: &[u8], certificate: &Certificate) -> der::Result<bool> {
        let signed = SliceReader::new(AnyRef::from_der(der)?.value())?.tlv_bytes()?;
        let issuer = contents(certificate.tbs_certificate().issuer())?;
        let method = contents(certificate.signature_algorithm())?;
        let issuers =
            self.roots.roots.iter().filter(|root| *root.subject == *issuer && root.name_constraints.is_none());
        for root in issuers {
            let key = AnyRef::new(der::Tag::Sequence, &root.subject_public_key_info)?.decode_as()?;
            let algorithms = self.algorithms.all.iter().filter(|algorithm| *algorithm.signature_alg_id() == *method);
            if has_signed(&key, algorithms, (signed, certificate.signature().raw_bytes())) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` for one that is for rustls to judge.
    fn judge(&self, der: &CertificateDer<'_>, now: UnixTime) -> Option<Result<(), Error>> {
        if self.listed.contains(der) {
            return Some(check_dates(&Certificate::from_der(der).ok()?, now));
        }
        of_version_1(der).map(|certificate| match self.is_signed_directly(der, &certificate) {
            Ok(true) => check_dates(&certificate, now),
            _ => Err(CertificateError::UnknownIssuer.into()),
        })
    }

    fn verify_1_2(&self, message: &[u8], der: &CertificateDer<'_>, proof: &DigitallySignedStruct) -> Proven {
        let Some(certificate) = of_version_1(der) else {
            return crypto::verify_tls12_signature(message, der, proof, &self.algorithms);
        };
        let algorithms = self.algorithms.mapping.iter().filter(|it| it.0 == proof.scheme).flat_map(|it| it.1);
        has_signed(certificate.tbs_certificate().subject_public_key_info(), algorithms, (message, proof.signature()))
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_1_3(&self, message: &[u8], der: &CertificateDer<'_>, proof: &DigitallySignedStruct) -> Proven {
        match of_version_1(der).and_then(|it| it.tbs_certificate().subject_public_key_info().to_der().ok()) {
            Some(key) => crypto::verify_tls13_signature_with_raw_key(message, &key.into(), proof, &self.algorithms),
            None => crypto::verify_tls13_signature(message, der, proof, &self.algorithms),
        }
    }
}

type Proven = Result<HandshakeSignatureValid, Error>;

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        if self.listed.len() <= HINTS_MAX { self.of_clients.root_hint_subjects() } else { &[] }
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.judge(der, now) {
            Some(verdict) => verdict.map(|()| ClientCertVerified::assertion()),
            None => self.of_clients.verify_client_cert(der, chain, now),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Proven {
        self.verify_1_2(message, der, proof)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Proven {
        self.verify_1_3(message, der, proof)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let by_chain = || {
            let parsed = ParsedCertificate::try_from(der)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)
        };
        self.judge(der, now).unwrap_or_else(by_chain).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Proven {
        self.verify_1_2(message, der, proof)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Proven {
        self.verify_1_3(message, der, proof)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
