use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Map, Value};
use strongroom_protocol::deployment::{Kind, Lifetime};

use super::{Server, ServerSource};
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
    pub(crate) fn is_entry_point(&self) -> bool {
        match self {
            Self::Command { argv, .. } | Self::Server(Server { source: ServerSource::Command(argv), .. }) => {
                argv.is_empty()
            }
            _ => false,
        }
    }

    /// What this kind of program needs, whatever else the manifest gives it.
    pub(super) fn interpreter(&self) -> Option<Interpreter> {
        match self {
            Self::Server(Server { source: ServerSource::Pypi(_), .. }) => Some(Interpreter::Python),
            Self::Server(Server { source: ServerSource::Npm(_), .. }) => Some(Interpreter::Node),
            Self::Python { .. } | Self::Postgres { .. } => Some(Interpreter::Python),
            Self::Server(_) | Self::Command { .. } | Self::Wasm { .. } => None,
        }
    }
}
