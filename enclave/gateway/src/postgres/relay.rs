//! Passes messages between a tool and a server. A message of any size goes through in pieces.

use std::convert::Infallible;
use std::io;
use std::sync::{Mutex, MutexGuard};

use super::messages::{self, CancelKey};
use crate::database_proxy::{Pipe, Reader};

/// From the tool.
const QUERY: u8 = b'Q';
const EXECUTE: u8 = b'E';
const FUNCTION_CALL: u8 = b'F';
const SYNC: u8 = b'S';
/// From the server.
const KEY: u8 = b'K';
const READY: u8 = b'Z';

/// What the gateway knows of one connection.
#[derive(Default)]
pub(super) struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    key: Option<CancelKey>,
    /// The messages that the server ends its answer to with [`READY`], and those endings. The login earns one too.
    asked: u64,
    answered: u64,
    executing: bool,
}

impl Progress {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic holds a connection's progress")
    }

    pub(super) fn key(&self) -> Option<CancelKey> {
        self.state().key
    }

    /// Whether a statement may be running.
    pub(super) fn is_busy(&self) -> bool {
        let state = self.state();
        state.executing || state.answered <= state.asked
    }
}

/// Runs until either side closes.
pub(super) async fn run(mut up: Pipe<'_>, mut down: Pipe<'_>, progress: &Progress) -> io::Result<Infallible> {
    let requests = async {
        loop {
            let (tag, length) = messages::parse_header(up.read_array().await?)?;
            if matches!(tag, QUERY | EXECUTE | FUNCTION_CALL) {
                up.list("QUERY").await?;
            }
            match (tag, &mut *progress.state()) {
                (QUERY | FUNCTION_CALL | SYNC, state) => (state.asked, state.executing) = (state.asked + 1, false),
                (EXECUTE, state) => state.executing = true,
                _ => {}
            }
            pass(&mut up, tag, length).await?;
        }
    };
    let responses = async {
        loop {
            match messages::parse_header(down.read_array().await?)? {
                (KEY, 8) => {
                    let key = down.read_array().await?;
                    progress.state().key = Some(key);
                    down.write_framing(&messages::message(KEY, &key)).await?;
                }
                (tag, length) => {
                    progress.state().answered += u64::from(tag == READY);
                    pass(&mut down, tag, length).await?;
                }
            }
        }
    };
    // A server that fails says why and closes, so its messages go first.
    tokio::select! {
        biased;
        ended = responses => ended,
        ended = requests => ended,
    }
}

/// A mask is as long as what it covers, so the lengths in and around the body stay true.
async fn pass(pipe: &mut Pipe<'_>, tag: u8, length: u32) -> io::Result<()> {
    pipe.write_framing(&messages::header(tag, length)).await?;
    pipe.pass(length.into()).await?;
    pipe.end_content().await
}
