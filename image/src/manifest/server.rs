//! `[servers]`: unmodified MCP servers that speak over standard input and output.

use strongroom_protocol::deployment::{Lifetime, Limits, Transport};

use super::Runs;
use super::node::{Node, Read};
use super::pattern::Pattern;
use super::program::{self, Declared, Program};

const SOURCES: &[&str] = &["pypi", "npm", "command"];
const KEYS: &[&str] = &["bin", "args", "lifetime", "expose", "ask", "sampling"];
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
    /// Empty for an image's own entry point.
    Command(Vec<String>),
}

pub(super) fn read(name: &str, node: &Node, declared: &Declared) -> Read<Program> {
    let table = node.table(&[SOURCES, KEYS, program::KEYS].concat())?;
    if name.ends_with('_') {
        return Err(node.error("a server's name cannot end with `_`, as `__` follows it in its tools' names"));
    }
    let written = if program::runs_entry_point(&table, SOURCES)? { None } else { Some(table.one_of(SOURCES)?) };
    let source = match written {
        Some(("pypi", value)) => ServerSource::Pypi(program::requirement(value)?),
        Some(("npm", value)) => ServerSource::Npm(program::npm_package(value)?),
        _ => {
            table.without(&["bin"], "`bin` picks a program of a `pypi` or `npm` package")?;
            ServerSource::Command(table.optional("command", program::command)?.unwrap_or_default())
        }
    };
    let server = Server {
        source,
        bin: table.optional("bin", Node::string)?,
        args: table.list("args", program::argument)?,
        lifetime: table.optional("lifetime", Node::deserialize)?.unwrap_or_default(),
        expose: table.optional("expose", |list| list.each(Pattern::read))?,
        ask: table.list("ask", Pattern::read)?,
        sampling: table.optional("sampling", Node::deserialize)?.unwrap_or(false),
        transport: Transport::Stdio,
    };
    program::read(name, &table, Runs::Server(server), DEFAULT_LIMITS, declared)
}

pub(super) use program::requirement;
