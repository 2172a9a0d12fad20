//! What a caller or an agent is told of the tools that it is granted.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use strongroom_protocol::call::{ServerListing, ToolListing};
use strongroom_protocol::deployment::{Deployment, Kind, Role};
use strongroom_protocol::listing::{PROMPTS, TEMPLATES};

pub(crate) fn of(
    deployment: &Deployment,
    granted: &BTreeSet<String>,
) -> (BTreeMap<String, ToolListing>, BTreeMap<String, ServerListing>) {
    let (mut tools, mut servers) = (BTreeMap::new(), BTreeMap::<_, ServerListing>::new());
    for name in granted.iter().filter(|name| deployment.tools[*name].role != Role::Agent) {
        let tool = &deployment.tools[name];
        let (listing, mut definition) = (servers.entry(tool.program.clone()).or_default(), tool.definition.clone());
        if let Kind::Server(server) = &deployment.programs[&tool.program].kind {
            listing.instructions = listing.instructions.take().or_else(|| server.instructions.clone());
        }
        listing.roles.extend((tool.role != Role::Tool).then_some(tool.role));
        match tool.role {
            Role::Tool => {
                definition.insert("name".into(), name.as_str().into());
                tools.insert(name.clone(), ToolListing { definition: Value::Object(definition).to_string() });
            }
            Role::Prompt => {
                let prompt = PROMPTS.name_of(&definition).unwrap_or_default().to_owned();
                listing.prompts.insert(prompt, Value::Object(definition).to_string());
            }
            _ => {
                let templates = definition.get(TEMPLATES.member).and_then(Value::as_array).into_iter().flatten();
                listing.templates.extend(templates.map(Value::to_string));
            }
        }
    }
    servers.retain(|_, listing| *listing != ServerListing::default());
    (tools, servers)
}
