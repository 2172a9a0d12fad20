//! All that a host learns of what it stores. Each name has a fixed size, so none can be made to lead elsewhere.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::random;

/// One caller's copy of a volume, from when the broker makes its key until its owner deletes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VolumeId(#[serde(with = "serde_bytes")] pub [u8; 16]);

impl VolumeId {
    pub fn generate() -> Self {
        Self(random())
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Never used twice. Of two roots, the later one has the greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId(#[serde(with = "serde_bytes")] pub [u8; 24]);

impl BlockId {
    pub fn new(epoch: u64, version: u64, number: u64) -> Self {
        let parts = [epoch, version, number].map(u64::to_be_bytes);
        Self(parts.as_flattened().try_into().expect("three numbers have 24 bytes"))
    }

    fn part(self, index: usize) -> u64 {
        u64::from_be_bytes(self.0.as_chunks().0[index])
    }

    /// Of its writer. The broker gives each writer a higher one than the last.
    pub fn epoch(self) -> u64 {
        self.part(0)
    }

    /// The version that it is the root of, from 1. Any other block has 0.
    pub fn version(self) -> u64 {
        self.part(1)
    }

    pub fn is_root(self) -> bool {
        self.version() > 0
    }

    /// Takes only what `Display` writes.
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.splitn(3, '-').map(|part| u64::from_str_radix(part, 16).ok());
        Some(Self::new(parts.next()??, parts.next()??, parts.next()??)).filter(|id| id.to_string() == name)
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}-{:016x}", self.epoch(), self.version(), self.part(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_has_one_name() {
        for id in [BlockId::new(1, 0, 7), BlockId::new(u64::MAX, u64::MAX, u64::MAX)] {
            assert_eq!(BlockId::parse(&id.to_string()), Some(id));
        }
        for other in ["", "1-0-7", "01-0-0000000000000007", "+1-0-0000000000000007", "1-0-0000000000000007.bak"] {
            assert_eq!(BlockId::parse(other), None, "{other}");
        }
    }
}
