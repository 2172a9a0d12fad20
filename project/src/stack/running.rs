//! How other commands find the stack that `up` keeps running, and what they ask of it.

use std::fs::{File, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strongroom_client::Connection;
use strongroom_local::files;
use strongroom_protocol::{Check, Failure, wire};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::Stack;
use crate::owner::secrets::Values;
use crate::project::Project;

const RECORD: &str = "stack.json";
const CONNECTION: &str = "local.connection.json";
/// Locked for as long as `up` runs. The kernel unlocks it however that ends, so a stale record is never believed.
const LOCK: &str = "stack.lock";
const SOCKET: &str = "stack.sock";
const VERSION: u32 = 1;
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const REQUEST_TIME: Duration = Duration::from_secs(5);
/// An edit may call for packages to be fetched and a guest to boot.
const ANSWER_TIME: Duration = Duration::from_mins(20);
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub struct Running {
    version: u32,
    pub connection: Connection,
    pub owner_address: SocketAddr,
    /// The name of its build's folder, inside the project's state.
    pub build: PathBuf,
    /// The name of its manifest. Several in one folder share that state.
    #[serde(default)]
    manifest: Option<PathBuf>,
}

/// `up` answers each with a `Result<Connection, Failure>`.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Take in any edits.
    Visit,
    /// A push has given the broker these values.
    Rotated(Values),
}

/// The enclave that runs the project as it is now. `up` keeps that enclave for as long as this lasts.
pub struct Visit {
    pub connection: Connection,
    _stream: UnixStream,
}

impl Running {
    pub fn find(project: &Project) -> Result<Option<Self>, Failure> {
        let record = project.state.join(RECORD);
        is_ready(&project.state).then(|| files::read_versioned(&record, VERSION)).transpose()
    }

    pub fn is_of(&self, project: &Project) -> bool {
        self.manifest.as_ref().is_none_or(|name| project.manifest.path.ends_with(name))
    }

    /// The project's state, if this is the connection file that `up` writes there.
    pub fn state_of(connection_file: &Path) -> Option<PathBuf> {
        let path = connection_file.canonicalize().ok().filter(|path| path.ends_with(CONNECTION))?;
        path.parent().map(PathBuf::from)
    }

    /// `None` if `up` is not running for the project with this state. An edit that does not build gives its error.
    pub async fn visit(state: &Path) -> Result<Option<Visit>, Failure> {
        Request::Visit.send(state).await
    }

    pub async fn tell_of_rotation(state: &Path, values: Values) -> Result<(), Failure> {
        Request::Rotated(values).send(state).await.map(drop)
    }
}

fn is_ready(state: &Path) -> bool {
    let is_held = |lock: File| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
    File::open(state.join(LOCK)).is_ok_and(is_held) && state.join(RECORD).exists()
}

/// A socket's address has room for about 100 bytes, so it is given by way of its open folder.
fn socket_in(state: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", state.as_raw_fd())
}

impl Request {
    async fn send(&self, state: &Path) -> Result<Option<Visit>, Failure> {
        if !is_ready(state) {
            return Ok(None);
        }
        let exchange = async {
            let folder = File::open(state)?;
            let mut stream = UnixStream::connect(socket_in(&folder)).await?;
            wire::send(&mut stream, self).await.map_err(io::Error::other)?;
            let answer = wire::receive(&mut stream, MAX_MESSAGE_BYTES).await.map_err(io::Error::other)?;
            io::Result::Ok((answer, stream))
        };
        let exchanged = timeout(ANSWER_TIME, exchange).await.unwrap_or_else(|late| Err(late.into()));
        let (answer, _stream): (Result<Connection, Failure>, _) = exchanged.map_err(|error| {
            Failure::unavailable(Check::Enclave, format!("`strongroom up` does not answer: {error}; start it again"))
        })?;
        Ok(Some(Visit { connection: answer?, _stream }))
    }

    pub(super) async fn receive(stream: &mut UnixStream) -> Option<Self> {
        timeout(REQUEST_TIME, wire::receive(stream, MAX_MESSAGE_BYTES)).await.ok()?.ok()
    }
}

/// The right to be the project's running stack.
pub struct Claim {
    state: PathBuf,
    listener: UnixListener,
    _lock: File,
}

impl Claim {
    pub async fn take(project: &Project) -> Result<Self, Failure> {
        let (state, path) = (project.state.clone(), project.state.join(LOCK));
        let lock = File::create(&path).map_err(|error| files::unwritable(&path, error))?;
        // A command that looks for a running stack holds the lock for an instant.
        for _ in 0..10 {
            if lock.try_lock().is_ok() {
                withdraw(&state);
                let listener = File::open(&state).and_then(|folder| UnixListener::bind(socket_in(&folder)));
                let listener = listener.map_err(|error| files::unwritable(&state.join(SOCKET), error))?;
                return Ok(Self { state, listener, _lock: lock });
            }
            sleep(PAUSE).await;
        }
        Err(Failure::usage(Check::Running, "`strongroom up` is running for this project already; stop that one first"))
    }

    /// The next command of this user that has a request. Cancel-safe.
    pub(super) async fn accept(&self) -> UnixStream {
        let is_ours = |stream: &UnixStream| {
            stream.peer_cred().is_ok_and(|peer| [0, rustix::process::geteuid().as_raw()].contains(&peer.uid()))
        };
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) if is_ours(&stream) => return stream,
                _ => sleep(PAUSE).await,
            }
        }
    }

    /// Returns the path of the connection file.
    pub(super) fn publish(&self, stack: &Stack, project: &Project, build: &Path) -> Result<PathBuf, Failure> {
        let running = Running {
            version: VERSION,
            connection: stack.connection.clone(),
            owner_address: stack.broker.owner_address(),
            build: build.file_name().unwrap_or_default().into(),
            manifest: project.manifest.path.file_name().filter(|name| name.to_str().is_some()).map(PathBuf::from),
        };
        let path = self.state.join(CONNECTION);
        files::replace(&path, &serde_json::to_vec_pretty(&stack.connection).expect("it has only plain fields"), 0o644)?;
        let record = serde_json::to_vec_pretty(&running).expect("it has only plain fields");
        files::replace(&self.state.join(RECORD), &record, 0o600).map(|()| path)
    }
}

fn withdraw(state: &Path) {
    for name in [RECORD, CONNECTION, SOCKET] {
        let _ = std::fs::remove_file(state.join(name));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        withdraw(&self.state);
    }
}
