//! `[servers]`: unmodified MCP servers, in a sandbox or remote.

use strongroom_protocol::deployment::{Lifetime, Limits, Transport, Upstream};

use super::Runs;
use super::node::{Node, Read, Table};
use super::pattern::Pattern;
use super::program::{self, Declared, Program};
use super::remote::{self, HTTP_KEYS, REMOTE_KEYS};

const SOURCES: &[&str] = &["pypi", "npm", "command", "url"];
const KEYS: &[&str] = &["lifetime", "expose", "ask", "sampling"];
const LOCAL_KEYS: &[&str] = &["bin", "args", "listen"];
/// A server brings a whole interpreter and its libraries, and its results carry files and images.
const DEFAULT_LIMITS: Limits = Limits {
    time_ms: 60_000,
    cpu_millis: 2000,
    memory: 512 << 20,
    processes: 128,
    open_files: 1024,
    scratch: 128 << 20,
    output: 32 << 20,
};

pub struct Server {
    pub source: ServerSource,
    /// Which of a package's programs to run.
    pub bin: Option<String>,
    pub args: Vec<String>,
    pub lifetime: Lifetime,
    /// Unset, every tool that the lock pins.
    pub(crate) expose: Option<Vec<Pattern>>,
    /// The tools whose calls wait for approval.
    pub(crate) ask: Vec<Pattern>,
    pub sampling: bool,
    pub transport: Transport,
}

impl Server {
    /// What the lock records as the source of its listing. A server from another source is asked afresh.
    pub(crate) fn origin(&self) -> String {
        if let Transport::Remote { endpoint, .. } = &self.transport {
            return format!("url: {}{}", endpoint.authority, endpoint.target);
        }
        match &self.source {
            ServerSource::Pypi(package) => format!("pypi: {package}"),
            ServerSource::Npm(package) => format!("npm: {package}"),
            ServerSource::Command(command) => format!("command: {}", command.join(" ")),
        }
    }
}

pub enum ServerSource {
    Pypi(String),
    Npm(String),
    /// Empty for an image's own entry point, and for a remote server.
    Command(Vec<String>),
}

/// A remote server comes with the upstream that it stands for.
pub(super) fn read(name: &str, node: &Node, declared: &Declared) -> Read<(Program, Option<Upstream>)> {
    let table = node.table(&[SOURCES, KEYS, LOCAL_KEYS, HTTP_KEYS, REMOTE_KEYS, program::KEYS].concat())?;
    if name.ends_with('_') {
        return Err(node.error("a server's name cannot end with `_`, as `__` follows it in its tools' names"));
    }
    let written = if program::runs_entry_point(&table, SOURCES)? { None } else { Some(table.one_of(SOURCES)?) };
    let source = match written {
        Some(("url", _)) => return read_remote(name, &table, declared),
        Some(("pypi", value)) => ServerSource::Pypi(program::requirement(value)?),
        Some(("npm", value)) => ServerSource::Npm(program::npm_package(value)?),
        _ => {
            table.without(&["bin"], "`bin` picks a program of a `pypi` or `npm` package")?;
            ServerSource::Command(table.optional("command", program::command)?.unwrap_or_default())
        }
    };
    table.without(REMOTE_KEYS, "this belongs to a server with a `url`; one in a sandbox `uses` upstreams")?;
    let transport = match table.get("listen") {
        Some(at) => remote::listening(&table, at)?,
        None => {
            table.without(HTTP_KEYS, "this belongs to a server with `url` or `listen`").map(|()| Transport::Stdio)?
        }
    };
    let server = server(&table, source, transport, Lifetime::Call)?;
    Ok((program::read(name, &table, Runs::Server(server), DEFAULT_LIMITS, declared)?, None))
}

/// Unless its table says otherwise, the service hears nothing until a call needs it, and then has one session.
fn read_remote(name: &str, table: &Table, declared: &Declared) -> Read<(Program, Option<Upstream>)> {
    let of_sandbox = program::KEYS.iter().chain(LOCAL_KEYS).filter(|key| !["limits", "warm", "labels"].contains(key));
    table.without(&Vec::from_iter(of_sandbox.copied()), "a server with a `url` runs elsewhere, and has no sandbox")?;
    if declared.upstreams.contains_key(name) {
        return Err(table.node.error("it makes an upstream with its own name, which [upstreams] has too; rename one"));
    }
    let (transport, upstream) = remote::remote(table, declared.secrets)?;
    let server = server(table, ServerSource::Command(Vec::new()), transport, Lifetime::Session)?;
    let program = program::read(name, table, Runs::Server(server), DEFAULT_LIMITS, declared)?;
    Ok((Program { uses: [name.into()].into(), warm: program.warm.or(Some(0)), ..program }, Some(upstream)))
}

fn server(table: &Table, source: ServerSource, transport: Transport, usual: Lifetime) -> Read<Server> {
    Ok(Server {
        source,
        bin: table.optional("bin", Node::string)?,
        args: table.list("args", program::argument)?,
        lifetime: table.optional("lifetime", Node::deserialize)?.unwrap_or(usual),
        expose: table.optional("expose", |list| list.each(Pattern::read))?,
        ask: table.list("ask", Pattern::read)?,
        sampling: table.optional("sampling", Node::deserialize)?.unwrap_or(false),
        transport,
    })
}
