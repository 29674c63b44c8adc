//! The id of a node or of a shard.

use core::fmt;

/// Forty lowercase letters and digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name([u8; Self::BYTES]);

impl Name {
    pub const BYTES: usize = 40;

    pub fn parse(text: &[u8]) -> Option<Self> {
        let is_plain = text.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_lowercase());
        text.try_into().ok().filter(|_| is_plain).map(Self)
    }

    pub(crate) fn random(chance: &mut fastrand::Rng) -> Self {
        Self(core::array::from_fn(|_| chance.digit(16) as u8))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("a name is ASCII")
    }

    pub fn as_bytes(&self) -> &[u8; Self::BYTES] {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.as_str()[..8])
    }
}
