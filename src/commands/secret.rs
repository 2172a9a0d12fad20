//! `secret set`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::FileType;
use serde_json::json;
use strongroom_client::owner::{NewValue, SecretSet, SetSecret};
use strongroom_image::Manifest;
use strongroom_image::manifest::SecretSource;
use strongroom_local::note;
use strongroom_project::owner::secrets;
use strongroom_project::project::Project;
use strongroom_project::stack::Running;
use strongroom_protocol::minting::Lasting;
use strongroom_protocol::{Check, Failure, Secret};

use super::{changes, typed};
use crate::broker_options::{self, BrokerOptions};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom secret set github                                   # from where the manifest says
  strongroom secret set github --deployment acme < token.txt     # needs no manifest
  strongroom secret set crm --part client_secret --stdin         # a minted secret's credential, typed unseen";
/// After this, whoever waits is told what for.
const QUIET_WAIT: Duration = Duration::from_secs(3);

/// Change a secret's value, with no build
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Give a secret a new value: what is piped in, or else what its source in the manifest has
    #[command(after_help = EXAMPLES)]
    Set(Set),
}

#[derive(clap::Args)]
struct Set {
    name: String,
    /// Read standard input even if it is a terminal, and never the source
    #[arg(long)]
    stdin: bool,
    /// Read the source, and never standard input
    #[arg(long, conflicts_with = "stdin")]
    from_source: bool,
    /// One lasting credential of a minted secret [default: all that the manifest names]
    #[arg(long)]
    part: Option<Part>,
    /// No push has this secret yet. Not needed if the manifest has it
    #[arg(long)]
    new: bool,
    /// Accept a value that an earlier `secret set` replaced
    #[arg(long)]
    give_back: bool,
    /// The deployment that it belongs to [default: the manifest's]
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Part {
    ClientSecret,
    RefreshToken,
    Key,
}

impl From<Part> for Lasting {
    fn from(part: Part) -> Self {
        match part {
            Part::ClientSecret => Self::ClientSecret,
            Part::RefreshToken => Self::RefreshToken,
            Part::Key => Self::Key,
        }
    }
}

pub(crate) async fn run(Args { command: Command::Set(set) }: Args, global: &Global) -> CommandResult {
    let target = set.broker.target(global)?;
    let deployment =
        broker_options::one_deployment(set.deployment.clone(), global, &mut target.connect().await?).await?;
    // A manifest that is broken, or another deployment's, must not stand in the way of a value that is piped in.
    let manifest = global.manifest.exists().then(|| Manifest::read(&global.manifest));
    let (manifest, unread) = manifest.transpose().map_or_else(|failure| (None, Some(failure)), |read| (read, None));
    let manifest = manifest.filter(|manifest| manifest.name == deployment);
    let source = manifest.as_ref().and_then(|manifest| manifest.secrets.get(&set.name));
    let (value, origin) = new_value(&set, source, unread).await?;

    let Set { name, new, give_back, broker, .. } = set;
    let (values, may_be_new) = (secrets::of_new(&name, &value), new || source.is_some());
    let request = SetSecret { deployment: deployment.clone(), name: name.clone(), value, may_be_new, give_back };
    // Connected again, as typing can take longer than a broker keeps an idle connection.
    let done = target.connect().await?.set_secret(request).await?;
    if broker.is_local() {
        Running::tell_of_rotation(&Project::open(&global.manifest)?.state, values).await?;
    }
    changes::warn(done.restored, &BTreeSet::new(), &done.behind);
    let text = describe(&format!("secret `{name}` of `{deployment}`"), &origin, &done);
    Ok(Outcome::text(text).with_json(json!({ "deployment": deployment, "secret": name })).with_json(done))
}

fn unusable(name: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::usage(Check::Secret, format!("secret `{name}` {cause}"))
}

/// With where it came from, in words. `unread` is why the manifest cannot be read.
async fn new_value(
    set: &Set,
    source: Option<&SecretSource>,
    unread: Option<Failure>,
) -> Result<(NewValue, String), Failure> {
    let (name, minted) = (set.name.as_str(), source.and_then(SecretSource::minted));
    let mut places = minted.map(|minted| minted.credentials.clone()).unwrap_or_default();
    places.retain(|kind, _| set.part.is_none_or(|part| Lasting::from(part) == *kind));
    match source {
        Some(SecretSource::PerCaller(None)) => {
            return Err(unusable(
                name,
                format!("is each caller's own; a caller sets it with `strongroom login {name}`"),
            ));
        }
        Some(_) if places.is_empty() && set.part.is_some() => {
            return Err(unusable(name, "has no such credential in the manifest"));
        }
        Some(_) if places.is_empty() && minted.is_some() => {
            return Err(unusable(name, "is minted with no lasting credential, so there is none to set"));
        }
        _ => {}
    }
    let recipe = minted.map(|minted| Box::new(minted.recipe.clone()));
    let must_be_typed = set.stdin || source.is_none();
    let typed = if !set.from_source && (must_be_typed || is_fed()) { from_stdin(name).await? } else { None };
    let Some(typed) = typed else {
        let Some(source) = source.filter(|_| !set.stdin) else {
            let none = || unusable(name, "got no value; give it on standard input, or run this beside its manifest");
            return Err(unread.filter(|_| !set.stdin).unwrap_or_else(none));
        };
        if minted.is_none() {
            return Ok((NewValue::Plain(secrets::read_plain(name, source).await?), source.to_string()));
        }
        let origin = Vec::from_iter(places.values().map(ToString::to_string)).join(" and ");
        return Ok((NewValue::Lasting { credentials: secrets::read_lasting(name, &places).await?, recipe }, origin));
    };
    let value = match set.part.map(Lasting::from).or(places.keys().next().copied()) {
        None => NewValue::Plain(typed),
        Some(_) if places.len() > 1 => return Err(unusable(name, "has several credentials; say which with --part")),
        Some(kind) => NewValue::Lasting { credentials: [(kind, typed)].into(), recipe },
    };
    Ok((value, "standard input".into()))
}

fn is_fed() -> bool {
    let kind = rustix::fs::fstat(std::io::stdin()).map(|file| FileType::from_raw_mode(file.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::RegularFile))
}

/// `None` if it is empty.
async fn from_stdin(name: &str) -> Result<Option<Arc<Secret>>, Failure> {
    let asked_for = name.to_owned();
    let mut reading = tokio::task::spawn_blocking(move || typed::read(&asked_for, Secret::MAX_BYTES));
    let read = match tokio::time::timeout(QUIET_WAIT, &mut reading).await {
        Ok(read) => read,
        Err(_) => {
            if is_fed() {
                note("waiting for the value on standard input; --from-source reads the manifest's source instead");
            }
            reading.await
        }
    };
    let read = read.map_err(|error| Failure::unavailable(Check::Runtime, error))??;
    let value = read.ok_or_else(|| unusable(name, format!("takes at most {} bytes", Secret::MAX_BYTES)))?;
    if matches!(value.expose(), [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..]) {
        return Err(unusable(name, "was given as UTF-16; give it as UTF-8"));
    }
    Ok((!value.expose().is_empty()).then(|| value.into()))
}

fn describe(secret: &str, origin: &str, done: &SecretSet) -> String {
    let mut text = match done.changed {
        true => format!("{secret} has a new value, from {origin}\n"),
        false => format!("{secret} is UNCHANGED: it had the value from {origin} already\n"),
    };
    if done.awaits_push {
        text +=
            "Neither the current build nor a workload uses it. It waits for `push --keep-secrets`, or for `rollback`\n";
    }
    for (serial, until) in &done.old_value_until {
        text += &format!("The build of push {serial} keeps its old value until {until}\n");
    }
    text
}
