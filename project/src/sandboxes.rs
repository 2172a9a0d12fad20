//! Builds a project with the enclave's sandboxes, in which packages' own code runs.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use strongroom_client::Client;
use strongroom_image::build::Request;
use strongroom_image::manifest::SecretSource;
use strongroom_image::{Manifest, Trial};
use strongroom_protocol::boot::{Mode, Reference};
use strongroom_protocol::deployment::{Program, Root};
use strongroom_protocol::listing::Offer;
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::{Check, Digest, Failure, random};
use strongroom_runtime::{Finished, Standalone};
use tempfile::NamedTempFile;

use crate::project::{BuildOptions, Project, Role};
use crate::stack::Stack;

const QUOTED_CHARACTERS: usize = 2000;

impl Project {
    pub fn build(&self, mode: Mode, out: &Path, options: BuildOptions) -> Result<Reference, Failure> {
        let (parties, BuildOptions { local_stack, locked }) = (self.parties(mode, options.local_stack)?, options);
        if let Some(trial) = &self.trial {
            return trial.build(&self.manifest, out, &parties);
        }
        let request = Request { mode, out, parties, sandboxes: &OwnersSandboxes, locked, private: local_stack };
        strongroom_image::build::build(&self.manifest, &request)
    }
}

pub struct OwnersSandboxes;

impl strongroom_image::Sandboxes for OwnersSandboxes {
    fn run(&self, program: &Program) -> Result<(Vec<u8>, String), Failure> {
        let archives = archives(program)?;
        let Finished { stdout, stderr, failure } = to_completion(|| Standalone::run(program, &archives, b""))?;
        let said = String::from_utf8_lossy(&stderr).into_owned();
        match failure {
            None => Ok((stdout, said)),
            Some(failure) => {
                let message =
                    format!("a step of the build failed in its sandbox: {failure}\n{said:.QUOTED_CHARACTERS$}");
                Err(Failure::usage(Check::Package, message.trim_end()))
            }
        }
    }

    fn list_tools(&self, manifest: &Manifest, trial: &Trial) -> Result<(Offer, Vec<Denial>), Failure> {
        let mut project = Project::open(&manifest.path)?;
        let stand_in = stand_in(&project.state)?;
        for (secret, _) in trial.secrets().into_iter().filter(|(_, is_sent)| !is_sent) {
            project.manifest.secrets.insert(secret.into(), SecretSource::File(stand_in.path().into()));
        }
        // These are terms for the deployment's own enclaves.
        let Manifest { policy, broker, .. } = &mut project.manifest;
        (*policy, broker.lease, broker.lease_calls, broker.lease_requests) = (None, None, None, None);
        project.trial = Some(trial.clone());
        to_completion(move || async move {
            let stack = Stack::start(&project, Mode::Process, None).await?;
            let asked = ask(&project, &stack, &trial.server).await;
            // Its log ends with it, so no receipt can be missed.
            let _ = stack.stop().await;
            asked
        })
    }
}

/// A value for the secrets that are not read.
fn stand_in(folder: &Path) -> Result<NamedTempFile, Failure> {
    let written = NamedTempFile::with_prefix_in("stand-in-", folder)
        .and_then(|mut file| write!(file, "{}", Digest(random())).map(|()| file));
    written.map_err(|error| strongroom_local::files::unwritable(folder, error))
}

async fn ask(project: &Project, stack: &Stack, server: &str) -> Result<(Offer, Vec<Denial>), Failure> {
    let client = Client::connect(&stack.connection, &project.local_key(Role::Caller)?).await?;
    let result = client.call(server, "{}".into(), None).await?.result;
    if let Some(failure) = result.failure {
        return Err(failure);
    }
    let unreadable = |error| Failure::tool(Check::Server, format!("its listing cannot be read: {error}"));
    Ok((serde_json::from_slice(&result.output).map_err(unreadable)?, result.denials))
}

fn archives(program: &Program) -> Result<BTreeMap<Digest, PathBuf>, Failure> {
    let root = if let Root::Archive(digest) = &program.root { Some(digest) } else { None };
    root.into_iter()
        .chain(program.mounts.values())
        .map(|digest| Ok((*digest, strongroom_image::archive_path(digest)?)))
        .collect()
}

/// On a thread of its own, as a build may itself have been started from within a runtime.
fn to_completion<T: Send, F: Future<Output = Result<T, Failure>>>(
    work: impl FnOnce() -> F + Send,
) -> Result<T, Failure> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| Failure::unavailable(Check::Runtime, error))?.block_on(work())
    };
    std::thread::scope(|scope| scope.spawn(run).join().expect("running a sandbox does not panic"))
}
