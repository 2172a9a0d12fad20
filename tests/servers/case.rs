//! The entries of `servers.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use strongroom_test_support::repository;

pub(crate) const TOKEN: &str = "canary-4f9a81c3d7e2";
pub(crate) const SECOND: &str = "canary-77b0e5a1c9d4";
pub(crate) const AWS_KEY_ID: &str = "AKIACANARY0123456789";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Case {
    /// For the manual's table.
    pub(crate) server: String,
    /// Its program and arguments, and its variables. Or else `remote` is its whole entry.
    command: String,
    env: BTreeMap<String, String>,
    remote: Option<Value>,
    /// A shell's line that fills its folder.
    pub(crate) prepare: String,
    pub(crate) needs: Option<Needs>,

    /// Tools and their arguments. The last result must have the word `canned`. `restart` starts a new enclave.
    pub(crate) calls: Vec<(String, Value)>,
    /// The mock's answers, by host and path. `MCP` makes it a remote server. Each must be asked for, with all of `sent`.
    pub(crate) answers: BTreeMap<String, String>,
    /// Answers to requests that have none of `sent`.
    pub(crate) unsigned: BTreeMap<String, String>,
    /// A header, `basic`, `query`, `body` or `sigv4`, and what it must have.
    pub(crate) sent: Vec<String>,
    /// A file that must then be in its folder.
    pub(crate) makes: Option<String>,
    /// What the import says of a server that cannot work.
    pub(crate) fails: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Needs {
    Image,
    Postgres,
}

pub(crate) fn all(folder: &str) -> BTreeMap<String, Case> {
    let text = std::fs::read_to_string(repository().join("tests/servers/servers.toml")).unwrap();
    let text = text.replace("{TOKEN}", TOKEN).replace("{SECOND}", SECOND);
    toml::from_str(&text.replace("{FOLDER}", folder)).unwrap()
}

impl Case {
    pub(crate) fn entry(&self) -> Value {
        let words = Vec::from_iter(self.command.split(' '));
        self.remote.clone().unwrap_or_else(|| json!({ "command": words[0], "args": words[1..], "env": self.env }))
    }

    pub(crate) fn row(&self) -> String {
        let against = match (self.needs, self.answers.values().next().map(String::as_str)) {
            _ if self.fails.is_some() => "",
            (Some(Needs::Postgres), _) => "PostgreSQL",
            (_, Some("MCP")) => "a mock MCP server",
            (_, Some(page)) if page.starts_with('<') => "a mock site",
            (_, Some(_)) => "a mock API",
            _ if self.calls.iter().any(|(tool, _)| tool == "restart") => "its volume, across a restart",
            _ if self.command.contains("{FOLDER}") => "a folder",
            _ => "its session",
        };
        let places = self.sent.iter().filter(|sent| !sent.starts_with("notion-version"));
        let places = Vec::from_iter(places.map(|sent| sent.split(' ').next().unwrap()));
        let credential = if self.needs == Some(Needs::Postgres) { "password".into() } else { places.join(", ") };
        let result = self.fails.as_ref().map_or("works".into(), |why| format!("**No:** it {why}"));
        let server = match self.server.split_once([' ', ',']) {
            Some((package, _)) if !package.ends_with("'s") => self.server.replacen(package, &format!("`{package}`"), 1),
            _ => self.server.clone(),
        };
        format!("| {server} | {against} | {credential} | {result} |\n").replace("|  ", "| ")
    }
}
