//! A server's packages, and the tools that the lock pins for it.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use serde_json::Value;
use strongroom_protocol::deployment::{self, EnvValue, Kind, Tool};
use strongroom_protocol::listing::{self, Definition};
use strongroom_protocol::{Digest, Failure};

use super::Builder;
use super::file_systems::PinnedRoot;
use crate::manifest::{Pattern, Program, Server, ServerSource};
use crate::memo::Recipe;
use crate::packages::pypi::{self, Python};
use crate::packages::{self, npm};
use crate::progress;

/// MCP's limit, which the server's name and `__` count against.
const MAX_TOOL_NAME_BYTES: usize = 128;

impl Builder<'_> {
    pub(super) fn python(&self, declared: &Program, pinned: &PinnedRoot) -> Result<Python, Failure> {
        let known = if let PinnedRoot::Debian(pins) = pinned { Python::of_debian(pins) } else { None };
        known.map_or_else(|| Python::probe(self.sandboxes, self.root(declared, pinned)?), Ok)
    }

    /// Pins what [`Self::server`] would install, without installing it.
    pub(super) fn pin_server(
        &mut self,
        declared: &Program,
        server: &Server,
        pinned: &PinnedRoot,
    ) -> Result<(), Failure> {
        match &server.source {
            ServerSource::Pypi(package) => {
                let python = self.python(declared, pinned)?;
                pypi::pin(&mut self.lock, &python, slice::from_ref(package)).map(drop)
            }
            ServerSource::Npm(package) => npm::pin(&mut self.lock, package).map(drop),
            ServerSource::Command(_) => Ok(()),
        }
    }

    /// Completes `program`, which has its root and files, and returns its tools.
    pub(super) fn server(
        &mut self,
        name: &str,
        (declared, server): (&Program, &Server),
        pinned: &PinnedRoot,
        program: &mut deployment::Program,
    ) -> Result<BTreeMap<String, Tool>, Failure> {
        let (mut argv, packages) = self.install(declared, server, pinned, program.root)?;
        argv.extend(server.args.iter().cloned());
        program.mounts.extend(packages.map(|archive| (packages::installed::MOUNT.into(), archive)));
        program.kind = Kind::Server { argv: argv.clone(), lifetime: server.lifetime, pinned: BTreeMap::new() };

        let source = match &server.source {
            ServerSource::Pypi(package) => format!("pypi: {package}"),
            ServerSource::Npm(package) => format!("npm: {package}"),
            ServerSource::Command(command) => format!("command: {}", command.join(" ")),
        };
        let sandboxes = self.sandboxes;
        let definitions = self.lock.listing(name, source, || {
            let _progress = progress::begin(format!("asking server `{name}` for its tools"), 0);
            sandboxes.list_tools(&without_grants(program)).map_err(|failure| Failure {
                message: format!("{}: the server did not list its tools: {failure}", declared.place),
                ..failure
            })
        })?;
        let definitions = listing::by_name(definitions).map_err(|fault| declared.place.error(fault))?;
        let pinned = definitions.iter().map(|(tool, definition)| (tool.clone(), listing::digest(definition))).collect();
        program.kind = Kind::Server { argv, lifetime: server.lifetime, pinned };

        let exposed = exposed(name, server, &definitions)?;
        let tools = definitions.into_iter().filter(|(tool, _)| exposed.contains(tool));
        Ok(tools
            .map(|(tool, definition)| (format!("{name}__{tool}"), Tool { program: name.into(), definition }))
            .collect())
    }

    fn install(
        &mut self,
        declared: &Program,
        server: &Server,
        pinned: &PinnedRoot,
        root: deployment::Root,
    ) -> Result<(Vec<String>, Option<Digest>), Failure> {
        let (installed, name) = match &server.source {
            ServerSource::Command(argv) => return Ok((argv.clone(), None)),
            ServerSource::Pypi(package) => {
                let (python, wanted) = (self.python(declared, pinned)?, slice::from_ref(package));
                let pins = pypi::pin(&mut self.lock, &python, wanted)?;
                (pypi::install(self.sandboxes, root, &python, wanted, &pins)?, pypi::names::name_in(package))
            }
            ServerSource::Npm(package) => {
                let pins = npm::pin(&mut self.lock, package)?;
                (
                    npm::install(self.sandboxes, root, package, &pins)?,
                    npm::names::unscoped(npm::names::split(package).0),
                )
            }
        };
        let argv = installed.command(name, server.bin.as_deref()).map_err(|fault| declared.place.error(fault))?;
        Ok((argv, Some(installed.archive)))
    }
}

/// On the owner's side a server gets no upstream, and a placeholder even where the enclave would reveal.
fn without_grants(program: &deployment::Program) -> deployment::Program {
    let mut program = deployment::Program { uses: BTreeSet::new(), ..program.clone() };
    for value in program.env.values_mut() {
        if let EnvValue::Reveal(secret) = value {
            *value = EnvValue::Placeholder(std::mem::take(secret));
        }
    }
    program
}

/// A tool whose calls could not be validated is left out, so that it does not cost the server its other tools.
fn exposed(
    name: &str,
    server: &Server,
    definitions: &BTreeMap<String, Definition>,
) -> Result<BTreeSet<String>, Failure> {
    let listed = definitions.keys().cloned().collect();
    let mut exposed =
        server.expose.as_ref().map_or(Ok(BTreeSet::clone(&listed)), |patterns| Pattern::select(patterns, &listed))?;
    let faults = || {
        Ok(definitions
            .iter()
            .filter_map(|(tool, definition)| Some((tool.clone(), fault(name, tool, definition)?)))
            .collect())
    };
    let faults: Vec<(String, String)> = Recipe::new(("faults", name, definitions)).remember(|_| true, faults)?;
    for (tool, fault) in faults {
        if exposed.remove(&tool) {
            progress::warn(&format!(
                "tool `{tool}` of server `{name}` is left out, as {fault}; `expose` silences this"
            ));
        }
    }
    Ok(exposed)
}

fn fault(server: &str, tool: &str, definition: &Definition) -> Option<String> {
    if tool.is_empty() || tool.contains(char::is_control) || server.len() + 2 + tool.len() > MAX_TOOL_NAME_BYTES {
        return Some("its name is not one that MCP allows".into());
    }
    if !definition.get("inputSchema").is_some_and(Value::is_object) {
        return Some("it has no inputSchema".into());
    }
    ["inputSchema", "outputSchema"].into_iter().find_map(|key| {
        jsonschema::validator_for(definition.get(key)?).err().map(|error| format!("its {key} is not usable ({error})"))
    })
}
