//! `strongroom sign-in`: OpenID Connect's authorization code flow, with PKCE and a nonce.

mod claims;
mod issuer;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_broker::rfc3339;
use strongroom_client::{Caller, Connection, FrontDoor};
use strongroom_image::{Manifest, unknown_name};
use strongroom_local::{files, note, visible_line};
use strongroom_protocol::deployment::{Upstream, person};
use strongroom_protocol::front_door::SignIn;
use strongroom_protocol::{Check, Failure, Secret, SigningKey, random};
use url::Url;

use self::issuer::{Provider, Way};
use super::login::open_browser;
use super::login::redirect::{Attempt, Issuer};
use crate::cli::Global;
use crate::destination::Pinning;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom sign-in --id-token me.jwt    # at the manifest's issuer
  strongroom sign-in --id-token me.jwt --connect acme.connection.json
  strongroom proxy assistant --id-token me.jwt";

const MAX_CLIENT_SECRET_BYTES: usize = 4096;

/// Sign in as a person in your browser, and save the ID token for --id-token
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where to write the token
    #[arg(long, value_name = "FILE")]
    id_token: PathBuf,
    /// The table under [callers], if several have `oidc`
    #[arg(long, value_name = "TABLE")]
    caller: Option<String>,
    /// Verify the enclave in this connection file, and use the issuer that it names
    #[arg(long, value_name = "FILE")]
    connect: Option<PathBuf>,
    /// A scope to ask for beside `openid`; some issuers give a claim only for a scope, such as `groups` or `email`
    #[arg(long, value_name = "SCOPE", value_delimiter = ' ')]
    scope: Vec<String>,
    /// The address on loopback that is registered with the issuer [default: http://127.0.0.1/callback, on any port]
    #[arg(long, value_name = "URL", value_parser = redirect_url)]
    redirect_url: Option<Url>,
    /// The client's secret, for an issuer that wants one even of a program like this
    #[arg(long, value_name = "FILE")]
    client_secret: Option<PathBuf>,
    /// Trust these PEM certificates for the issuer, in place of this machine's [default: the manifest's `ca`]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Connect here in place of the issuer's host [default: the manifest's `dial`]
    #[arg(long, value_name = "HOST:PORT")]
    dial: Option<String>,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
    /// How long to wait for the browser to come back
    #[arg(long, value_name = "TIME", default_value = "5m")]
    timeout: humantime::Duration,
    #[command(flatten)]
    pinning: Pinning,
}

fn redirect_url(text: &str) -> Result<Url, &'static str> {
    let is_local = |url: &Url| url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "localhost"));
    text.parse().ok().filter(is_local).ok_or("write a URL such as http://127.0.0.1:8250/callback")
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let (table, (SignIn { url, audience }, upstream)) = choose(args.issuers(global).await?, args.caller.as_deref())?;
    // Whatever can go wrong without the browser does so first.
    let client_secret = args.client_secret.as_deref().map(read_secret).transpose()?;
    check_replaceable(&args.id_token)?;
    files::keep_out_of_git(&args.id_token)?;
    let provider = Provider::find(&url, Way::to(&url, upstream, args.ca.as_deref(), args.dial.clone())?).await?;
    let issuer = Issuer { name: url.clone(), is_promised: provider.names_itself };
    let attempt = Attempt::begin(args.redirect_url.as_ref(), Some(issuer)).await?;

    let nonce = hex::encode(random::<32>());
    let scopes = ["openid"].into_iter().chain(args.scope.iter().map(String::as_str).filter(|scope| *scope != "openid"));
    let params = [("scope".into(), Vec::from_iter(scopes).join(" ")), ("nonce".into(), nonce.clone())];
    let page = attempt.url(provider.page.clone(), &audience, params.into());
    note(visible_line(format!("This signs you in at {url} for `{audience}`.").as_bytes()));
    note(format_args!("Visit this address in a browser on this machine:\n{page}"));
    if !args.no_browser {
        open_browser(&page);
    }
    let late = |_| Failure::unavailable(Check::Issuer, format!("the browser did not come back in {}", args.timeout));
    let granted = tokio::time::timeout(*args.timeout, attempt.finish()).await.map_err(late)?;
    let granted = granted.map_err(|failure| match failure.check {
        Check::Login => Failure { check: Check::Issuer, ..failure },
        _ => failure,
    })?;

    let token = provider.redeem(&audience, client_secret.as_ref(), &granted).await?;
    let claims = claims::check(&token, &url, &audience, &nonce)?;
    files::replace(&args.id_token, token.expose(), 0o600)?;
    let (caller, file) = (person(&table, &claims.sub), args.id_token.display().to_string());
    let expires = rfc3339((claims.exp * 1000.0) as u64);
    let text = visible_line(format!("signed in as `{caller}` until {expires}; the token is in {file}").as_bytes());
    Ok(Outcome::text(text)
        .with_json(json!({ "caller": caller, "issuer": url, "expires": expires, "id_token_file": file })))
}

impl Args {
    /// By their tables' names. The manifest also says how each is reached.
    async fn issuers(&self, global: &Global) -> Result<BTreeMap<String, (SignIn, Option<Upstream>)>, Failure> {
        let Some(path) = &self.connect else {
            if self.pinning.is_given() {
                return Err(Failure::usage(Check::Usage, "--reference checks an enclave; name one with --connect"));
            }
            let callers = Manifest::read(&global.manifest)?.callers.into_iter();
            let issuers = callers.filter_map(|(name, caller)| {
                let (issuer, upstream) = caller.oidc?;
                Some((name, (SignIn { url: issuer.url, audience: issuer.audience }, Some(upstream))))
            });
            return Ok(issuers.collect());
        };
        // The enclave is only checked, so this key never stands for anyone.
        let nobody = self.pinning.apply_to(Caller::with_key(SigningKey::generate()))?;
        let (_, issuers) =
            FrontDoor::new(files::read_versioned(path, Connection::VERSION)?, nobody).introduce().await?;
        Ok(issuers.into_iter().map(|(name, issuer)| (name, (issuer, None))).collect())
    }
}

fn choose<T>(mut issuers: BTreeMap<String, T>, wanted: Option<&str>) -> Result<(String, T), Failure> {
    let unclear = |message: String| Failure::usage(Check::Usage, visible_line(message.as_bytes()));
    let names = Vec::from_iter(issuers.keys().cloned());
    match (wanted, &names[..]) {
        (_, []) => Err(unclear("no table under [callers] has `oidc`, so nobody signs in; call with --key".into())),
        (Some(name), _) => {
            issuers.remove_entry(name).ok_or_else(|| unclear(unknown_name("`oidc` caller", name, names)))
        }
        (None, [_]) => Ok(issuers.pop_first().expect("there is one")),
        (None, _) => Err(unclear(format!("say which of `{}` you are with --caller", names.join("`, `")))),
    }
}

fn read_secret(path: &Path) -> Result<Secret, Failure> {
    let file = Secret::new(files::read(path, MAX_CLIENT_SECRET_BYTES)?);
    Ok(Secret::new(files::without_bom(file.expose()).trim_ascii().into()))
}

/// The file is replaced in one step, which would put a plain file in the place of a device or a pipe.
fn check_replaceable(path: &Path) -> Result<(), Failure> {
    match path.exists() && !path.is_file() {
        true => Err(Failure::usage(Check::Usage, format!("{} is not a file; give --id-token one", path.display()))),
        false => Ok(()),
    }
}
