//! Which enclave `call` and `mcp` talk to: one named by a connection file, the one that `up` runs, or a new one.

use std::path::{Path, PathBuf};

use strongroom_client::{Client, Connection};
use strongroom_emulator::Fault;
use strongroom_local::{files, note};
use strongroom_project::project::{Project, Role};
use strongroom_project::stack::{Running, Stack, Visit};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Failure, SigningKey};

use crate::cli::Global;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How to emulate: process or vm [default: that of the running stack, or process]
    #[arg(long, conflicts_with = "connect")]
    mode: Option<Mode>,
    /// Spoil one thing, to see it refused; `strongroom faults` lists them
    #[arg(long, value_name = "NAME", conflicts_with = "connect")]
    fault: Option<Fault>,
    /// Use the enclave in this connection file, which `push` writes
    #[arg(long, value_name = "FILE", requires = "key")]
    connect: Option<PathBuf>,
    /// The caller's private key [default: the local caller's, which has every tool]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

pub(crate) struct Destination {
    connection: Connection,
    key: SigningKey,
    /// Set if the stack was started for this command.
    stack: Option<Stack>,
    /// The project's state, if the stack is that of `up`.
    up: Option<PathBuf>,
    _visit: Option<Visit>,
}

impl Options {
    /// `None` if the enclave is named by a connection file, and so needs no manifest.
    pub(crate) fn project(&self, global: &Global) -> Result<Option<Project>, Failure> {
        self.connect.is_none().then(|| Project::open(&global.manifest)).transpose()
    }

    /// `project` is what [`Self::project`] returned.
    pub(crate) async fn reach(&self, project: Option<&Project>) -> Result<Destination, Failure> {
        let key = self.key.as_deref().map(files::read_signing_key).transpose()?;
        let Some(project) = project else {
            let (path, key) = self.connect.as_deref().zip(key).expect("--connect requires --key");
            let connection = files::read_versioned(path, Connection::VERSION)?;
            return Destination::existing(connection, key, Running::state_of(path)).await;
        };
        let key = key.map_or_else(|| project.local_key(Role::Caller), Ok)?;
        let suits = |running: &Running| {
            running.is_of(project)
                && self.fault.is_none()
                && self.mode.is_none_or(|mode| mode == running.connection.mode)
        };
        if let Some(running) = Running::find(project)?.filter(suits) {
            return Destination::existing(running.connection, key, Some(project.state.clone())).await;
        }
        let stack = Stack::start(project, self.mode.unwrap_or_default(), self.fault).await?;
        Ok(Destination { connection: stack.connection.clone(), key, stack: Some(stack), up: None, _visit: None })
    }
}

impl Destination {
    async fn existing(connection: Connection, key: SigningKey, up: Option<PathBuf>) -> Result<Self, Failure> {
        let visit = visit(up.as_deref()).await?;
        let connection = visit.as_ref().map_or(connection, |visit| visit.connection.clone());
        Ok(Self { connection, key, stack: None, up, _visit: visit })
    }

    pub(crate) async fn connect(&self) -> Result<Client, Failure> {
        Client::connect(&self.connection, &self.key).await
    }

    /// Whether the enclave ends with this command.
    pub(crate) fn is_for_this_command(&self) -> bool {
        self.stack.is_some()
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.stack.as_ref().map(|stack| stack.notes().to_vec()).unwrap_or_default()
    }

    /// For a command that outlives its first connection. It takes over the stack, if one was started for it.
    pub(crate) fn into_route(self, options: Options) -> (Route, Option<Stack>) {
        let Self { connection, key, stack, up, .. } = self;
        (Route { connection, key, file: options.connect, up }, stack)
    }

    /// Fails if a stack that was started for this command has lost receipts.
    pub(crate) async fn close(self) -> Result<(), Failure> {
        let Some(stack) = self.stack else { return Ok(()) };
        stack.stop().await
    }
}

async fn visit(up: Option<&Path>) -> Result<Option<Visit>, Failure> {
    let Some(state) = up else { return Ok(None) };
    Running::visit(state).await
}

/// Says that nothing here is confidential, and which layers the machine cannot give.
pub(crate) fn note_emulation(mode: Mode, notes: Vec<String>) {
    if mode.is_emulated() {
        note(format_args!("strongroom: {}", [vec![format!("emulated, {mode} mode")], notes].concat().join("; ")));
    }
}

/// The way to an enclave, for connecting again and again.
pub(crate) struct Route {
    pub(crate) connection: Connection,
    key: SigningKey,
    file: Option<PathBuf>,
    up: Option<PathBuf>,
}

impl Route {
    /// Has `up` take in any edits, if the route leads there. It never leads into another mode.
    pub(crate) async fn visit(&self) -> Result<Option<Visit>, Failure> {
        Ok(visit(self.up.as_deref()).await?.filter(|visit| visit.connection.mode == self.connection.mode))
    }

    /// Follows a visit, or a connection file that `push` has rewritten, but never into another mode.
    pub(crate) async fn connect(&self, visit: Option<&Visit>) -> Result<Client, Failure> {
        let newer = match (visit, &self.file) {
            (Some(visit), _) => Some(visit.connection.clone()),
            (None, Some(path)) => Some(files::read_versioned(path, Connection::VERSION)?),
            (None, None) => None,
        };
        let newer = newer.filter(|newer| newer.mode == self.connection.mode);
        Client::connect(newer.as_ref().unwrap_or(&self.connection), &self.key).await
    }
}
