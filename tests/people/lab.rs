//! A site whose secret `api` is each caller's own, with the callers `agent` and `other`.

use std::ops::Deref;

use strongroom_test_support::{Daemon, Pending, Ran};

use crate::rig::{LAUNCHER, Site};

pub(crate) struct Lab(Site);

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

pub(crate) fn value_of(who: &str) -> String {
    format!("canary-7c1e9b04-of-{who}")
}

impl Lab {
    pub(crate) fn new(more: &str) -> Self {
        let site = Site::new();
        site.run("keygen other").ok();
        site.replace("strongroom.toml", "from = \"file:token\"", "per_caller = true");
        site.append("strongroom.toml", &format!("[callers.other]\nkey = 'other.pub'\ntools = ['*']\n{more}"));
        Self(site)
    }

    /// Gives the broker and the launcher.
    pub(crate) fn deploy(&self) -> (Daemon, Daemon) {
        let broker = self.serve();
        self.build_and_push();
        (broker, self.launch())
    }

    pub(crate) fn launch(&self) -> Daemon {
        Daemon::ready(self.line(&format!("launch dist --listen {} --volumes blocks", self.at(LAUNCHER))))
    }

    /// `who` has a key or else an ID token. A `line` that names no connection file uses the usual one.
    fn words(&self, who: &str, line: &str) -> String {
        let flag = if self.path(&format!("{who}.key")).exists() { "--key WHO.key" } else { "--id-token WHO.jwt" };
        let connect = if line.contains("--connect") { "" } else { "--connect acme.connection.json" };
        format!("{line} {connect} {}", flag.replace("WHO", who))
    }

    pub(crate) fn begin(&self, who: &str, line: &str) -> Pending {
        Pending::start(&mut self.command(&self.words(who, line)))
    }

    pub(crate) fn by(&self, who: &str, line: &str) -> Ran {
        self.begin(who, line).finish()
    }

    pub(crate) fn with_input(&self, who: &str, line: &str, input: &str) -> Ran {
        self.run_with_input(&Vec::from_iter(self.words(who, line).split_whitespace()), input.as_bytes())
    }

    pub(crate) fn give(&self, who: &str, value: &str) {
        self.with_input(who, "login api", &format!("{value}\n")).ok();
    }

    /// The token that the API gets for this caller's `fetch`.
    pub(crate) fn sent_for(&self, who: &str) -> String {
        self.by(who, "call fetch").ok();
        self.latest_token()
    }
}
