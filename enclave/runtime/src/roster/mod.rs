//! Who is calling: the holder of a key that the deployment names, or a person that one of its issuers vouches for.

mod id_token;
mod issuer;
mod keys;
mod known;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use strongroom_gateway::Gateway;
use strongroom_protocol::deployment::{Caller, person};
use strongroom_protocol::front_door::Assertion;
use strongroom_protocol::{Check, Failure, PublicKey};

use crate::budget::Budget;
use crate::services::Services;
use id_token::Unverified;
use issuer::Issuer;
pub(crate) use known::{Admitted, Known};

/// Who have work or labels here at once.
const MAX_PEOPLE: usize = 100_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Roster {
    services: Arc<Services>,
    budget: Budget,
    by_key: HashMap<PublicKey, Arc<Known>>,
    /// In the order of their tables' names.
    issuers: Vec<(String, Arc<Issuer>)>,
    people: Mutex<HashMap<String, Arc<Known>>>,
}

/// A caller, for as long as its token is good. Only the roster makes one.
#[derive(Clone)]
pub(crate) struct Identity {
    known: Arc<Known>,
    /// In seconds since 1970.
    expires: u64,
}

impl Identity {
    pub(crate) fn known(&self) -> &Arc<Known> {
        &self.known
    }

    pub(crate) fn check_current(&self, services: &Services) -> Result<(), Failure> {
        if services.clock.now_ms() / 1000 < self.expires { Ok(()) } else { Err(id_token::expired()) }
    }
}

impl Roster {
    pub(crate) fn new(services: Arc<Services>, gateway: &Gateway) -> Self {
        let (budget, callers) = (Budget::new(), &services.deployment.callers);
        let holder = |(name, caller): (&String, &Caller)| Some((caller.key?, Known::new(name, caller, budget.share())));
        let issuer = |(name, caller): (&String, &Caller)| {
            let declared = caller.oidc.as_ref()?;
            Some((name.clone(), Issuer::new(declared.clone(), gateway.documents_of(declared)).into()))
        };
        let (by_key, issuers) =
            (callers.iter().filter_map(holder).collect(), callers.iter().filter_map(issuer).collect());
        Self { services, budget, by_key, issuers, people: Mutex::default() }
    }

    fn people(&self) -> MutexGuard<'_, HashMap<String, Arc<Known>>> {
        self.people.lock().expect("no panic holds the roster")
    }

    pub(crate) fn has_issuers(&self) -> bool {
        !self.issuers.is_empty()
    }

    /// For a key whose holder has proved itself.
    pub(crate) fn holder_of(&self, key: PublicKey) -> Result<Identity, Failure> {
        let stranger = || {
            Failure::refused(
                Check::Caller,
                format!("key {key} is no caller of this deployment; add it under [callers]"),
            )
        };
        Ok(Identity { known: self.by_key.get(&key).ok_or_else(stranger)?.clone(), expires: u64::MAX })
    }

    /// For a token of either kind.
    pub(crate) async fn bearer_of(&self, token: &str) -> Result<Identity, Failure> {
        if !Assertion::is_one(token) {
            return self.person_with(token).await;
        }
        self.holder_of(Assertion::check(token, self.services.key.public(), self.services.clock.now_ms() / 1000)?)
    }

    pub(crate) async fn person_with(&self, token: &str) -> Result<Identity, Failure> {
        let token = Unverified::parse(token)?;
        let mut refusal =
            Failure::refused(Check::Bearer, "the token's `iss` is no issuer of this deployment's callers");
        for (table, issuer) in self.issuers.iter().filter(|(_, issuer)| issuer.declared.url == token.issuer()) {
            let verified = issuer.verify(&token).await?;
            match verified.admit(&issuer.declared, self.services.clock.now_ms() / 1000) {
                Ok((subject, expires)) => return Ok(Identity { known: self.person(table, subject)?, expires }),
                // That of a table for this audience says more.
                Err(failure) if refusal.check == Check::Bearer => refusal = failure,
                Err(_) => {}
            }
        }
        Err(refusal)
    }

    fn person(&self, table: &str, subject: &str) -> Result<Arc<Known>, Failure> {
        let (name, mut people) = (person(table, subject), self.people());
        if people.len() >= MAX_PEOPLE && !people.contains_key(&name) {
            let message = format!("this enclave serves {MAX_PEOPLE} people already; try again, or launch another");
            return Err(Failure::unavailable(Check::Busy, message));
        }
        let caller = &self.services.deployment.callers[table];
        Ok(people.entry(name).or_insert_with_key(|name| Known::new(name, caller, self.budget.share())).clone())
    }

    /// Those who have been here lately.
    pub(crate) fn find(&self, name: &str) -> Option<Arc<Known>> {
        self.by_key.values().find(|known| known.name == name).cloned().or_else(|| self.people().get(name).cloned())
    }

    /// Forgets the people who have nothing here.
    pub(crate) async fn sweep(&self) -> ! {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.by_key.values().for_each(|known| _ = known.sweep());
            self.people().retain(|_, known| known.sweep() || Arc::strong_count(known) > 1);
        }
    }
}
