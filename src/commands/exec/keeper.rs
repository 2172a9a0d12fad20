//! The process between `exec` and its program. If either it or `exec` is killed, the other ends all that the program
//! started, so that no value is left where a revocation cannot reach it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Pid, Signal};
use strongroom_protocol::{Check, Failure};

use super::child::Child;
use crate::outcome::CommandResult;

pub(crate) const COMMAND: &str = "exec-keeper";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The process id of `exec`
    parent: i32,
    /// The program's file, then its name and arguments
    #[arg(last = true, num_args = 2.., required = true)]
    words: Vec<OsString>,
}

/// A keeper that runs `program` under the name `name`.
pub(super) fn around(program: &Command, name: &OsString, json: bool) -> Command {
    let mut keeper = Command::new("/proc/self/exe");
    keeper.arg0("strongroom").args(json.then_some("--json")).args([COMMAND, &std::process::id().to_string(), "--"]);
    keeper.arg(program.get_program()).arg(name).args(program.get_args());
    for (variable, value) in program.get_envs() {
        match value {
            Some(value) => keeper.env(variable, value),
            None => keeper.env_remove(variable),
        };
    }
    keeper
}

pub(crate) async fn run(Args { parent, words }: Args) -> CommandResult {
    let mut program = Command::new(&words[0]);
    program.arg0(&words[1]).args(&words[2..]);
    // In place of the SIGKILL that it was started with, the end of `exec` now only wakes it.
    process::set_parent_process_death_signal(Some(Signal::CHILD))
        .map_err(|error| Failure::unavailable(Check::Runtime, error))?;
    let mut child = Child::spawn(program)?;
    let code = child.exit_code(|| process::getppid() != Pid::from_raw(parent)).await;
    child.end_all();
    std::process::exit(code)
}
