//! The secrets that one program may use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use strongroom_protocol::deployment::Program;
use strongroom_protocol::{Check, Failure, Secret};
use tokio_util::sync::CancellationToken;

use crate::scrub::{Matcher, Scrubber, Series};

pub type Secrets = BTreeMap<String, Arc<LeasedSecret>>;

pub struct LeasedSecret {
    pub(super) value: Secret,
    /// Made when a program first needs it.
    matcher: OnceLock<Arc<Matcher>>,
    /// Set for a minted secret, which has no value but that of its newest token.
    tokens: Option<Tokens>,
}

#[derive(Default)]
struct Tokens {
    newest: Mutex<Option<Arc<LeasedSecret>>>,
    matchers: Arc<Series>,
}

impl Tokens {
    fn newest(&self) -> MutexGuard<'_, Option<Arc<LeasedSecret>>> {
        self.newest.lock().expect("no panic holds a token")
    }
}

impl LeasedSecret {
    pub fn new(value: Secret) -> Self {
        Self { value, matcher: OnceLock::new(), tokens: None }
    }

    /// One that gets its values from [`Self::renew`].
    pub fn minted() -> Self {
        Self { tokens: Some(Tokens::default()), ..Self::new(Secret::new(Vec::new())) }
    }

    pub fn is(&self, value: &Secret) -> bool {
        self.tokens.is_none() && self.value.expose() == value.expose()
    }

    /// Gives every keyring that has this minted secret a newer token. Returns false if that is no news.
    pub fn renew(&self, name: &str, token: Secret, valid_for: Duration) -> bool {
        let Some(tokens) = &self.tokens else { return false };
        let mut newest = tokens.newest();
        if newest.as_ref().is_some_and(|newest| newest.is(&token)) {
            tokens.matchers.prolong(valid_for);
            return false;
        }
        // Masked before any request can carry it.
        tokens.matchers.add(Matcher::new(name, token.expose()), valid_for);
        *newest = Some(Self::new(token).into());
        true
    }

    /// Takes a minted secret's token from every keyring that has it. What was masked stays masked.
    pub fn wipe(&self) {
        self.tokens.iter().for_each(|tokens| *tokens.newest() = None);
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
        let mut scrubber = Scrubber::new([]);
        for name in masked {
            let LeasedSecret { value, matcher, tokens } = &*secrets[*name];
            match tokens {
                Some(tokens) => scrubber.follow(tokens.matchers.clone()),
                None => scrubber.extend([matcher.get_or_init(|| Matcher::new(name, value.expose()).into()).clone()]),
            }
        }
        Self { scrubber, secrets, retired: CancellationToken::new() }
    }

    /// With one caller's `own` values in place of the blank ones. It is retired with this one, or sooner.
    pub fn with(&self, own: Secrets, masked: &BTreeSet<&str>) -> Self {
        let secrets = self.secrets.clone().into_iter().chain(own).collect();
        Self { retired: self.retired.child_token(), ..Self::new(secrets, masked) }
    }

    /// The same `Arc` for as long as the value is the same. Of a minted secret, the newest token.
    pub(super) fn secret(&self, name: &str) -> Arc<LeasedSecret> {
        let secret = &self.secrets[name];
        secret.tokens.as_ref().and_then(|tokens| tokens.newest().clone()).unwrap_or_else(|| secret.clone())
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
