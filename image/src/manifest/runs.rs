use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Map, Value};
use strongroom_protocol::deployment::{Kind, Lifetime};

use super::{Agent, Program, Server, ServerSource};
use crate::interpreter::Interpreter;

/// One variant for each kind of tool.
pub enum Runs {
    /// `argv` is empty for an image's own entry point. `definition` is MCP's description of the tool.
    Command {
        argv: Vec<String>,
        blocks: bool,
        definition: Map<String, Value>,
    },
    Server(Server),
    Agent(Agent),
    Python {
        lifetime: Lifetime,
        deny_imports: BTreeSet<String>,
        definition: Map<String, Value>,
    },
    Postgres {
        kind: Kind,
        definition: Map<String, Value>,
    },
    Wasm {
        path: PathBuf,
        args: Vec<String>,
        definition: Map<String, Value>,
    },
}

impl Runs {
    pub fn agent(&self) -> Option<&Agent> {
        if let Self::Agent(agent) = self { Some(agent) } else { None }
    }

    pub(super) fn is_entry_point(&self) -> bool {
        match self {
            Self::Command { argv, .. } | Self::Server(Server { source: ServerSource::Command(argv), .. }) => {
                argv.is_empty()
            }
            Self::Agent(agent) => agent.settings.argv.is_empty(),
            _ => false,
        }
    }

    /// What this kind of program needs, whatever else the manifest gives it.
    fn interpreter(&self) -> Option<Interpreter> {
        match self {
            Self::Server(Server { source: ServerSource::Pypi(_), .. }) => Some(Interpreter::Python),
            Self::Server(Server { source: ServerSource::Npm(_), .. }) => Some(Interpreter::Node),
            Self::Python { .. } | Self::Postgres { .. } => Some(Interpreter::Python),
            Self::Server(_) | Self::Agent(_) | Self::Command { .. } | Self::Wasm { .. } => None,
        }
    }
}

impl Program {
    pub(crate) fn pypi_server(&self) -> Option<&String> {
        if let Runs::Server(Server { source: ServerSource::Pypi(own), .. }) = &self.runs { Some(own) } else { None }
    }

    /// All that it asks of PyPI, a server's own package first.
    pub(crate) fn requirements(&self) -> Vec<String> {
        self.pypi_server().into_iter().chain(&self.packages.pypi).cloned().collect()
    }

    /// Likewise for npm.
    pub(crate) fn npm_packages(&self) -> Vec<String> {
        let own =
            if let Runs::Server(Server { source: ServerSource::Npm(own), .. }) = &self.runs { Some(own) } else { None };
        own.into_iter().chain(&self.packages.npm).cloned().collect()
    }

    /// Those that it must have. Without a `root` it gets one for them.
    pub(crate) fn interpreters(&self) -> Vec<Interpreter> {
        let is_needed = |interpreter: &Interpreter| {
            let packages = if *interpreter == Interpreter::Python { &self.packages.pypi } else { &self.packages.npm };
            !packages.is_empty()
                || self.packages.version_of(*interpreter).is_some()
                || self.runs.interpreter() == Some(*interpreter)
        };
        Interpreter::ALL.into_iter().filter(is_needed).collect()
    }

    /// Those of them for which it names no version. A Debian root is given these.
    pub(crate) fn interpreters_from_root(&self) -> Vec<Interpreter> {
        self.interpreters().into_iter().filter(|needed| self.packages.version_of(*needed).is_none()).collect()
    }
}
