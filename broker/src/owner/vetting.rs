//! The checks that a build or a value must pass, whether a push, a rollback or `secret set` brings it.

use std::sync::Arc;

use strongroom_measurements::WithdrawnFirmware;
use strongroom_protocol::minting::Minted;
use strongroom_protocol::owner::Build;
use strongroom_protocol::{Check, Failure, Secret};

use super::Authority;
use crate::grants::{Grants, Source};
use crate::service::{Service, TlsIdentity};
use crate::store::Transaction;
use crate::weakness;

const MAX_NAME_BYTES: usize = 128;
const MAX_DEPLOYMENTS: usize = 1000;
const MAX_OVERLAP_MS: u64 = 30 * 24 * 3_600_000;

/// What those checks need of the broker. It can go with a change into the store's transaction.
pub(super) struct Vetting {
    tls: Arc<TlsIdentity>,
    emulated: bool,
}

impl Vetting {
    pub(super) fn of(service: &Service) -> Self {
        Self { tls: service.tls(), emulated: service.trust.is_emulated() }
    }

    /// `may_call` says which of its callers count.
    pub(super) fn check_build(&self, build: &Build, may_call: impl Fn(&str) -> bool) -> Result<(), Failure> {
        let mode = build.reference.mode;
        if mode.is_emulated() != self.emulated {
            let message = if mode.is_emulated() {
                format!("this is a production broker, and the build is for `{mode}` mode; build with --mode hardware")
            } else {
                "this broker is emulated, and the build is for hardware; push it to a production broker".into()
            };
            return Err(Failure::refused(Check::BrokerKind, message));
        }
        let is_owner = |key| self.tls.identity.owners.values().any(|owner| owner.key == key);
        if let Some((caller, _)) = build.callers.iter().find(|(caller, key)| may_call(caller) && is_owner(**key)) {
            let message = format!(
                "caller `{caller}` has an owner's key and could approve its own requests; give it a key of its own"
            );
            return Err(Failure::refused(Check::CallerIsOwner, message));
        }
        // An older release still builds with firmware that this one knows to be unsafe.
        let Some(firmware) = build.reference.inputs.get("firmware").filter(|_| !self.emulated) else { return Ok(()) };
        WithdrawnFirmware::check(&firmware.0).map_err(|error| Failure::refused(Check::Firmware, error))
    }

    pub(super) fn check_maskable<'a>(
        &self,
        build: &Build,
        values: impl IntoIterator<Item = (&'a String, &'a Arc<Secret>)>,
    ) -> Result<(), Failure> {
        let mut masked = values.into_iter().filter(|(name, _)| !self.emulated && build.masked.contains(*name));
        masked.try_for_each(|(name, value)| weakness::check(name, value))
    }

    pub(super) fn check_minted(&self, deployment: &str, name: &str, minted: &Minted) -> Result<(), Failure> {
        let checked = self.tls.identity.minting.check(&Source::new(deployment, name, minted.clone()));
        checked.map_err(|failure| Failure { message: format!("secret `{name}`: {failure}"), ..failure })
    }
}

pub(super) fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    let is_name = |name: &String| {
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    if names.into_iter().all(is_name) {
        return Ok(());
    }
    Err(format!("a name is 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`"))
}

pub(super) fn check_sizes<'a>(values: impl IntoIterator<Item = &'a Arc<Secret>>) -> Result<(), String> {
    if values.into_iter().all(|value| (1..=Secret::MAX_BYTES).contains(&value.expose().len())) {
        return Ok(());
    }
    Err(format!("a secret has 1 to {} bytes", Secret::MAX_BYTES))
}

pub(super) fn check_overlap(overlap_ms: u64) -> Result<(), String> {
    if overlap_ms <= MAX_OVERLAP_MS { Ok(()) } else { Err("the overlap is at most 30 days".into()) }
}

/// The caller has checked this owner's role.
pub(super) fn existing_or_new(
    transaction: &Transaction<'_>,
    authority: &Authority,
    deployment: &str,
) -> Result<Grants, Failure> {
    let catalog = transaction.catalog();
    match catalog.get(deployment) {
        Some(grants) => Ok(Grants::clone(grants)),
        None if catalog.iter().count() >= MAX_DEPLOYMENTS => {
            Err(Failure::usage(Check::Push, format!("a broker holds up to {MAX_DEPLOYMENTS} deployments")))
        }
        // It may be one that the restored store has lost, with its revocations.
        None => Ok(Grants::new(authority.name.clone(), transaction.head().restored)),
    }
}
