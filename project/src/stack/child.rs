//! A part of the local stack as a process of its own. It takes orders on its standard input, answers on its standard
//! output, and ends when its input closes, so that it cannot outlive the command that started it.

use std::process::Stdio;

use strongroom_protocol::{Check, Failure};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

pub(super) const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// A part goes by the name of the check that its failure is reported under.
pub(super) fn failed(part: Check, cause: impl ToString) -> Failure {
    Failure::unavailable(part, format!("the local {part} has failed: {}", cause.to_string()))
}

/// Runs the hidden command `local-PART` with none of this process's environment but the variables in `kept`.
pub(super) fn spawn(part: Check, kept: &[&str]) -> Result<(Child, ChildStdin, ChildStdout), Failure> {
    let mut command = Command::new("/proc/self/exe");
    // A group of its own keeps Ctrl-C from it, so that the parts can be stopped in order.
    command.arg0("strongroom").arg(format!("local-{part}")).process_group(0).env_clear();
    command.envs(kept.iter().chain(&["STRONGROOM_LOG"]).filter_map(|name| Some((name, std::env::var_os(name)?))));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(|error| failed(part, error))?;
    let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
    Ok((child, stdin, stdout))
}
