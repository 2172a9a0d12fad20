//! One sandbox outside any enclave, with no network and no secrets: for `doctor`, and for running packages' own code
//! on the owner's side.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::deployment::Program;
use strongroom_protocol::{Check, Digest, Failure};
use strongroom_sandbox::{Limit, Network, Observer, Sandbox, Spawner, Stdio};

use crate::kinds::{self, Produced};

/// A running program. Dropping this kills it.
pub struct Standalone {
    pub sandbox: Sandbox,
    _spawner: Spawner,
}

pub struct Finished {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub failure: Option<Failure>,
}

struct Log;

impl Observer for Log {
    fn blocked(&self, system_call: &'static str) {
        tracing::debug!(system_call, "blocked");
    }

    fn drifted(&self, what: &str) {
        tracing::warn!("a sandbox was ended because {what}");
    }
}

impl Standalone {
    /// `archives` says where each of the program's archives is. The program's time limit is the caller's to enforce.
    pub async fn start(program: &Program, archives: &BTreeMap<Digest, PathBuf>) -> Result<(Self, Stdio), Failure> {
        let spawner = Spawner::start(None).await?;
        for (digest, path) in archives {
            let unreadable =
                |error| Failure::unavailable(Check::Archive, format!("cannot read {}: {error}", path.display()));
            spawner.unpack(*digest, tokio::fs::File::open(path).await.map_err(unreadable)?).await?;
        }
        let blueprint = spawner.define(&kinds::blueprint(program, false, &Network::default())).await?;
        // With the name server's socket closed, every lookup fails at once.
        let (mut sandbox, _) = spawner.spawn(blueprint, Arc::new(Log)).await?;
        let stdio = sandbox.start(Vec::new()).await?;
        Ok((Self { sandbox, _spawner: spawner }, stdio))
    }

    /// Runs the program to its end, under all its limits. An `Err` means that there was no sandbox to run it in.
    pub async fn run(
        program: &Program,
        archives: &BTreeMap<Digest, PathBuf>,
        input: &[u8],
    ) -> Result<Finished, Failure> {
        let (this, stdio) = Self::start(program, archives).await?;
        let mut produced = Produced::default();
        let running = kinds::command::run(&this.sandbox, stdio, input, &mut produced);
        let ran = tokio::time::timeout(Duration::from_millis(program.limits.time_ms), running).await;
        let failure = ran.unwrap_or_else(|_| Err(Limit::Time.failure(&program.limits))).err();
        Ok(Finished { stdout: produced.output, stderr: produced.diagnostics, failure })
    }
}
