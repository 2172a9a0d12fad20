//! The lines of the manifest that would grant what a call was denied.

use std::collections::BTreeMap;
use std::fmt::Write;

use strongroom_image::Manifest;
use strongroom_image::manifest::MAX_BYTES;
use strongroom_local::files;
use strongroom_protocol::deployment::Upstream;
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::rules::{AT_START, Wanted, table_header};
use toml::{Table, Value};

/// A tool can be denied any number of things.
const MAX_GRANTS: usize = 16;
const MAX_NAME_BYTES: usize = 40;
/// A longer list gets a line for each entry.
const LINE_BYTES: usize = 100;
/// Libraries ask these for the machine's own credentials, which no tool should be led to.
const METADATA_HOSTS: [&str; 4] = ["metadata", "metadata.google.internal", "metadata.goog", "169.254.169.254"];

/// As TOML. Each key replaces that of the same table, and has the entries that it had. `None` if no line would help.
pub(crate) fn lines_for(manifest: &Manifest, tool: &str, denials: &[Denial]) -> Option<String> {
    let name = tool.split_once("__").map_or(tool, |(server, _)| server);
    let uses = &manifest.programs.get(name).filter(|_| !denials.is_empty())?.uses;
    let upstreams = Vec::from_iter(uses.iter().map(|name| (name.as_str(), &manifest.upstreams[name])));
    let text = files::read(&manifest.path, MAX_BYTES as usize).ok()?;
    let written = str::from_utf8(files::without_bom(&text)).ok()?.parse().ok()?;
    let mut edits = Edits { manifest, written, tables: BTreeMap::new() };
    let wanted = denials.iter().filter_map(|denial| Some((Wanted::of(denial, &upstreams)?, denial)));
    for (wanted, denial) in wanted.take(MAX_GRANTS) {
        edits.grant(name, wanted, denial.message.starts_with(AT_START));
    }
    edits.guess_credential(name);
    Some(edits.to_text()).filter(|text| !text.is_empty())
}

struct Edits<'a> {
    manifest: &'a Manifest,
    written: Table,
    /// By kind and name, as in `upstreams.api`.
    tables: BTreeMap<(&'static str, String), Edit>,
}

#[derive(Default)]
struct Edit {
    comment: Option<String>,
    keys: Vec<(&'static str, Value)>,
}

impl Edits<'_> {
    fn grant(&mut self, program: &str, wanted: Wanted, is_at_start: bool) {
        let rules = if is_at_start { "startup" } else { "allow" };
        match wanted {
            // A remote server's rules follow from its `url`.
            Wanted::Request { upstream, .. } if self.written("upstreams", upstream).is_none() => {}
            Wanted::Request { upstream, rule, is_wide } => {
                self.append("upstreams", upstream, rules, rule.to_string());
                if is_wide {
                    self.edit("upstreams", upstream).comment =
                        Some("A rule without conditions allows any query, body or action; narrow the new one.".into());
                }
            }
            Wanted::Login { upstream } => self.set(upstream, "startup", true.into()),
            Wanted::Host { host, .. } if METADATA_HOSTS.contains(&host.as_str()) => {}
            Wanted::Host { host, port } => {
                let upstream = self.declared(&host, port).unwrap_or_else(|| self.declare(&host, port, rules));
                self.append(self.kind_of(program), program, "uses", upstream);
            }
        }
    }

    fn kind_of(&self, program: &str) -> &'static str {
        ["servers", "agents"].into_iter().find(|kind| self.written(kind, program).is_some()).unwrap_or("tools")
    }

    /// An upstream for the host that the tool does not use yet. The open web would grant far more.
    fn declared(&self, host: &str, port: Option<u16>) -> Option<String> {
        let fits = |(name, Upstream { origin, .. }): &(&String, &Upstream)| {
            let is_there = origin.covers(host) && port.is_none_or(|port| port == origin.port);
            is_there && !origin.is_open_web() && self.written("upstreams", name).is_some()
        };
        let fitting = self.manifest.upstreams.iter().filter(fits);
        let least =
            fitting.min_by_key(|(_, upstream)| (upstream.origin.is_wildcard(), upstream.service.secrets().len()));
        least.map(|(name, _)| name.clone())
    }

    /// Returns the new upstream's name.
    fn declare(&mut self, host: &str, port: Option<u16>, rules: &'static str) -> String {
        let url = Value::from(match port {
            None | Some(443) => format!("https://{host}"),
            Some(80) => format!("http://{host}"),
            Some(port) => format!("https://{host}:{port}"),
        });
        let words = Vec::from_iter(host.split(['.', '-', '_']).filter(|word| !word.is_empty())).join("-");
        let prefix = if words.starts_with(|first: char| first.is_ascii_lowercase()) { "" } else { "host-" };
        let base = format!("{prefix}{words:.MAX_NAME_BYTES$}");
        let is_free = |name: &String| {
            let edit = self.tables.get(&("upstreams", name.clone()));
            !self.manifest.upstreams.contains_key(name) && edit.is_none_or(|edit| edit.keys[0].1 == url)
        };
        let mut names = [base.clone()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
        let name = names.find(is_free).expect("the names do not end");
        self.set(&name, "url", url);
        self.append("upstreams", &name, rules, "GET /**".into());
        self.edit("upstreams", &name).comment = Some(
            "Only the host's name is known. This allows reads, with no credential; narrow it to the paths needed."
                .into(),
        );
        name
    }

    /// The tool chose the hosts. If there are several, one is likely its telemetry, so the owner must pick.
    fn guess_credential(&mut self, program: &str) {
        let table = self.written(self.kind_of(program), program);
        let Some(auth) = table.and_then(|table| super::unsent::auth_for(self.manifest, table)) else { return };
        let has_tls =
            |(key, url): &(&str, Value)| *key == "url" && url.as_str().is_some_and(|url| url.starts_with("https:"));
        let mut new = Vec::from_iter(self.tables.values_mut().filter(|edit| edit.keys.iter().any(has_tls)));
        let reads = "Only the host's name is known. This allows reads; narrow it to the paths needed.";
        if let [only] = &mut new[..] {
            let caution =
                "`auth` is a guess. Keep it only if that secret belongs to this host, and check how its API takes it.";
            only.comment = Some(format!("{reads}\n{caution}"));
            return only.keys.push(("auth", auth));
        }
        for edit in new {
            edit.comment =
                Some(format!("{reads}\nA guess, only for the host that this secret belongs to:\nauth = {auth}"));
        }
    }

    fn written(&self, kind: &str, name: &str) -> Option<&Value> {
        self.written.get(kind)?.get(name)
    }

    fn edit(&mut self, kind: &'static str, name: &str) -> &mut Edit {
        self.tables.entry((kind, name.into())).or_default()
    }

    /// A key's value, which is `initial` unless it has been edited.
    fn value(&mut self, kind: &'static str, name: &str, key: &'static str, initial: Value) -> &mut Value {
        let keys = &mut self.edit(kind, name).keys;
        let place = keys.iter().position(|(other, _)| *other == key).unwrap_or(keys.len());
        if place == keys.len() {
            keys.push((key, initial));
        }
        &mut keys[place].1
    }

    fn set(&mut self, upstream: &str, key: &'static str, value: Value) {
        self.value("upstreams", upstream, key, value);
    }

    fn append(&mut self, kind: &'static str, name: &str, key: &'static str, entry: String) {
        let before = self.written(kind, name).and_then(|table| table.get(key)).cloned();
        if let Value::Array(entries) = self.value(kind, name, key, before.unwrap_or(Value::Array(Vec::new())))
            && !entries.iter().any(|other| other.as_str() == Some(&entry))
        {
            entries.push(entry.into());
        }
    }

    fn to_text(&self) -> String {
        let table = |((kind, name), Edit { comment, keys }): (&(&str, String), &Edit)| {
            let mut text = format!("{}\n", table_header(kind, name));
            comment.iter().flat_map(|comment| comment.lines()).for_each(|line| _ = writeln!(text, "# {line}"));
            for (key, value) in keys {
                let _ = match value.as_array().filter(|_| value.to_string().len() > LINE_BYTES) {
                    Some(entries) => {
                        let lines: String =
                            entries.iter().flat_map(|entry| ["  ".into(), entry.to_string(), ",\n".into()]).collect();
                        writeln!(text, "{key} = [\n{lines}]")
                    }
                    None => writeln!(text, "{key} = {value}"),
                };
            }
            text
        };
        Vec::from_iter(self.tables.iter().rev().map(table)).join("\n")
    }
}
