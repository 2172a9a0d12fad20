//! `strongroom inspect`.

mod text;

use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_broker::granted::{Facts, describe};
use strongroom_local::files;
use strongroom_project::project::{BuildOptions, Project};
use strongroom_protocol::boot::{Mode, Platform, Reference, files as built};
use strongroom_protocol::deployment::{self, Deployment};
use strongroom_protocol::{Digest, Failure};

use crate::cli::Global;
use crate::destination;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom inspect         # this project, which it builds; no secret is read
  strongroom inspect dist    # a build
  strongroom inspect --connect acme.connection.json --id-token me.jwt --reference dist/reference.json";

/// Show what a build or a running enclave can do: its programs, callers, hosts, rules, secrets and volumes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A folder that `build` wrote [default: the project, or with a caller's flags the enclave that they lead to]
    #[arg(value_name = "DIR", conflicts_with_all = ["mode", "fault", "connect", "key", "id_token", "reference"])]
    build: Option<PathBuf>,
    #[command(flatten)]
    destination: destination::Options,
}

/// A deployment, and how it came to be known.
struct Found {
    deployment: Deployment,
    digest: Digest,
    mode: Mode,
    platform: Platform,
    source: Source,
    waivers: Vec<String>,
}

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Project,
    Build,
    /// A running enclave, by the broker's word.
    Broker,
    /// A running enclave, by its evidence of a pinned build.
    Evidence,
}

pub(crate) async fn run(Args { build, destination }: Args, global: &Global) -> CommandResult {
    let found = match build {
        Some(folder) => read(&folder, Source::Build)?,
        None if destination.wants_enclave() => ask(&destination, global).await?,
        None => build_project(&Project::open(&global.manifest)?, destination.mode.unwrap_or_default())?,
    };
    let Found { deployment, digest, mode, platform, source, waivers } = &found;
    let facts = Facts::of(deployment);
    Ok(Outcome::text(text::of(&found, &describe(&facts))).with_json(facts).with_json(json!({
        "name": deployment.name, "digest": digest, "mode": mode, "platform": platform,
        "source": source, "waivers": waivers,
    })))
}

fn read(folder: &Path, source: Source) -> Result<Found, Failure> {
    let (reference, path) = (folder.join(built::REFERENCE), folder.join(built::DEPLOYMENT));
    if !reference.exists() {
        return Err(files::unreadable(folder, "it is not a folder that `strongroom build` wrote"));
    }
    let Reference { deployment_digest: digest, mode, platform, .. } =
        files::read_versioned(&reference, Reference::VERSION)?;
    let bytes = files::read(&path, deployment::MAX_BYTES)?;
    if Digest::of(&bytes) != digest {
        return Err(files::unreadable(
            &path,
            format!("it is not the one that {} names; build again", built::REFERENCE),
        ));
    }
    let deployment = Deployment::parse(&bytes).map_err(|error| files::unreadable(&path, error))?;
    Ok(Found { deployment, digest, mode, platform, source, waivers: Vec::new() })
}

fn build_project(project: &Project, mode: Mode) -> Result<Found, Failure> {
    let folder = tempfile::TempDir::with_prefix_in("inspect-", &project.state);
    let folder = folder.map_err(|error| files::unwritable(&project.state, error))?;
    project.build(mode, folder.path(), BuildOptions::default())?;
    read(folder.path(), Source::Project)
}

async fn ask(options: &destination::Options, global: &Global) -> Result<Found, Failure> {
    let destination = options.reach(options.project(global)?.as_ref()).await?;
    let source = if destination.is_pinned() { Source::Evidence } else { Source::Broker };
    let asked = async {
        let client = destination.connect().await?;
        let (deployment, admitted) = (client.describe().await?, client.appraisal().ear_verifier_claims);
        let (digest, mode, platform) = (admitted.deployment, admitted.mode, admitted.platform);
        Ok(Found { deployment, digest, mode, platform, source, waivers: admitted.waivers })
    };
    let asked = asked.await;
    destination.close().await.and(asked)
}
