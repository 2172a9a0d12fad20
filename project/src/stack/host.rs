//! The launcher of the stack that `call` and `up` start. It is a process of its own, so that it never sees a secret.

use std::net::SocketAddr;
use std::path::PathBuf;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};
use strongroom_host::{Event, Place};
use strongroom_protocol::wire::{self, WireError};
use strongroom_protocol::{Check, Failure};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdin};
use tokio::sync::mpsc;

use super::child::{self, MAX_MESSAGE_BYTES};
use crate::launcher::Launch;
use crate::signals;

const PART: Check = Check::Launcher;
/// What it needs to find QEMU, its caches and a place for sockets.
const KEPT_VARIABLES: [&str; 8] = [
    "PATH",
    "HOME",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_RUNTIME_DIR",
    "STRONGROOM_CACHE",
    "STRONGROOM_ACCEL",
    "STRONGROOM_BOOT_TIMEOUT",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    /// A build, which the launcher removes when it ends.
    pub(super) folder: PathBuf,
    pub(super) volumes: PathBuf,
    pub(super) broker: SocketAddr,
    pub(super) fault: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Listening(SocketAddr),
    Event(Event),
}

pub(super) struct LocalHost {
    child: Child,
    lifeline: ChildStdin,
    news: BoxStream<'static, Result<Result<News, Failure>, WireError>>,
}

impl LocalHost {
    /// It waits for [`Self::launch`], so that it can start up while the build is under way.
    pub(super) fn spawn() -> Result<Self, Failure> {
        let (child, lifeline, stdout) = child::spawn(PART, &KEPT_VARIABLES)?;
        Ok(Self { child, lifeline, news: wire::incoming(stdout, MAX_MESSAGE_BYTES).fuse().boxed() })
    }

    pub(super) async fn launch(&mut self, orders: &Orders) -> Result<(), Failure> {
        wire::send(&mut self.lifeline, orders).await.map_err(|error| child::failed(PART, error))
    }

    /// An error means that it has ended. Cancel-safe.
    pub(super) async fn news(&mut self) -> Result<News, Failure> {
        self.news.next().await.unwrap_or(Err(WireError::Closed)).map_err(|_| child::failed(PART, "it has ended"))?
    }

    /// Fails as the launcher does, which is if the stop has lost receipts.
    pub(super) async fn stop(mut self) -> Result<(), Failure> {
        drop(self.lifeline);
        let mut stopped = Ok(());
        while let Some(Ok(news)) = self.news.next().await {
            stopped = stopped.and(news.map(drop));
        }
        match self.child.wait().await {
            Ok(status) if status.success() => stopped,
            _ => stopped.and(Err(child::failed(PART, "it was ended before the enclave had handed over its receipts"))),
        }
    }
}

/// The child's side: the hidden command `local-launcher`.
pub async fn serve() -> Result<(), Failure> {
    let mut stdin = tokio::io::stdin();
    let Ok(orders) = wire::receive::<Orders>(&mut stdin, MAX_MESSAGE_BYTES).await else {
        return Ok(());
    };
    let stop = signals::stop_requested()?;
    let on_close = stop.clone().drop_guard();
    tokio::spawn(async move { (stdin.read_u8().await, on_close) });
    let (news, mut unsent) = mpsc::unbounded_channel();
    let supervise = async {
        let fault =
            orders.fault.as_deref().map(str::parse).transpose().map_err(|error| Failure::usage(Check::Usage, error))?;
        let launch = Launch::read(&orders.folder, fault)?.with_volumes(Some(Place::Folder(orders.volumes.clone())));
        let supervisor = launch.supervisor("127.0.0.1:0", vec![orders.broker.to_string()]).await?;
        let _ =
            news.send(supervisor.callers.local_addr().map(News::Listening).map_err(|error| child::failed(PART, error)));
        supervisor.run(&stop, |event| drop(news.send(Ok(News::Event(event))))).await
    };
    let sending = tokio::spawn(async move {
        let mut stdout = tokio::io::stdout();
        while let Some(message) = unsent.recv().await {
            let _ = wire::send(&mut stdout, &message).await;
        }
    });
    if let Err(failure) = supervise.await {
        let _ = news.send(Err(failure));
    }
    drop(news);
    let _ = (sending.await, std::fs::remove_dir_all(&orders.folder));
    Ok(())
}
