use std::path::{Path, PathBuf};

use serde::Serialize;
use strongroom_protocol::deployment::Root;

use crate::memo::Recipe;

/// The interpreters that a guest's root is given, and that `process` mode borrows from this machine.
#[derive(Clone, Copy)]
pub(crate) enum Interpreter {
    Python,
    Node,
}

impl Interpreter {
    pub(crate) fn debian_package(self) -> &'static str {
        match self {
            Self::Python => "python3",
            Self::Node => "nodejs",
        }
    }

    /// Where a sandbox that sees only this machine's `/usr` would find it.
    pub(crate) fn on_this_machine(self) -> Option<PathBuf> {
        let name = match self {
            Self::Python => "python3",
            Self::Node => "node",
        };
        let found =
            ["/usr/local/bin", "/usr/bin"].iter().filter_map(|folder| Path::new(folder).join(name).canonicalize().ok());
        found.into_iter().find(|path| path.starts_with("/usr"))
    }

    /// A recipe for what this interpreter makes in that root.
    pub(crate) fn recipe(self, root: Root, inputs: impl Serialize) -> Recipe {
        let mut recipe = Recipe::new((root, inputs));
        if let Some(file) = self.on_this_machine().filter(|_| root == Root::Host).and_then(|path| path.metadata().ok())
        {
            recipe.add_file(&file);
        }
        recipe
    }
}
