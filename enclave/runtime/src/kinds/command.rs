//! A program that reads its input on stdin, writes its result to stdout, and exits.

use strongroom_protocol::Failure;
use strongroom_sandbox::{Ending, Limit, Sandbox, Stdio};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::produced::Produced;
use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::instance::Instance;
use crate::pool::Prepared;

/// Standard error is a flood past this or past the output limit, whichever is more.
const MIN_DIAGNOSTICS_LIMIT: u64 = 1 << 20;

/// Not executed before its call: a command may act, or read the time, before it reads its input.
pub(crate) struct Command(Instance);

impl Prepared for Command {
    async fn prepare(factory: &InstanceFactory) -> Result<Self, Failure> {
        Instance::open(factory).await.map(Self)
    }

    fn instance(&self) -> &Instance {
        &self.0
    }
}

impl Command {
    pub(super) async fn run(mut self, call: &Call, input: &str, produced: &mut Produced) -> Result<(), Failure> {
        let stdio = self.0.start(&call.actor.keyring).await?;
        run(self.0.sandbox(), stdio, input.as_bytes(), produced).await
    }
}

pub(crate) async fn run(sandbox: &Sandbox, stdio: Stdio, input: &[u8], produced: &mut Produced) -> Result<(), Failure> {
    let Stdio { mut stdin, stdout, stderr } = stdio;
    let limits = sandbox.limits();
    // A tool need not read its input. The write ends at the latest when the sandbox does.
    let feed = async move { drop(stdin.write_all(input).await) };
    let (ending, (), output_fits, diagnostics_fit) = tokio::join!(
        sandbox.ended(),
        feed,
        collect(sandbox, stdout, limits.output, &mut produced.output),
        collect(sandbox, stderr, limits.output.max(MIN_DIAGNOSTICS_LIMIT), &mut produced.diagnostics),
    );
    let ending = if output_fits && diagnostics_fit { ending } else { Ending::Limit(Limit::Output) };
    ending.failure(limits).map_or(Ok(()), Err)
}

/// Reads to the end, or ends the sandbox and returns false once there is more than `limit`.
async fn collect(sandbox: &Sandbox, stream: pipe::Receiver, limit: u64, into: &mut Vec<u8>) -> bool {
    let mut stream = stream.take(limit + 1);
    loop {
        into.reserve(4096);
        if !matches!(stream.read_buf(into).await, Ok(1..)) {
            break;
        }
    }
    if stream.limit() == 0 {
        sandbox.end(Ending::Limit(Limit::Output));
        into.pop();
    }
    stream.limit() > 0
}
