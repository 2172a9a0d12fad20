//! Fills in `${VARIABLE}`, `${input:…}` and their like, as a client would. One that stands for a credential is not
//! filled in, but marked.

use std::ops::Range;
use std::path::Path;

use serde_json::Value;

use crate::import::Options;
use crate::import::words::names_secret;
use crate::leaks::spotting::is_credential;
use crate::manifest::is_variable_name;

/// Around the name of a credential's variable. They are of private use, so no URL or list takes them for punctuation.
const OPEN: char = '\u{e000}';
const CLOSE: char = '\u{e001}';
/// Linux passes no longer argument, so no more is filled in.
const MAX_BYTES: usize = 128 << 10;

pub(super) struct Scope<'a> {
    pub(super) options: &'a Options,
    pub(super) workspace: &'a Path,
    pub(super) plugin: &'a Path,
    /// VS Code's questions.
    pub(super) inputs: &'a [Value],
}

pub(super) struct Filler<'a> {
    pub(super) scope: &'a Scope<'a>,
    /// The server's own variables, which its arguments may name.
    pub(super) own: Vec<(String, String)>,
    /// Credentials that were written as a reference's default.
    pub(super) defaults: Vec<String>,
    pub(super) from_shell: Vec<String>,
}

pub(crate) fn secret_reference(variable: &str) -> String {
    format!("{OPEN}{variable}{CLOSE}")
}

/// If the whole text stands for a credential, the name of its variable or input.
pub(crate) fn secret_in(text: &str) -> Option<&str> {
    text.strip_prefix(OPEN)?.strip_suffix(CLOSE).filter(|name| !name.contains(CLOSE))
}

pub(crate) fn first_secret(text: &str) -> Option<Range<usize>> {
    let start = text.find(OPEN)?;
    Some(start..start + text[start..].find(CLOSE)? + CLOSE.len_utf8())
}

pub(crate) fn is_unresolved(text: &str) -> bool {
    text.contains("${")
}

impl Filler<'_> {
    /// `given_as` is the variable, header or option that has this text as its value.
    pub(super) fn fill(&mut self, given_as: &str, text: &str) -> String {
        let text = with_braces(&text.replace([OPEN, CLOSE, '\0'], ""));
        let (mut filled, mut rest) = (String::new(), text.as_str());
        while let Some((before, tail)) = rest.split_once("${").filter(|_| filled.len() < MAX_BYTES)
            && let Some((reference, after)) = tail.split_once('}')
        {
            filled += before;
            let is_password = before.ends_with(':') && after.starts_with('@');
            let label = if filled.is_empty() { given_as } else { last_name(before) };
            let is_secret = is_password || label == "Basic" || names_secret(label);
            filled += &self.value(reference, is_secret).unwrap_or_else(|| format!("${{{reference}}}"));
            rest = after;
        }
        filled + rest
    }

    fn value(&mut self, reference: &str, is_secret: bool) -> Option<String> {
        let Scope { options, workspace, plugin, .. } = self.scope;
        let reference = reference.strip_prefix("env:").unwrap_or(reference);
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
        let path = match name {
            "workspaceFolder" | "workspaceRoot" | "workspacePath" | "CLAUDE_PROJECT_DIR" | "PWD" | "cwd" => {
                Some(workspace.to_path_buf())
            }
            "workspaceFolderBasename" => workspace.file_name().map(Into::into),
            "CLAUDE_PLUGIN_ROOT" | "extensionPath" | "__dirname" => Some(plugin.to_path_buf()),
            "CLAUDE_PLUGIN_DATA" => Some("/data/plugin".into()),
            "userHome" | "HOME" | "USERPROFILE" => options.home(),
            "pathSeparator" | "/" => Some("/".into()),
            _ => None,
        };
        if let Some(path) = path {
            return Some(path.display().to_string());
        }
        if let Some(id) = name.strip_prefix("input:").or_else(|| name.strip_prefix("user_config.")) {
            return self.input(id, is_secret);
        }
        if let Some((_, value)) = self.own.iter().find(|(own, _)| own == name) {
            return Some(value.clone());
        }
        let set = options.variables.get(name).filter(|value| !value.is_empty());
        let is_token = set.is_some_and(|value| !value.contains("://") && is_credential("", value));
        if is_variable_name(name) && (is_secret || is_token || names_secret(name)) {
            self.defaults.extend(default.filter(|text| !text.is_empty()).map(String::from));
            return Some(secret_reference(name));
        }
        self.from_shell.extend(set.map(|_| name.to_owned()));
        set.map(String::as_str).or(default).map(String::from)
    }

    /// An answer comes from the variable that the input's id spells, or else from its default.
    fn input(&mut self, id: &str, is_secret: bool) -> Option<String> {
        let question = self.scope.inputs.iter().find(|input| input["id"] == id).unwrap_or(&Value::Null);
        let default = question["default"].as_str();
        let variable = id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let set = self.scope.options.variables.get(&variable);
        // A database's URL is often asked for as a password.
        let is_url = set.is_some_and(|value| value.contains("://"));
        if is_secret || !is_url && (question["password"] == true || names_secret(id)) {
            self.defaults.extend(default.filter(|text| !text.is_empty()).map(String::from));
            return Some(secret_reference(&format!("input-{variable}")));
        }
        self.from_shell.extend(set.map(|_| variable.clone()));
        Some(set.map(String::as_str).or(default).map_or_else(|| format!("${{{variable}}}"), String::from))
    }
}

/// The name in `--token=`, `"apiKey": "` or `Bearer `.
fn last_name(before: &str) -> &str {
    let name = before.trim_end_matches([' ', '=', ':', '"', '\'']);
    let last = name.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next().unwrap_or_default();
    if name.len() < before.len() { last } else { "" }
}

/// Rewrites `$NAME`, `%NAME%` and `{env:NAME}` where they are a whole value. Elsewhere a `$` may be part of a password.
fn with_braces(text: &str) -> String {
    if let Some(rest) = text.strip_prefix("$HOME/") {
        return format!("${{HOME}}/{rest}");
    }
    let (before, last) = text.split_at(text.rfind([' ', '=']).map_or(0, |at| at + 1));
    let between = |open: &str, close: &str| last.strip_prefix(open)?.strip_suffix(close);
    let name = between("$", "").or_else(|| between("%", "%")).or_else(|| between("{env:", "}"));
    match name.filter(|name| is_variable_name(name) && !name.contains(char::is_lowercase)) {
        Some(name) => format!("{before}${{{name}}}"),
        None => text.into(),
    }
}
