//! Turns an MCP client's configuration into a manifest. No credential's value is copied anywhere.

mod credentials;
mod known;
mod launchers;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use strongroom_protocol::{Check, Failure};

use crate::disk;
use crate::leaks::spotting;
use crate::manifest::is_variable_name;
use credentials::Credentials;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Configuration {
    /// VS Code calls them `servers`.
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    command: Option<String>,
    args: Vec<Value>,
    env: BTreeMap<String, Value>,
    #[serde(rename = "envFile")]
    env_file: Option<String>,
    disabled: bool,
}

impl Entry {
    /// The paths that are given for variables, keys and tokens, as they are written.
    fn private_files(&self) -> impl Iterator<Item = &str> {
        let args = Vec::from_iter(self.args.iter().filter_map(Value::as_str));
        let options = args
            .iter()
            .enumerate()
            .filter_map(|(at, word)| word.split_once('=').or_else(|| Some((*word, *args.get(at + 1)?))));
        let variables = self.env.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
        let is_private =
            |name: &str| spotting::words(name).iter().any(|word| word == "ENV" || spotting::names_credential(word));
        let paths = options.chain(variables).filter(|(name, _)| is_private(name)).map(|(_, path)| path);
        Vec::from_iter(paths.chain(self.env_file.as_deref())).into_iter()
    }
}

pub struct Imported {
    pub manifest: String,
    pub servers: Vec<String>,
    /// The variables that must hold the credentials from now on.
    pub variables: Vec<String>,
    /// What was left out, and what the owner has yet to do.
    pub notes: Vec<String>,
    /// The files that hold credentials: those that the configuration names, and perhaps the configuration itself.
    pub private_files: Vec<PathBuf>,
}

pub fn import(path: &Path, project: &str) -> Result<Imported, Failure> {
    let bytes = disk::read(path, MAX_BYTES).map_err(|error| disk::unreadable(path, error))?;
    // serde's own message could quote a token.
    let configuration: Configuration = serde_json::from_slice(disk::without_bom(&bytes)).map_err(|error| {
        let wanted = if error.is_data() {
            "an object `mcpServers` of commands"
        } else {
            "JSON, without comments or trailing commas"
        };
        disk::unreadable(path, format!("line {}: expected {wanted}", error.line()))
    })?;
    let mut first_pass = Credentials::default();
    for entry in configuration.servers.values() {
        let _ = section("server", entry, &mut first_pass, &mut Vec::new());
    }
    let (mut credentials, mut sections) = (first_pass.again(), String::new());
    let (mut servers, mut notes) = (Vec::new(), Vec::new());
    for (written, entry) in &configuration.servers {
        let name = unused_name(written, |name| servers.iter().any(|server| server == name));
        match section(&name, entry, &mut credentials, &mut notes) {
            Ok(section) => {
                sections += &section;
                servers.push(name);
            }
            Err(reason) => notes.push(format!("{name}: left out, as {reason}")),
        }
    }
    if servers.is_empty() {
        let reasons: String = notes.iter().map(|note| format!("\n  {note}")).collect();
        return Err(Failure::usage(Check::Input, format!("{} has no server to import{reasons}", path.display())));
    }
    let manifest = format!("version = 1\nname = {}\n{}{sections}", quoted(project), credentials.sections);
    // Nothing is known of what a server that was left out holds.
    let is_private = credentials.has_values() || servers.len() < configuration.servers.len();
    let named = configuration.servers.values().flat_map(Entry::private_files);
    let named = named.map(|path| path.trim_start_matches("${workspaceFolder}/"));
    let found = named.flat_map(|named| [PathBuf::from(named), path.with_file_name("").join(named)]);
    let private_files = found.filter(|path| path.is_file()).chain(is_private.then(|| path.into())).collect();
    Ok(Imported { manifest, servers, variables: credentials.variables(), notes, private_files })
}

fn section(
    name: &str,
    entry: &Entry,
    credentials: &mut Credentials,
    notes: &mut Vec<String>,
) -> Result<String, String> {
    let command = entry.command.as_ref().ok_or("it is a remote server, with no program to run")?;
    if entry.disabled {
        return Err("it is disabled".into());
    }
    if credentials.are_in(command) {
        return Err("its `command` has a credential in it; list the arguments under `args`".into());
    }
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let launch = launchers::recognise(command, entry.args.iter().map(text).collect())?;

    let mut grants = credentials.for_server(name);
    let args = grants.arguments(&launch.args);
    let mut env = String::new();
    for (variable, value) in entry.env.iter().filter(|(_, value)| !value.is_null()) {
        if is_variable_name(variable) && !matches!(variable.as_str(), "PATH" | "HOME") {
            let _ = writeln!(env, "env.{variable} = {}", grants.variable(variable, &text(value)));
        } else {
            notes.push(format!("{name}: the variable {variable} is left out; a sandbox has its own"));
        }
    }

    grants.declare_upstreams(&entry.env);

    let mut section = format!("\n[servers.{name}]\n");
    match &launch.package {
        Some((registry, package)) => {
            let _ = writeln!(section, "{registry} = {}", quoted(package));
            section.extend(launch.bin.iter().map(|bin| format!("bin = {}\n", quoted(bin))));
            section.extend((!args.is_empty()).then(|| format!("args = {}\n", list(&args))));
        }
        None => {
            let _ = writeln!(section, "command = {}", list(&[std::slice::from_ref(command), &args].concat()));
        }
    }
    if launch.package.is_none() || args.iter().any(|argument| argument.starts_with(['/', '.', '~'])) {
        section += "# files = \"FOLDER\"   # shown read-only at /tool\n";
        notes.push(format!(
            "{name}: its sandbox has none of your files; name a folder with `files`, and use it as /tool"
        ));
    }
    if !grants.uses.is_empty() {
        let _ = writeln!(section, "uses = {}", list(&grants.uses));
    }
    notes.extend(grants.notes);
    // Other clients keep a server running between calls, and some servers rely on it.
    Ok(section + "lifetime = \"session\"\n" + &env)
}

/// The nearest name that a manifest allows, numbered if it is `taken`.
fn unused_name(written: &str, taken: impl Fn(&str) -> bool) -> String {
    let words: Vec<_> = written.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let joint = if written.contains('_') { "_" } else { "-" };
    let name = if words.is_empty() { "server".into() } else { format!("{:.56}", words.join(joint)) };
    let name = name.trim_end_matches('_');
    let numbered = (2..).map(|number| format!("{name}{joint}{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|name| !taken(name)).unwrap_or_default()
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn list(items: &[String]) -> String {
    toml::Value::from(items.to_vec()).to_string()
}
