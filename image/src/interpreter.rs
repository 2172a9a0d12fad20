use std::path::{Path, PathBuf};

/// The interpreters that a guest's root is given, and that `process` mode borrows from this machine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interpreter {
    Python,
    Node,
}

impl Interpreter {
    pub(crate) const ALL: [Self; 2] = [Self::Python, Self::Node];

    /// The manifest's key for its version.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Node => "node",
        }
    }

    pub(crate) fn debian_package(self) -> &'static str {
        match self {
            Self::Python => "python3",
            Self::Node => "nodejs",
        }
    }

    pub(crate) fn conda_package(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Node => "nodejs",
        }
    }

    /// The folder under `/` of a runtime, which is one that does not come with the root.
    pub(crate) fn mount(self) -> String {
        format!("runtime-{}", self.key())
    }

    /// Where a sandbox that sees only this machine's `/usr` would find it.
    pub(crate) fn on_this_machine(self) -> Option<PathBuf> {
        on_this_machine(match self {
            Self::Python => "python3",
            Self::Node => "node",
        })
    }
}

pub(crate) fn on_this_machine(program: &str) -> Option<PathBuf> {
    let found =
        ["/usr/local/bin", "/usr/bin"].iter().filter_map(|folder| Path::new(folder).join(program).canonicalize().ok());
    found.into_iter().find(|path| path.starts_with("/usr"))
}
