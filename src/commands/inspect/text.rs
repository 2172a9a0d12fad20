//! The facts in plain words. A deployment may be a stranger's, so nothing in it can begin a line or hide.

use std::fmt::Display;
use std::time::Duration;

use strongroom_local::visible_line;
use strongroom_protocol::deployment::{EnvValue, FileAccess, Keeping, Record, Root};
use strongroom_protocol::labels::Labels;

use super::facts::{CallerFacts, Facts, ProgramFacts, SecretFacts, UpstreamFacts, VolumeFacts};
use super::words::size;
use super::{Found, Source};

#[derive(Default)]
struct Page(String);

pub(super) fn of(found: &Found, facts: &Facts<'_>) -> String {
    let Found { deployment, digest, mode, platform, source, waivers } = found;
    let mut page = Page::default();
    let emulated = if mode.is_emulated() { " (EMULATED: the machine's owner can read everything)" } else { "" };
    page.line(0, format!("Deployment `{}`, in {mode} mode on {platform}{emulated}", deployment.name));
    page.row("digest", digest);
    let known = match source {
        Source::Project => "from the project's files; no enclave was asked",
        Source::Build => "from a build's folder; no enclave was asked",
        Source::Broker => "from a running enclave, which the owner's broker vouches for",
        Source::Evidence => "from a running enclave, whose fresh evidence shows the pinned build",
    };
    page.row("known", known);
    page.names("WAIVED", waivers);
    facts.broker_keys.iter().for_each(|key| page.row("broker", key));
    for root in &facts.unknown_roots {
        page.row(
            "UNKNOWN ROOT",
            format!("certificate {root} is not in this release's list, and can vouch for any host"),
        );
    }

    page.section("Who may call", &facts.callers, Page::caller);
    page.section("What runs", &facts.programs, Page::program);
    page.section("Hosts that it can reach", &facts.upstreams, Page::upstream);
    page.section("Secrets", &facts.secrets, Page::secret);
    page.section("Volumes", &facts.volumes, Page::volume);
    page.0
}

impl Page {
    fn line(&mut self, indent: usize, text: impl Display) {
        self.0 += &format!("{:indent$}{}\n", "", visible_line(text.to_string().as_bytes()));
    }

    fn row(&mut self, label: &str, value: impl Display) {
        self.0 += &format!("    {label:<16}");
        self.line(0, value);
    }

    fn row_if(&mut self, applies: bool, label: &str, value: &str) {
        if applies {
            self.row(label, value);
        }
    }

    /// Writes nothing if there is none.
    fn names(&mut self, label: &str, names: impl IntoIterator<Item = impl Display>) {
        let names = Vec::from_iter(names.into_iter().map(|name| format!("`{name}`")));
        self.row_if(!names.is_empty(), label, &names.join(", "));
    }

    fn labels(&mut self, labels: Labels) {
        self.names("labels", labels.iter().map(|label| label.name()));
    }

    fn section<'a, T: 'a>(
        &mut self,
        title: &str,
        entries: impl IntoIterator<Item = (&'a &'a str, &'a T), IntoIter: ExactSizeIterator>,
        describe: fn(&mut Self, &str, &T),
    ) {
        let entries = entries.into_iter();
        self.0 += &format!("\n{title}{}\n", if entries.len() == 0 { ": none" } else { "" });
        entries.for_each(|(name, facts)| describe(self, name, facts));
    }

    fn caller(&mut self, name: &str, facts: &CallerFacts<'_>) {
        match (facts.oidc, facts.key) {
            (Some(oidc), _) => {
                self.line(2, format!("`{name}`: each person signed in at {} for `{}`", oidc.url, oidc.audience))
            }
            (None, Some(key)) => self.line(2, format!("`{name}`: whoever holds the key {key}")),
            (None, None) => self.line(2, format!("`{name}`: nobody")),
        }
        for (claim, values) in facts.oidc.iter().flat_map(|oidc| &oidc.claims) {
            self.row("whose claim", format!("`{claim}` has one of {}", serde_json::json!(values)));
        }
        self.names("agents", &facts.agents);
        self.names("tools", &facts.tools);
        self.names("by its agents", &facts.through_agents);
    }

    fn program(&mut self, name: &str, facts: &ProgramFacts<'_>) {
        let what = match facts.kind {
            "agent" => "an agent",
            "server" => "an MCP server",
            "remote_server" => "a remote MCP server",
            "files" => "built in",
            _ => "a tool",
        };
        let sandbox = (facts.root != Root::Empty).then(|| format!(", in a sandbox for each {}", facts.lifetime));
        self.line(2, format!("`{name}`: {what}{}", sandbox.unwrap_or_default()));
        self.row("runs", &facts.runs);
        match facts.root {
            Root::Host => self.row("root", "this machine's /usr, which nothing measures"),
            Root::Archive(digest) => self.row("root", format!("archive {digest}")),
            Root::Empty => {}
        }
        facts.archives.iter().for_each(|(folder, digest)| self.row("files", format!("/{folder} is archive {digest}")));
        self.names("offers", facts.tools.iter().filter(|tool| **tool != name));
        self.names("on approval", &facts.ask);
        self.names("may call", facts.calls.into_iter().flatten());
        self.row_if(facts.sampling, "may ask", "the caller's own model");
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
    }

    fn upstream(&mut self, name: &str, facts: &UpstreamFacts<'_>) {
        let open = if facts.url.split(':').nth(1) == Some("//*") { ", which is ANY host of the open web" } else { "" };
        self.line(2, format!("`{name}`: {}{open}", facts.url));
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
        for (label, rules) in [("allowed", facts.allow), ("on approval", facts.ask), ("at start", facts.startup)] {
            rules.iter().for_each(|rule| self.row(label, rule));
        }
        self.row_if(facts.is_database && facts.open_at_start, "at start", "a server may log in");
        self.row_if(facts.record == Record::After, "record", "a write does not wait to be logged");
        self.labels(facts.labels);
    }

    fn secret(&mut self, name: &str, facts: &SecretFacts<'_>) {
        self.line(2, format!("`{name}`: {}", if facts.per_caller { "each caller's own" } else { "the owner's" }));
        self.names("sent to", &facts.sent_to);
        self.names("REVEALED to", &facts.revealed_to);
        self.names("by a volume to", &facts.readable_by);
        self.row_if(facts.revealed_to.is_empty(), "revealed to", "no program");
    }

    fn volume(&mut self, name: &str, VolumeFacts { volume, mounted_by }: &VolumeFacts<'_>) {
        let size = size(volume.size);
        let kept = match &volume.keeping {
            Keeping::Session => format!("{size} for each caller, in the enclave's memory"),
            Keeping::Lasting => format!("{size} for each caller, sealed on the host under a key that the broker holds"),
            Keeping::Folder(folder) => {
                let access = if folder.read_only { "read" } else { "read and change" };
                format!("this machine's folder {}, which all callers {access}", folder.path)
            }
        };
        self.line(2, format!("`{name}`: {kept}"));
        volume.from.iter().for_each(|digest| self.row("begins as", format!("archive {digest}")));
        self.names("mounted by", mounted_by);
        match volume.files {
            FileAccess::None => {}
            FileAccess::Read => self.names("files got by", &volume.callers),
            FileAccess::Write => self.names("put and got by", &volume.callers),
        }
        self.labels(volume.labels);
    }
}
