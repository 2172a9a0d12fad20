//! The build's way to run code that it does not trust.

use std::collections::BTreeMap;

use strongroom_protocol::deployment::{Deployment, EnvValue, Kind, Limits, Program, Root, Volume};
use strongroom_protocol::listing::Offer;
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::{Digest, Failure};

use crate::Manifest;

const STEP_LIMITS: Limits = Limits {
    time_ms: 15 * 60_000,
    cpu_millis: 64_000,
    memory: 8 << 30,
    processes: 512,
    open_files: 4096,
    scratch: 4 << 30,
    output: 4 << 30,
};

/// A deployment of one server. Its one tool has the server's name, and answers with the server's [`Offer`].
#[derive(Clone)]
pub struct Trial {
    pub server: String,
    pub(crate) deployment: Deployment,
    /// Its volumes that are folders of this machine. The deployment has empty ones in their place.
    pub(crate) folders: BTreeMap<String, Volume>,
}

/// Each call makes a sandbox that holds no secret. Its archives are at [`crate::archive_path`].
pub trait Sandboxes {
    /// Runs a command to its end with no network, and returns its standard output and standard error.
    fn run(&self, program: &Program) -> Result<(Vec<u8>, String), Failure>;

    /// Starts an MCP server, and returns what it offers and what it was denied meanwhile.
    fn list_tools(&self, manifest: &Manifest, trial: &Trial) -> Result<(Offer, Vec<Denial>), Failure>;
}

/// A step of the build, with `packages` at `/packages`.
pub(crate) fn step(root: Root, packages: Option<Digest>, argv: &[&str]) -> Program {
    Program {
        mounts: packages.map(|archive| (crate::packages::installed::MOUNT.into(), archive)).into_iter().collect(),
        // Python would otherwise order the sets in its bytecode at random.
        env: BTreeMap::from([("PYTHONHASHSEED".into(), EnvValue::Text("0".into()))]),
        limits: STEP_LIMITS,
        ..Program::new(Kind::command(argv.iter().map(|argument| argument.to_string()).collect()), root)
    }
}
