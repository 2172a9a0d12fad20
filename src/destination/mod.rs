//! Which enclave a caller's command talks to: one named by a connection file, the one that `up` runs, or a new one.

mod id_token;
mod pinning;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use strongroom_client::{Caller, Client, Connection, Fleet};
use strongroom_emulator::Fault;
use strongroom_local::{files, note};
use strongroom_project::project::{Project, Role};
use strongroom_project::stack::{Running, Stack, Visit};
use strongroom_project::{launcher, signals};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Failure};

use self::id_token::IdTokenFile;
pub(crate) use self::pinning::Pinning;
use crate::cli::Global;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How to emulate: process or vm [default: that of the running stack, or process]
    #[arg(long, conflicts_with = "connect")]
    pub(crate) mode: Option<Mode>,
    /// Spoil one thing, to see it refused; `strongroom faults` lists them
    #[arg(long, value_name = "NAME", conflicts_with = "connect")]
    fault: Option<Fault>,
    /// Use the enclave in this connection file, which `push` writes; needs --key or --id-token
    #[arg(long, value_name = "FILE")]
    connect: Option<PathBuf>,
    /// The caller's private key [default: the local caller's, which has every tool]
    #[arg(long, value_name = "FILE")]
    pub(crate) key: Option<PathBuf>,
    /// Call as the person whose token is in this file, which `sign-in` writes; it is read again when it changes
    #[arg(long, value_name = "FILE")]
    id_token: Option<PathBuf>,
    #[command(flatten)]
    pinning: Pinning,
}

pub(crate) struct Destination {
    connection: Connection,
    caller: Caller,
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

    /// Whether a flag was given that only means something to an enclave that runs.
    pub(crate) fn wants_enclave(&self) -> bool {
        [&self.connect, &self.key, &self.id_token].iter().any(|flag| flag.is_some())
            || self.fault.is_some()
            || self.pinning.is_given()
    }

    /// `project` is what [`Self::project`] returned.
    pub(crate) async fn reach(&self, project: Option<&Project>) -> Result<Destination, Failure> {
        let caller = self.caller(project)?;
        let Some(project) = project else {
            let path = self.connect.as_deref().expect("without --connect there is a project");
            let connection = files::read_versioned(path, Connection::VERSION)?;
            return Destination::existing(connection, caller, Running::state_of(path)).await;
        };
        let suits = |running: &Running| {
            running.is_of(project)
                && self.fault.is_none()
                && self.mode.is_none_or(|mode| mode == running.connection.mode)
        };
        if let Some(running) = Running::find(project)?.filter(suits) {
            return Destination::existing(running.connection, caller, Some(project.state.clone())).await;
        }
        let stack = Stack::start(project, self.mode.unwrap_or_default(), self.fault).await?;
        Ok(Destination { connection: stack.connection.clone(), caller, stack: Some(stack), up: None, _visit: None })
    }

    fn caller(&self, project: Option<&Project>) -> Result<Caller, Failure> {
        let caller = match (&self.key, &self.id_token, project) {
            (Some(path), None, _) => Caller::with_key(files::read_signing_key(path)?),
            (None, Some(path), _) => {
                let file = IdTokenFile::open(path)?;
                Caller::with_id_token(move || Ok(file.newest()))
            }
            (None, None, Some(project)) => Caller::with_key(project.local_key(Role::Caller)?),
            _ => return Err(Failure::usage(Check::Usage, "say who calls with either --key or --id-token")),
        };
        self.pinning.apply_to(caller)
    }
}

impl Destination {
    async fn existing(connection: Connection, caller: Caller, up: Option<PathBuf>) -> Result<Self, Failure> {
        let visit = visit(up.as_deref()).await?;
        let connection = visit.as_ref().map_or(connection, |visit| visit.connection.clone());
        Ok(Self { connection, caller, stack: None, up, _visit: visit })
    }

    pub(crate) async fn connect(&self) -> Result<Client, Failure> {
        Client::connect_as(&self.connection, &self.caller).await
    }

    pub(crate) fn fleet(&self) -> Fleet {
        Fleet::new(self.connection.clone(), self.caller.clone())
    }

    /// Whether the enclave ends with this command.
    pub(crate) fn is_for_this_command(&self) -> bool {
        self.stack.is_some()
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.caller.pin().is_some()
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.stack.as_ref().map(|stack| stack.notes().to_vec()).unwrap_or_default()
    }

    /// For a command that outlives its first connection. Returns when `serve` does, when the command is told to stop,
    /// or when a stack that was started for it has ended.
    pub(crate) async fn serve(
        self,
        options: Options,
        serve: impl AsyncFnOnce(Route) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let Self { connection, caller, mut stack, up, _visit: visit } = self;
        drop(visit);
        // A pipe can be read only once.
        let file = options.connect.filter(|path| path.is_file());
        let latest = (connection.clone(), false).into();
        let stop = signals::stop_requested()?;
        let served = tokio::select! {
            served = serve(Route { connection, latest, caller, file, up }) => served,
            ended = watch(stack.as_mut()) => ended,
            () = stop.cancelled() => Ok(()),
        };
        served.and(close(stack).await)
    }

    /// Fails if a stack that was started for this command has lost receipts.
    pub(crate) async fn close(self) -> Result<(), Failure> {
        close(self.stack).await
    }
}

async fn close(stack: Option<Stack>) -> Result<(), Failure> {
    let Some(stack) = stack else { return Ok(()) };
    stack.stop().await
}

async fn watch(stack: Option<&mut Stack>) -> Result<(), Failure> {
    let Some(stack) = stack else { return std::future::pending().await };
    loop {
        launcher::log(&stack.next_event().await?);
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

/// The way to an enclave, for connecting again and again. All that goes by it is one conversation.
pub(crate) struct Route {
    connection: Connection,
    /// The last that could be read, and whether the file was unreadable at the last look.
    latest: Mutex<(Connection, bool)>,
    pub(crate) caller: Caller,
    file: Option<PathBuf>,
    up: Option<PathBuf>,
}

impl Route {
    /// That of any enclave which it accepts.
    pub(crate) fn mode(&self) -> Mode {
        self.caller.pin().map_or(self.connection.mode, |pin| pin.reference().mode)
    }

    /// Has `up` take in any edits, if the route leads there. It never leads into another mode.
    pub(crate) async fn visit(&self) -> Result<Option<Visit>, Failure> {
        Ok(visit(self.up.as_deref()).await?.filter(|visit| visit.connection.mode == self.connection.mode))
    }

    /// Follows a visit, or a connection file that `push` has rewritten, but never into another mode. Only `up` can
    /// rename the deployment.
    pub(crate) fn newest(&self, visit: Option<&Visit>) -> Connection {
        let (latest, was_unreadable) = &mut *self.latest.lock().expect("no panic holds a route");
        let newer = match (visit, &self.file) {
            (Some(visit), _) => Ok(visit.connection.clone()),
            (None, Some(path)) => files::read_versioned(path, Connection::VERSION),
            (None, None) => Ok(self.connection.clone()),
        };
        match (std::mem::replace(was_unreadable, newer.is_err()), newer) {
            (_, Ok(newer)) if newer.mode == latest.mode && (visit.is_some() || newer.name == latest.name) => {
                *latest = newer
            }
            // Someone may be copying a new one into its place.
            (false, Err(failure)) => note(format_args!("warning: going on with the last connection file: {failure}")),
            _ => {}
        }
        latest.clone()
    }

    /// With connections of its own. Have it follow [`Self::newest`].
    pub(crate) fn fleet(&self) -> Fleet {
        Fleet::new(self.connection.clone(), self.caller.clone())
    }
}
