//! The facts of a deployment in plain words.

use std::fmt::Display;
use std::time::Duration;

use strongroom_protocol::deployment::{EnvValue, FileAccess, Keeping, Record, Root};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::owner::{Fact, Granted, Section};

use super::facts::{CallerFacts, Facts, ProgramFacts, SecretFacts, UpstreamFacts, VolumeFacts};
use super::words::size;

/// The labels that something is decided by. Stored descriptions have them, so they must not be reworded.
pub(super) mod label {
    pub(crate) const AGENTS: &str = "agents";
    pub(crate) const TOOLS: &str = "tools";
    pub(crate) const MAY_CALL: &str = "may call";
    pub(crate) const MAY_ASK: &str = "may ask";
    pub(crate) const ON_APPROVAL: &str = "on approval";
    pub(crate) const LABELS: &str = "labels";
    pub(crate) const BEGINS_AS: &str = "begins as";
    pub(crate) const NOT_REVEALED: &str = "revealed to";
}

#[derive(Default)]
pub(super) struct Rows(pub(super) Vec<Fact>);

pub fn describe(facts: &Facts<'_>) -> Vec<Granted> {
    let mut all = vec![entry(Section::Broker, "", |rows| rows.trusted(facts))];
    all.extend(facts.callers.iter().map(|(name, it)| entry(Section::Caller, name, |rows| rows.caller(it))));
    all.extend(facts.programs.iter().map(|(name, it)| entry(Section::Program, name, |rows| rows.program(name, it))));
    all.extend(facts.upstreams.iter().map(|(name, it)| entry(Section::Host, name, |rows| rows.upstream(it))));
    all.extend(facts.secrets.iter().map(|(name, it)| entry(Section::Secret, name, |rows| rows.secret(it))));
    all.extend(facts.volumes.iter().map(|(name, it)| entry(Section::Volume, name, |rows| rows.volume(it))));
    all
}

/// `fill` returns the summary.
fn entry(section: Section, name: &str, fill: impl FnOnce(&mut Rows) -> String) -> Granted {
    let mut rows = Rows::default();
    let summary = fill(&mut rows);
    rows.into_entry(section, name, summary)
}

/// Takes a tool from those that a caller or an agent may call.
pub(crate) fn leave_out_tool(entry: &mut Granted, tool: &str) {
    let is_of_tools = |fact: &&mut Fact| [label::AGENTS, label::TOOLS, label::MAY_CALL].contains(&&*fact.label);
    let tool = format!("`{tool}`");
    entry.facts.iter_mut().filter(is_of_tools).for_each(|fact| fact.values.retain(|value| *value != tool));
    entry.facts.retain(|fact| !fact.values.is_empty());
}

impl Rows {
    pub(super) fn into_entry(self, section: Section, name: &str, summary: impl Into<String>) -> Granted {
        Granted { section, name: name.into(), summary: summary.into(), facts: self.0 }
    }

    pub(super) fn row(&mut self, label: &str, value: impl Display) {
        self.0.push(Fact { label: label.into(), values: vec![value.to_string()] });
    }

    pub(super) fn row_if(&mut self, applies: bool, label: &str, value: &str) {
        if applies {
            self.row(label, value);
        }
    }

    /// Adds nothing if there is none.
    pub(super) fn names(&mut self, label: &str, names: impl IntoIterator<Item = impl Display>) {
        let values = Vec::from_iter(names.into_iter().map(|name| format!("`{name}`")));
        self.0.extend((!values.is_empty()).then(|| Fact { label: label.into(), values }));
    }

    fn labels(&mut self, labels: Labels) {
        self.names(label::LABELS, labels.iter().map(|label| label.name()));
    }

    fn trusted(&mut self, facts: &Facts<'_>) -> String {
        facts.broker_keys.iter().for_each(|key| self.row("broker", key));
        for root in &facts.unknown_roots {
            let warning = format!("certificate {root} is not in this release's list, and can vouch for any host");
            self.row("UNKNOWN ROOT", warning);
        }
        "its enclaves take a lease only from these".into()
    }

    fn caller(&mut self, facts: &CallerFacts<'_>) -> String {
        for (claim, values) in facts.oidc.iter().flat_map(|oidc| &oidc.claims) {
            self.row("whose claim", format!("`{claim}` has one of {}", serde_json::json!(values)));
        }
        self.names(label::AGENTS, &facts.agents);
        self.names(label::TOOLS, &facts.tools);
        self.names("by its agents", &facts.through_agents);
        match (facts.oidc, facts.key) {
            (Some(oidc), _) => format!("each person signed in at {} for `{}`", oidc.url, oidc.audience),
            (None, Some(key)) => format!("whoever holds the key {key}"),
            (None, None) => "nobody".into(),
        }
    }

    fn program(&mut self, name: &str, facts: &ProgramFacts<'_>) -> String {
        let what = match facts.kind {
            "agent" => "an agent",
            "server" => "an MCP server",
            "remote_server" => "a remote MCP server",
            "files" => "built in",
            _ => "a tool",
        };
        let sandbox = (facts.root != Root::Empty).then(|| format!(", in a sandbox for each {}", facts.lifetime));
        self.row("runs", &facts.runs);
        match facts.root {
            Root::Host => self.row("root", "this machine's /usr, which nothing measures"),
            Root::Archive(digest) => self.row("root", format!("archive {digest}")),
            Root::Empty => {}
        }
        facts.archives.iter().for_each(|(folder, digest)| self.row("files", format!("/{folder} is archive {digest}")));
        self.names("offers", facts.tools.iter().filter(|tool| **tool != name));
        self.names(label::ON_APPROVAL, &facts.ask);
        self.names(label::MAY_CALL, facts.calls.into_iter().flatten());
        self.row_if(facts.sampling, label::MAY_ASK, "the caller's own model");
        self.names("reaches", facts.uses);
        self.row_if(facts.uses.is_empty(), "reaches", "no host");
        for (variable, value) in facts.env {
            match value {
                EnvValue::Text(text) => self.row("variable", format!("{variable}={text}")),
                EnvValue::Placeholder(secret) => {
                    self.row("variable", format!("{variable} stands in for secret `{secret}`"))
                }
                EnvValue::Reveal(secret) => self.row("REVEALED", format!("{variable} is secret `{secret}` itself")),
            }
        }
        facts.mounts.iter().for_each(|(path, volume)| self.row("mounts", format!("volume `{volume}` at {path}")));
        self.labels(facts.labels);
        if facts.root != Root::Empty {
            let time = humantime::format_duration(Duration::from_millis(facts.limits.time_ms));
            self.row("limits", format!("{time}, {} of memory", size(facts.limits.memory)));
        }
        format!("{what}{}", sandbox.unwrap_or_default())
    }

    fn upstream(&mut self, facts: &UpstreamFacts<'_>) -> String {
        let open = if facts.url.split(':').nth(1) == Some("//*") { ", which is ANY host of the open web" } else { "" };
        self.row_if(facts.url.starts_with("http:"), "WITHOUT TLS", "the host can read and change this traffic");
        facts.dial.iter().for_each(|dial| self.row("dialled at", dial));
        self.row_if(
            facts.own_ca,
            "OWN CA",
            "the owner chose its certificates, so the owner may be the one who answers",
        );
        self.names("used by", &facts.used_by);
        self.names("has keys for", &facts.keys_for);
        facts.credentials.iter().for_each(|credential| self.row("gets", credential));
        self.row_if(facts.is_database, "allowed", "whatever the database lets that user do");
        for (label, rules) in [("allowed", facts.allow), (label::ON_APPROVAL, facts.ask), ("at start", facts.startup)] {
            rules.iter().for_each(|rule| self.row(label, rule));
        }
        self.row_if(facts.is_database && facts.open_at_start, "at start", "a server may log in");
        self.row_if(facts.record == Record::After, "record", "a write does not wait to be logged");
        self.labels(facts.labels);
        format!("{}{open}", facts.url)
    }

    fn secret(&mut self, facts: &SecretFacts<'_>) -> String {
        self.names("sent to", &facts.sent_to);
        self.names("REVEALED to", &facts.revealed_to);
        self.names("by a volume to", &facts.readable_by);
        self.row_if(facts.revealed_to.is_empty(), label::NOT_REVEALED, "no program");
        if facts.per_caller { "each caller's own" } else { "the owner's" }.into()
    }

    fn volume(&mut self, VolumeFacts { volume, mounted_by }: &VolumeFacts<'_>) -> String {
        let size = size(volume.size);
        let kept = match &volume.keeping {
            Keeping::Session => format!("{size} for each caller, in the enclave's memory"),
            Keeping::Lasting => format!("{size} for each caller, sealed on the host under a key that the broker holds"),
            Keeping::Folder(folder) => {
                let access = if folder.read_only { "read" } else { "read and change" };
                format!("this machine's folder {}, which all callers {access}", folder.path)
            }
        };
        volume.from.iter().for_each(|digest| self.row(label::BEGINS_AS, format!("archive {digest}")));
        self.names("mounted by", mounted_by);
        match volume.files {
            FileAccess::None => {}
            FileAccess::Read => self.names("files got by", &volume.callers),
            FileAccess::Write => self.names("put and got by", &volume.callers),
        }
        self.labels(volume.labels);
        kept
    }
}
