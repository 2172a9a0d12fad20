//! `strongroom login`: OAuth's authorization code flow with PKCE, as RFC 8252 has it for programs like this one.

mod redirect;

use std::io::IsTerminal;
use std::process::Stdio;

use serde_json::json;
use strongroom_broker::minting::{LocalLogins, Provider};
use strongroom_client::owner::{LoggedIn, Login};
use strongroom_image::Manifest;
use strongroom_image::manifest::{LoginPage, MintedSource, SecretSource};
use strongroom_local::note;
use strongroom_project::owner::secrets;
use strongroom_project::stack::minting::local_logins;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::minting::{Authorization, OAuth, Recipe, is_scope};
use strongroom_protocol::{Check, Failure};
use url::Url;

use self::redirect::{Attempt, Issuer};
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
    /// One under [secrets] whose `oauth` has a `resource` or an `authorize_url`
    secret: String,
    /// With `resource`: a scope to ask for, beside those that the resource names and those of the last login
    #[arg(long, value_name = "SCOPE", value_delimiter = ' ', value_parser = scope)]
    scope: Vec<String>,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
    /// How long to wait for the browser to come back
    #[arg(long, value_name = "TIME", default_value = "5m")]
    timeout: humantime::Duration,
    #[command(flatten)]
    broker: BrokerOptions,
}

fn scope(text: &str) -> Result<String, &'static str> {
    is_scope(text).then(|| text.into()).ok_or("a scope has up to 256 printable ASCII characters, and no `\"` or `\\`")
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let manifest = Manifest::read(&global.manifest)?;
    let (deployment, secret) = (&manifest.name, &args.secret);
    let (source, oauth, page) = declared(&manifest, secret)?;
    if let Some(scope) = args.scope.iter().find(|scope| !oauth.scopes.contains(scope))
        && !(oauth.grant.is_discovered() && oauth.scopes.is_empty())
    {
        let message = format!("the manifest says what secret `{secret}` may ask for; add `{scope}` to its `scopes`");
        return Err(Failure::usage(Check::Login, message));
    }
    // Whatever can go wrong without the browser does so first.
    let LoggedIn { ends } = if args.broker.is_local() {
        let (logins, minted) = (local_logins(), secrets::read_minted(secret, source).await?);
        let earlier = logins.scopes(deployment, secret, minted.clone()).await?;
        logins.login(deployment, secret, minted, &authorize(&args, oauth, page, earlier).await?).await?
    } else {
        let earlier = check_pushed(&args, deployment, global).await?;
        let authorization = authorize(&args, oauth, page, earlier).await?;
        let (deployment, secret, recipe) = (deployment.clone(), secret.clone(), source.recipe.clone());
        args.broker.connect(global).await?.login(Login { deployment, secret, recipe, authorization }).await?
    };
    if let Some(time) = &ends {
        let remedy = match oauth.grant.is_discovered() && oauth.scopes.is_empty() {
            true => "log in again then",
            false => "most providers give one for the scope `offline_access`",
        };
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
        format!(
            "the manifest has no secret `{name}` whose `oauth` has a `resource` or an `authorize_url` to log in with"
        ),
    ))
}

/// Returns the scopes of the last login.
async fn check_pushed(args: &Args, deployment: &str, global: &Global) -> Result<Vec<String>, Failure> {
    let (mut status, secret) = (args.broker.connect(global).await?.status(deployment).await?, &args.secret);
    let Some(minted) = status.minted.remove(secret) else {
        return Err(Failure::usage(Check::Login, format!("the broker does not mint secret `{secret}`; push first")));
    };
    if status.revoked.contains(&Subject::Secret(secret.clone())) {
        note(format_args!(
            "warning: secret `{secret}` stays revoked; after this, `strongroom revoke --undo` lifts that"
        ));
    }
    Ok(minted.scopes)
}

async fn authorize(
    args: &Args,
    oauth: &OAuth,
    page: &LoginPage,
    earlier: Vec<String>,
) -> Result<Authorization, Failure> {
    let params = |scopes: &[String]| {
        let mut params = oauth.params.clone();
        params.extend(page.params.clone());
        params.extend((!scopes.is_empty()).then(|| ("scope".into(), scopes.join(" "))));
        params
    };
    if let Some(url) = &page.url {
        let issuer = page.issuer.clone().map(|name| Issuer { name, is_promised: true });
        let attempt = Attempt::begin(page.redirect_url.as_ref(), issuer).await?;
        return visit(args, attempt.url(url.clone(), &oauth.client_id, params(&oauth.scopes)), attempt).await;
    }
    let reach = LocalLogins::reach();
    let provider = Provider::find(oauth, &reach).await.map_err(as_login)?;
    let url = provider.login_page(oauth, &reach).await?;
    // A plain login starts afresh, so that scopes can also be given up.
    let more = if args.scope.is_empty() { Vec::new() } else { [earlier, args.scope.clone()].concat() };
    let issuer = Issuer { name: provider.issuer().into(), is_promised: provider.names_itself() };
    let attempt = Attempt::begin(page.redirect_url.as_ref(), Some(issuer)).await?;
    let scopes = provider.scopes_for_login(oauth, &more);
    let binding = provider.choose_client(oauth, scopes, &attempt.redirect_url, &reach).await.map_err(as_login)?;
    let mut params = params(&binding.scopes);
    params.insert("resource".into(), binding.resource.clone());
    let client_id = binding.registration.as_ref().map_or(&oauth.client_id, |registered| &registered.client_id);
    note(format_args!("The provider of {} is {}.", binding.resource, binding.issuer));
    let authorization = visit(args, attempt.url(url, client_id, params), attempt).await?;
    Ok(Authorization { binding: Some(binding), ..authorization })
}

fn as_login(failure: Failure) -> Failure {
    if failure.check == Check::Mint { Failure { check: Check::Login, ..failure } } else { failure }
}

async fn visit(args: &Args, url: Url, attempt: Attempt) -> Result<Authorization, Failure> {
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
