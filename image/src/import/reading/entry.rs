//! One server, in the same terms for every client.

use std::path::PathBuf;

use serde_json::Value;

use super::references::{Filler, Scope, secret_reference};
use super::text::variables_in;
use crate::import::words::is_among;

const MAX_SETTINGS: usize = 1024;
const MAX_BYTES: usize = 1 << 20;
/// An entry has one of these.
pub(super) const LOCATORS: &[&str] = &["command", "url", "httpUrl", "serverUrl"];
/// The keys that are imported, and those that only concern the client.
const UNDERSTOOD: &str = "args env environment envFile cwd headers http_headers bearer_token_env_var type transport \
    transportType disabled enabled oauth auth authProviderType includeTools enabled_tools tools autoApprove alwaysAllow \
    trust description name source settings version gallery";

#[derive(Clone, Default)]
pub(crate) struct Entry {
    /// The program and its arguments. Empty for a remote server.
    pub(crate) command: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) url: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) is_sse: bool,
    /// The client's settings for OAuth, if it has any.
    pub(crate) oauth: Option<Value>,
    /// What relative paths start from.
    pub(crate) folder: PathBuf,
    pub(crate) has_cwd: bool,
    pub(crate) expose: Vec<String>,
    pub(crate) env_files: Vec<PathBuf>,
    /// Those of `env` that come from a file.
    pub(crate) from_files: Vec<(String, String)>,
    /// Credentials that were written as a reference's default.
    pub(crate) defaults: Vec<String>,
    pub(crate) notes: Vec<String>,
}

impl Entry {
    pub(super) fn read(value: &Value, scope: &Scope) -> Result<Self, String> {
        let members = value.as_object().ok_or("it is not an object")?;
        if value["disabled"] == true || value["enabled"] == false {
            return Err("it is disabled".into());
        }
        if value.to_string().len() > MAX_BYTES {
            return Err(format!("it is longer than the limit of {MAX_BYTES} bytes"));
        }
        let mut filler = Filler { scope, own: Vec::new(), defaults: Vec::new(), from_shell: Vec::new() };
        let mut entry = Self { folder: scope.workspace.into(), ..Self::default() };
        if let Some(cwd) = value["cwd"].as_str() {
            (entry.folder, entry.has_cwd) = (scope.options.resolve(scope.workspace, &filler.fill("", cwd)), true);
        }

        // Zed nests the program's keys.
        let program = if value["command"].is_object() { &value["command"] } else { value };
        let mut variables = Vec::new();
        for file in texts(&value["envFile"]) {
            let path = scope.options.resolve(scope.workspace, &filler.fill("", &file));
            match variables_in(&path) {
                Ok(read) => variables.extend(read),
                Err(failure) => entry.notes.push(format!("its envFile is left out: {}", failure.message)),
            }
            entry.env_files.push(path);
        }
        let own = pairs(program, &["env", "environment"])?;
        variables.extend(own.clone());
        let mut words = texts(program.get("path").unwrap_or(&program["command"]));
        // A whole line is split before its references are filled in, as their values may have spaces.
        if let [line] = &words[..]
            && line.split(' ').next().is_some_and(|first| is_among(first, "npx uvx docker"))
        {
            words = shlex::split(line).unwrap_or(words);
        }
        words.extend(texts(&program["args"]));
        let headers = pairs(value, &["headers", "http_headers"])?;
        if variables.len() + words.len() + headers.len() > MAX_SETTINGS {
            return Err(format!("it has more arguments and variables than the limit of {MAX_SETTINGS}"));
        }
        for (name, text) in variables {
            let text = filler.fill(&name, &text);
            entry.env.retain(|(earlier, _)| *earlier != name);
            entry.env.push((name, text));
        }
        filler.own = entry.env.clone();
        entry.from_files = entry.env.clone();
        entry.from_files.retain(|(name, _)| own.iter().all(|(other, _)| other != name));

        let mut option = "";
        for word in words.iter().filter(|_| program.get("command").or(program.get("path")).is_some()) {
            entry.command.push(filler.fill(option, word));
            option = if word.starts_with('-') && !word.contains('=') { word } else { "" };
        }
        entry.url = LOCATORS[1..].iter().find_map(|key| value[key].as_str()).map(|url| filler.fill("", url.trim()));
        entry.headers = headers.iter().map(|(name, text)| (name.clone(), filler.fill(name, text))).collect();
        if let Some(variable) = value["bearer_token_env_var"].as_str() {
            entry.headers.push(("Authorization".into(), format!("Bearer {}", secret_reference(variable))));
        }
        entry.is_sse = ["type", "transport", "transportType"].iter().any(|key| value[key] == "sse");
        entry.oauth = oauth(value, &mut filler);
        entry.expose = ["includeTools", "enabled_tools", "tools"].iter().flat_map(|key| texts(&value[key])).collect();
        entry.expose.retain(|tool| tool != "*");

        for key in members.keys().filter(|key| !LOCATORS.contains(&key.as_str())) {
            entry.notes.extend(dropped(key, &value[key]));
        }
        if !filler.from_shell.is_empty() {
            entry.notes.push(format!("took {} from this shell's variables", filler.from_shell.join(", ")));
        }
        Ok(Self { defaults: filler.defaults, ..entry })
    }
}

fn dropped(key: &str, value: &Value) -> Option<String> {
    let remedy = match key {
        _ if is_among(key, UNDERSTOOD) || value.as_array().is_some_and(Vec::is_empty) => {
            return None;
        }
        "disabledTools" | "excludeTools" | "disabled_tools" => {
            ", so those tools are offered; list the others in `expose`"
        }
        "timeout" | "tool_timeout_sec" => "; a call has 60 seconds, unless you set `limits.time`",
        "headersHelper" => "; declare what it prints as a secret, and give that in `auth`",
        _ => "",
    };
    Some(format!("`{key:.64}` is left out{remedy}"))
}

fn oauth(value: &Value, filler: &mut Filler) -> Option<Value> {
    let settings = ["oauth", "auth"].iter().map(|key| &value[key]).find(|settings| {
        settings.is_object() && settings["enabled"] != false || **settings == true || *settings == "oauth"
    })?;
    let filled = settings.as_object().into_iter().flatten().map(|(key, value)| {
        (
            key.to_lowercase().replace('_', ""),
            value.as_str().map_or(value.clone(), |text| filler.fill(key, text).into()),
        )
    });
    Some(Value::Object(filled.collect()))
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A list, or one item.
fn texts(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter(|item| !item.is_null()).map(text).collect()
}

fn pairs(value: &Value, keys: &[&str]) -> Result<Vec<(String, String)>, String> {
    let Some(key) = keys.iter().find(|key| !value[**key].is_null()) else { return Ok(Vec::new()) };
    let members = value[*key].as_object().ok_or_else(|| format!("its `{key}` is not an object"))?;
    Ok(members.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.clone(), text(value))).collect())
}
