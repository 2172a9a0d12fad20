//! `[agents]`: HTTP servers that the enclave hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{self, Limits, TOOLS_PORT};
use strongroom_protocol::labels::Label;

use super::node::{Node, Read, Table};
use super::program::{self, Declared, Program};
use super::{Pattern, Runs, caller};

const KEYS: &[&str] =
    &["command", "lifetime", "tools", "agents", "port", "health", "idle", "sandboxes", "max_calls", "max_depth"];
const DEFAULT_LIMITS: Limits = Limits {
    time_ms: 10 * 60_000,
    cpu_millis: 2000,
    memory: 512 << 20,
    processes: 256,
    open_files: 1024,
    scratch: 128 << 20,
    output: 64 << 20,
};
const DEFAULT_PORT: u16 = 8080;
const DEFAULT_IDLE: Duration = Duration::from_mins(10);
/// The enclave sets these.
const VARIABLES: [&str; 3] = ["PORT", "STRONGROOM_URL", "STRONGROOM_MCP_URL"];

pub struct Agent {
    /// `argv` is empty for an image's own entry point, and `tools` has only the agents that it may call.
    pub settings: deployment::Agent,
    patterns: Vec<Pattern>,
}

impl Agent {
    /// `tools` are all of the deployment's, without its agents.
    pub(crate) fn grant(&self, tools: &BTreeSet<String>) -> Result<BTreeSet<String>, Failure> {
        Ok(&Pattern::select(&self.patterns, tools)? | &self.settings.tools)
    }
}

/// `programs` are the tools and servers.
pub(super) fn read_all(
    root: &Table,
    programs: &BTreeMap<String, Program>,
    declared: &Declared,
) -> Read<BTreeMap<String, Program>> {
    let names = BTreeSet::from_iter(root.named("agents", |_, _| Ok(()))?.into_keys());
    root.named("agents", |name, node| {
        if programs.contains_key(name) {
            return Err(node.error("a tool or a server has this name too; rename one of them"));
        }
        let table = node.table(&[KEYS, program::KEYS].concat())?;
        let patterns = table.list("tools", |node| caller::pattern(node, programs))?;
        let settings = settings(&table, &names)?;
        let port = settings.port;
        let program = program::read(name, &table, Runs::Agent(Agent { settings, patterns }), DEFAULT_LIMITS, declared)?;
        if let Some(variable) = VARIABLES.iter().find(|variable| program.env.contains_key(**variable)) {
            return Err(table.required("env")?.error(format!("the enclave sets {variable}; for PORT, use `port`")));
        }
        let is_outward = |name: &String| declared.volumes[name].labels.has(Label::Outward);
        if program.labels.has(Label::Outward) || program.volumes.values().any(is_outward) {
            let reason = "nothing could hold back what an agent writes there; label an upstream, or use a tool";
            return Err(node.error(format!("an agent and its volumes cannot be `outward`, as {reason}")));
        }
        let is_in_the_way = |name: &&String| {
            let origin = &declared.upstreams[*name].origin;
            let is_local = origin.is_wildcard() || ["localhost", "127.0.0.1"].contains(&origin.host.as_str());
            is_local && [port, TOOLS_PORT].contains(&origin.port)
        };
        match program.uses.iter().find(is_in_the_way) {
            Some(other) => {
                Err(node.error(format!("upstream `{other}` has a port that the agent needs; change `port`")))
            }
            None => Ok(program),
        }
    })
}

fn settings(table: &Table, agents: &BTreeSet<String>) -> Read<deployment::Agent> {
    let is_entry_point = program::runs_entry_point(table, &["command"])?;
    let number = |key, range, usual| Read::Ok(table.optional(key, |node| node.integer(range))?.unwrap_or(usual));
    let idle = table.optional("idle", |node| node.duration(Duration::from_secs(1)..=Duration::from_hours(7 * 24)))?;
    Ok(deployment::Agent {
        argv: if is_entry_point { Vec::new() } else { program::command(table.required("command")?)? },
        lifetime: table.optional("lifetime", Node::deserialize)?.unwrap_or_default(),
        tools: table.list("agents", |name| name.among("agent", agents))?.into_iter().collect(),
        // A sandbox has no right to the ports below these.
        port: number("port", 1024..=u32::from(TOOLS_PORT) - 1, DEFAULT_PORT.into())? as u16,
        health: table.optional("health", health)?,
        idle_ms: idle.unwrap_or(DEFAULT_IDLE).as_millis() as u64,
        sandboxes: number("sandboxes", 1..=4096, 256)?,
        max_calls: number("max_calls", 0..=1000, 256)?,
        max_depth: number("max_depth", 1..=16, 4)?,
    })
}

fn health(node: &Node) -> Read<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%?=&:".contains(&byte);
    let is_path = |path: &String| path.starts_with('/') && path.len() <= 2048 && path.bytes().all(is_plain);
    Some(node.string()?).filter(is_path).ok_or_else(|| node.error("expected a path, such as \"/healthz\""))
}
