//! Keeps the stack of `up` in step with the project's files.
//!
//! It looks when a command is about to use the stack, so no edit can come too late to be seen, and none is built while
//! it is half typed. The broker stays throughout, and with it the revocations and the log.

use std::sync::Arc;
use std::time::Duration;

use strongroom_image::build::inputs;
use strongroom_local::note;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Digest, Failure, wire};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::enclave::{Build, Enclave};
use super::host::LocalHost;
use super::minting::LocalIssuer;
use super::running::{Claim, Request};
use super::{Stack, connection, prepare};
use crate::launcher;
use crate::owner::secrets::{self, Values};
use crate::project::Project;

/// How long a replaced enclave may go on with the calls that it had begun.
const OVERLAP: Duration = Duration::from_mins(10);
/// Replaced enclaves at one time. With one more, their calls are ended.
const MAX_REPLACED: usize = 8;

pub struct Follower {
    pub stack: Stack,
    project: Project,
    /// What the broker was last given. An edit that leaves the deployment as it was needs no other enclave.
    pushed: Arc<Build>,
    /// Another build was pushed after the one that runs, and has not come up.
    is_superseded: bool,
    /// The files as they were just before the build that is running, where that is known.
    inputs: Option<Digest>,
    /// What the broker holds. A rebuild must not undo a rotation with the value in our own environment.
    secrets: Values,
    /// Whom the broker signs federated tokens as.
    issuer: Option<String>,
    replaced: JoinSet<Result<(), Failure>>,
    end_replaced: CancellationToken,
    /// From a replaced enclave that lost receipts.
    loss: Option<Failure>,
}

impl Follower {
    pub async fn start(project: Project, mode: Mode) -> Result<Self, Failure> {
        let (inputs, mut secrets) = (inputs(&project.manifest), Values::new());
        let stack = Stack::start_with(&project, mode, None, Some(&mut secrets)).await?;
        let (pushed, end_replaced) = (stack.enclave.build.clone(), CancellationToken::new());
        Ok(Self {
            stack,
            issuer: LocalIssuer::url_in(&project.manifest).map(String::from),
            project,
            pushed,
            is_superseded: false,
            inputs,
            secrets,
            replaced: JoinSet::new(),
            end_replaced,
            loss: None,
        })
    }

    /// Returns the path of the connection file.
    pub fn publish(&self, claim: &Claim) -> Result<std::path::PathBuf, Failure> {
        claim.publish(&self.stack, &self.project, self.pushed.path())
    }

    /// Returns only if the stack has ended.
    pub async fn serve(&mut self, claim: &Claim) -> Result<(), Failure> {
        loop {
            tokio::select! {
                event = self.stack.next_event() => launcher::log(&event?),
                Some(stopped) = self.replaced.join_next() => self.note_stop(stopped),
                stream = claim.accept() => self.answer(stream, claim).await,
            }
        }
    }

    async fn answer(&mut self, mut stream: UnixStream, claim: &Claim) {
        let done = match Request::receive(&mut stream).await {
            Some(Request::Visit) => self.follow(claim).await,
            Some(Request::Rotated(values)) => {
                self.secrets.extend(values);
                Ok(())
            }
            None => return,
        };
        let answer = done.map(|()| self.stack.connection.clone());
        let visit = self.stack.enclave.visits.token();
        tokio::spawn(async move { (wire::send(&mut stream, &answer).await, stream.read_u8().await, visit) });
    }

    async fn follow(&mut self, claim: &Claim) -> Result<(), Failure> {
        if self.inputs.is_some() && self.inputs == inputs(&self.project.manifest) {
            return Ok(());
        }
        self.inputs = None;
        let (inputs, before) = (self.read_project()?, self.stack.connection.digest);
        match self.rebuild().await {
            Err(failure) if strongroom_image::mended_after(&failure) => self.rebuild().await,
            rebuilt => rebuilt,
        }?;
        self.publish(claim)?;
        self.inputs = inputs;
        if self.stack.connection.digest != before {
            note(format_args!("the project has changed; it now runs on {}", self.stack.enclave.address));
        }
        Ok(())
    }

    fn read_project(&mut self) -> Result<Option<Digest>, Failure> {
        let project = Project::open(&self.project.manifest.path)?;
        let (before, now) = (&self.project.manifest, &project.manifest);
        // Revocations belong to the deployment's name.
        if now.name != before.name {
            return Err(now.error(format!("`strongroom up` runs `{}`; for another name, start it again", before.name)));
        }
        if LocalIssuer::url_in(now).is_some_and(|url| Some(url) != self.issuer.as_deref()) {
            return Err(now.error("for a first `federate`, or another `local_issuer`, start `strongroom up` again"));
        }
        self.secrets.retain(|name, _| secrets::place(now, name) == secrets::place(before, name));
        self.project = project;
        Ok(inputs(&self.project.manifest))
    }

    async fn rebuild(&mut self) -> Result<(), Failure> {
        let build = Build::of(&self.project, self.stack.connection.mode)?;
        let mut prepared = prepare(&self.project, &build, &mut self.secrets).await.map_err(in_our_environment)?;
        if build.reference == self.pushed.reference && self.project.manifest.digest == self.pushed.manifest {
            return self.launch(build).await;
        }
        if self.replaced.len() >= MAX_REPLACED {
            std::mem::take(&mut self.end_replaced).cancel();
        } else if !self.stack.enclave.visits.is_empty() || !self.replaced.is_empty() {
            prepared.overlap_ms = OVERLAP.as_millis() as u64;
        }
        self.stack.broker.send(prepared).await?;
        self.pushed = build.clone();
        self.launch(build).await
    }

    /// Replaces the enclave, unless it runs this build and the broker still admits it.
    async fn launch(&mut self, build: Arc<Build>) -> Result<(), Failure> {
        if build.reference == self.stack.enclave.build.reference && !self.is_superseded {
            return Ok(());
        }
        self.is_superseded = true;
        let enclave = Enclave::launch(LocalHost::spawn()?, build, &self.stack.broker, None).await?;
        self.stack.connection = connection(&self.project, &enclave)?;
        let (replaced, end) = (std::mem::replace(&mut self.stack.enclave, enclave), self.end_replaced.clone());
        self.is_superseded = false;
        replaced.visits.close();
        self.replaced.spawn(async move {
            end.run_until_cancelled(timeout(OVERLAP, replaced.visits.wait())).await;
            replaced.stop().await
        });
        Ok(())
    }

    fn note_stop(&mut self, stopped: Result<Result<(), Failure>, tokio::task::JoinError>) {
        if let Err(failure) = stopped.expect("stopping an enclave does not panic") {
            note(format_args!("error [{}]: {}", failure.check, failure.message));
            self.loss = Some(failure);
        }
    }

    /// Fails if any enclave of this run has lost receipts.
    pub async fn stop(mut self) -> Result<(), Failure> {
        self.end_replaced.cancel();
        while let Some(stopped) = self.replaced.join_next().await {
            self.note_stop(stopped);
        }
        self.stack.stop().await.and(self.loss.map_or(Ok(()), Err))
    }
}

fn in_our_environment(mut failure: Failure) -> Failure {
    if failure.check == Check::Secret {
        failure.message += " (it is `strongroom up` that reads it, in the environment that it was started in)";
    }
    failure
}
