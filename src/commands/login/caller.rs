//! `strongroom login` for a `per_caller` secret: a login, a value from standard input, or their removal.

use serde_json::json;
use strongroom_broker::minting::Given;
use strongroom_image::manifest::{LOCAL_CALLER, MintedSource};
use strongroom_project::owner::secrets;
use strongroom_project::project::{Project, Role};
use strongroom_project::stack::Running;
use strongroom_project::stack::minting::local_logins;
use strongroom_protocol::minting::Recipe;
use strongroom_protocol::personal::{Answer, MAX_VALUE_BYTES, Page, Request};
use strongroom_protocol::{Check, Failure, Secret};

use super::{Args, authorize, check_scopes, logged_in};
use crate::cli::Global;
use crate::commands::typed;
use crate::destination::Destination;
use crate::outcome::{CommandResult, Outcome};

pub(super) async fn run(args: &Args, global: &Global) -> CommandResult {
    if args.whom.is_given("broker") {
        let message =
            "a caller hands its own secret to an enclave, not to a broker; give --connect in place of --broker";
        return Err(Failure::usage(Check::Usage, message));
    }
    let project = args.whom.enclave.project(global)?;
    let is_local_caller = !args.whom.has_callers_flag() && !args.whom.is_given("key");
    let own = project.as_ref().filter(|_| is_local_caller);
    if let Some(project) = own
        && Running::find(project)?.is_none()
    {
        return without_stack(args, project).await;
    }
    let destination = args.whom.enclave.reach(project.as_ref()).await?;
    let done = async {
        let described = destination.connect().await?.personal(Request::Describe { secret: args.secret.clone() }).await;
        match (described, own) {
            // The running stack has left out the server that could not be locked without it.
            (Err(failure), Some(project)) if failure.check == Check::CallerSecret => without_stack(args, project).await,
            (Ok(Answer::Page(page)), _) => through(&destination, args, page).await,
            (Err(failure), _) if args.remove && failure.check == Check::Revoked => {
                through(&destination, args, None).await
            }
            (other, _) => Err(other.err().unwrap_or_else(unexpected)),
        }
    };
    let done = done.await;
    destination.close().await.and(done)
}

/// It connects anew, as a person may take minutes over a login.
async fn through(destination: &Destination, args: &Args, page: Option<Box<Page>>) -> CommandResult {
    let secret = args.secret.clone();
    let request = match &page {
        _ if args.remove => Request::Unset { secret },
        Some(page) => {
            check_scopes(args, &page.oauth)?;
            Request::Login {
                secret,
                authorization: authorize(args, &page.oauth, &page.page, page.scopes.clone()).await?.into(),
            }
        }
        None => Request::Set { value: read_value(&secret)?, secret },
    };
    let client = destination.connect().await?;
    let deployment = client.appraisal().ear_verifier_claims.name;
    match (client.personal(request).await?, page) {
        (Answer::LoggedIn { ends }, Some(page)) => Ok(logged_in(&deployment, &args.secret, &page.oauth, ends)),
        (Answer::Done, _) => Ok(kept(&deployment, args)),
        _ => Err(unexpected()),
    }
}

/// Straight into the store that local stacks share, as a server may need the value before it can be locked.
async fn without_stack(args: &Args, project: &Project) -> CommandResult {
    let (deployment, secret) = (&project.manifest.name, &args.secret);
    let (logins, caller) = (local_logins(), (LOCAL_CALLER, project.local_key(Role::Caller)?.public()));
    let given = match project.manifest.secrets[secret].minted() {
        _ if args.remove => Given::Nothing,
        Some(source @ MintedSource { recipe: Recipe::OAuth(oauth), login: Some(page), .. }) => {
            check_scopes(args, oauth)?;
            let minted = secrets::read_minted(secret, source).await?;
            let authorization =
                authorize(args, oauth, page, logins.scopes_of(deployment, caller.1, secret).await?).await?;
            let ends = logins.give(deployment, caller, secret, Given::Login(minted.into(), &authorization)).await?.ends;
            return Ok(logged_in(deployment, secret, oauth, ends));
        }
        _ => Given::Value(read_value(secret)?),
    };
    logins.give(deployment, caller, secret, given).await.map(|_| kept(deployment, args))
}

fn kept(deployment: &str, Args { secret, remove, .. }: &Args) -> Outcome {
    let text =
        format!("{} your value of secret `{secret}` of `{deployment}`", if *remove { "deleted" } else { "stored" });
    Outcome::text(text).with_json(json!({ "deployment": deployment, "secret": secret, "stored": !remove }))
}

fn unexpected() -> Failure {
    Failure::unavailable(Check::Connection, "the enclave answered another question")
}

/// All of standard input, or from a terminal one line, which is not shown.
fn read_value(secret: &str) -> Result<Secret, Failure> {
    typed::read(secret, MAX_VALUE_BYTES)?.filter(|value| !value.expose().is_empty()).ok_or_else(|| {
        let message = format!("secret `{secret}` takes a value of 1 to {MAX_VALUE_BYTES} bytes on standard input");
        Failure::usage(Check::CallerSecret, message)
    })
}
