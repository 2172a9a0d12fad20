//! The parameters of the request that a call stands for. They are written afresh, so a caller can add none of its own.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use strongroom_protocol::deployment::Role;
use strongroom_protocol::{Check, Failure};

use crate::call::Call;

const MAX_URI_BYTES: usize = 8 << 10;

#[derive(Deserialize, Serialize)]
struct Resource {
    uri: String,
}

#[derive(Deserialize, Serialize)]
struct Page {
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Completion<'a> {
    #[serde(rename = "ref")]
    reference: Reference,
    #[serde(borrow)]
    argument: &'a RawValue,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    context: Option<&'a RawValue>,
}

#[derive(Deserialize, Serialize)]
struct Reference {
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<String>,
}

/// As JSON text on one line, each followed by a comma. `input` is JSON.
pub(super) fn members(call: &Call, input: &str) -> Result<String, Failure> {
    let members = match call.role() {
        Role::Agent => unreachable!("a server has no such role"),
        Role::Tool | Role::Prompt => {
            let name = call.services.deployment.tools[&call.tool].definition.get("name").unwrap_or(&Value::Null);
            format!(r#""name":{name},"arguments":{input},"#)
        }
        Role::List => members_of(&read::<Page>(call, input)?),
        Role::Read | Role::Subscribe | Role::Unsubscribe => members_of(&Resource { uri: uri(call, input)? }),
        Role::Complete => {
            let completion: Completion = read(call, input)?;
            check_granted(call, &completion.reference)?;
            members_of(&completion)
        }
    };
    // In JSON a line break can only be white space.
    Ok(members.replace(['\n', '\r'], " "))
}

pub(super) fn uri(call: &Call, input: &str) -> Result<String, Failure> {
    let uri = Some(read::<Resource>(call, input)?.uri).filter(|uri| uri.len() <= MAX_URI_BYTES);
    uri.ok_or_else(|| Failure::usage(Check::Input, format!("the URI is longer than {MAX_URI_BYTES} bytes")))
}

/// Completion tells of the prompt or the resources that it is for.
fn check_granted(call: &Call, Reference { kind, name, .. }: &Reference) -> Result<(), Failure> {
    let role = if kind == "ref/resource" { Role::Read } else { Role::Prompt };
    let needed = role.name(&call.actor.program, name.as_deref().unwrap_or_default());
    if call.session.tools(&call.services.deployment).contains(&needed) && !call.lacks(&needed) {
        return Ok(());
    }
    let message = format!("caller `{}` has no `{needed:.200}`; see `tools` under [callers]", call.actor.caller);
    Err(Failure::refused(Check::Tool, message))
}

fn read<'a, T: Deserialize<'a>>(call: &Call, input: &'a str) -> Result<T, Failure> {
    serde_json::from_str(input).map_err(|error| {
        let method = call.role().method();
        Failure::usage(Check::Input, format!("the input is not the parameters of {method}: {:.200}", error.to_string()))
    })
}

fn members_of(params: &impl Serialize) -> String {
    let object = serde_json::to_string(params).expect("parameters can be encoded");
    match &object[1..object.len() - 1] {
        "" => String::new(),
        members => format!("{members},"),
    }
}
