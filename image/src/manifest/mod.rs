//! `strongroom.toml`, read and checked. Paths in it are taken from its folder.

mod agent;
mod broker;
mod builtin;
mod caller;
mod discovered;
mod endpoint;
mod federate;
mod issuer;
mod machine;
mod minted;
mod node;
mod pattern;
mod preload;
mod program;
mod remote;
mod runs;
mod secret;
mod secret_table;
mod server;
mod tool;
mod upstream;
mod volume;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use strongroom_attestation::Policy;
use strongroom_protocol::deployment::Upstream;
use strongroom_protocol::{Check, Digest, Failure};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub use agent::Agent;
pub use broker::Broker;
pub use caller::{Caller, LOCAL_CALLER};
pub use machine::{Firmware, Machine};
pub use node::Place;
pub(crate) use pattern::Pattern;
pub(crate) use program::is_variable_name;
pub use program::{Program, RootSource};
pub use runs::Runs;
pub use secret::{LoginPage, MintedSource, SecretSource};
pub use server::{Server, ServerSource};
pub use upstream::origin_of;
pub use volume::Volume;

use crate::disk;
pub(crate) use crate::packages::npm::names::is_npm_package;
pub(crate) use crate::packages::pypi::names::is_requirement;
use node::{Node, Read, Source};

pub const VERSION: u32 = 1;
pub const MAX_BYTES: u64 = 4 << 20;
const KEYS: &[&str] = &[
    "version",
    "name",
    "secrets",
    "upstreams",
    "volumes",
    "tools",
    "servers",
    "agents",
    "callers",
    "broker",
    "machine",
    "policy",
    "workloads",
];

pub struct Manifest {
    pub path: PathBuf,
    /// Of its text.
    pub digest: Digest,
    pub name: String,
    pub secrets: BTreeMap<String, SecretSource>,
    pub upstreams: BTreeMap<String, Upstream>,
    pub volumes: BTreeMap<String, Volume>,
    /// `[tools]`, `[servers]` and `[agents]`.
    pub programs: BTreeMap<String, Program>,
    pub callers: BTreeMap<String, Caller>,
    pub broker: Broker,
    pub machine: Machine,
    pub policy: Option<Policy>,
    pub workloads: BTreeMap<String, Workload>,
    /// The files and folders that a build reads. Secrets' files are not among them.
    pub(crate) named: BTreeSet<PathBuf>,
}

/// A confidential VM that is not an enclave of ours, and the secrets that `exec` may fetch in it.
pub struct Workload {
    pub place: Place,
    pub policy: Policy,
    pub secrets: BTreeSet<String>,
}

impl Manifest {
    /// The secrets of which each caller has its own value.
    pub fn per_caller_secrets(&self) -> BTreeSet<String> {
        let own = self.secrets.iter().filter(|(_, source)| matches!(source, SecretSource::PerCaller(_)));
        own.map(|(name, _)| name.clone()).collect()
    }

    pub fn read(path: &Path) -> Result<Self, Failure> {
        let bytes = disk::read(path, MAX_BYTES).map_err(|error| {
            let missing = error.kind() == std::io::ErrorKind::NotFound;
            let remedy = if missing { "; run `strongroom init`, or name a manifest with --manifest" } else { "" };
            Failure::usage(Check::Manifest, format!("{}{remedy}", disk::unreadable(path, error)))
        })?;
        Self::parse(path, &bytes)
    }

    /// Reads `bytes` as if they stood at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Failure> {
        let bytes = disk::without_bom(bytes);
        // The same manifest must give the same deployment, however a checkout ends its lines.
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        let source = Source::new(path, &text);
        if str::from_utf8(bytes).is_err() {
            let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
            return Err(source.place(offset, "").error("this is not UTF-8 text; save the file as UTF-8"));
        }
        let document = DeTable::parse(&text)
            .map_err(|error| source.place(error.span().unwrap_or_default().start, "").error(error.message()))?;
        let document = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
        Self::from_root(path, Digest::of(text.as_bytes()), &Node::root(&source, &document))
    }

    fn from_root(path: &Path, digest: Digest, root: &Node) -> Read<Self> {
        // The version comes before the keys, so that a newer manifest is named as such.
        if let Some((_, version)) = root.members()?.iter().find(|(key, _)| *key == "version")
            && version.integer(1..=u32::MAX)? != VERSION
        {
            return Err(version.error(format!("this release reads version {VERSION}; use a newer release")));
        }
        let table = root.table(KEYS)?;
        table.required("version").map_err(|_| root.error(format!("`version = {VERSION}` is missing")))?;
        let name = table.required("name")?;
        name.check_name(name.text()?)?;
        let secrets = table.named("secrets", |_, node| secret_table::read(node))?;
        let mut upstreams = table.named("upstreams", |_, node| upstream::read(node, &secrets))?;
        let volumes = table.named("volumes", |_, node| volume::read(node))?;
        let declared = program::Declared { secrets: &secrets, upstreams: &upstreams, volumes: &volumes };
        let mut programs = table.named("tools", |name, node| tool::read(name, node, &declared))?;
        for (name, (server, upstream)) in table.named("servers", |name, node| server::read(name, node, &declared))? {
            if programs.contains_key(&name) {
                return Err(server.place.error("a tool has this name too; rename one of them"));
            }
            upstreams.extend(upstream.map(|upstream| (name.clone(), upstream)));
            programs.insert(name, server);
        }
        let declared = program::Declared { secrets: &secrets, upstreams: &upstreams, volumes: &volumes };
        programs.extend(agent::read_all(&table, &programs, &declared)?);
        Ok(Self {
            path: path.into(),
            digest,
            name: name.string()?,
            callers: caller::read_all(&table, &programs)?,
            broker: table.optional("broker", broker::read)?.unwrap_or_default(),
            machine: table.optional("machine", machine::read)?.unwrap_or_default(),
            policy: table.optional("policy", Node::deserialize)?,
            workloads: table.named("workloads", |_, node| read_workload(node, &secrets))?,
            named: root.named_paths(),
            secrets,
            upstreams,
            volumes,
            programs,
        })
    }

    /// What a deployment has. The relay dials any of its upstreams, so one that is not used stays out of it.
    pub(crate) fn upstreams_in_use(&self, is_used: impl Fn(&String) -> bool) -> BTreeMap<String, Upstream> {
        let issuers = self.callers.values().filter_map(|caller| caller.oidc.as_ref());
        let used = self.upstreams.iter().filter(|(name, _)| is_used(name));
        let all = used.chain(issuers.map(|(issuer, upstream)| (&issuer.upstream, upstream)));
        all.map(|(name, upstream)| (name.clone(), upstream.clone())).collect()
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// An error about the manifest as a whole.
    pub fn error(&self, message: impl std::fmt::Display) -> Failure {
        Failure::usage(Check::Manifest, format!("{}: {message}", self.path.display()))
    }
}

fn read_workload(node: &Node, secrets: &BTreeMap<String, SecretSource>) -> Read<Workload> {
    let table = node.table(&["policy", "secrets"])?;
    Ok(Workload {
        place: node.place(),
        policy: table.required("policy")?.deserialize()?,
        secrets: table.list("secrets", |name| name.among("secret", secrets.keys()))?.into_iter().collect(),
    })
}
