//! Certificates and keys from PEM files. Each refusal names the file and what is wrong with it.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

const ENCRYPTED_LABEL: &str = "ENCRYPTED PRIVATE KEY";

#[derive(Clone)]
pub struct File {
    /// What messages call it.
    pub name: String,
    pub bytes: Vec<u8>,
}

/// A chain, its own certificate first, and that one's key. One file may be both.
#[derive(Clone)]
pub struct Pair {
    pub chain: File,
    pub key: File,
    pub passphrase: Vec<u8>,
}

impl File {
    pub(crate) fn refuse(&self, problem: impl Display) -> String {
        format!("{} {problem}", self.name)
    }

    /// Without the byte order marks of an editor, which `cat` also leaves between the files that it joins.
    fn text(&self) -> Result<String, String> {
        match self.bytes[..] {
            [] => Err(self.refuse("is empty")),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(self.refuse("is in UTF-16; save it as ASCII or UTF-8")),
            [0x30, 0x81..=0x83, ..] => Err(self.refuse("is in DER or PKCS #12; convert it to PEM with openssl")),
            _ => {
                let text = String::from_utf8_lossy(&self.bytes).replace('\u{feff}', "");
                // Also a file with no last newline, and an indented paste.
                let text = text.replace("----------", "-----\n-----");
                Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
            }
        }
    }

    fn damaged(&self, error: pem::Error) -> String {
        match error {
            pem::Error::MissingSectionEnd { .. } => self.refuse("is cut short: a BEGIN line has no END line"),
            _ => self.refuse("is damaged: what lies between a BEGIN line and its END line is not Base64"),
        }
    }

    pub(crate) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.text()?.as_bytes()).collect();
        Some(found.map_err(|error| self.damaged(error))?)
            .filter(|found| !found.is_empty())
            .ok_or_else(|| self.refuse("has no certificate: no line says BEGIN CERTIFICATE"))
    }
}

impl Pair {
    fn decrypted_key(&self, text: &str) -> Result<Option<PrivateKeyDer<'static>>, String> {
        let (begin, end) = (format!("-----BEGIN {ENCRYPTED_LABEL}-----"), format!("-----END {ENCRYPTED_LABEL}-----"));
        let Some((body, _)) = text.split_once(&begin).and_then(|(_, rest)| rest.split_once(&end)) else {
            return Ok(None);
        };
        if self.passphrase.is_empty() {
            return Err(self.key.refuse("is encrypted, and no passphrase is set for it"));
        }
        // The reader skips a label that it does not know.
        let relabelled = format!("-----BEGIN PRIVATE KEY-----{body}-----END PRIVATE KEY-----");
        let sealed = PrivateKeyDer::from_pem_slice(relabelled.as_bytes()).map_err(|error| self.key.damaged(error))?;
        let sealed = EncryptedPrivateKeyInfoRef::try_from(sealed.secret_der())
            .map_err(|_| self.key.refuse("is encrypted in a way that Pavo lacks; decrypt it with openssl pkey"))?;
        let key =
            sealed.decrypt(&self.passphrase).map_err(|_| self.key.refuse("does not open with that passphrase"))?;
        Ok(Some(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into())))
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let text = self.key.text()?;
        if text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self.key.refuse("is encrypted in OpenSSL's old way; convert it with openssl pkcs8 -topk8"));
        }
        match (self.decrypted_key(&text)?, PrivateKeyDer::from_pem_slice(text.as_bytes())) {
            (Some(key), _) | (None, Ok(key)) => Ok(key),
            (None, Err(pem::Error::NoItemsFound)) => {
                Err(self.key.refuse("has no private key: no line says BEGIN and PRIVATE KEY"))
            }
            (None, Err(error)) => Err(self.key.damaged(error)),
        }
    }

    /// Also gives when its certificate expires, in seconds since 1970.
    pub(crate) fn load(&self) -> Result<(CertifiedKey, u64), String> {
        // A key's fault is told first, since it would also spoil a file that has both.
        let key = self.private_key()?;
        let chain = self.chain.certificates()?;
        let parse = |(index, der): (usize, &CertificateDer<'_>)| {
            let damaged = |_| self.chain.refuse(format_args!("is damaged: certificate {} is not X.509", index + 1));
            Certificate::from_der(der).map_err(damaged)
        };
        let parsed = chain.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
        let key = any_supported_type(&key).map_err(|_| {
            self.key.refuse("has a key that is damaged, or is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let public = key.public_key().map(|key| key.to_vec());
        match parsed.iter().position(|it| it.tbs_certificate().subject_public_key_info().to_der().ok() == public) {
            Some(0) => {
                let expires = parsed[0].tbs_certificate().validity().not_after.to_unix_duration().as_secs();
                Ok((CertifiedKey::new(chain, key), expires))
            }
            Some(index) => Err(self.chain.refuse(format_args!(
                "is out of order: the key belongs to its certificate {}, which must come first",
                index + 1
            ))),
            None => Err(self.key.refuse(format_args!("does not match the certificate in {}", self.chain.name))),
        }
    }
}
