use std::fs::File;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use serde_json::json;
use strongroom_image::services::{self, Choices, DeclaredSecret, DeclaredUpstream, Service, Setting};
use strongroom_image::{Manifest, manifest};
use strongroom_local::files;
use strongroom_protocol::{Check, Failure};

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom add                    # lists the services
  strongroom add github --write
  strongroom add gitlab --url https://git.acme.example
  strongroom add aws-dynamodb --region eu-west-1";

/// Add a known service's secret and upstream to the manifest
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Without one, the services are listed
    service: Option<String>,
    /// Also add its usual writes under `ask`, and allow running its models
    #[arg(long, requires = "service")]
    write: bool,
    /// Where it is, if it is self-hosted or you have a host of your own there
    #[arg(long, requires = "service")]
    url: Option<String>,
    /// The name of the secret and the upstream [default: the service's]
    #[arg(long, requires = "service")]
    name: Option<String>,
    /// The region, for AWS
    #[arg(long, requires = "service")]
    region: Option<String>,
    /// Your organisation or application, where the service's URLs name it
    #[arg(long, requires = "service")]
    tenant: Option<String>,
    /// The user, for basic authentication
    #[arg(long, requires = "service")]
    user: Option<String>,
    /// Your OAuth client's id
    #[arg(long, value_name = "ID", requires = "service")]
    client_id: Option<String>,
}

pub(crate) fn run(args: Args, global: &Global) -> CommandResult {
    let Some(service) = args.service else { return Ok(list()) };
    let service = services::find(&service)?;
    let settings = [
        (Setting::Region, args.region),
        (Setting::Tenant, args.tenant),
        (Setting::User, args.user),
        (Setting::ClientId, args.client_id),
    ];
    let choices = Choices {
        name: args.name.unwrap_or_else(|| service.name.clone()),
        write: args.write,
        url: args.url,
        settings: settings.into_iter().filter_map(|(setting, value)| Some((setting, value?))).collect(),
        ..Choices::default()
    };
    let (secrets, upstreams) = (service.secrets(&choices)?, service.upstreams(&choices)?);
    append(&global.manifest, &secrets, &upstreams)?;
    Ok(added(&global.manifest, service, &choices, &secrets, &upstreams))
}

fn list() -> Outcome {
    let (mut lines, mut listed) = (Vec::new(), Vec::new());
    for service in services::all() {
        let url = service.url.is_none().then_some("url");
        let options = url.into_iter().chain(service.needs(url.is_some()).into_iter().map(Setting::option));
        let needs = Vec::from_iter(options.map(|option| format!("--{option}")));
        lines.push(format!("{:24}{:40}{}", service.name, service.title, needs.join(" ")).trim_end().to_owned());
        listed.push(json!({
            "name": service.name,
            "title": service.title,
            "aliases": service.aliases,
            "url": service.url,
            "needs": needs,
            "auth": service.forms(),
            "variables": service.variables,
            "source": service.source,
        }));
    }
    Outcome::text(lines.join("\n")).with_json(json!({ "services": listed }))
}

/// Changes the file in one step, and only to a manifest that can be read.
fn append(path: &Path, secrets: &[DeclaredSecret], upstreams: &[DeclaredUpstream]) -> Result<(), Failure> {
    // For its errors, which say what to do where there is no manifest.
    Manifest::read(path)?;
    // A link stays a link.
    let real = path.canonicalize().map_err(|error| files::unreadable(path, error))?;
    // Two commands at once would each write back the file without the other's tables.
    let folder = File::open(files::folder_of(&real)).map_err(|error| files::unwritable(path, error))?;
    folder.lock().map_err(|error| files::unwritable(path, error))?;

    let before = files::read(&real, manifest::MAX_BYTES as usize)?;
    refuse_taken_names(&Manifest::parse(path, &before)?, secrets, upstreams)?;
    let tables = secrets.iter().map(|secret| &secret.table).chain(upstreams.iter().map(|upstream| &upstream.table));
    let after = followed_by(&before, &String::from_iter(tables.map(String::as_str)));
    let unchanged = |cause: &dyn std::fmt::Display| {
        Failure::usage(Check::Manifest, format!("nothing was added, as the manifest would not be valid: {cause}"))
    };
    if after.len() as u64 > manifest::MAX_BYTES {
        return Err(unchanged(&format!("it would pass the limit of {} bytes", manifest::MAX_BYTES)));
    }
    Manifest::parse(path, &after).map_err(|failure| match has_inline_section(&before) {
        true => unchanged(&"TOML cannot add to a table in braces; write [secrets] and [upstreams] as headings"),
        false => unchanged(&failure),
    })?;
    replace(&real, &after).map_err(|error| files::unwritable(path, error))
}

fn refuse_taken_names(
    manifest: &Manifest,
    secrets: &[DeclaredSecret],
    upstreams: &[DeclaredUpstream],
) -> Result<(), Failure> {
    let secret = secrets.iter().map(|secret| &secret.name).find(|name| manifest.secrets.contains_key(*name));
    let upstream = upstreams.iter().map(|upstream| &upstream.name).find(|name| manifest.upstreams.contains_key(*name));
    let taken = secret.map(|name| format!("secrets.{name}")).or(upstream.map(|name| format!("upstreams.{name}")));
    taken.map_or(Ok(()), |table| {
        let remedy = "remove it first, or choose another name with --name";
        Err(Failure::usage(Check::Exists, format!("{} has [{table}] already; {remedy}", manifest.path.display())))
    })
}

/// The new lines end as the file's first line does.
fn followed_by(before: &[u8], tables: &str) -> Vec<u8> {
    let first_line = before.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    let line_end = if first_line.ends_with(b"\r\n") { "\r\n" } else { "\n" };
    let last_line_end = if before.ends_with(b"\n") { "" } else { line_end };
    [before, last_line_end.as_bytes(), tables.replace('\n', line_end).as_bytes()].concat()
}

fn has_inline_section(manifest: &[u8]) -> bool {
    let text = String::from_utf8_lossy(manifest).replace([' ', '\t'], "");
    let mut top_level = text.lines().take_while(|line| !line.starts_with('['));
    top_level.any(|line| line.starts_with("secrets={") || line.starts_with("upstreams={"))
}

/// Keeps the file's permissions, and its owner where that is allowed.
fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let old = path.metadata()?;
    if old.permissions().readonly() {
        return Err(std::io::Error::other("it is read-only"));
    }
    let new = files::staged(path, bytes, 0o600)?;
    let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
    new.as_file().set_permissions(old.permissions())?;
    new.persist(path)?;
    Ok(())
}

fn added(
    path: &Path,
    service: &Service,
    choices: &Choices,
    secrets: &[DeclaredSecret],
    upstreams: &[DeclaredUpstream],
) -> Outcome {
    let uses = Vec::from_iter(upstreams.iter().map(|upstream| upstream.name.as_str()));
    let urls = Vec::from_iter(upstreams.iter().map(|upstream| upstream.url.as_str()));
    let variables = Vec::from_iter(secrets.iter().map(|secret| secret.variable.as_str()));
    let mut notes = Vec::from_iter(service.note.clone());
    if service.runs_work() && !choices.write {
        notes.push("Running a model or a job is no read. `add --write` allows it.".into());
    }

    let mut lines = vec![format!("added {} to {}, at {}", choices.name, path.display(), urls.join(", "))];
    lines.extend(notes.iter().map(|note| format!("  {note}")));
    lines.push(format!("next: give it to a tool or server with\n  uses = {uses:?}"));
    // A client would try to parse a placeholder for a key, and needs none.
    for DeclaredSecret { name, variable, .. } in secrets.iter().filter(|_| service.forms() != ["certificate"]) {
        lines.push(format!("  env.{variable} = {{ placeholder = \"{name}\" }}"));
    }
    if !variables.is_empty() {
        lines.push(format!("and set {} where Strongroom runs", variables.join(", ")));
    }
    if service.needs_login() {
        lines.push(format!("then run `strongroom login {}`", choices.name));
    }
    Outcome::text(lines.join("\n")).with_json(json!({
        "service": service.name,
        "files": [path.display().to_string()],
        "secrets": Vec::from_iter(secrets.iter().map(|secret| &secret.name)),
        "upstreams": uses,
        "variables": variables,
        "notes": notes,
    }))
}
