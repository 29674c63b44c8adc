//! Versions and cipher suites, chosen by the names that OpenSSL gives them.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::arch::x86_64::__cpuid;
use rustls::SupportedCipherSuite;
use rustls::crypto::ring::cipher_suite::*;

const VERSIONS: [&str; 2] = ["TLSv1.3", "TLSv1.2"];

/// The fastest first, on a CPU with AES instructions.
static OF_1_3: [(&str, SupportedCipherSuite); 3] = [
    ("TLS_AES_128_GCM_SHA256", TLS13_AES_128_GCM_SHA256),
    ("TLS_AES_256_GCM_SHA384", TLS13_AES_256_GCM_SHA384),
    ("TLS_CHACHA20_POLY1305_SHA256", TLS13_CHACHA20_POLY1305_SHA256),
];
static OF_1_2: [(&str, SupportedCipherSuite); 6] = [
    ("ECDHE-ECDSA-AES128-GCM-SHA256", TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-AES128-GCM-SHA256", TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES256-GCM-SHA384", TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

/// The settings of these names. An empty one allows all.
#[derive(Clone, Copy, Default)]
pub struct Choice<'a> {
    pub protocols: &'a str,
    pub ciphers: &'a str,
    pub ciphersuites: &'a str,
}

fn has_aes_instructions() -> bool {
    const AES_AND_PCLMULQDQ: u32 = 1 << 25 | 1 << 1;
    __cpuid(1).ecx & AES_AND_PCLMULQDQ == AES_AND_PCLMULQDQ
}

/// Whether a word of OpenSSL's, such as `HIGH`, `EECDH+AESGCM` or a whole name, covers a suite.
fn covers(word: &str, name: &str) -> bool {
    word.split('+').all(|part| match part {
        "ALL" | "DEFAULT" | "HIGH" | "TLSv1.2" | "ECDH" | "EECDH" | "kEECDH" | "kECDHE" => true,
        "AES" | "AESGCM" => name.contains("AES"),
        // Alone, `RSA` is the exchange of keys, which none of these suites uses.
        "RSA" => false,
        "aRSA" | "aECDSA" => name.contains(&part[1..]),
        _ => part == name || name.split('-').any(|piece| piece == part),
    })
}

fn choose(
    setting: &str,
    list: &str,
    all: &[(&'static str, SupportedCipherSuite)],
) -> Result<Vec<SupportedCipherSuite>, String> {
    let mut all = all.to_vec();
    all.sort_by_key(|(name, _)| name.contains("CHACHA20") == has_aes_instructions());
    let names = all.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(":");
    let mut chosen: Vec<(&str, _)> = Vec::new();
    for word in if list.is_empty() { "ALL" } else { list }.split([':', ',', ' ']) {
        if let Some(unwanted) = word.strip_prefix(['!', '-']) {
            chosen.retain(|(name, _)| !covers(unwanted, name));
            all.retain(|(name, _)| word.starts_with('-') || !covers(unwanted, name));
        } else {
            let new: Vec<_> = all.iter().filter(|it| covers(word, it.0) && !chosen.contains(it)).collect();
            chosen.extend(new);
        }
    }
    if chosen.is_empty() {
        return Err(format!("{setting} allows none of Pavo's, which are {names}"));
    }
    Ok(chosen.into_iter().map(|(_, suite)| suite).collect())
}

impl Choice<'_> {
    /// In order of preference.
    pub(crate) fn suites(self) -> Result<Vec<SupportedCipherSuite>, String> {
        let words = || self.protocols.split_whitespace();
        if let Some(word) = words().find(|word| !VERSIONS.iter().any(|known| known.eq_ignore_ascii_case(word))) {
            return Err(format!(
                "tls-protocols has '{}', and Pavo speaks only TLSv1.2 and TLSv1.3",
                word.escape_debug()
            ));
        }
        let lists =
            [choose("tls-ciphersuites", self.ciphersuites, &OF_1_3)?, choose("tls-ciphers", self.ciphers, &OF_1_2)?];
        let is_allowed = |version: &str| words().count() == 0 || words().any(|word| word.eq_ignore_ascii_case(version));
        Ok(VERSIONS.into_iter().zip(lists).filter(|(version, _)| is_allowed(version)).flat_map(|it| it.1).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_1_2(ciphers: &str) -> Result<Vec<SupportedCipherSuite>, String> {
        Choice { protocols: "tlsv1.2", ciphers, ciphersuites: "" }.suites()
    }

    #[test]
    fn lists_mean_what_they_do_to_openssl() {
        for all in ["", "DEFAULT:!MEDIUM", "HIGH:!aNULL:!MD5:!RSA", "EECDH+AESGCM:EECDH+CHACHA20"] {
            assert_eq!(of_1_2(all).unwrap().len(), 6, "{all}");
        }
        let (aes_128, aes_256) = (OF_1_2[1], OF_1_2[3]);
        assert_eq!(of_1_2(&format!("RC4-SHA:{}:{}", aes_256.0, aes_128.0)).unwrap(), [aes_256.1, aes_128.1]);
        assert_eq!(of_1_2("!AES128:!CHACHA20:aRSA").unwrap(), [aes_256.1]);
        assert!(of_1_2("RC4-SHA").unwrap_err().starts_with("tls-ciphers allows none"));
    }

    #[test]
    fn an_old_version_is_refused_by_name() {
        let choice = Choice { protocols: "TLSv1.1 TLSv1.2", ..Choice::default() };
        assert!(choice.suites().unwrap_err().contains("'TLSv1.1'"));
    }
}
