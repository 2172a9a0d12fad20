//! Processor generations.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A generation of EPYC processors. Each has its own root certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Product {
    /// Zen 3.
    #[serde(alias = "milan")]
    Milan,
    /// Zen 4, with Bergamo and Siena.
    #[serde(alias = "genoa")]
    Genoa,
    /// Zen 5.
    #[serde(alias = "turin")]
    Turin,
}

impl Product {
    /// Every product that this release knows.
    pub const ALL: &[Product] = &[Self::Milan, Self::Genoa, Self::Turin];

    /// The name in AMD's certificates and key service.
    pub fn name(self) -> &'static str {
        match self {
            Self::Milan => "Milan",
            Self::Genoa => "Genoa",
            Self::Turin => "Turin",
        }
    }

    /// How many bytes of the report's 64-byte chip id identify a chip.
    pub fn chip_id_size(self) -> usize {
        if self == Self::Turin { 8 } else { 64 }
    }

    /// A model that no product claims yet is allowed in its family: AMD adds models under existing roots.
    pub(crate) fn may_have(self, cpuid: Cpuid) -> bool {
        let family = if self == Self::Turin { 0x1a } else { 0x19 };
        let is_unclaimed = cpuid.family == family && cpuid.unsupported_product().is_none();
        cpuid.product().map_or(is_unclaimed, |product| product == self)
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A processor's identity, written as AMD's bulletins do: `19/11/1`, in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cpuid {
    /// Base and extended family, summed.
    pub family: u8,
    /// Base and extended model, combined.
    pub model: u8,
    /// The silicon's revision.
    pub stepping: u8,
}

impl Cpuid {
    /// The product that this processor is known to belong to.
    pub fn product(self) -> Option<Product> {
        match (self.family, self.model) {
            (0x19, 0x00..=0x0f) => Some(Product::Milan),
            (0x19, 0x10..=0x1f | 0xa0..=0xaf) => Some(Product::Genoa),
            (0x1a, 0x00..=0x11) => Some(Product::Turin),
            _ => None,
        }
    }

    /// The name of a later product that this release cannot verify. Venice shares Turin's family, and not its root.
    pub fn unsupported_product(self) -> Option<&'static str> {
        matches!((self.family, self.model), (0x1a, 0x50..=0x57 | 0x90..=0xaf | 0xc0..=0xc7)).then_some("Venice")
    }
}

impl fmt::Display for Cpuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02X}/{:02X}/{:X}", self.family, self.model, self.stepping)
    }
}

impl From<Cpuid> for String {
    fn from(cpuid: Cpuid) -> Self {
        cpuid.to_string()
    }
}

impl TryFrom<String> for Cpuid {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts: Result<Vec<_>, _> = text.split('/').map(|part| u8::from_str_radix(part, 16)).collect();
        match parts.as_deref() {
            Ok(&[family, model, stepping]) => Ok(Self { family, model, stepping }),
            _ => Err(format!("{text:?} is not family/model/stepping in hex, such as \"19/11/1\"")),
        }
    }
}
