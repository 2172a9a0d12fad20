//! What is granted, as text. A deployment may be a stranger's, so nothing in it can begin a line or hide.

use std::fmt::Display;

use strongroom_client::owner::{Fact, Granted, Section};
use strongroom_local::visible_line;

use super::{Found, Source};

const SECTIONS: [Section; 5] = [Section::Caller, Section::Program, Section::Host, Section::Secret, Section::Volume];

#[derive(Default)]
struct Page(String);

pub(super) fn of(found: &Found, granted: &[Granted]) -> String {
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
    if !waivers.is_empty() {
        page.row("WAIVED", Vec::from_iter(waivers.iter().map(|name| format!("`{name}`"))).join(", "));
    }
    let entries = |section| granted.iter().filter(move |entry| entry.section == section);
    entries(Section::Broker).for_each(|entry| page.facts(entry));
    for section in SECTIONS {
        page.0 += &format!("\n{}{}\n", section.title(), if entries(section).next().is_none() { ": none" } else { "" });
        for entry in entries(section) {
            page.line(2, format!("`{}`: {}", entry.name, entry.summary));
            page.facts(entry);
        }
    }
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

    fn facts(&mut self, entry: &Granted) {
        entry.facts.iter().for_each(|Fact { label, values }| self.row(label, values.join(", ")));
    }
}
