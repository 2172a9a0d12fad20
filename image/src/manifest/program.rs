//! What `[tools]`, `[servers]` and `[agents]` have in common: a sandbox, and what it is granted.

mod limits;
mod packages;
mod root;
mod variable;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use strongroom_protocol::deployment::{EnvValue, Limits, MAX_UPSTREAMS_PER_PROGRAM, Upstream};
use strongroom_protocol::labels::Labels;

use super::node::{Node, Read, Table};
use super::{Place, Runs, SecretSource, Volume, preload, volume};
use crate::packages::npm::names::is_npm_package;
use crate::packages::pypi::names::{is_requirement, without_at};
use crate::services::{self, Shape};
use packages::Packages;
pub use root::RootSource;
pub(crate) use variable::is_variable_name;

pub(super) const KEYS: &[&str] = &[
    "files",
    "root",
    "image",
    "packages",
    "npm_packages",
    "python",
    "node",
    "java",
    "mounts",
    "workdir",
    "uses",
    "env",
    "limits",
    "warm",
    "preload",
    "template",
    "labels",
];
/// Linux's limit on one argument or variable.
const MAX_STRING_BYTES: usize = 128 << 10;
pub(super) const MAX_LISTED: usize = 256;
const MAX_WARM: u32 = 256;

pub struct Program {
    pub place: Place,
    pub runs: Runs,
    /// For a tool: each call waits for approval.
    pub ask: bool,
    /// Shown at `/tool`.
    pub files: Option<PathBuf>,
    pub root: Option<RootSource>,
    /// For a tool that runs its image's entry point: what replaces the image's `Cmd`.
    pub entry_args: Vec<String>,
    pub packages: Packages,
    /// Volumes' names, by path.
    pub volumes: BTreeMap<String, String>,
    pub workdir: Option<String>,
    pub uses: BTreeSet<String>,
    pub env: BTreeMap<String, EnvValue>,
    pub limits: Limits,
    pub warm: Option<u32>,
    /// Set for a Python that is to be copied from a template.
    pub preload: Option<Vec<String>>,
    pub labels: Labels,
}

impl Program {
    pub(crate) fn root_folder(&self) -> Option<&PathBuf> {
        if let Some(RootSource::Folder(path)) = &self.root { Some(path) } else { None }
    }

    /// Whether an image's settings apply to it. With a command of the manifest's, a saved image is only files.
    pub(crate) fn follows_image(&self) -> bool {
        matches!(self.root, Some(RootSource::Image(_))) || self.root.is_some() && self.runs.is_entry_point()
    }

    pub(crate) fn has_debian_root(&self) -> bool {
        matches!(self.root, Some(RootSource::Debian { .. }))
    }
}

/// What a program may refer to.
pub(super) struct Declared<'a> {
    pub(super) secrets: &'a BTreeMap<String, SecretSource>,
    pub(super) upstreams: &'a BTreeMap<String, Upstream>,
    pub(super) volumes: &'a BTreeMap<String, Volume>,
}

pub(super) fn read(name: &str, table: &Table, runs: Runs, limits: Limits, declared: &Declared) -> Read<Program> {
    if name.contains("__") {
        return Err(table.node.error("`__` is reserved: it joins a server's name to the names of its tools"));
    }
    Ok(Program {
        place: table.node.place(),
        entry_args: if matches!(runs, Runs::Command { .. }) { table.list("args", argument)? } else { Vec::new() },
        preload: preload::read(table, &runs)?,
        runs,
        ask: false,
        files: table.optional("files", Node::path)?,
        root: root::read(table)?,
        packages: read_packages(table)?,
        volumes: table.optional("mounts", |node| volume::mounts(node, declared.volumes))?.unwrap_or_default(),
        workdir: table.optional("workdir", workdir)?,
        uses: table.optional("uses", |node| uses(node, declared))?.unwrap_or_default(),
        env: table.optional("env", |node| environment(node, declared))?.unwrap_or_default(),
        limits: table.optional("limits", |node| limits::read(node, limits))?.unwrap_or(limits),
        warm: table.optional("warm", |node| node.integer(0..=MAX_WARM))?,
        labels: table.labels()?,
    })
}

/// Whether the table has none of the keys that say what to run, and an image whose entry point can say it.
pub(super) fn runs_entry_point(table: &Table, kinds: &[&str]) -> Read<bool> {
    let has_image = matches!(root::read(table)?, Some(RootSource::Image(_) | RootSource::Oci { .. }));
    Ok(has_image && kinds.iter().all(|kind| table.get(kind).is_none()))
}

fn workdir(node: &Node) -> Read<String> {
    let fault = "expected a folder of the sandbox by its whole path, such as \"/tool\"";
    Some(argument(node)?).filter(|path| path.starts_with('/')).ok_or_else(|| node.error(fault))
}

pub(super) fn argument(node: &Node) -> Read<String> {
    match node.string()? {
        text if text.len() < MAX_STRING_BYTES => Ok(text),
        _ => Err(node.error(format!("Linux passes at most {MAX_STRING_BYTES} bytes here; put the text in `files`"))),
    }
}

pub(super) fn command(node: &Node) -> Read<Vec<String>> {
    let example = "such as [\"python3\", \"/tool/main.py\"]";
    if node.text().is_ok() {
        return Err(node.error(format!("no shell splits this; list the program and each argument, {example}")));
    }
    match node.each(argument)? {
        argv if argv.first().is_some_and(|program| !program.is_empty()) => Ok(argv),
        _ => Err(node.error(format!("name a program, {example}"))),
    }
}

fn read_packages(table: &Table) -> Read<Packages> {
    let version = |key, parts, example| table.optional(key, |node| packages::version(node, parts, example));
    Ok(Packages {
        pypi: short_set(table, "packages", requirement)?,
        npm: short_set(table, "npm_packages", npm_package)?,
        python: version("python", 2..=3, "\"3.13\"")?,
        node: version("node", 1..=3, "\"24\"")?,
        java: version("java", 1..=1, "\"21\"")?,
    })
}

pub(super) fn short_set(table: &Table, key: &str, read: fn(&Node) -> Read<String>) -> Read<BTreeSet<String>> {
    match table.list(key, read)? {
        items if items.len() <= MAX_LISTED => Ok(items.into_iter().collect()),
        _ => Err(table.required(key)?.error(format!("there are more than the limit of {MAX_LISTED}"))),
    }
}

pub(super) fn requirement(node: &Node) -> Read<String> {
    let fault = "expected a package's name, perhaps with versions, such as \"mcp-server-time\" or \"httpx>=0.28\"";
    let requirement = without_at(node.text()?);
    Some(requirement).filter(|text| is_requirement(text)).ok_or_else(|| node.error(fault))
}

pub(super) fn npm_package(node: &Node) -> Read<String> {
    let fault = "expected a package's name, perhaps with a version, such as \"@scope/server\" or \"server@1.2\"";
    Some(node.string()?).filter(|text| is_npm_package(text)).ok_or_else(|| node.error(fault))
}

pub(super) fn uses(node: &Node, declared: &Declared) -> Read<BTreeSet<String>> {
    let names: BTreeSet<_> = node.each(|name| name.among("upstream", declared.upstreams.keys()))?.into_iter().collect();
    if names.len() > MAX_UPSTREAMS_PER_PROGRAM {
        return Err(node.error(format!("there are more upstreams than the limit of {MAX_UPSTREAMS_PER_PROGRAM}")));
    }
    let mut by_origin = BTreeMap::new();
    for name in &names {
        let origin = &declared.upstreams[name].origin;
        if let Some(other) = by_origin.insert(origin, name) {
            return Err(node.error(format!(
                "`{other}` and `{name}` are both {origin}, so the gateway could not tell whose credential to use; \
                 keep one, or make two tools"
            )));
        }
    }
    Ok(names)
}

fn environment(node: &Node, declared: &Declared) -> Read<BTreeMap<String, EnvValue>> {
    let variables = node.members()?.into_iter().map(|(name, value)| {
        if !is_variable_name(name) {
            return Err(value.error("a variable's name has ASCII letters, digits and `_`, and no digit comes first"));
        }
        if !value.is_table() {
            return Ok((name.into(), EnvValue::Text(argument(&value)?)));
        }
        let table = value.table(&["placeholder", "shape", "reveal"])?;
        let (kind, secret) = table.one_of(&["placeholder", "reveal"])?;
        let secret = secret.among("secret", declared.secrets.keys())?;
        if kind == "reveal" {
            table.without(&["shape"], "`shape` belongs to `placeholder`")?;
            return Ok((name.into(), EnvValue::Reveal(secret)));
        }
        let stated = table.optional("shape", Node::parse::<Shape>)?;
        let shaped = stated.as_ref().or_else(|| known_shape(name, &secret, declared)).map(|shape| shape.fill(&secret));
        Ok((name.into(), shaped.map_or(EnvValue::Placeholder(secret), EnvValue::Text)))
    });
    variables.collect()
}

impl super::Manifest {
    /// What `{ placeholder = secret }` puts in this variable.
    pub(crate) fn placeholder(&self, variable: &str, secret: &str) -> EnvValue {
        let declared = Declared { secrets: &self.secrets, upstreams: &self.upstreams, volumes: &self.volumes };
        let shaped = known_shape(variable, secret, &declared).map(|shape| shape.fill(secret));
        shaped.map_or_else(|| EnvValue::Placeholder(secret.into()), EnvValue::Text)
    }
}

/// The shape that a known service's clients expect in this variable. The secret's value has no part in it.
fn known_shape(variable: &str, secret: &str, declared: &Declared) -> Option<&'static Shape> {
    let sent_to = declared.upstreams.values().filter(|upstream| upstream.service.secrets().contains(&secret));
    let hosts = Vec::from_iter(sent_to.map(|upstream| upstream.origin.host.as_str()));
    let mut variables = vec![variable];
    if let SecretSource::Env(source) = &declared.secrets[secret] {
        variables.push(source);
    }
    services::shape_for(&hosts, &variables)
}
