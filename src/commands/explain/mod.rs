mod database;
pub(crate) mod grants;
mod unsent;

use std::fmt::Display;

use serde_json::json;
use strongroom_image::manifest::{Program, origin_of};
use strongroom_image::{Manifest, unknown_name};
use strongroom_local::note;
use strongroom_protocol::deployment::{Http, Origin, Upstream};
use strongroom_protocol::rules::{self, Denied, Granted};
use strongroom_protocol::{Check, Failure};
use url::Url;

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = r#"Examples:
  strongroom explain list_issues GET https://api.github.com/repos/acme/site/issues
  strongroom explain list_issues POST https://api.github.com/graphql --body '{"query": "{ viewer { login } }"}'
  strongroom explain items POST https://dynamodb.eu-west-1.amazonaws.com -H 'X-Amz-Target: DynamoDB_20120810.GetItem'
  strongroom explain report CONNECT postgres://agent_ro@db.internal/app

Exits with 0 if the request is allowed, at once or after approval, and with 3 if it is denied. Nothing is sent."#;

/// Show which rule allows or denies a request of a tool or an agent
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A tool, server or agent of the manifest
    tool: String,
    /// The HTTP method, as it would be sent, or CONNECT for a database
    method: String,
    /// The URL, as it would be sent
    url: String,
    /// A header of the request
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The request's body. Without a Content-Type it is JSON if it begins with { or [, and else a form
    #[arg(long, short = 'd', value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
}

fn header(line: &str) -> Result<(String, String), &'static str> {
    let (name, value) = line.split_once(':').ok_or("write a name, a colon and a value")?;
    let name: http::HeaderName = name.parse().map_err(|_| "that is not a header's name")?;
    Ok((name.to_string(), value.trim().into()))
}

pub(crate) fn run(args: Args, global: &Global) -> CommandResult {
    let Args { tool, method, url, .. } = &args;
    let manifest = Manifest::read(&global.manifest)?;
    let program = program_of(&manifest, tool)?;
    let malformed =
        |fault: String| Failure::usage(Check::Usage, format!("{fault}; write a URL such as https://host/path"));
    let parsed = Url::parse(url).map_err(|error| malformed(error.to_string()))?;
    let target = target_as_written(url).ok_or_else(|| malformed("the URL has no `://`".into()))?;
    if http::Method::from_bytes(method.as_bytes()).is_err() {
        return Err(Failure::usage(Check::Usage, format!("`{method}` is not an HTTP method")));
    }
    let is_database = database::is_scheme(parsed.scheme());
    if !is_database && !matches!(parsed.scheme(), "https" | "http") {
        return Ok(
            args.denied(Check::Scheme, "the gateway has no such scheme; for a WebSocket, write https:// or http://")
        );
    }
    let origin = match origin_of(&parsed) {
        Ok(origin) => origin,
        Err(fault) => return Ok(args.denied(Check::Host, fault)),
    };
    let upstreams = program.uses.iter().map(|name| (name.as_str(), &manifest.upstreams[name]));
    let explained = if !is_database {
        args.explain_request(upstreams, &origin, parsed.scheme() == "http", &target)
    } else if method == "CONNECT" {
        database::decide(upstreams, &origin, &parsed).map(|name| login_allowed(name, &manifest.upstreams[name]))
    } else {
        let message = "write CONNECT before a database's URL: the user's rights decide the rest";
        return Err(Failure::usage(Check::Usage, message));
    };
    if explained.is_err() && program.runs.agent().is_some() {
        note(format_args!(
            "`{tool}` is an agent. This is about its own requests; each of its tools has its own rules."
        ));
    }
    Ok(explained.unwrap_or_else(|reason| args.denied(reason.check(), reason)))
}

impl Args {
    fn denied(&self, check: Check, reason: impl Display) -> Outcome {
        let failure = Failure::refused(check, format!("{} {} is denied: {reason}", self.method, self.url));
        Outcome::text(format!("denied by `{check}`: {reason}"))
            .with_json(json!({ "decision": "deny" }))
            .with_failure(failure)
    }

    fn explain_request<'a>(
        &self,
        upstreams: impl Iterator<Item = (&'a str, &'a Upstream)> + Clone,
        origin: &Origin,
        is_plain: bool,
        target: &str,
    ) -> Result<Outcome, Denied> {
        let has_scheme = |upstream: &Upstream| upstream.service.http().is_some_and(|http| http.plain == is_plain);
        let mut of_this_host = upstreams.clone().filter(|(_, upstream)| upstream.origin.covers(&origin.host));
        let found = rules::upstream_for(upstreams, origin);
        let is_other_scheme = match &found {
            Ok((_, upstream)) => !has_scheme(upstream),
            Err(Denied::Host(_)) => is_plain,
            Err(_) => !of_this_host.any(|(_, upstream)| has_scheme(upstream)),
        };
        if is_other_scheme {
            return Ok(self.denied(Check::Scheme, "no upstream in this tool's `uses` has this host with this scheme"));
        }
        let (name, upstream) = found?;
        let http = upstream.service.http().ok_or_else(|| Denied::Host(origin.host.clone()))?;
        let Granted { rule, needs_approval } = self.decide(name, http, &origin.host, target)?;
        let (decision, verdict) =
            if needs_approval { ("ask", "allowed once the owner approves") } else { ("allow", "allowed") };
        let secrets = upstream.service.secrets();
        let mut json =
            json!({ "decision": decision, "upstream": name, "rule": rule.to_string(), "secret": secrets.first() });
        if secrets.len() > 1 {
            json["secrets"] = json!(secrets);
        }
        let mut text =
            format!("{verdict}: \"{rule}\" in `{decision}` of upstream `{name}`, with {}", credential(&secrets));
        let labels = upstream.all_labels();
        if !labels.is_empty() {
            text += &format!("\nits labels are {labels}");
            json["labels"] = json!(labels);
        }
        Ok(Outcome::text(text).with_json(json))
    }

    fn decide<'a>(&self, name: &str, http: &'a Http, host: &str, target: &str) -> Result<Granted<'a>, Denied> {
        let mut headers = Vec::from_iter(self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())));
        if let Some(body) = self.body.as_ref().filter(|_| headers.iter().all(|(name, _)| *name != "content-type")) {
            let is_json = body.trim_start().starts_with(['{', '[']);
            headers.push((
                "content-type",
                if is_json { b"application/json" } else { b"application/x-www-form-urlencoded" },
            ));
        }
        let request = rules::Request {
            host,
            aws_service: None,
            method: &self.method,
            target: &rules::without_credentials(target, &http.auth),
            headers: &headers,
            body: Some(self.body.as_deref().unwrap_or_default().as_bytes()),
        };
        let granted = rules::decide(name, http, request)?;
        rules::check_places(&http.auth, request.target, self.body.as_ref().map(|_| request.body_kind()), request.body)?;
        Ok(granted)
    }
}

fn credential(secrets: &[&str]) -> String {
    match secrets {
        [] => "no credential".into(),
        [only] => format!("secret `{only}`"),
        several => format!("secrets `{}`", several.join("`, `")),
    }
}

fn login_allowed(name: &str, upstream: &Upstream) -> Outcome {
    let secrets = upstream.service.secrets();
    Outcome::text(format!("allowed: the user and database of upstream `{name}`, with {}", credential(&secrets)))
        .with_json(json!({ "decision": "allow", "upstream": name, "secret": secrets.first() }))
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
