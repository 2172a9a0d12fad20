//! A program that reads its input on stdin, writes its result to stdout, and exits.

mod progress;

use strongroom_protocol::call::OutputFormat;
use strongroom_protocol::deployment::Kind;
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{Ending, Limit, Sandbox, Stdio};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::sleep_until;

use super::produced::Produced;
use super::server::ToolResult;
use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::instance::Instance;
use crate::pool::Prepared;
use progress::{Feed, Progress};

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
        run_for(call, self.0.sandbox(), stdio, input.as_bytes(), produced).await?;
        if returns_blocks(call) { take_blocks(produced) } else { Ok(()) }
    }
}

fn returns_blocks(call: &Call) -> bool {
    matches!(call.actor.grants().kind, Kind::Command { blocks: true, .. })
}

pub(super) fn has_output_schema(call: &Call) -> bool {
    call.services.deployment.tools[&call.tool].definition.contains_key("outputSchema")
}

fn take_blocks(produced: &mut Produced) -> Result<(), Failure> {
    let parsed = serde_json::from_slice(&produced.output).ok().and_then(|result| ToolResult::parse(result).ok());
    let result = parsed.ok_or_else(|| {
        let message = r#"the tool has `result = "mcp"`, and its output is not of the form {"content": [BLOCK, …]}"#;
        Failure::tool(Check::OutputSchema, message)
    })?;
    (produced.output, produced.format) = (result.json, OutputFormat::Mcp);
    if result.is_error { Err(Failure::tool(Check::ToolError, "the tool reported an error")) } else { Ok(()) }
}

/// As [`run`], and the caller hears what the program writes meanwhile.
pub(super) async fn run_for(
    call: &Call,
    sandbox: &Sandbox,
    stdio: Stdio,
    input: &[u8],
    produced: &mut Produced,
) -> Result<(), Failure> {
    let progress = Progress::new(call);
    // Output that must be checked is of no use before that.
    let of_output = (!has_output_schema(call) && !returns_blocks(call)).then(|| progress.feed());
    exchange(sandbox, stdio, input, produced, [of_output, Some(progress.feed())]).await
}

pub(crate) async fn run(sandbox: &Sandbox, stdio: Stdio, input: &[u8], produced: &mut Produced) -> Result<(), Failure> {
    exchange(sandbox, stdio, input, produced, [None, None]).await
}

async fn exchange(
    sandbox: &Sandbox,
    stdio: Stdio,
    input: &[u8],
    produced: &mut Produced,
    [of_output, of_errors]: [Option<Feed<'_>>; 2],
) -> Result<(), Failure> {
    let Stdio { mut stdin, stdout, stderr } = stdio;
    let limits = sandbox.limits();
    // A tool need not read its input. The write ends at the latest when the sandbox does.
    let write = async move { drop(stdin.write_all(input).await) };
    let (ending, (), output_fits, diagnostics_fit) = tokio::join!(
        sandbox.ended(),
        write,
        collect(sandbox, stdout, limits.output, &mut produced.output, of_output),
        collect(sandbox, stderr, limits.output.max(MIN_DIAGNOSTICS_LIMIT), &mut produced.diagnostics, of_errors),
    );
    let ending = if output_fits && diagnostics_fit { ending } else { Ending::Limit(Limit::Output) };
    ending.failure(limits).map_or(Ok(()), Err)
}

/// Reads to the end, or ends the sandbox and returns false once there is more than `limit`.
async fn collect(
    sandbox: &Sandbox,
    stream: pipe::Receiver,
    limit: u64,
    into: &mut Vec<u8>,
    mut feed: Option<Feed<'_>>,
) -> bool {
    let mut stream = stream.take(limit + 1);
    loop {
        into.reserve(4096);
        let due = feed.as_ref().and_then(|feed| feed.due(into));
        tokio::select! {
            biased;
            () = async { sleep_until(due.expect("it is due")).await }, if due.is_some() => {
                feed.iter_mut().for_each(|feed| feed.tell(into));
            }
            read = stream.read_buf(into) => if !matches!(read, Ok(1..)) {
                break;
            },
        }
    }
    if stream.limit() == 0 {
        sandbox.end(Ending::Limit(Limit::Output));
        into.pop();
    }
    stream.limit() > 0
}
