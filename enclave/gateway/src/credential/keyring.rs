//! The secrets that one program may use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use strongroom_protocol::deployment::Program;
use strongroom_protocol::{Check, Failure, Secret};
use tokio_util::sync::CancellationToken;

use crate::scrub::{Matcher, Scrubber};

pub type Secrets = BTreeMap<String, Arc<LeasedSecret>>;

pub struct LeasedSecret {
    pub(super) value: Secret,
    /// Made when a program first needs it.
    matcher: OnceLock<Arc<Matcher>>,
}

impl LeasedSecret {
    pub fn new(value: Secret) -> Self {
        Self { value, matcher: OnceLock::new() }
    }

    pub fn is(&self, value: &Secret) -> bool {
        self.value.expose() == value.expose()
    }
}

pub struct Keyring {
    secrets: Secrets,
    pub scrubber: Scrubber,
    /// Cancelled when one of the secrets is rotated or wiped. Calls that are under way keep what they began with.
    pub retired: CancellationToken,
}

impl Keyring {
    /// `masked` names those of the secrets that are searched for.
    pub fn new(secrets: Secrets, masked: &BTreeSet<&str>) -> Self {
        let matchers = masked.iter().map(|name| {
            let secret = &secrets[*name];
            secret.matcher.get_or_init(|| Matcher::new(name, secret.value.expose()).into()).clone()
        });
        Self { scrubber: Scrubber::new(matchers), secrets, retired: CancellationToken::new() }
    }

    /// The same `Arc` for as long as the value is the same.
    pub(super) fn secret(&self, name: &str) -> &Arc<LeasedSecret> {
        &self.secrets[name]
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.secrets.keys()
    }

    pub fn is_part_of(&self, all: &Secrets) -> bool {
        self.secrets.iter().all(|(name, secret)| all.get(name).is_some_and(|current| Arc::ptr_eq(secret, current)))
    }

    /// The variables that get a real value.
    pub fn revealed(&self, program: &Program) -> Result<Vec<(String, Secret)>, Failure> {
        let reveal = |(variable, name): (&str, &str)| match self.secret(name).value.expose() {
            value if value.contains(&0) => Err(Failure::unavailable(
                Check::Injection,
                format!("secret `{name}` has a NUL byte, which the variable {variable} cannot hold; store it encoded"),
            )),
            value => Ok((variable.to_owned(), Secret::new(value.to_vec()))),
        };
        program.revealed().map(reveal).collect()
    }
}
