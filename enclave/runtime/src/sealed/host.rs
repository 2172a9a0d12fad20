//! Requests to the host's storage. Nothing that comes back is believed here.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use strongroom_gateway::Stream;
use strongroom_protocol::relay::{GuestRequest, MAX_MESSAGE_BYTES};
use strongroom_protocol::sealed::host::{Action, MAX_LISTED, MAX_STORED_BYTES, NAMES_PER_MESSAGE, Reply, Request};
use strongroom_protocol::sealed::{BlockId, VolumeId};
use strongroom_protocol::{Check, Failure, wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::machine::Machine;

const REQUEST_TIME: Duration = Duration::from_secs(120);
const MAX_QUOTED_CHARACTERS: usize = 300;

/// One volume's place at the host.
#[derive(Clone)]
pub(super) struct Host {
    pub(super) machine: Arc<dyn Machine>,
    pub(super) volume: VolumeId,
}

impl Host {
    pub(super) async fn put(&self, block: BlockId, sealed: &[u8]) -> Result<(), Failure> {
        let putting = async {
            let mut stream = self.begin(Action::Put { block, size: sealed.len() }).await?;
            stream.write_all(sealed).await?;
            stream.flush().await?;
            done(&mut stream).await
        };
        attempt("store", putting).await
    }

    pub(super) async fn get(&self, block: BlockId) -> Result<Option<Vec<u8>>, Failure> {
        let getting = async {
            let mut stream = self.begin(Action::Get(block)).await?;
            match reply(&mut stream).await? {
                Reply::Missing => Ok(None),
                Reply::Found(size) => {
                    let mut sealed = vec![0; size.min(MAX_STORED_BYTES + 1)];
                    stream.read_exact(&mut sealed).await.map(|_| Some(sealed))
                }
                _ => Err(out_of_turn()),
            }
        };
        attempt("return", getting).await
    }

    pub(super) async fn list(&self) -> Result<Vec<BlockId>, Failure> {
        let listing = async {
            let (mut stream, mut blocks) = (self.begin(Action::List).await?, Vec::new());
            while blocks.len() < MAX_LISTED {
                match reply(&mut stream).await? {
                    Reply::Names(more) => blocks.extend(more),
                    Reply::Done => break,
                    _ => return Err(out_of_turn()),
                }
            }
            Ok(blocks)
        };
        attempt("list", listing).await
    }

    /// Roots go first, so that every root that the host has is whole.
    pub(super) async fn remove(&self, blocks: Vec<BlockId>) -> Result<(), Failure> {
        let (roots, others): (Vec<_>, Vec<_>) = blocks.into_iter().partition(|block| block.is_root());
        for some in [roots, others] {
            for batch in some.chunks(NAMES_PER_MESSAGE) {
                self.take_away(Action::Remove(batch.into())).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn erase(&self) -> Result<(), Failure> {
        self.take_away(Action::Erase).await
    }

    async fn take_away(&self, action: Action) -> Result<(), Failure> {
        attempt("remove", async { done(&mut self.begin(action).await?).await }).await
    }

    async fn begin(&self, action: Action) -> io::Result<Stream> {
        let mut stream = self.machine.request(&GuestRequest::Storage).await?;
        wire::send(&mut stream, &Request { volume: self.volume, action }).await.map_err(io::Error::other)?;
        Ok(stream)
    }
}

async fn reply(stream: &mut Stream) -> io::Result<Reply> {
    let reply: Result<Reply, String> = wire::receive(stream, MAX_MESSAGE_BYTES).await.map_err(io::Error::other)?;
    reply.map_err(io::Error::other)
}

async fn done(stream: &mut Stream) -> io::Result<()> {
    matches!(reply(stream).await?, Reply::Done).then_some(()).ok_or_else(out_of_turn)
}

fn out_of_turn() -> io::Error {
    io::Error::other("it answered another question")
}

async fn attempt<T>(verb: &str, work: impl Future<Output = io::Result<T>>) -> Result<T, Failure> {
    timeout(REQUEST_TIME, work).await.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
        let said = String::from_iter(error.to_string().chars().take(MAX_QUOTED_CHARACTERS));
        let remedy = "check the place that `launch --volumes` names";
        Failure::unavailable(
            Check::VolumeStorage,
            format!("the host did not {verb} a volume's data: {said:?}; {remedy}"),
        )
    })
}
