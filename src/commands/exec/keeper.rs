//! The process between `exec` and its program. If either it or `exec` is killed, the other ends all that the program
//! started, so that no value is left where a revocation cannot reach it.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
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
    /// A file or an empty folder to remove if `exec` is killed
    #[arg(long, allow_hyphen_values = true)]
    given: Vec<PathBuf>,
    /// The program's file, then its name and arguments
    #[arg(last = true, num_args = 2.., required = true)]
    words: Vec<OsString>,
}

/// A keeper that runs `program` under the name `name`.
pub(super) fn around<'a>(
    program: &Command,
    name: &OsStr,
    given: impl Iterator<Item = &'a Path>,
    json: bool,
) -> Command {
    let mut keeper = Command::new("/proc/self/exe");
    keeper.arg0("strongroom").args(json.then_some("--json")).args([COMMAND, &std::process::id().to_string()]);
    keeper.args(given.flat_map(|path| [OsStr::new("--given"), path.as_os_str()]));
    keeper.arg("--").arg(program.get_program()).arg(name).args(program.get_args());
    for (variable, value) in program.get_envs() {
        match value {
            Some(value) => keeper.env(variable, value),
            None => keeper.env_remove(variable),
        };
    }
    keeper
}

pub(crate) async fn run(Args { parent, given, words }: Args) -> CommandResult {
    let mut program = Command::new(&words[0]);
    program.arg0(&words[1]).args(&words[2..]);
    // In place of the SIGKILL that it was started with, the end of `exec` now only wakes it.
    process::set_parent_process_death_signal(Some(Signal::CHILD))
        .map_err(|error| Failure::unavailable(Check::Runtime, error))?;
    let mut child = Child::spawn(program)?;
    let is_orphaned = || process::getppid() != Pid::from_raw(parent);
    let code = child.exit_code(is_orphaned).await;
    child.end_all();
    if is_orphaned() {
        given.iter().for_each(|path| drop(std::fs::remove_file(path).or_else(|_| std::fs::remove_dir(path))));
    }
    std::process::exit(code)
}
