//! What is known of where data came from, and of where a request takes it.

use std::fmt;
use std::ops::{BitOr, BitOrAssign};
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    /// It holds what strangers must not see.
    Private,
    /// Strangers can write what it holds.
    Untrusted,
    /// Strangers can see what is sent to it, even by a read.
    Outward,
}

impl Label {
    pub const ALL: [Self; 3] = [Self::Private, Self::Untrusted, Self::Outward];

    pub fn name(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::Untrusted => "untrusted",
            Self::Outward => "outward",
        }
    }
}

/// Stored as a list of names, and written as names with commas between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Label>", into = "Vec<Label>")]
pub struct Labels(u8);

impl Labels {
    pub const NONE: Self = Self(0);

    pub fn has(self, label: Label) -> bool {
        self.0 & Self::from(label).0 != 0
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::NONE
    }

    pub fn iter(self) -> impl Iterator<Item = Label> {
        Label::ALL.into_iter().filter(move |label| self.has(*label))
    }

    /// Those that a reader takes on.
    pub fn carried(self) -> Self {
        Self(self.0 & !Self::from(Label::Outward).0)
    }

    /// Whether a conversation with these could have been told by a stranger to send out what is private.
    pub fn restrains(self) -> bool {
        self.has(Label::Private) && self.has(Label::Untrusted)
    }
}

impl From<Label> for Labels {
    fn from(label: Label) -> Self {
        Self(1 << label as u8)
    }
}

impl FromIterator<Label> for Labels {
    fn from_iter<I: IntoIterator<Item = Label>>(labels: I) -> Self {
        labels.into_iter().fold(Self::NONE, |all, label| all | label.into())
    }
}

impl From<Vec<Label>> for Labels {
    fn from(labels: Vec<Label>) -> Self {
        labels.into_iter().collect()
    }
}

impl From<Labels> for Vec<Label> {
    fn from(labels: Labels) -> Self {
        labels.iter().collect()
    }
}

impl BitOr for Labels {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Labels {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(Label::name)).join(","))
    }
}

impl FromStr for Labels {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.map(|name| Label::deserialize(name.into_deserializer())).collect()
    }
}

/// Stands for the rule in a request for approval that the labels ask for.
pub const RULE: &str = "the conversation has read private and untrusted data";

/// What became of the writes and sends that labels held back during one call. The worst outcome stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approved,
    Refused,
}
