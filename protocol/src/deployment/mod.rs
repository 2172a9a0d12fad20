//! The deployment: everything that decides how an enclave behaves. It holds no secret.

mod agent;
mod auth;
mod caller;
mod layers;
mod server;
mod service;
mod tool;
mod transport;
mod upstream;
mod volume;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use agent::*;
pub use auth::{AuthScheme, ClientCertificate, HttpAuth};
pub use caller::*;
pub use layers::*;
pub use server::*;
pub use service::{Database, Rds, Service};
pub use tool::*;
pub use transport::*;
pub use upstream::{Http, NAMES_NETWORK, Record, TokenEndpoint, Upstream};
pub use volume::*;

use crate::labels::Labels;
pub use crate::rules::Origin;
use crate::{Blob, Digest, Failure, FormatError, PublicKey, from_versioned_json};

pub const VERSION: u32 = 1;
pub const MAX_BYTES: usize = 16 << 20;
/// Each is a socket in every sandbox of the program.
pub const MAX_UPSTREAMS_PER_PROGRAM: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    pub version: u32,
    pub name: String,
    /// Where the host finds brokers, as `host:port`.
    pub broker_addresses: Vec<String>,
    pub broker_keys: Vec<PublicKey>,
    /// DER certificates, for upstreams that name no roots of their own.
    pub public_roots: Vec<Blob>,
    pub upstreams: BTreeMap<String, Upstream>,
    /// By the name of the minted secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub token_endpoints: BTreeMap<String, TokenEndpoint>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<String, Volume>,
    pub programs: BTreeMap<String, Program>,
    /// The archives that are layers, by [`Layered::digest`]. Any other is an uncompressed tar archive.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub layered: BTreeMap<Digest, Layered>,
    pub tools: BTreeMap<String, Tool>,
    pub callers: BTreeMap<String, Caller>,
    /// The secrets of which each caller has its own value.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub per_caller: BTreeSet<String>,
    /// The servers that a local stack's build could not prepare, and why. Their calls get that failure.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, Failure>,
}

/// What runs in a sandbox: one for each of the manifest's `[tools]`, `[servers]` and `[agents]`, under the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub kind: Kind,
    pub root: Root,
    /// Archives to show read-only, by the name of their folder under `/`: `tool` for the manifest's `files`.
    pub mounts: BTreeMap<String, Digest>,
    /// Volumes' names, by the absolute path where each is shown.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<String, String>,
    /// Unset, `/tmp`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// Upstreams, by name.
    pub uses: BTreeSet<String>,
    pub env: BTreeMap<String, EnvValue>,
    pub limits: Limits,
    /// Sandboxes to keep ready. Unset, the pool follows demand.
    pub warm: Option<u32>,
    /// Set for a Python that is to be copied from a template: the modules to import ahead of a call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preload: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Kind {
    /// Arguments as JSON on standard input, the result on standard output.
    Command {
        argv: Vec<String>,
        /// Its output is an MCP tool result, which may have several blocks.
        #[serde(default, skip_serializing_if = "is_default")]
        blocks: bool,
    },
    Server(Server),
    Agent(Agent),
    /// The caller's code, in a fresh interpreter.
    Python {
        interpreter: String,
        deny_imports: BTreeSet<String>,
    },
    /// One SQL statement, sent through the gateway.
    Postgres {
        origin: Origin,
        user: String,
        database: String,
        max_rows: u32,
    },
    /// A compiled WASI program. See [`wasm`] for its mounts.
    Wasm {
        args: Vec<String>,
    },
    /// The tools that put and get a caller's files. They have no sandbox.
    Files,
}

impl Kind {
    pub fn command(argv: Vec<String>) -> Self {
        Self::Command { argv, blocks: false }
    }

    pub fn python(interpreter: String, lifetime: Lifetime, deny_imports: &BTreeSet<String>) -> Self {
        if lifetime == Lifetime::Call {
            return Self::Python { interpreter, deny_imports: deny_imports.clone() };
        }
        let argv = [interpreter].into_iter().chain(deny_imports.iter().cloned()).collect();
        Self::Server(Server { argv, lifetime, notebook: true, ..Server::default() })
    }
}

/// Where a [`Kind::Wasm`] program finds its parts, each as a mount's name and a file's.
pub mod wasm {
    pub const RUNNER: (&str, &str) = ("wasmtime", "strongroom-wasm");
    pub const PROGRAM: (&str, &str) = ("wasm", "program");

    pub fn path((mount, file): (&str, &str)) -> String {
        format!("/{mount}/{file}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// This machine's `/usr`, which nothing measures: for `process` mode only.
    Host,
    Archive(Digest),
    /// For a program that has no sandbox, such as a remote server.
    Empty,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvValue {
    Text(String),
    /// An inert stand-in for the named secret.
    Placeholder(String),
    /// The named secret itself.
    Reveal(String),
}

/// What a tool is given in place of the named secret.
pub fn placeholder(secret: &str) -> String {
    format!("strongroom-placeholder-{secret}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub time_ms: u64,
    /// Thousandths of a core.
    pub cpu_millis: u32,
    pub memory: u64,
    /// Threads count.
    pub processes: u32,
    pub open_files: u32,
    pub scratch: u64,
    pub output: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            time_ms: 30_000,
            cpu_millis: 1000,
            memory: 256 << 20,
            processes: 64,
            open_files: 256,
            scratch: 64 << 20,
            output: 1 << 20,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DeploymentError {
    #[error("the deployment is larger than {MAX_BYTES} bytes")]
    TooLarge,
    #[error("the deployment cannot be read: {0}")]
    Format(#[from] FormatError),
    #[error("the deployment names `{0}` and does not define it; build it again")]
    Undefined(String),
    #[error("the layers of the deployment's archive {0} are not as a build writes them; build it again")]
    Layers(Digest),
}

impl Deployment {
    /// In a parsed deployment every name that one part gives another is defined, so indexing by it cannot fail.
    pub fn parse(bytes: &[u8]) -> Result<Self, DeploymentError> {
        if bytes.len() > MAX_BYTES {
            return Err(DeploymentError::TooLarge);
        }
        let this: Self = from_versioned_json(bytes, VERSION)?;
        let is_unfit = |(name, layered): &(&Digest, &Layered)| !layered.is_well_formed() || layered.digest() != **name;
        if let Some((name, _)) = this.layered.iter().find(is_unfit) {
            return Err(DeploymentError::Layers(*name));
        }
        let issuers = this.callers.values().filter_map(|c| Some(&c.oidc.as_ref()?.upstream));
        let upstreams = this.programs.values().flat_map(|p| &p.uses).chain(issuers);
        let upstreams = upstreams.filter(|name| !this.upstreams.contains_key(*name));
        let programs = this.tools.values().map(|t| &t.program).filter(|name| !this.programs.contains_key(*name));
        let of_agents = this.programs.values().filter_map(Program::agent).flat_map(|agent| &agent.tools);
        let tools = this.callers.values().flat_map(|c| &c.tools).chain(of_agents);
        let tools = tools.filter(|name| !this.tools.contains_key(*name));
        let volumes =
            this.programs.values().flat_map(|p| p.volumes.values()).filter(|name| !this.volumes.contains_key(*name));
        let undefined = upstreams.chain(programs).chain(tools).chain(volumes).next().cloned();
        undefined.map_or(Ok(this), |name| Err(DeploymentError::Undefined(name)))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a deployment can be encoded")
    }

    pub fn upstreams_of<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = (&'a str, &'a Upstream)> {
        program.uses.iter().map(|name| (name.as_str(), &self.upstreams[name]))
    }

    /// The secrets that a program can read: those revealed to it, or to another that may write them to one of its volumes.
    pub fn readable_secrets_of<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = &'a str> {
        let mounted = BTreeSet::from_iter(program.volumes.values());
        let others = self.programs.values().take_while(|_| !program.volumes.is_empty());
        let sharers = others.filter(move |other| other.volumes.values().any(|name| mounted.contains(name)));
        sharers.chain([program]).flat_map(Program::revealed).map(|(_, secret)| secret)
    }

    /// The secrets without which a program does not run: those that the gateway sends for it, and those that it can read.
    pub fn secrets_of<'a>(&'a self, program: &'a Program) -> BTreeSet<&'a str> {
        let injected = self.upstreams_of(program).flat_map(|(_, upstream)| upstream.service.secrets());
        injected.chain(self.readable_secrets_of(program)).collect()
    }

    /// Those of a program's secrets that can come back, and so are masked.
    pub fn masked_secrets_of<'a>(&'a self, program: &'a Program) -> BTreeSet<&'a str> {
        let sent = self.upstreams_of(program).flat_map(|(_, upstream)| upstream.service.sent_secrets());
        sent.chain(self.readable_secrets_of(program)).collect()
    }

    /// Where a program's own libraries would ask for the tokens that the gateway sends for it, by the secret's name.
    pub fn token_endpoints_of<'a>(
        &'a self,
        program: &'a Program,
    ) -> impl Iterator<Item = (&'a str, &'a TokenEndpoint)> {
        let sent = self.upstreams_of(program).flat_map(|(_, upstream)| upstream.service.secrets());
        sent.filter_map(|secret| Some((secret, self.token_endpoints.get(secret)?)))
    }

    pub fn masked_secrets(&self) -> BTreeSet<&str> {
        self.programs.values().flat_map(|program| self.masked_secrets_of(program)).collect()
    }

    pub fn secrets(&self) -> BTreeSet<&str> {
        self.programs.values().flat_map(|program| self.secrets_of(program)).collect()
    }

    pub fn archives(&self) -> BTreeSet<Digest> {
        let seeds = self.volumes.values().filter_map(|volume| volume.from);
        self.programs.values().flat_map(Program::archives).chain(seeds).collect()
    }

    pub fn layers(&self) -> BTreeSet<Layer> {
        self.layered.values().flat_map(|layered| &layered.layers).copied().collect()
    }
}

impl Program {
    /// With nothing granted.
    pub fn new(kind: Kind, root: Root) -> Self {
        let (mounts, volumes, uses, env, limits, labels) = Default::default();
        Self { kind, root, mounts, volumes, workdir: None, uses, env, limits, warm: None, preload: None, labels }
    }

    pub fn archives(&self) -> impl Iterator<Item = Digest> {
        let root = if let Root::Archive(digest) = self.root { Some(digest) } else { None };
        root.into_iter().chain(self.mounts.values().copied())
    }

    pub fn agent(&self) -> Option<&Agent> {
        if let Kind::Agent(agent) = &self.kind { Some(agent) } else { None }
    }

    /// Each variable that holds a secret's real value, with the secret's name.
    pub fn revealed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.env.iter().filter_map(|(variable, value)| match value {
            EnvValue::Reveal(secret) => Some((variable.as_str(), secret.as_str())),
            _ => None,
        })
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
