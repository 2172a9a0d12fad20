use serde_json::json;
use strongroom_image::manifest::{Program, origin_of};
use strongroom_image::{Manifest, unknown_name};
use strongroom_protocol::rules::{Login, decide_among, decide_login};
use strongroom_protocol::{Check, Failure};
use url::Url;

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Example:
  strongroom explain list_issues GET https://api.github.com/repos/acme/site/issues
  strongroom explain report CONNECT postgres://agent_ro@db.internal/app

Exits with 0 if the request is allowed, at once or after approval, and with 3 if it is denied. Nothing is sent.";

/// Show which rule allows or denies a tool's request
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A tool or server of the manifest
    tool: String,
    /// The HTTP method, as it would be sent, or CONNECT for PostgreSQL
    method: String,
    /// The URL, as it would be sent
    url: String,
}

pub(crate) fn run(Args { tool, method, url }: Args, global: &Global) -> CommandResult {
    let manifest = Manifest::read(&global.manifest)?;
    let program = program_of(&manifest, &tool)?;
    let malformed =
        |fault: String| Failure::usage(Check::Usage, format!("{fault}; write a URL such as https://host/path"));
    let parsed = Url::parse(&url).map_err(|error| malformed(error.to_string()))?;
    let target = target_as_written(&url).ok_or_else(|| malformed("the URL has no `://`".into()))?;
    if http::Method::from_bytes(method.as_bytes()).is_err() {
        return Err(Failure::usage(Check::Usage, format!("`{method}` is not an HTTP method")));
    }
    let denied = |check, reason: &dyn std::fmt::Display| {
        let failure = Failure::refused(check, format!("{method} {url} is denied: {reason}"));
        Outcome::text(format!("denied by `{check}`: {reason}"))
            .with_json(json!({ "decision": "deny" }))
            .with_failure(failure)
    };
    let is_postgres = matches!(parsed.scheme(), "postgres" | "postgresql");
    if parsed.scheme() != "https" && !is_postgres {
        return Ok(denied(Check::Scheme, &"the gateway passes only HTTPS and PostgreSQL"));
    }
    let origin = match origin_of(&parsed) {
        Ok(origin) => origin,
        Err(fault) => return Ok(denied(Check::Host, &fault)),
    };
    let upstreams = program.uses.iter().map(|name| (name.as_str(), &manifest.upstreams[name]));
    if is_postgres {
        if method != "CONNECT" {
            return Err(Failure::usage(
                Check::Usage,
                "write CONNECT before a PostgreSQL URL: the role's rights decide the rest",
            ));
        }
        return Ok(match decide_login(upstreams, &origin, &login_of(&parsed)) {
            Ok(upstream) => login_allowed(upstream, manifest.upstreams[upstream].secret()),
            Err(reason) => denied(reason.check(), &reason),
        });
    }
    let granted = match decide_among(upstreams, &origin, &method, &target) {
        Ok(granted) => granted,
        Err(reason) => return Ok(denied(reason.check(), &reason)),
    };
    let (upstream, rule, secret) = (granted.upstream, granted.rule, manifest.upstreams[granted.upstream].secret());
    let (decision, verdict) =
        if granted.needs_approval { ("ask", "allowed once the owner approves") } else { ("allow", "allowed") };
    let credential = credential(secret);
    Ok(Outcome::text(format!("{verdict}: \"{rule}\" in `{decision}` of upstream `{upstream}`, with {credential}"))
        .with_json(json!({ "decision": decision, "upstream": upstream, "rule": rule, "secret": secret })))
}

fn credential(secret: Option<&str>) -> String {
    secret.map_or("no credential".into(), |secret| format!("secret `{secret}`"))
}

/// Reads the URL as libpq does: its query overrides its user and database.
fn login_of(url: &Url) -> Login {
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let written = [("user", url.username()), ("database", url.path().trim_start_matches('/'))];
    let written = written.map(|(name, value)| (name.to_owned(), decoded(value)));
    let query = url.query_pairs().map(|(name, value)| (name.replace("dbname", "database"), value.into_owned()));
    Login::from_parameters(written.into_iter().chain(query))
}

fn login_allowed(upstream: &str, secret: Option<&str>) -> Outcome {
    let credential = credential(secret);
    Outcome::text(format!("allowed: the user and database of upstream `{upstream}`, with {credential}"))
        .with_json(json!({ "decision": "allow", "upstream": upstream, "secret": secret }))
}

/// All of a server's tools share its grants.
fn program_of<'a>(manifest: &'a Manifest, tool: &str) -> Result<&'a Program, Failure> {
    let name = tool.split_once("__").map_or(tool, |(server, _)| server);
    let unknown = || Failure::usage(Check::Tool, unknown_name("tool", name, manifest.programs.keys()));
    manifest.programs.get(name).ok_or_else(unknown)
}

/// A URL parser would tidy away the dot segments and backslashes that the gateway refuses.
fn target_as_written(url: &str) -> Option<String> {
    let (_, rest) = url.split('#').next()?.split_once("://")?;
    let target = rest.find(['/', '?', '\\']).map_or("", |start| &rest[start..]);
    Some(if target.starts_with('/') { target.into() } else { format!("/{target}") })
}
