//! Finds the servers in a client's configuration, whichever client saved it.

mod entry;
mod references;
mod text;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use strongroom_protocol::Failure;

use super::Options;
use crate::disk;
pub(super) use entry::Entry;
use references::Scope;
pub(super) use references::{first_secret, is_unresolved, secret_in, secret_reference};
pub(super) use text::{document, variables_in};

const MAX_SERVERS: usize = 512;
/// Where each client keeps its servers.
const MEMBERS: &[&str] = &[
    "/mcpServers",
    "/servers",
    "/mcp/servers",
    "/mcp.servers",
    "/settings/mcp/servers",
    "/customizations/vscode/mcp/servers",
    "/context_servers",
    "/mcp_servers",
];

pub(super) struct Listed {
    pub(super) name: String,
    /// Or why it is left out.
    pub(super) entry: Result<Entry, String>,
    pub(super) file: PathBuf,
}

/// The servers of one file, or of one project in it.
struct Group {
    servers: Map<String, Value>,
    disabled: Vec<Value>,
    workspace: PathBuf,
    file: PathBuf,
}

pub(super) fn servers(path: &Path, options: &Options, notes: &mut Vec<String>) -> Result<Vec<Listed>, Failure> {
    let document = document(path)?;
    let absolute = std::path::absolute(path).map_err(|error| disk::unreadable(path, error))?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let is_clients_folder = folder.file_name().is_some_and(|name| {
        [".vscode", ".cursor", ".gemini", ".claude", ".claude-plugin", ".codex", ".roo", ".zed", ".devcontainer"]
            .iter()
            .any(|known| name == *known)
    });
    let root = folder.parent().filter(|_| is_clients_folder).unwrap_or(folder);
    // A file that holds for every project says nothing of where the project is.
    let is_global = Some(root) == options.home().as_deref() || root.join(".claude-plugin").exists();
    let is_projects = !is_global && (is_clients_folder || absolute.ends_with(".mcp.json"));
    let workspace = if is_projects { root } else { &options.folder };

    let mut groups = Vec::new();
    for (document, file) in with_named_files(&document, path, root)? {
        let disabled = listed(&document, &["/mcp/excluded", "/disabledMcpServers"]);
        groups.push(Group { servers: servers_in(&document), disabled, workspace: workspace.into(), file });
    }
    groups.extend(projects(&document, path, options, notes));
    if groups.iter().map(|group| group.servers.len()).sum::<usize>() > MAX_SERVERS {
        return Err(disk::unreadable(path, format!("it has more servers than the limit of {MAX_SERVERS}")));
    }

    let inputs = listed(&document, &["/inputs", "/mcp/inputs", "/mcp.inputs", "/settings/mcp/inputs"]);
    let (mut all, mut seen) = (Vec::new(), Vec::new());
    for group in &groups {
        let scope = Scope { options, workspace: &group.workspace, plugin: root, inputs: &inputs };
        for server @ (name, value) in &group.servers {
            if seen.contains(&server) {
                continue;
            }
            seen.push(server);
            let is_disabled = group.disabled.iter().any(|disabled| disabled == name);
            let entry = if is_disabled { Err("it is disabled".into()) } else { Entry::read(value, &scope) };
            all.push(Listed { name: name.clone(), entry, file: group.file.clone() });
        }
    }
    Ok(all)
}

fn listed(document: &Value, pointers: &[&str]) -> Vec<Value> {
    pointers.iter().filter_map(|pointer| document.pointer(pointer)?.as_array()).flatten().cloned().collect()
}

fn servers_in(document: &Value) -> Map<String, Value> {
    let mut named = MEMBERS.iter().filter_map(|pointer| document.pointer(pointer)?.as_object()).peekable();
    if named.peek().is_some() {
        return named.flat_map(Map::clone).collect();
    }
    // A plug-in's file is a bare map.
    let is_server = |value: &Value| entry::LOCATORS.iter().any(|key| value.get(key).is_some());
    let bare = [document.get("mcp"), Some(document)].into_iter().filter_map(|map| map?.as_object());
    bare.flat_map(Map::clone).filter(|(_, value)| is_server(value)).collect()
}

/// A plug-in's `plugin.json` may name the files that have its servers, or leave them in `.mcp.json`.
fn with_named_files(document: &Value, path: &Path, root: &Path) -> Result<Vec<(Value, PathBuf)>, Failure> {
    let named: Vec<&str> = match document.get("mcpServers") {
        Some(Value::String(file)) => vec![file],
        Some(Value::Array(files)) => files.iter().filter_map(Value::as_str).take(MAX_SERVERS).collect(),
        None if path.ends_with("plugin.json") && root.join(".mcp.json").exists() => vec![".mcp.json"],
        _ => Vec::new(),
    };
    let files = named.iter().map(|file| root.join(file.trim_start_matches("${CLAUDE_PLUGIN_ROOT}/")));
    let read = files.map(|file| Ok((self::document(&file)?, file)));
    std::iter::once(Ok((document.clone(), path.into()))).chain(read).collect()
}

/// Claude Code's `~/.claude.json` has servers for each project. Inside one of those projects, only it counts.
fn projects(document: &Value, path: &Path, options: &Options, notes: &mut Vec<String>) -> Vec<Group> {
    let group = |(folder, project): (&String, &Value)| {
        let servers = project.get("mcpServers")?.as_object().filter(|servers| !servers.is_empty())?.clone();
        let disabled = listed(project, &["/disabledMcpServers"]);
        Some(Group { servers, disabled, workspace: folder.into(), file: path.into() })
    };
    let all = document.get("projects").and_then(Value::as_object).into_iter().flatten().filter_map(group);
    let (own, others): (Vec<_>, Vec<_>) = all.partition(|group| options.folder.starts_with(&group.workspace));
    if own.is_empty() {
        return others;
    }
    for Group { workspace, .. } in others {
        notes.push(format!("the servers of the project {} are left out; import them there", workspace.display()));
    }
    own
}
