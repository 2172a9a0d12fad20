//! `init --from`, short of running the servers. tests/servers runs real ones.

mod clients;
mod credentials;
mod labels;
mod launchers;
mod network;
mod volumes;

use std::path::PathBuf;

use serde_json::{Value, json};
use strongroom_image::Manifest;
use strongroom_image::import::{Imported, Options, import};
use strongroom_protocol::Failure;
use tempfile::TempDir;

/// A home folder, with the project in `project`.
struct Home(TempDir);

/// No credential is in it.
struct Written {
    manifest: Manifest,
    toml: Value,
    imported: Imported,
}

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap()).with("project/README", "")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn text(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    fn try_file(&self, name: &str) -> Result<Imported, Failure> {
        let home = self.0.path().to_str().unwrap();
        let shell = [
            ("HOME", home),
            ("ZONE", "CET"),
            ("SET_URL", "postgres://app:canary@db.test/shop"),
            ("SET_TOKEN", "canary"),
        ];
        let mut variables = std::collections::BTreeMap::from(shell.map(|(name, value)| (name.into(), value.into())));
        variables.insert("PATH".into(), self.text("bin"));
        import(
            &self.path(name),
            &Options { name: "acme".into(), folder: self.path("project"), variables, ..Options::default() },
        )
    }

    #[track_caller]
    fn file(&self, name: &str) -> Written {
        let imported = self.try_file(name).unwrap();
        let origins = Vec::from_iter(imported.credentials.iter().map(|credential| &credential.origin));
        let shown = format!("{}{:?}{origins:?}{:?}", imported.manifest, imported.notes, imported.files);
        assert!(!shown.contains("canary") && !shown.contains("reveal"), "{shown}");
        let manifest = Manifest::parse(&self.path("project/strongroom.toml"), imported.manifest.as_bytes());
        let manifest = manifest.unwrap_or_else(|failure| panic!("{failure}\n{}", imported.manifest));
        Written { manifest, toml: toml::from_str(&imported.manifest).unwrap(), imported }
    }

    #[track_caller]
    fn servers(&self, servers: Value) -> Written {
        std::fs::write(self.path("project/.mcp.json"), json!({ "mcpServers": servers }).to_string()).unwrap();
        self.file("project/.mcp.json")
    }

    /// The one server `s`. `line` is split as a shell would.
    #[track_caller]
    fn command(&self, line: &str, env: Value) -> Written {
        let words = shlex::split(line).unwrap();
        self.servers(json!({ "s": { "command": words[0], "args": words[1..], "env": env } }))
    }
}

#[track_caller]
fn imported(servers: Value) -> Written {
    Home::new().servers(servers)
}

#[track_caller]
fn command(line: &str, env: Value) -> Written {
    Home::new().command(line, env)
}

impl Written {
    /// The table of the server `s`.
    fn server(&self) -> &Value {
        &self.toml["servers"]["s"]
    }

    /// Asserts that the table of `s` has each of these keys.
    #[track_caller]
    fn has(&self, keys: Value) -> &Self {
        for (key, value) in keys.as_object().unwrap() {
            assert_eq!(&self.server()[key], value, "{key} in {}", self.imported.manifest);
        }
        self
    }

    #[track_caller]
    fn says(&self, text: &str) -> &Self {
        assert!(self.imported.notes.iter().any(|note| note.contains(text)), "`{text}` in {:#?}", self.imported.notes);
        self
    }

    fn variables(&self) -> Vec<&str> {
        self.imported.credentials.iter().map(|credential| credential.variable.as_str()).collect()
    }

    /// Each upstream of the server, as its host and its secrets.
    fn granted(&self, server: &str) -> Vec<String> {
        let upstreams = self.manifest.programs[server].uses.iter().map(|name| &self.manifest.upstreams[name]);
        let described = upstreams.map(|upstream| {
            let mut secrets = upstream.service.secrets();
            secrets.dedup();
            format!("{} {}", upstream.origin.host, secrets.join(" "))
        });
        described.collect()
    }
}
