//! Who a caller is, whatever a build calls them.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use strongroom_protocol::PublicKey;
use strongroom_protocol::deployment::{person, split_person};
use strongroom_protocol::owner::Build;

use super::Grants;

/// OpenID Connect's 255 bytes, each of them encoded.
const MAX_SUB_BYTES: usize = 3 * 255;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Identity {
    Key(PublicKey),
    /// `sub` is encoded, as in a caller's name.
    Person {
        issuer: String,
        sub: String,
    },
}

impl Identity {
    /// `None` if the build has no such caller.
    pub(crate) fn of(build: &Build, caller: &str) -> Option<Self> {
        let Some((table, sub)) = split_person(caller) else { return build.callers.get(caller).copied().map(Self::Key) };
        let people = build.people.get(table).filter(|_| is_sub(sub))?;
        Some(Self::Person { issuer: people.issuer.clone(), sub: sub.into() })
    }

    /// A person has a name in each table of their issuer.
    pub(crate) fn names_in(&self, build: &Build) -> Vec<String> {
        match self {
            Self::Key(key) => Vec::from_iter(build.caller_with(key).cloned()),
            Self::Person { issuer, sub } => {
                let tables = build.people.iter().filter(|(_, people)| people.issuer == *issuer);
                tables.map(|(table, _)| format!("{table}/{sub}")).collect()
            }
        }
    }
}

impl Grants {
    /// Who last had this name, even if a push has removed it since.
    pub(crate) fn identify(&self, caller: &str) -> Option<Identity> {
        if let Some((table, sub)) = split_person(caller) {
            let issuer = self.people.issuer_of(table).filter(|_| is_sub(sub))?;
            return Some(Identity::Person { issuer: issuer.clone(), sub: sub.into() });
        }
        self.past().iter().find_map(|past| Identity::of(past.build.as_ref()?, caller))
    }
}

pub(super) fn is_sub(sub: &str) -> bool {
    (1..=MAX_SUB_BYTES).contains(&sub.len())
}

/// An owner may give a person's `sub` as the issuer shows it, or encoded exactly as the log does.
pub fn as_logged(caller: &str) -> String {
    let Some((table, sub)) = split_person(caller) else { return caller.into() };
    let is_encoded = person(table, &percent_decode_str(sub).decode_utf8_lossy()) == caller;
    if is_encoded { caller.into() } else { person(table, sub) }
}
