//! Relays a WebSocket (RFC 6455) after its handshake, to which the rules and the credential applied.

mod frames;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::error::HttpError;
use super::exchange::Exchange;
use crate::account::restrained;
use crate::scrub::Scrubber;
pub(super) use frames::Frames;

const READ_BYTES: usize = 16 << 10;
/// How long a tool has to take the frame that says why its socket ends.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// A connection on which an upstream has accepted a WebSocket.
pub(super) struct Socket {
    pub(super) upstream: Upgraded,
    pub(super) exchange: Arc<Exchange>,
    pub(super) scrubber: Scrubber,
    pub(super) is_way_out: bool,
}

impl Socket {
    /// Returns when either side has left, or the call is over. What the tool sends passes as it is.
    pub(super) async fn relay(self, mut from_tool: impl AsyncRead + Unpin, to_tool: impl AsyncWrite + Unpin) {
        let Self { upstream, exchange, scrubber, is_way_out } = self;
        let mut tool = Tool { writer: to_tool, is_between_frames: true };
        let relaying = async {
            let (from_upstream, mut to_upstream) = tokio::io::split(TokioIo::new(upstream));
            let sending = async {
                let mut chunk = vec![0; READ_BYTES];
                while let Ok(length @ 1..) = from_tool.read(&mut chunk).await {
                    if is_way_out && exchange.requester.account.is_restrained() {
                        return Err(restrained("its WebSocket is closed").into());
                    }
                    if to_upstream.write_all(&chunk[..length]).await.is_err() || to_upstream.flush().await.is_err() {
                        break;
                    }
                }
                Ok(())
            };
            tokio::select! {
                ended = sending => ended,
                ended = tool.receive(from_upstream, Frames::new(scrubber), &exchange) => ended,
            }
        };
        let ended = exchange.requester.until_over(relaying).await.unwrap_or_else(|| Err(exchange.outlived_its_call()));
        let _ = tokio::time::timeout(CLOSING_TIME, tool.close(ended.err().map(|error| exchange.report(error)))).await;
    }
}

struct Tool<W> {
    writer: W,
    is_between_frames: bool,
}

impl<W: AsyncWrite + Unpin> Tool<W> {
    async fn receive(
        &mut self,
        mut upstream: impl AsyncRead + Unpin,
        mut frames: Frames,
        exchange: &Exchange,
    ) -> Result<(), HttpError> {
        let (mut chunk, mut passed) = (vec![0; READ_BYTES], Vec::new());
        while let Ok(length @ 1..) = upstream.read(&mut chunk).await {
            passed.clear();
            let read = frames.push(&chunk[..length], &mut passed, &|masked| exchange.requester.record_masked(masked));
            self.is_between_frames = false;
            if self.writer.write_all(&passed).await.is_err() || self.writer.flush().await.is_err() {
                break;
            }
            self.is_between_frames = frames.is_between_frames();
            read?;
        }
        Ok(())
    }

    async fn close(&mut self, error: Option<HttpError>) -> std::io::Result<()> {
        if let Some(error) = error.filter(|_| self.is_between_frames) {
            self.writer.write_all(&frames::closing(&format!("Strongroom [{}]: {error}", error.check))).await?;
        }
        self.writer.shutdown().await
    }
}
