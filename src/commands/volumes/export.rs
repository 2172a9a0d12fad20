//! Exports a volume through an enclave: one that is running, or a local one that is started for it.

use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_client::Connection;
use strongroom_client::owner::Client;
use strongroom_client::owner::volumes::{Listed, Which};
use strongroom_local::files;
use strongroom_project::project::Project;
use strongroom_project::stack::{Running, Stack};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Failure};

use super::{Target, to_json};
use crate::broker_options;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

/// Another enclave's commit can spoil an attempt.
const ATTEMPTS: usize = 3;

#[derive(clap::Args)]
pub(super) struct Args {
    volume: String,
    /// The tar archive to make [default: VOLUME.tar]
    file: Option<PathBuf>,
    /// Whose copy [default: the only one]
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Read it from an enclave in this connection file [default: NAME.connection.json]
    #[arg(long, value_name = "FILE", requires = "broker")]
    connect: Option<PathBuf>,
    /// How to emulate, if a local enclave has to be started: process or vm
    #[arg(long, default_value = "process")]
    mode: Mode,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(Args { volume, file, caller, connect, mode, target }: Args, global: &Global) -> CommandResult {
    let file = file.unwrap_or_else(|| format!("{volume}.tar").into());
    if file.symlink_metadata().is_ok() {
        return Err(Failure::usage(Check::Exists, format!("{} exists; name another file", file.display())));
    }
    let (which, named) = (Which { volume, caller }, target.deployment.as_deref());
    let listed = if let Some(project) = target.idle_project(global)? {
        let stack = Stack::start(&project, mode, None).await?;
        let exported =
            async { export(&mut stack.broker().client().await?, named, &stack.connection, which, &file).await };
        let exported = exported.await;
        // It has served no call, so it has no receipt to lose.
        let _ = stack.stop().await;
        exported?
    } else if target.broker.is_local() {
        let stopped = || Failure::unavailable(Check::Enclave, "`strongroom up` has stopped; try again");
        let visit = Running::visit(&Project::open(&global.manifest)?.state).await?.ok_or_else(stopped)?;
        export(&mut target.broker.connect(global).await?, named, &visit.connection, which, &file).await?
    } else {
        let mut client = target.broker.connect(global).await?;
        let path = match connect {
            Some(path) => path,
            None => {
                let deployment = broker_options::one_deployment(target.deployment.clone(), global, &mut client).await?;
                global.manifest.with_file_name(format!("{deployment}.connection.json"))
            }
        };
        let hint = |failure: Failure| Failure {
            message: format!("{failure}; give --connect the file that `push` wrote"),
            ..failure
        };
        let enclaves = files::read_versioned(&path, Connection::VERSION).map_err(hint)?;
        export(&mut client, named, &enclaves, which, &file).await?
    };
    let (Listed { volume, caller, version, .. }, path) = (&listed, file.display().to_string());
    Ok(Outcome::text(format!("{path} holds version {version} of `{volume}` of caller `{caller}`"))
        .with_json(json!({ "file": path, "volumes": [to_json(&listed)] })))
}

/// The file appears whole or not at all, and only its owner may read it.
async fn export(
    client: &mut Client,
    named: Option<&str>,
    enclaves: &Connection,
    which: Which,
    file: &Path,
) -> Result<Listed, Failure> {
    if let Some(named) = named.filter(|named| *named != enclaves.name) {
        let message =
            format!("the enclave is of deployment `{}`, and only one of `{named}` can export that", enclaves.name);
        return Err(Failure::usage(Check::Usage, message));
    }
    let (unwritable, mut attempts) = (|error| files::unwritable(file, error), 1..ATTEMPTS);
    loop {
        let staged = files::staged(file, b"", 0o600).map_err(unwritable)?;
        let mut out = tokio::fs::File::from_std(staged.reopen().map_err(unwritable)?);
        match client.export_volume(enclaves, which.clone(), &mut out).await {
            Err(failure) if failure.check == Check::VolumeTaken && attempts.next().is_some() => {}
            Err(failure) => return Err(failure),
            Ok(listed) => {
                out.sync_all().await.map_err(unwritable)?;
                return staged.persist_noclobber(file).map(|_| listed).map_err(|error| unwritable(error.error));
            }
        }
    }
}
