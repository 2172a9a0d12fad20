//! What `secret set` changes.

use std::collections::BTreeMap;

use strongroom_protocol::minting::Minted;
use strongroom_protocol::owner::{NewValue, SetSecret};
use strongroom_protocol::{Check, Failure, wire};
use zeroize::Zeroizing;

use super::custody::{Held, is_same_service};
use super::fingerprint::Fingerprint;
use super::push::is_per_caller;
use super::{Grants, Release, Source, minted};
use crate::clock::rfc3339;

const MAX_WAITING: usize = 256;
const NAMES_SUGGESTED: usize = 20;

/// What the owner is told of a new value.
pub(crate) struct Setting {
    pub(crate) changed: bool,
    pub(crate) awaits_push: bool,
    /// As it stands now, if it is minted.
    pub(crate) minted: Option<Minted>,
}

impl Grants {
    /// The current build and the workloads get the value. Earlier builds in their overlap keep the one that they had.
    pub(crate) fn with_secret<'a>(
        mut self,
        set: &SetSecret,
        others: impl IntoIterator<Item = (&'a String, &'a Self)>,
        owner: &str,
        now_ms: u64,
    ) -> Result<(Self, Setting), Failure> {
        let SetSecret { deployment, name, .. } = set;
        let in_use = self.releases.first().and_then(|current| current.held(name));
        let in_place = in_use.as_ref().and_then(|in_use| merged(in_use, &set.value, false));
        let awaits_push = in_place.is_none();
        let old = if awaits_push { self.custody.waiting.get(name).cloned() } else { in_use };
        let new = match in_place {
            Some(new) => new,
            None => self.to_wait(set)?,
        };
        let fingerprint = match &new {
            _ if is_per_caller(self.pushed_build(), name) => Fingerprint::of_callers_values(name),
            Held::Plain(value) => Fingerprint::from(&**value),
            Held::Minted(new) => minted::fingerprint(deployment, name, new),
        };
        let new_parts = new.parts(name);
        let old_parts = old.as_ref().map(|old| old.parts(name)).unwrap_or_default();
        let is_revoked = |grants: &Self| new_parts.values().any(|value| grants.values.is_revoked(*value));
        let mut others = others.into_iter().filter(|_| new_parts != old_parts);
        let own = is_revoked(&self).then_some(deployment.as_str());
        if let Some(place) = own.or_else(|| others.find(|(_, other)| is_revoked(other)).map(|(it, _)| it.as_str())) {
            let message = format!("secret `{name}` would have a value that is revoked in `{place}`; give it a new one");
            return Err(Failure::refused(Check::Revoked, message));
        }
        let bytes = |held: &Held| Zeroizing::new(wire::encode(held));
        let changed = old.as_ref().is_none_or(|old| bytes(old) != bytes(&new));
        let minted = if let Held::Minted(new) = &new { Some(Minted::clone(new)) } else { None };
        let setting = Setting { changed, awaits_push: awaits_push || !self.uses(name), minted };
        if !changed {
            return Ok((self, setting));
        }

        let (values_before, current) = (self.all_values(), self.parts_in_use());
        self.custody.admit(&new_parts, &current, set.give_back)?;
        let past = self.values.past(name, &self.releases.iter().take(1).flat_map(Release::values).collect());
        self.custody.note_replaced(name, &new_parts, &old_parts, past);
        self.values.note(name, fingerprint);
        match (self.releases.first_mut().filter(|_| !awaits_push), new) {
            (None, new) => drop(self.custody.waiting.insert(name.clone(), new)),
            (Some(current), new) => {
                match new {
                    Held::Plain(value) => drop(current.secrets.insert(name.clone(), value)),
                    Held::Minted(new) => {
                        drop(current.minted.insert(name.clone(), Source::new(deployment, name, *new).into()))
                    }
                }
                // Or the next push would put an older value over this one.
                self.custody.waiting.remove(name);
                self.revision += 1;
            }
        }
        self.note_arrivals(&values_before, owner, now_ms);
        self.revoke_behind_names(now_ms);
        Ok((self, setting))
    }

    /// A value that nothing pushed can use. In an emergency, a slip in the name must not pass for a rotation.
    fn to_wait(&self, SetSecret { name, value, may_be_new, .. }: &SetSecret) -> Result<Held, Failure> {
        let waiting = &self.custody.waiting;
        if let Some(new) = waiting.get(name).and_then(|waiting| merged(waiting, value, true)) {
            return Ok(new);
        }
        let is_used = self.releases.first().is_some_and(|current| current.secret_names().any(|used| used == name));
        if is_used && !may_be_new {
            let message = format!(
                "secret `{name}` takes another kind of value: a minted one takes its own credentials, by --part, and a \
                 `per_caller` one its callers'; if the next push changes its kind, add --new"
            );
            return Err(Failure::usage(Check::Secret, message));
        }
        if !may_be_new && self.values.latest(name).is_none() {
            let known = Vec::from_iter(self.values.names().take(NAMES_SUGGESTED).map(String::as_str)).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            let message = format!("the deployment has no secret `{name}`; it has {known}; add --new for a new one");
            return Err(Failure::usage(Check::Unknown, message));
        }
        if waiting.len() >= MAX_WAITING && !waiting.contains_key(name) {
            let message = format!("{MAX_WAITING} values wait for a push; push, or revoke those that are not needed");
            return Err(Failure::usage(Check::Secret, message));
        }
        match value {
            NewValue::Plain(value) => Ok(Held::Plain(value.clone())),
            NewValue::Lasting { credentials, recipe: Some(recipe) } => {
                Ok(Held::Minted(Minted { recipe: (**recipe).clone(), credentials: credentials.clone() }.into()))
            }
            NewValue::Lasting { recipe: None, .. } => {
                let message = format!(
                    "the broker mints no secret `{name}` with that credential; run this beside the manifest that has \
                     it, which says where the credential may be sent"
                );
                Err(Failure::usage(Check::Secret, message))
            }
        }
    }

    /// The earlier builds that have another value of this secret, each with the end of its overlap.
    pub(crate) fn keeping_old(&self, name: &str, now_ms: u64) -> BTreeMap<u64, String> {
        let parts = |release: &Release| Some(release.held(name)?.parts(name));
        let current = self.releases.first().and_then(parts);
        let others = self.standing(now_ms).filter(|release| parts(release).is_some_and(|own| Some(own) != current));
        others.filter_map(|release| Some((release.serial, rfc3339(release.retires_ms?)))).collect()
    }
}

/// `held` with the new value, if that is of its kind. Only a push changes what a minted secret asks for.
fn merged(held: &Held, value: &NewValue, may_add: bool) -> Option<Held> {
    match (held, value) {
        (Held::Plain(_), NewValue::Plain(value)) => Some(Held::Plain(value.clone())),
        (Held::Minted(held), NewValue::Lasting { credentials, recipe }) => {
            let is_for_it = recipe.as_ref().is_none_or(|recipe| is_same_service(recipe, &held.recipe));
            let fits = may_add || credentials.keys().all(|kind| held.credentials.contains_key(kind));
            let mut new = held.clone();
            new.credentials.extend(credentials.clone());
            (is_for_it && fits).then_some(Held::Minted(new))
        }
        _ => None,
    }
}
