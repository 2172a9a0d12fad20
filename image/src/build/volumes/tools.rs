//! The tools that put and get files, and what the agent is told of where volumes are mounted.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::file_tools::{self, DELETE, GET, LIST, MAX_LISTED, MAX_PIECE_BYTES, PROGRAM, PUT};
use strongroom_protocol::deployment::{Deployment, FileAccess, Kind, Limits, Program, Root, Tool};

use crate::Manifest;

/// Restoring or storing a lasting volume counts against it.
const TIME_MS: u64 = 10 * 60_000;

pub(super) fn add(manifest: &Manifest, deployment: &mut Deployment) -> Result<(), Failure> {
    for tool in deployment.tools.values_mut() {
        if let Some(note) = note(&deployment.programs[&tool.program]) {
            let own = tool.definition.get("description").and_then(Value::as_str);
            let description = own.map_or_else(|| note.clone(), |own| format!("{own}\n\n{note}"));
            tool.definition.insert("description".into(), description.into());
        }
    }
    for (name, needed) in file_tools::ALL {
        let volumes = deployment.volumes.values().filter(|volume| volume.files >= needed);
        let users = BTreeSet::from_iter(volumes.flat_map(|volume| &volume.callers).cloned());
        if users.is_empty() {
            continue;
        }
        if let Some(program) = manifest.programs.get(PROGRAM) {
            return Err(program.place.error("the tools for volumes' files have this name; choose another"));
        }
        let Value::Object(definition) = definition(name, &directory(deployment, &users, needed)) else {
            unreachable!()
        };
        let limits = Limits { time_ms: TIME_MS, ..Limits::default() };
        deployment.programs.insert(PROGRAM.into(), Program { limits, ..Program::new(Kind::Files, Root::Empty) });
        deployment.tools.insert(name.into(), Tool::new(PROGRAM, definition));
        for (_, caller) in deployment.callers.iter_mut().filter(|(caller, _)| users.contains(*caller)) {
            caller.tools.insert(name.into());
        }
    }
    Ok(())
}

/// The deployment as its manifest declares it, without what [`add`] has added.
pub(crate) fn without_file_tools(built: &Deployment) -> Deployment {
    let mut bare = built.clone();
    bare.programs.retain(|_, program| program.kind != Kind::Files);
    bare.tools.retain(|_, tool| bare.programs.contains_key(&tool.program));
    bare.callers.values_mut().for_each(|caller| caller.tools.retain(|tool| bare.tools.contains_key(tool)));
    for tool in bare.tools.values_mut() {
        let Some(note) = note(&bare.programs[&tool.program]) else { continue };
        let description = tool.definition.remove("description");
        let own = description.as_ref().and_then(|text| text.as_str()?.strip_suffix(&note)?.strip_suffix("\n\n"));
        tool.definition.extend(own.map(|own| ("description".into(), own.into())));
    }
    bare
}

fn note(program: &Program) -> Option<String> {
    let places = Vec::from_iter(program.volumes.iter().map(|(path, volume)| format!("{path} (volume `{volume}`)")));
    (!places.is_empty()).then(|| format!("Files in {} are kept between calls.", places.join(" and ")))
}

/// Names the volumes only where all these callers have the same, as none may learn of another's.
fn directory(deployment: &Deployment, users: &BTreeSet<String>, needed: FileAccess) -> String {
    let as_seen_by = |user: &String| {
        let volumes =
            deployment.volumes.iter().filter(|(_, volume)| volume.files >= needed && volume.callers.contains(user));
        let lines = volumes.map(|(name, _)| {
            let paths =
                BTreeSet::from_iter(deployment.mounts_of(&deployment.callers[user], name).map(|(_, path)| path));
            match Vec::from_iter(paths).join(" or ") {
                paths if paths.is_empty() => format!("`{name}`"),
                paths => format!("`{name}`, which tools see at {paths}"),
            }
        });
        lines.collect::<Vec<_>>().join("; ")
    };
    match Vec::from_iter(users.iter().map(as_seen_by).collect::<BTreeSet<_>>()).as_slice() {
        [same] => format!("Volumes: {same}."),
        _ => format!("{LIST} with no arguments names the volumes, and where tools see them."),
    }
}

fn definition(name: &str, directory: &str) -> Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let flag = |description: &str| json!({ "type": "boolean", "description": description });
    let count = |least: u64, most: u64, description: &str| json!({ "type": "integer", "minimum": least, "maximum": most, "description": description });
    let anywhere = (1 << 53) - 1;
    let (description, mut properties) = match name {
        PUT => (
            "Write a file into a volume, for other tools to use. It replaces any file of that name, and makes the folders above it.",
            json!({
                "text": text("The content, if it is text"),
                "base64": text("The content in base64, in place of `text`"),
                "more": flag("Another piece follows. The file appears only with its last piece"),
                "offset": count(0, anywhere, "For a later piece: the bytes sent so far"),
            }),
        ),
        GET => (
            "Read a file from a volume, such as one that another tool has made.",
            json!({
                "offset": count(0, anywhere, "The byte to start at"),
                "length": count(1, MAX_PIECE_BYTES, "The most bytes to return"),
            }),
        ),
        LIST => (
            "List the files in a volume, or under one of its folders.",
            json!({
                "recursive": flag("Also list what is in its folders. True unless it is given"),
                "limit": count(1, MAX_LISTED as u64, "The most entries to return. 500 unless it is given"),
                "after": text("The `next` of the listing before"),
            }),
        ),
        _ => (
            "Delete a file or a folder from a volume.",
            json!({ "recursive": flag("Delete a folder with all that is in it") }),
        ),
    };
    properties["volume"] = text("The volume's name. It may be left out if there is only one");
    properties["path"] = text("The path within the volume, such as in/sales.csv");
    let required: &[&str] = if name == LIST { &[] } else { &["path"] };
    let writes = [PUT, DELETE].contains(&name);
    json!({
        "name": name,
        "description": format!("{description} {directory}"),
        "inputSchema": { "type": "object", "properties": properties, "required": required, "additionalProperties": false },
        "annotations": { "readOnlyHint": !writes, "destructiveHint": writes, "openWorldHint": false },
    })
}
