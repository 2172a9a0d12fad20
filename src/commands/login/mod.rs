//! `strongroom login`: OAuth's authorization code flow with PKCE, as RFC 8252 has it for programs like this one.

mod caller;
pub(crate) mod redirect;
mod whom;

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
use self::whom::Whom;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom login crm    # for `call`, `up` and `mcp` on this machine
  strongroom login crm --broker broker.internal:7441 --key keys/owner.key    # after a push
  strongroom login calendar --connect acme.connection.json --key keys/agent.key    # as a caller
  strongroom login notes < token.txt    # a `per_caller` secret without `oauth`";

/// Log in for a secret in your browser, or give your own value of a `per_caller` secret
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// One under [secrets] whose `oauth` has a `resource` or an `authorize_url`, or that is `per_caller`
    secret: String,
    /// Delete your value or login of a `per_caller` secret
    #[arg(long, conflicts_with_all = ["scope", "no_browser"])]
    remove: bool,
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
    whom: Whom,
}

fn scope(text: &str) -> Result<String, &'static str> {
    is_scope(text).then(|| text.into()).ok_or("a scope has up to 256 printable ASCII characters, and no `\"` or `\\`")
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    if args.whom.is_given("connect") {
        return caller::run(&args, global).await;
    }
    let manifest = Manifest::read(&global.manifest)?;
    let (deployment, secret) = (&manifest.name, &args.secret);
    if manifest.per_caller_secrets().contains(secret) {
        return caller::run(&args, global).await;
    }
    let (source, oauth, page) = declared(&manifest, secret)?;
    if args.remove || args.whom.has_callers_flag() {
        let message = format!("secret `{secret}` is not `per_caller`, so its login is the owner's, for all callers");
        return Err(Failure::usage(Check::Usage, message));
    }
    check_scopes(&args, oauth)?;
    // Whatever can go wrong without the browser does so first.
    let LoggedIn { ends } = if args.whom.broker.is_local() {
        let (logins, minted) = (local_logins(), secrets::read_minted(secret, source).await?);
        let earlier = logins.scopes(deployment, secret, minted.clone()).await?;
        logins.login(deployment, secret, minted, &authorize(&args, oauth, page, earlier).await?).await?
    } else {
        let earlier = check_pushed(&args, deployment, global).await?;
        let authorization = authorize(&args, oauth, page, earlier).await?;
        let (deployment, secret, recipe) = (deployment.clone(), secret.clone(), source.recipe.clone());
        args.whom.broker.connect(global).await?.login(Login { deployment, secret, recipe, authorization }).await?
    };
    Ok(logged_in(deployment, secret, oauth, ends))
}

fn check_scopes(Args { secret, scope, .. }: &Args, oauth: &OAuth) -> Result<(), Failure> {
    if let Some(scope) = scope.iter().find(|scope| !oauth.scopes.contains(scope))
        && !(oauth.grant.is_discovered() && oauth.scopes.is_empty())
    {
        let message = format!("the manifest says what secret `{secret}` may ask for; add `{scope}` to its `scopes`");
        return Err(Failure::usage(Check::Login, message));
    }
    Ok(())
}

fn logged_in(deployment: &str, secret: &str, oauth: &OAuth, ends: Option<String>) -> Outcome {
    if let Some(time) = &ends {
        let remedy = match oauth.grant.is_discovered() && oauth.scopes.is_empty() {
            true => "log in again then",
            false => "most providers give one for the scope `offline_access`",
        };
        note(format_args!("warning: no refresh token came, so this login ends at {time}; {remedy}"));
    }
    let json = json!({ "deployment": deployment, "secret": secret, "ends": ends });
    Outcome::text(format!("logged in for secret `{secret}` of `{deployment}`")).with_json(json)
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
    let (mut status, secret) = (args.whom.broker.connect(global).await?.status(deployment).await?, &args.secret);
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
    // A caller has these from a deployment's broker.
    let is_loopback = |url: &Url| url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "localhost"));
    let redirect_url = address(page.redirect_url.as_ref(), is_loopback)?;
    if let Some(url) = address(page.url.as_ref(), |url| url.scheme() == "https")? {
        let issuer = page.issuer.clone().map(|name| Issuer { name, is_promised: true });
        let attempt = Attempt::begin(redirect_url.as_ref(), issuer).await?;
        return visit(args, attempt.url(url, &oauth.client_id, params(&oauth.scopes)), attempt).await;
    }
    let reach = LocalLogins::reach();
    let provider = Provider::find(oauth, &reach).await.map_err(as_login)?;
    let url = provider.login_page(oauth, &reach).await?;
    // A plain login starts afresh, so that scopes can also be given up.
    let more = if args.scope.is_empty() { Vec::new() } else { [earlier, args.scope.clone()].concat() };
    let issuer = Issuer { name: provider.issuer().into(), is_promised: provider.names_itself() };
    let attempt = Attempt::begin(redirect_url.as_ref(), Some(issuer)).await?;
    let scopes = provider.scopes_for_login(oauth, &more);
    let binding = provider.choose_client(oauth, scopes, &attempt.redirect_url, &reach).await.map_err(as_login)?;
    let mut params = params(&binding.scopes);
    params.insert("resource".into(), binding.resource.clone());
    let client_id = binding.registration.as_ref().map_or(&oauth.client_id, |registered| &registered.client_id);
    note(format_args!("The provider of {} is {}.", binding.resource, binding.issuer));
    let authorization = visit(args, attempt.url(url, client_id, params), attempt).await?;
    Ok(Authorization { binding: Some(binding), ..authorization })
}

fn address(text: Option<&String>, suits: impl Fn(&Url) -> bool) -> Result<Option<Url>, Failure> {
    let unfit = |text| Failure::refused(Check::Login, format!("a browser cannot be sent to {text:?} to log in"));
    text.map(|text| text.parse().ok().filter(suits).ok_or_else(|| unfit(text))).transpose()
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
pub(crate) fn open_browser(url: &Url) {
    let chosen = std::env::var_os("BROWSER").filter(|program| !program.is_empty());
    if let Some(program) = chosen.or_else(|| std::io::stderr().is_terminal().then(|| "xdg-open".into())) {
        let mut command = tokio::process::Command::new(program);
        let _ = command.arg(url.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}
