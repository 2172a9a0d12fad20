//! `strongroom login`: OAuth's authorization code flow with PKCE, as RFC 8252 has it for programs like this one.

mod redirect;

use std::io::IsTerminal;
use std::process::Stdio;

use serde_json::json;
use strongroom_client::owner::{LoggedIn, Login};
use strongroom_image::Manifest;
use strongroom_image::manifest::{LoginPage, MintedSource, SecretSource};
use strongroom_local::note;
use strongroom_project::owner::secrets;
use strongroom_project::stack::minting::local_logins;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::minting::{Authorization, OAuth, Recipe};
use strongroom_protocol::{Check, Failure};
use url::Url;

use self::redirect::Attempt;
use crate::broker_options::BrokerOptions;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom login crm    # for `call`, `up` and `mcp` on this machine
  strongroom login crm --broker broker.internal:7441 --key keys/owner.key    # after a push";

/// Log in to an OAuth provider in your browser, and have the broker keep the grant for a secret
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// One under [secrets] whose `oauth` has an `authorize_url`
    secret: String,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
    /// How long to wait for the browser to come back
    #[arg(long, value_name = "TIME", default_value = "5m")]
    timeout: humantime::Duration,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let manifest = Manifest::read(&global.manifest)?;
    let (deployment, secret) = (&manifest.name, &args.secret);
    let (source, oauth, page) = declared(&manifest, secret)?;
    // Whatever can go wrong without the browser does so first.
    let LoggedIn { ends } = if args.broker.is_local() {
        let minted = secrets::read_minted(secret, source).await?;
        local_logins().login(deployment, secret, minted, &authorize(&args, oauth, page).await?).await?
    } else {
        check_pushed(&args, deployment, global).await?;
        let authorization = authorize(&args, oauth, page).await?;
        let (deployment, secret, recipe) = (deployment.clone(), secret.clone(), source.recipe.clone());
        args.broker.connect(global).await?.login(Login { deployment, secret, recipe, authorization }).await?
    };
    if let Some(time) = &ends {
        let remedy = "most providers give one for the scope `offline_access`";
        note(format_args!("warning: no refresh token came, so this login ends at {time}; {remedy}"));
    }
    let json = json!({ "deployment": deployment, "secret": secret, "ends": ends });
    Ok(Outcome::text(format!("logged in for secret `{secret}` of `{deployment}`")).with_json(json))
}

fn declared<'a>(manifest: &'a Manifest, name: &str) -> Result<(&'a MintedSource, &'a OAuth, &'a LoginPage), Failure> {
    if let Some(SecretSource::Minted(source)) = manifest.secrets.get(name)
        && let MintedSource { recipe: Recipe::OAuth(oauth), login: Some(page), .. } = &**source
    {
        return Ok((source, oauth, page));
    }
    Err(Failure::usage(
        Check::Login,
        format!("the manifest has no secret `{name}` whose `oauth` has an `authorize_url`"),
    ))
}

async fn check_pushed(args: &Args, deployment: &str, global: &Global) -> Result<(), Failure> {
    let (status, secret) = (args.broker.connect(global).await?.status(deployment).await?, &args.secret);
    if !status.minted.contains_key(secret) {
        return Err(Failure::usage(Check::Login, format!("the broker does not mint secret `{secret}`; push first")));
    }
    if status.revoked.contains(&Subject::Secret(secret.clone())) {
        note(format_args!(
            "warning: secret `{secret}` stays revoked; after this, `strongroom revoke --undo` lifts that"
        ));
    }
    Ok(())
}

async fn authorize(args: &Args, oauth: &OAuth, page: &LoginPage) -> Result<Authorization, Failure> {
    let attempt = Attempt::begin(page).await?;
    let url = attempt.url(oauth, page);
    note(format_args!("To log in, visit this address in a browser on this machine:\n{url}"));
    if !args.no_browser {
        open_browser(&url);
    }
    let late = || Failure::unavailable(Check::Login, format!("the browser did not come back in {}", args.timeout));
    tokio::time::timeout(*args.timeout, attempt.finish()).await.map_err(|_| late())?
}

/// The address has been printed, so it does not matter if this fails.
fn open_browser(url: &Url) {
    let chosen = std::env::var_os("BROWSER").filter(|program| !program.is_empty());
    if let Some(program) = chosen.or_else(|| std::io::stderr().is_terminal().then(|| "xdg-open".into())) {
        let mut command = tokio::process::Command::new(program);
        let _ = command.arg(url.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}
