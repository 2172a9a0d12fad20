//! Everything that can fail, by name. Code decides by the variant, and users see the name.

mod list;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use list::Check;

/// A part of the manual's table of checks.
pub struct Group {
    pub title: &'static str,
    /// Each with the words for when it fails.
    pub checks: &'static [(Check, &'static str)],
}

impl Check {
    pub fn all() -> impl Iterator<Item = Self> {
        let described = Self::GROUPS.iter().flat_map(|group| group.checks).map(|(check, _)| *check);
        described.chain(Self::ON_EVIDENCE.iter().copied())
    }

    /// For passing on a name that was stored or printed. Two checks can share a name, so decide nothing by this.
    pub fn named(name: &str) -> Self {
        Self::all().find(|check| check.name() == name).unwrap_or(Self::Unrecognised)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// JSON gets the name. Links carry the variant, so that checks with one name stay apart.
impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = if serializer.is_human_readable() { self.name() } else { self.variant() };
        serializer.serialize_str(text)
    }
}

impl<'de> Deserialize<'de> for Check {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(Self::all().find(|check| check.variant() == text).unwrap_or_else(|| Self::named(&text)))
    }
}
