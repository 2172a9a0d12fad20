//! What is held for one caller: who may give it, get it and delete it. An admitted enclave asks for its caller.
//! An owner can only delete.

mod errand;
mod forgetting;
mod giving;
mod lending;

use std::collections::BTreeMap;

use strongroom_protocol::Failure;
use strongroom_protocol::personal::broker::{Answer, Request, Wanted};
use strongroom_protocol::personal::{self, Request as Asked};

use self::errand::Errand;
pub(crate) use self::errand::place;
pub(crate) use self::forgetting::forget_for;
use crate::asker::Asker;
use crate::service::Service;

pub(crate) async fn answer(service: &Service, asker: Asker, request: &Request) -> Result<Answer, Failure> {
    let errand = Errand::begin(service, asker, &request.caller).await?;
    let done = |()| personal::Answer::Done;
    Ok(Answer::Told(match &request.what {
        Wanted::Value(secret) => return errand.lend(secret).await.map(Answer::Value),
        Wanted::Asked(Asked::List) => personal::Answer::Secrets(errand.list().await?),
        Wanted::Asked(Asked::Describe { secret }) => personal::Answer::Page(errand.describe(secret).await?),
        Wanted::Asked(Asked::Set { secret, value }) => errand.set(secret, value).await.map(done)?,
        Wanted::Asked(Asked::Login { secret, authorization }) => {
            personal::Answer::LoggedIn { ends: errand.log_in(secret, authorization).await? }
        }
        Wanted::Asked(Asked::Unset { secret }) => errand.unset(secret).await.map(done)?,
        Wanted::Asked(Asked::Forget) => errand.forget().await.map(done)?,
    }))
}

/// How many callers have a value that fits, for each `per_caller` secret of the newest push.
pub(crate) async fn counts(service: &Service, deployment: &str) -> BTreeMap<String, usize> {
    let grants = service.store.catalog.borrow().get(deployment).cloned().unwrap_or_default();
    let Some(build) = grants.newest_build() else { return BTreeMap::new() };
    let usage = place(service, build).await.map(|store| store.personal.borrow().usage(deployment)).unwrap_or_default();
    let count = |name: &String| {
        let table = grants.releases[0].minted.get(name).and_then(|source| source.login_key());
        usage.callers.get(&(name.clone(), table)).copied().unwrap_or(0)
    };
    build.per_caller.keys().map(|name| (name.clone(), count(name))).collect()
}
