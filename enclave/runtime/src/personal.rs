//! What a broker holds for one caller.

use std::collections::BTreeSet;
use std::sync::Arc;

use strongroom_protocol::personal::broker::{self, Wanted};
use strongroom_protocol::personal::{Answer, MAX_VALUE_BYTES, Request};
use strongroom_protocol::{Check, Failure, wire};
use zeroize::Zeroizing;

use crate::services::Services;

/// Before a [`Request::Forget`], the caller's calls and sandboxes have ended, and its volumes here are closed.
pub(crate) async fn serve(services: &Arc<Services>, caller: &str, mut request: Request) -> Result<Answer, Failure> {
    let (deployment, lease) = (&services.deployment, &services.lease);
    let programs =
        deployment.reach_of(deployment.caller(caller)).into_iter().map(|tool| &deployment.tools[tool].program);
    let own = BTreeSet::from_iter(programs.flat_map(|program| lease.own_secrets_of(program)));
    match &mut request {
        Request::List if own.is_empty() => return Ok(Answer::Secrets(Default::default())),
        Request::List | Request::Forget => {}
        Request::Describe { secret } | Request::Unset { secret } => check_has(&own, secret)?,
        Request::Set { secret, value } => {
            *value = value.as_typed();
            check_has(&own, secret).and_then(|()| check_size(value.expose()))?;
        }
        Request::Login { secret, authorization } => {
            check_has(&own, secret).and_then(|()| check_size(&Zeroizing::new(wire::encode(authorization))))?;
        }
    }
    lease.check_held()?;
    match lease.personal.ask(caller, Wanted::Asked(request)).await? {
        broker::Answer::Told(Answer::Secrets(mut all)) => {
            all.retain(|name, _| own.contains(name.as_str()));
            Ok(Answer::Secrets(all))
        }
        broker::Answer::Told(answer) => Ok(answer),
        broker::Answer::Value(_) => Err(Failure::unavailable(Check::Broker, "the broker answered another question")),
    }
}

/// One answer whether the secret exists or not, so that callers learn nothing of each other's tools.
fn check_has(own: &BTreeSet<&str>, secret: &str) -> Result<(), Failure> {
    if own.contains(secret) {
        return Ok(());
    }
    let known = if own.is_empty() { "none".into() } else { format!("`{}`", Vec::from_iter(own.clone()).join("`, `")) };
    let secret = &secret[..secret.floor_char_boundary(64)];
    Err(Failure::usage(
        Check::CallerSecret,
        format!("this caller has no `per_caller` secret {secret:?}; it has {known}"),
    ))
}

fn check_size(value: &[u8]) -> Result<(), Failure> {
    if (1..=MAX_VALUE_BYTES).contains(&value.len()) {
        return Ok(());
    }
    Err(Failure::usage(
        Check::CallerSecret,
        format!("a value has 1 to {MAX_VALUE_BYTES} bytes, and this has {}", value.len()),
    ))
}
