//! The tools that the lock pins for a server.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{self, Kind, Tool};
use strongroom_protocol::listing::{self, Definition};

use super::file_systems::PinnedRoot;
use super::{Builder, trial};
use crate::manifest::{Pattern, Program, Server};
use crate::memo::Recipe;
use crate::progress;

/// MCP's limit, which the server's name and `__` count against.
const MAX_TOOL_NAME_BYTES: usize = 128;

impl Builder<'_> {
    /// Completes `program`, which has its root and files, and returns its tools.
    pub(super) fn server(
        &mut self,
        name: &str,
        (declared, server): (&Program, &Server),
        pinned: &PinnedRoot,
        program: &mut deployment::Program,
    ) -> Result<BTreeMap<String, Tool>, Failure> {
        let mut argv = self.install_server(declared, server, pinned, program)?;
        argv.extend(server.args.iter().cloned());
        let (lifetime, transport, sampling) = (server.lifetime, server.transport.clone(), server.sampling);
        let unpinned = deployment::Server { argv, lifetime, transport, sampling, ..Default::default() };
        program.kind = Kind::Server(unpinned.clone());

        let (manifest, sandboxes) = (self.manifest, self.sandboxes);
        let ask = || Ok(trial::ask_server(manifest, sandboxes, name, program)?.tools);
        let definitions = self.lock.listing(name, server.origin(), ask)?;
        let definitions = listing::by_name(definitions).map_err(|fault| declared.place.error(fault))?;
        let pinned = definitions.iter().map(|(tool, definition)| (tool.clone(), listing::digest(definition))).collect();
        program.kind = Kind::Server(deployment::Server { pinned, ..unpinned });

        let exposed = exposed(name, server, &definitions)?;
        let asked = Pattern::select(&server.ask, &definitions.keys().cloned().collect())?;
        let tools = definitions.into_iter().filter(|(tool, _)| exposed.contains(tool));
        Ok(tools
            .map(|(tool, definition)| {
                (format!("{name}__{tool}"), Tool { ask: asked.contains(&tool), ..Tool::new(name, definition) })
            })
            .collect())
    }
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
