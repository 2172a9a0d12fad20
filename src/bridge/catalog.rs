//! What one connection offers the agent, under the names that the agent sees.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rmcp::model::{Prompt, ResourceTemplate, ServerCapabilities, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strongroom_client::Client;
use strongroom_protocol::deployment::Role;
use strongroom_protocol::listing::offered_name;

use super::directory::Address;

#[derive(Default, PartialEq)]
pub(super) struct Catalog {
    /// Each with the name to call.
    pub(super) tools: BTreeMap<String, (String, Tool)>,
    pub(super) prompts: BTreeMap<String, ServersPrompt>,
    /// Each with its server, and as that wrote it.
    pub(super) templates: Vec<(String, ResourceTemplate)>,
    roles: BTreeMap<String, BTreeSet<Role>>,
    pub(super) instructions: Option<String>,
}

#[derive(PartialEq)]
pub(super) struct ServersPrompt {
    pub(super) server: String,
    /// The server's own name for it.
    pub(super) name: String,
    pub(super) shown: Prompt,
}

impl Catalog {
    pub(super) fn of(client: &Client) -> Self {
        let mut catalog = Self::default();
        for (name, listing) in &client.tools {
            let Some(mut tool) = read::<Tool>(name, &listing.definition) else { continue };
            let Some(offered) = offer(name, |offered| client.tools.contains_key(offered)) else { continue };
            tool.name = offered.clone().into();
            spell_out(Arc::make_mut(&mut tool.input_schema));
            catalog.tools.insert(offered, (name.clone(), tool));
        }
        let mut instructions = Vec::new();
        for (server, listing) in &client.servers {
            for (name, definition) in &listing.prompts {
                let whole = format!("{server}__{name}");
                let is_taken = |offered: &str| {
                    offered.strip_prefix(&format!("{server}__")).is_some_and(|name| listing.prompts.contains_key(name))
                };
                let Some((mut shown, offered)) = read::<Prompt>(&whole, definition).zip(offer(&whole, is_taken)) else {
                    continue;
                };
                shown.name.clone_from(&offered);
                catalog.prompts.insert(offered, ServersPrompt { server: server.clone(), name: name.clone(), shown });
            }
            let templates = listing.templates.iter().filter_map(|template| read(server, template));
            catalog.templates.extend(templates.map(|template| (server.clone(), template)));
            catalog.roles.insert(server.clone(), listing.roles.clone());
            instructions.extend(listing.instructions.iter().map(|text| {
                format!("# From server `{server}`, whose names here begin with `{server}__`\n\n{}", text.trim())
            }));
        }
        catalog.instructions = (!instructions.is_empty()).then(|| instructions.join("\n\n"));
        catalog
    }

    /// By the name that it is offered under, or by its own.
    pub(super) fn tool(&self, name: &str) -> Option<&(String, Tool)> {
        self.tools.get(name).or_else(|| self.tools.get(&offered_name(name)).filter(|(own, _)| own == name))
    }

    pub(super) fn has(&self, server: &str, role: Role) -> bool {
        self.roles.get(server).is_some_and(|roles| roles.contains(&role))
    }

    pub(super) fn servers_with(&self, role: Role) -> Vec<String> {
        self.roles.keys().filter(|server| self.has(server, role)).cloned().collect()
    }

    /// A template that two servers have is given once for each, with the server's name in it.
    pub(super) fn shown_templates(&self) -> Vec<ResourceTemplate> {
        let mut counts = BTreeMap::<_, usize>::new();
        self.templates.iter().for_each(|(_, template)| *counts.entry(&template.uri_template).or_default() += 1);
        let show = |(server, template): &(String, ResourceTemplate)| {
            let (mut shown, is_qualified) = (template.clone(), counts[&template.uri_template] > 1);
            shown.uri_template = Address::show(server, &template.uri_template, is_qualified);
            shown
        };
        self.templates.iter().map(show).collect()
    }

    pub(super) fn capabilities(&self) -> ServerCapabilities {
        let any_has = |role| !self.servers_with(role).is_empty();
        let mut capabilities = json!({ "logging": {}, "tools": { "listChanged": true } });
        if any_has(Role::Prompt) {
            capabilities["prompts"] = json!({ "listChanged": true });
        }
        if any_has(Role::List) || any_has(Role::Read) {
            capabilities["resources"] = json!({ "listChanged": true, "subscribe": any_has(Role::Subscribe) });
        }
        if any_has(Role::Complete) {
            capabilities["completions"] = json!({});
        }
        serde_json::from_value(capabilities).expect("these are MCP's capabilities")
    }
}

fn read<T: DeserializeOwned>(name: &str, definition: &str) -> Option<T> {
    let read = serde_json::from_str(definition);
    read.inspect_err(|error| tracing::warn!(name, "left out, as it is not described as MCP defines: {error}")).ok()
}

/// A name that fits as it is keeps its place.
fn offer(name: &str, is_taken: impl Fn(&str) -> bool) -> Option<String> {
    let offered = offered_name(name);
    if offered != name && is_taken(&offered) {
        tracing::warn!(name, "left out, as another is named {offered}");
        return None;
    }
    Some(offered)
}

/// Clients reject a whole list over one schema that leaves its type unsaid, or gives a property as `true` or `false`.
fn spell_out(schema: &mut serde_json::Map<String, Value>) {
    schema.entry("type").or_insert(json!("object"));
    for property in
        schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(|all| all.values_mut())
    {
        match property {
            Value::Bool(true) => *property = json!({}),
            Value::Bool(false) => *property = json!({ "not": {} }),
            _ => {}
        }
    }
}
