//! `[callers]`: who may call which tools, and how much.

use std::collections::{BTreeMap, BTreeSet};

use strongroom_protocol::deployment::{self, Issuer, Upstream};
use strongroom_protocol::{Failure, PublicKey};

use super::node::{Node, Read, Table};
use super::{Pattern, Program, Runs, issuer};
use crate::unknown_name;

/// The caller that emulation makes, which has every tool.
pub const LOCAL_CALLER: &str = "local";
const DEFAULT_CONCURRENCY: u32 = 64;
const DEFAULT_RATE: u32 = 10_000;

pub struct Caller {
    pub key: Option<PublicKey>,
    /// With the upstream that serves its keys.
    pub oidc: Option<(Issuer, Upstream)>,
    agents: BTreeSet<String>,
    patterns: Vec<Pattern>,
    concurrency: u32,
    rate: u32,
}

impl Caller {
    /// `tools` are all of the deployment's, without its agents.
    pub(crate) fn grant(&self, tools: &BTreeSet<String>) -> Result<deployment::Caller, Failure> {
        Ok(deployment::Caller {
            key: self.key,
            oidc: self.oidc.as_ref().map(|(issuer, _)| issuer.clone()),
            tools: &Pattern::select(&self.patterns, tools)? | &self.agents,
            concurrency: self.concurrency,
            calls_per_second: self.rate,
        })
    }

    /// The owner's own calls are bounded only by what the enclave can hold.
    pub(crate) fn local(key: PublicKey, tools: BTreeSet<String>) -> deployment::Caller {
        deployment::Caller { key: Some(key), oidc: None, tools, concurrency: 256, calls_per_second: 100_000 }
    }
}

pub(super) fn read_all(root: &Table, programs: &BTreeMap<String, Program>) -> Read<BTreeMap<String, Caller>> {
    let mut holders = BTreeMap::new();
    root.named("callers", |name, node| {
        if name == LOCAL_CALLER {
            return Err(node.error("this name is reserved for the caller that emulation makes; choose another"));
        }
        let table = node.table(&["key", "oidc", "tools", "agents", "concurrency", "rate"])?;
        let (_, at) = table.one_of(&["key", "oidc"])?;
        let key = table.optional("key", public_key)?;
        if let Some(other) = key.and_then(|key| holders.insert(key, name.to_owned())) {
            return Err(at.error(format!("caller `{other}` has the same key; make another with `strongroom keygen`")));
        }
        let agents = programs.iter().filter(|(_, program)| program.runs.agent().is_some()).map(|(name, _)| name);
        Ok(Caller {
            key,
            oidc: table.optional("oidc", |node| issuer::read(name, node))?,
            agents: table.list("agents", |name| name.among("agent", agents.clone()))?.into_iter().collect(),
            patterns: table.list("tools", |node| pattern(node, programs))?,
            concurrency: table.optional("concurrency", |node| node.integer(1..=4096))?.unwrap_or(DEFAULT_CONCURRENCY),
            rate: table.optional("rate", |node| node.integer(1..=1_000_000))?.unwrap_or(DEFAULT_RATE),
        })
    })
}

/// Only the lock knows a server's tools, so the part after `__` is checked at the build.
pub(super) fn pattern(node: &Node, programs: &BTreeMap<String, Program>) -> Read<Pattern> {
    let (pattern, text) = (Pattern::read(node)?, node.text()?);
    let named = |servers: bool| {
        programs
            .iter()
            .filter(|(_, program)| program.runs.agent().is_none())
            .filter(move |(_, program)| matches!(program.runs, Runs::Server(_)) == servers)
            .map(|(name, _)| name)
    };
    match text.split_once("__") {
        Some((server, _)) if named(true).all(|name| name != server) => {
            Err(node.error(unknown_name("server", server, named(true))))
        }
        None if named(true).any(|name| name == text) => {
            Err(node.error(format!("`{text}` is a server; write \"{text}__*\" for all its tools")))
        }
        None if programs.get(text).is_some_and(|program| program.runs.agent().is_some()) => {
            Err(node.error(format!("`{text}` is an agent; list it under `agents`")))
        }
        None if !text.ends_with('*') => node.among("tool", named(false)).map(|_| pattern),
        _ => Ok(pattern),
    }
}

/// The key itself as `ed25519:…`, or its file's path.
pub(super) fn public_key(node: &Node) -> Read<PublicKey> {
    if node.text()?.starts_with("ed25519:") {
        return node.parse();
    }
    PublicKey::from_file_bytes(&node.file_bytes(crate::disk::MAX_KEY_BYTES)?).map_err(|error| node.error(error))
}
