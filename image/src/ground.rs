//! What a program and its packages stand on: a root, and perhaps runtimes beside it.

use std::collections::BTreeMap;

use serde::Serialize;
use strongroom_protocol::Digest;
use strongroom_protocol::deployment::{EnvValue, Program, Root};

use crate::interpreter::Interpreter;
use crate::memo::Recipe;
use crate::sandboxes;

/// What a sandbox has unless it is told otherwise.
pub(crate) const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Serialize)]
pub(crate) struct Ground {
    pub(crate) root: Root,
    /// The runtimes, by their folders under `/`.
    pub(crate) mounts: BTreeMap<String, Digest>,
    /// Where the root keeps its programs.
    path: String,
}

impl Ground {
    pub(crate) fn new(root: Root, path: Option<&str>) -> Self {
        Self { root, mounts: BTreeMap::new(), path: path.unwrap_or(DEFAULT_PATH).into() }
    }

    pub(crate) fn with(mut self, interpreter: Interpreter, runtime: Digest) -> Self {
        self.mounts.insert(interpreter.mount(), runtime);
        self
    }

    /// The runtimes' folders of programs, which come before the root's.
    pub(crate) fn program_folders(&self) -> impl Iterator<Item = String> {
        self.mounts.keys().map(|mount| format!("/{mount}/bin"))
    }

    /// A step of the build, with `packages` at `/packages`.
    pub(crate) fn step(&self, packages: Option<Digest>, argv: &[&str]) -> Program {
        let mut step = sandboxes::step(self.root, packages, argv);
        step.mounts.extend(self.mounts.clone());
        let path = Vec::from_iter(self.program_folders().chain([self.path.clone()])).join(":");
        step.env.insert("PATH".into(), EnvValue::Text(path));
        step
    }

    /// A recipe for what that interpreter makes here.
    pub(crate) fn recipe(&self, interpreter: Interpreter, inputs: impl Serialize) -> Recipe {
        let mut recipe = Recipe::new((self, inputs));
        let lent = interpreter.on_this_machine().filter(|_| self.root == Root::Host);
        if let Some(file) = lent.and_then(|path| path.metadata().ok()) {
            recipe.add_file(&file);
        }
        recipe
    }
}
