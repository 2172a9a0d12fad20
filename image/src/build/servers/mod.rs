//! What the lock pins for a server, as the calls that a deployment offers.

mod left_out;
mod schemas;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{self, Kind, Role, Tool};
use strongroom_protocol::listing::{self, Definition, Extras, PROMPTS, TEMPLATES, TOOLS};

use super::install::Pinned;
use super::{Builder, trial};
use crate::lock::Changes;
use crate::manifest::{Pattern, Program, Server};
use crate::memo::Recipe;
use crate::progress;
pub(super) use left_out::LeftOut;

/// Of a server's name, `__` and a name of the server's. A receipt has room for this much.
const MAX_NAME_BYTES: usize = 256;

impl Builder<'_> {
    /// Completes `program`, which has its root and files, and returns its tools.
    pub(super) fn server(
        &mut self,
        name: &str,
        (declared, server): (&Program, &Server),
        pinned: &Pinned,
        program: &mut deployment::Program,
    ) -> Result<BTreeMap<String, Tool>, Failure> {
        let mut argv = self.install_server(declared, server, pinned, program)?;
        argv.extend(server.args.iter().cloned());
        let (lifetime, transport, sampling) = (server.lifetime, server.transport.clone(), server.sampling);
        let unpinned =
            deployment::Server { argv, lifetime, transport, sampling, interactive: true, ..Default::default() };
        program.kind = Kind::Server(unpinned.clone());

        let (manifest, sandboxes) = (self.manifest, self.sandboxes);
        let upstreams = Vec::from_iter(program.uses.iter().map(|upstream| &manifest.upstreams[upstream]));
        let (trial, is_review) = (Recipe::new(("hang", &program, upstreams)), self.lock.changes >= Changes::Review);
        let ask =
            || left_out::unless_it_hung(trial, is_review, || trial::ask_server(manifest, sandboxes, name, program));
        let listing = self.lock.listing(name, server.origin(), sampling, ask)?;
        let (interactive, extras) = (listing.extras.is_some(), listing.extras.unwrap_or_default());
        let tools = TOOLS.by_name(listing.tools).map_err(|fault| declared.place.error(fault))?;
        let pinned = tools.iter().map(|(tool, definition)| (tool.clone(), listing::digest(definition))).collect();
        let instructions = extras.instructions.clone();
        program.kind = Kind::Server(deployment::Server { pinned, interactive, instructions, ..unpinned });

        let faults = Recipe::new(("schemas", &tools)).remember(|_| true, || Ok(schemas::faults(&tools)))?;
        let mut calls = beside_tools(name, extras).map_err(|fault| declared.place.error(fault))?;
        for (tool, definition) in tools {
            // It would pass for a prompt or a read, and be granted with those.
            if tool.starts_with(deployment::NOT_A_TOOL) {
                progress::warn(&format!(
                    "tool {tool:?} of server `{name}` is left out, as its name begins with a slash"
                ));
            } else {
                calls.insert(tool.clone(), Tool::new(name, definition));
            }
        }
        offered(name, server, calls, &faults)
    }
}

/// By the names that follow the server's and `__`.
fn beside_tools(server: &str, extras: Extras) -> Result<BTreeMap<String, Tool>, String> {
    let call =
        |role: Role, item: &str, definition| (role.local_name(item), Tool { role, ..Tool::new(server, definition) });
    let prompts = PROMPTS.by_name(extras.prompts)?.into_iter();
    let mut calls = BTreeMap::from_iter(prompts.map(|(prompt, definition)| call(Role::Prompt, &prompt, definition)));
    if extras.resources {
        let templates = Definition::from_iter([(TEMPLATES.member.into(), json!(extras.templates))]);
        calls.extend([call(Role::List, "", Definition::new()), call(Role::Read, "", templates)]);
    }
    let roles = [
        (Role::Subscribe, extras.subscriptions),
        (Role::Unsubscribe, extras.subscriptions),
        (Role::Complete, extras.completion),
    ];
    calls.extend(roles.into_iter().filter(|(_, has)| *has).map(|(role, _)| call(role, "", Definition::new())));
    Ok(calls)
}

/// What cannot be offered is left out, so that it does not cost the server the rest.
fn offered(
    name: &str,
    server: &Server,
    calls: BTreeMap<String, Tool>,
    faults: &BTreeMap<String, schemas::Fault>,
) -> Result<BTreeMap<String, Tool>, Failure> {
    let listed: BTreeSet<String> = calls.keys().cloned().collect();
    let exposed = server.expose.as_ref().map_or(Ok(listed.clone()), |patterns| Pattern::select(patterns, &listed))?;
    let asked = Pattern::select(&server.ask, &listed)?;
    let mut offered = BTreeMap::new();
    for (local, mut tool) in calls.into_iter().filter(|(local, _)| exposed.contains(local)) {
        let whole = format!("{name}__{local}");
        let warn = |what: &str| progress::warn(&format!("tool `{local}` of server `{name}` {what}"));
        let leave_out = |why: &str| warn(&format!("is left out, as {why}; `expose` silences this"));
        if local.is_empty() || local.contains(char::is_control) || whole.len() > MAX_NAME_BYTES {
            leave_out("its name is not one that MCP allows");
            continue;
        }
        match faults.get(&local) {
            Some(schemas::Fault::Input(why)) => {
                leave_out(why);
                continue;
            }
            Some(schemas::Fault::Output(why)) => {
                warn(&format!("is offered without its outputSchema, which is not usable ({why})"));
                tool.definition.remove("outputSchema");
            }
            None => {}
        }
        tool.definition.get_mut("inputSchema").into_iter().for_each(schemas::relax);
        tool.ask = asked.contains(&local) && tool.role.is_deliberate();
        offered.insert(whole, tool);
    }
    Ok(offered)
}
