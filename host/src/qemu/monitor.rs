//! Learns from QEMU's monitor that it has paused the guest. It does that, and stays alive, when KVM reports an error and
//! when an SNP guest asks to be terminated.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::task::AbortOnDropHandle;

use super::link;

pub(super) const SOCKET: &str = "monitor.sock";
const MAX_MESSAGE_BYTES: usize = 64 << 10;
const CONNECT_PAUSE: Duration = Duration::from_millis(20);
const GREETING: &[u8] = b"{\"execute\":\"qmp_capabilities\"}\n";
const QUERY_STATUS: &[u8] = b"{\"execute\":\"query-status\"}\n";

pub(super) struct Monitor {
    state: watch::Receiver<Option<String>>,
    _watcher: AbortOnDropHandle<()>,
}

impl Monitor {
    pub(super) fn watch(folder: &Path) -> Self {
        let (news, state) = watch::channel(None);
        let folder = folder.to_owned();
        let watcher = tokio::spawn(async move {
            match wait_for_pause(folder).await {
                Ok(state) => drop(news.send(Some(state))),
                Err(error) => tracing::debug!(%error, "QEMU's monitor has closed"),
            }
        });
        Self { state, _watcher: AbortOnDropHandle::new(watcher) }
    }

    /// QEMU's name for the state that it has stopped in, or `None` if it has ended without a pause. Cancel-safe.
    pub(super) async fn paused(&mut self) -> Option<String> {
        self.state.wait_for(Option::is_some).await.ok()?.clone()
    }
}

async fn wait_for_pause(folder: PathBuf) -> io::Result<String> {
    let (messages, mut commands) = loop {
        match link::connect_in(&folder, SOCKET).await {
            Ok(stream) => break stream.into_split(),
            Err(_) => tokio::time::sleep(CONNECT_PAUSE).await,
        }
    };
    // The guest may have stopped before we came, and events from before the greeting are not sent.
    commands.write_all(&[GREETING, QUERY_STATUS].concat()).await?;
    let mut messages = FramedRead::new(messages, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    while let Some(line) = messages.next().await {
        let message: Value = serde_json::from_str(&line.map_err(io::Error::other)?)?;
        if message["event"] == "STOP" {
            commands.write_all(QUERY_STATUS).await?;
        } else if message["return"]["running"] == false {
            return Ok(message["return"]["status"].as_str().unwrap_or_default().into());
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
