//! One request of an enclave for one of its callers.

use std::sync::Arc;

use strongroom_protocol::admission::Subject;
use strongroom_protocol::owner::Build;
use strongroom_protocol::{Check, Digest, Failure};

use crate::asker::{Asker, revoked};
use crate::audit::Event;
use crate::clock;
use crate::grants::{Grants, Identity};
use crate::minting::Order;
use crate::service::Service;
use crate::store::{Content, Own, Store, StoreError, Transaction};

/// Only an enclave that stands gets one, for a caller that its build has.
pub(super) struct Errand<'a> {
    pub(super) service: &'a Service,
    pub(super) store: &'a Store,
    pub(super) asker: Asker,
    pub(super) caller: String,
    pub(super) holder: Identity,
    grants: Arc<Grants>,
}

/// A local stack keeps callers' secrets with its logins. That store is not opened for a build that has none.
pub(crate) async fn place<'a>(service: &'a Service, build: &Build) -> Result<&'a Store, Failure> {
    if build.per_caller.is_empty() { Ok(&service.store) } else { service.minter.logins().await }
}

impl<'a> Errand<'a> {
    pub(super) async fn begin(service: &'a Service, asker: Asker, caller: &str) -> Result<Self, Failure> {
        let catalog = service.store.read(|transaction| Ok(transaction.catalog())).await?;
        let grants = asker.standing(&catalog, clock::now_ms())?;
        let Some((build, holder)) = asker.entitlement.build().and_then(|it| Some((it, Identity::of(it, caller)?)))
        else {
            return Err(Failure::refused(Check::Caller, "the build that was pushed has no such caller; push it again"));
        };
        Ok(Self { service, store: place(service, build).await?, asker, caller: caller.into(), holder, grants })
    }

    pub(super) fn build(&self) -> &Build {
        self.asker.entitlement.build().expect("an errand is for a build")
    }

    /// Its row, empty. Fails unless the build has this `per_caller` secret.
    pub(super) fn row(&self, secret: &str) -> Result<Own, Failure> {
        if !self.build().per_caller.contains_key(secret) {
            let message = format!("the build that was pushed has no `per_caller` secret {secret:?}");
            return Err(Failure::usage(Check::CallerSecret, message));
        }
        let (deployment, holder) = (self.asker.deployment.clone(), self.holder.clone());
        Ok(Own { deployment, holder, secret: Some(secret.into()), mark: 0, content: None })
    }

    /// `None` for a secret that is not minted.
    pub(super) fn order(&self, secret: &str, key: Digest) -> Option<Order> {
        let source = self.grants.release_of(&self.asker.entitlement, 0)?.minted.get(secret)?.clone();
        let (deployment, owner) = (self.asker.deployment.clone(), self.grants.owner.clone());
        Some(Order { deployment, owner, secret: secret.into(), source, caller: Some((self.caller.clone(), key)) })
    }

    /// The caller's row, if it holds what this build's table takes. Another broker's changes are seen.
    pub(super) async fn stored(&self, secret: &str) -> Result<Option<Own>, Failure> {
        let key = self.row(secret)?.key();
        let table = self.order(secret, key).and_then(|order| order.source.login_key());
        let fits = |own: &Own| match &own.content {
            Some(Content::Value(_)) => table.is_none(),
            Some(Content::Login(made_for, _)) => table == Some(*made_for),
            None => false,
        };
        Ok(self.store.read(move |transaction| Ok(transaction.personal().get(&key).cloned())).await?.filter(fits))
    }

    pub(super) fn is_revoked(&self) -> bool {
        self.asker.check_caller(&self.grants, &self.caller).is_err()
    }

    /// Fails if the caller or the secret is revoked.
    pub(super) fn check_use(&self, secret: &str) -> Result<(), Failure> {
        check_use(&self.asker, &self.grants, &self.caller, secret)
    }

    /// Logs a release, in a commit which confirms that nothing has taken it away.
    pub(super) async fn confirm(&self, secret: &str, event: Event) -> Result<(), Failure> {
        let (asker, caller, secret) = (self.asker.clone(), self.caller.clone(), secret.to_owned());
        let confirmed = self.service.store.write(move |transaction| {
            let standing = asker.standing(&transaction.catalog(), transaction.now_ms);
            match standing.and_then(|grants| check_use(&asker, &grants, &caller, &secret)) {
                Ok(()) => transaction.record(Some(&asker.deployment), event).map(Ok),
                Err(failure) => Ok(Err(failure)),
            }
        });
        confirmed.await?
    }

    /// Commits a change with the entries that `work` gives for it.
    pub(super) async fn change(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<Result<Vec<Event>, Failure>, StoreError> + Send + 'static,
    ) -> Result<(), Failure> {
        let (deployment, has_the_log) = (self.asker.deployment.clone(), std::ptr::eq(self.store, &*self.service.store));
        let record = move |transaction: &mut Transaction<'_>, events: Vec<Event>| {
            events.into_iter().try_for_each(|event| transaction.record(Some(&deployment), event))
        };
        if has_the_log {
            let changed = self.store.write(move |transaction| match work(transaction)? {
                Ok(events) => record(transaction, events).map(Ok),
                Err(failure) => Ok(Err(failure)),
            });
            return changed.await?;
        }
        let events = self.store.write(work).await??;
        Ok(self.service.store.write(move |transaction| record(transaction, events)).await?)
    }
}

fn check_use(asker: &Asker, grants: &Grants, caller: &str, secret: &str) -> Result<(), Failure> {
    asker.check_caller(grants, caller)?;
    if grants.denies_secret(&asker.entitlement, secret) {
        Err(revoked(&Subject::Secret(secret.into())))
    } else {
        Ok(())
    }
}
