//! MCP on standard input and output. rmcp's own reader drops a line that it cannot parse, and the agent then waits.

use std::io;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, Empty};
use tokio::task::JoinHandle;

use super::message::Arriving;

const READ_BYTES: usize = 64 << 10;

pub(super) struct Lines<R, W: AsyncWrite> {
    input: BufReader<R>,
    output: AsyncRwTransport<RoleServer, Empty, W>,
    line: Arriving,
    /// Writes the answers to a rejected line. No more is read meanwhile, so they cannot pile up.
    answering: Option<JoinHandle<()>>,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Send + Unpin + 'static> Lines<R, W> {
    pub(super) fn new(input: R, output: W) -> Self {
        let output = AsyncRwTransport::new(tokio::io::empty(), output);
        Self { input: BufReader::with_capacity(READ_BYTES, input), output, line: Arriving::default(), answering: None }
    }

    /// Cancel-safe. `None` at the end of the input.
    async fn next_line(&mut self) -> Option<Arriving> {
        loop {
            let available = self.input.fill_buf().await.ok()?;
            if available.is_empty() {
                return Some(std::mem::take(&mut self.line)).filter(|last| !last.is_blank());
            }
            let end = available.iter().position(|byte| *byte == b'\n');
            let length = end.map_or(available.len(), |end| end + 1);
            self.line.extend(&available[..length]);
            self.input.consume(length);
            if end.is_some() {
                return Some(std::mem::take(&mut self.line));
            }
        }
    }
}

impl<R: AsyncRead + Send + Unpin, W: AsyncWrite + Send + Unpin + 'static> Transport<RoleServer> for Lines<R, W> {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(answering) = &mut self.answering {
                let _ = answering.await;
                self.answering = None;
            }
            let line = self.next_line().await?;
            let rejected = match line.parse() {
                Ok(message) => return Some(message),
                Err(_) if line.is_blank() => continue,
                Err(rejected) => rejected,
            };
            let mut sends = Vec::new();
            for answer in rejected.answers {
                sends.push(self.output.send(answer));
            }
            self.answering = Some(tokio::spawn(async move {
                for send in sends {
                    let _ = send.await;
                }
            }));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}
