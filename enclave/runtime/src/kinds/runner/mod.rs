//! The kinds whose sandbox runs a program of ours: Python, PostgreSQL and WebAssembly.
//!
//! A runner starts ahead of its call, writes one byte when it is ready, and does nothing more until its input has
//! ended. From then on it is a command like any other.

mod python;

use std::time::Duration;

use strongroom_protocol::deployment::{Kind, Origin, Program, wasm};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{Ending, Limit, Sandbox, Stdio};
use tokio::io::AsyncReadExt;

use super::command;
use super::produced::Produced;
use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::instance::Instance;
use crate::pool::Prepared;
pub(super) use python::{Start, notebook, once as python, server as python_server};

const READY: u8 = 0;
const QUOTED_BYTES: usize = 2000;
/// How long a runner that is not ready is given to say why.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// The WebAssembly runner's own statuses. It caps a program's below them.
const WASM_TRAPPED: i32 = 126;
const WASM_OUT_OF_MEMORY: i32 = 127;

pub(super) fn postgres(origin: &Origin, user: &str, database: &str, max_rows: u32) -> Vec<String> {
    let start = ["python3", "-I", "-S", "-X", "utf8", "-c", include_str!("postgres.py")];
    let arguments = [origin.host.clone(), origin.port.to_string(), user.into(), database.into(), max_rows.to_string()];
    start.into_iter().map(String::from).chain(arguments).collect()
}

pub(super) fn wasm(program: &Program, args: &[String]) -> Vec<String> {
    let network = if program.uses.is_empty() { "offline" } else { "online" };
    let memory = program.limits.memory.to_string();
    let start = [wasm::path(wasm::RUNNER), "run".into(), wasm::path(wasm::PROGRAM), memory, network.into()];
    [&start, args].concat()
}

pub(crate) struct Runner {
    instance: Instance,
    stdio: Stdio,
}

impl Prepared for Runner {
    async fn prepare(factory: &InstanceFactory) -> Result<Runner, Failure> {
        let keyring = factory.keyring().await?;
        let mut instance = Instance::open(factory).await?;
        let mut stdio = instance.start(&keyring).await?;
        if stdio.stdout.read_u8().await.is_ok_and(|byte| byte == READY) {
            return Ok(Runner { instance, stdio });
        }
        let stray =
            || Failure::tool(Check::Command, "the tool's interpreter wrote to standard output while it started");
        let mut failure =
            tokio::time::timeout(LAST_WORDS, instance.sandbox().failure()).await.unwrap_or_else(|_| stray());
        drop(instance);
        // All of it is scrubbed before any is cut off, or the cut could leave half a secret.
        let mut said = Vec::new();
        let _ = stdio.stderr.read_to_end(&mut said).await;
        let _ = keyring.scrubber.scrub(&mut said);
        said.truncate(QUOTED_BYTES);
        if !said.is_empty() {
            failure.message += &format!("; it wrote:\n{}", String::from_utf8_lossy(&said).trim_end());
        }
        Err(failure)
    }

    fn instance(&self) -> &Instance {
        &self.instance
    }
}

impl Runner {
    pub(super) async fn run(self, call: &Call, input: &str, produced: &mut Produced) -> Result<(), Failure> {
        let Self { instance, stdio } = self;
        let sandbox = instance.sandbox();
        match call.actor.grants().kind {
            Kind::Python { .. } => {
                command::run_for(call, sandbox, stdio, python::code_in(input)?.as_bytes(), produced).await?;
                python::take_figures(call, produced);
                Ok(())
            }
            Kind::Wasm { .. } => match command::run_for(call, sandbox, stdio, input.as_bytes(), produced).await {
                Err(failure) if failure.check == Check::ExitStatus => {
                    Err(wasm_failure(sandbox).await.unwrap_or(failure))
                }
                ran => ran,
            },
            _ => command::run(sandbox, stdio, input.as_bytes(), produced).await,
        }
    }
}

async fn wasm_failure(sandbox: &Sandbox) -> Option<Failure> {
    let Ending::Exited(status) = sandbox.ended().await else { return None };
    match status.code()? {
        WASM_TRAPPED => Some(Failure::tool(Check::ExitStatus, "the WebAssembly program trapped")),
        WASM_OUT_OF_MEMORY => Some(Limit::Memory.failure(sandbox.limits())),
        _ => None,
    }
}
