//! How a sandbox can end, and what the user is told.

use std::process::ExitStatus;
use std::time::Duration;

use bytesize::ByteSize;
use strongroom_protocol::deployment::Limits;
use strongroom_protocol::{Check, Failure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(ExitStatus),
    NotExecutable(String),
    Limit(Limit),
    /// It no longer had the settings or processes that it was made with.
    Drift(String),
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Time,
    Cpu,
    Memory,
    Processes,
    Scratch,
    Output,
}

impl Limit {
    const ALL: [Self; 6] = [Self::Time, Self::Cpu, Self::Memory, Self::Processes, Self::Scratch, Self::Output];

    /// Its name is the limit's key in the manifest.
    pub fn check(self) -> Check {
        match self {
            Self::Time => Check::TimeLimit,
            Self::Cpu => Check::CpuLimit,
            Self::Memory => Check::MemoryLimit,
            Self::Processes => Check::ProcessLimit,
            Self::Scratch => Check::ScratchLimit,
            Self::Output => Check::OutputLimit,
        }
    }

    /// The limit that this failure is about, if any.
    pub fn behind(failure: &Failure) -> Option<Self> {
        Self::ALL.into_iter().find(|limit| limit.check() == failure.check)
    }

    pub fn failure(self, limits: &Limits) -> Failure {
        let value = match self {
            Self::Time => format!("{:?}", Duration::from_millis(limits.time_ms)),
            Self::Cpu => format!("{} cores over its time", f64::from(limits.cpu_millis) / 1000.0),
            Self::Memory => ByteSize(limits.memory).to_string(),
            Self::Processes => format!("{}, threads included", limits.processes),
            Self::Scratch => ByteSize(limits.scratch).to_string(),
            Self::Output => ByteSize(limits.output).to_string(),
        };
        let name = self.check();
        Failure::tool(
            name,
            format!("the tool passed its `{name}` limit of {value}; if it needs more, raise `limits.{name}`"),
        )
    }
}

impl Ending {
    /// `None` for a tool that exited with status 0.
    pub fn failure(&self, limits: &Limits) -> Option<Failure> {
        Some(match self {
            Self::Exited(status) => match status.code() {
                Some(0) => return None,
                Some(code) => Failure::tool(Check::ExitStatus, format!("the tool exited with status {code}")),
                None => Failure::tool(Check::ExitStatus, format!("the tool was ended by {status}")),
            },
            Self::NotExecutable(cause) => Failure::tool(
                Check::Command,
                format!("the tool's command cannot be run: {cause}; check that it is in the tool's `root` or `files`"),
            ),
            Self::Limit(limit) => limit.failure(limits),
            Self::Drift(what) => Failure::refused(Check::Drift, format!("the sandbox was ended because {what}")),
            Self::Killed => Failure::unavailable(Check::Sandbox, "the sandbox was killed from outside"),
        })
    }
}
