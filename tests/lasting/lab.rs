//! A deployment with a shell as its tool, one lasting volume, and the callers `agent` and `other`.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use strongroom_test_support::{Daemon, Project, Ran, mode, wait_for};

use crate::rig::{ADMISSION, LAUNCHER, Site};

/// Runs the lines that its input has in hex, and so needs nothing to parse JSON.
const SHELL: &str = r#"["sh", "-c", '''eval "$(sed 's/.*"script":"\([^"]*\)".*/\1/' | basenc --base16 -d)"''']"#;
const GUEST_ROOT: &str = r#"root = { debian = ["dash", "coreutils", "sed", "grep", "curl", "python3"] }"#;

pub(crate) fn tables() -> String {
    let root = if mode() == "vm" { GUEST_ROOT } else { "" };
    format!(
        "[volumes.notes]\nlifetime = 'lasting'\nsize = '64MiB'\n\
         [tools.sh]\ncommand = {SHELL}\n{root}\nmounts = {{ '/data' = 'notes' }}\nlimits = {{ time = '10m' }}\n"
    )
}

pub(crate) fn input(script: &str) -> Value {
    json!({ "script": hex::encode_upper(format!("set -e; cd /data; {script}")) })
}

pub(crate) struct Lab(Site);

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

impl Lab {
    pub(crate) fn new() -> Self {
        let site = Site::new();
        site.run("keygen other").ok();
        let broker = format!("[broker]\nurls = ['{}']\nkeys = ['{}']", site.at(ADMISSION), site.broker_key);
        let callers = ["agent", "other"]
            .map(|name| format!("[callers.{name}]\nkey = '{name}.pub'\ntools = ['*']\nrate = 1000\n"));
        site.write(
            "strongroom.toml",
            format!("version = 1\nname = 'acme'\n{broker}\n{}{}", tables(), callers.concat()),
        );
        Self(site)
    }

    /// Gives the broker and the launcher, which stores in `blocks`.
    pub(crate) fn deploy(&self) -> (Daemon, Daemon) {
        let broker = self.serve();
        self.build_and_push("");
        (broker, self.launch())
    }

    pub(crate) fn build_and_push(&self, flags: &str) {
        self.run(&format!("build --mode {} --out dist", mode())).ok();
        self.run(&format!("push dist --address {} {flags}", self.at(LAUNCHER))).ok();
    }

    pub(crate) fn launcher(&self, port: u16, place: &str) -> Command {
        self.command(&format!("launch dist --listen {} --volumes {place}", self.at(port)))
    }

    pub(crate) fn launch(&self) -> Daemon {
        Daemon::ready(self.launcher(LAUNCHER, "blocks"))
    }

    /// `key` names the caller's key file.
    pub(crate) fn attempt_at(&self, port: u16, key: &str, script: &str) -> Ran {
        let file = format!("{port}.connection.json");
        self.write(&file, self.read("acme.connection.json").replace(&format!(":{LAUNCHER}"), &format!(":{port}")));
        let arguments = ["call", "sh", "--json", "--input", "-", "--connect", &file, "--key", &format!("{key}.key")];
        self.run_with_input(&arguments, input(script).to_string().as_bytes())
    }

    pub(crate) fn attempt(&self, key: &str, script: &str) -> Ran {
        self.attempt_at(LAUNCHER, key, script)
    }

    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.attempt("agent", script).output()
    }

    /// For a script that may be run twice, while the enclave is still finding its broker or learning that it was replaced.
    #[track_caller]
    pub(crate) fn sh_soon(&self, port: u16, script: &str) -> String {
        let is_passing = |ran: &Ran| ran.code == Some(4);
        wait_for("a call that is served", || {
            Some(self.attempt_at(port, "agent", script)).filter(|ran| !is_passing(ran))
        })
        .output()
    }

    #[track_caller]
    pub(crate) fn volumes(&self, line: &str) -> Value {
        self.run(&format!("volumes {line} --json")).succeeded().json()["volumes"].take()
    }

    #[track_caller]
    pub(crate) fn listed(&self, caller: &str) -> Value {
        self.volumes("list").as_array().unwrap().iter().find(|volume| volume["caller"] == caller).unwrap().clone()
    }

    pub(crate) fn folder_of(&self, caller: &str) -> PathBuf {
        self.path("blocks/acme").join(self.listed(caller)["id"].as_str().unwrap())
    }
}

pub(crate) type Files = BTreeMap<String, Vec<u8>>;

/// Leaves out those that go while it reads.
pub(crate) fn files_in(folder: &Path) -> Files {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, std::fs::read(entry.path()).ok()?)))
        .collect()
}

pub(crate) fn replace_files(folder: &Path, files: &Files) {
    std::fs::remove_dir_all(folder).unwrap();
    std::fs::create_dir(folder).unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
}

pub(crate) fn is_root(name: &str) -> bool {
    name.split('-').nth(1) != Some("0")
}

/// A file of an exported archive, as the system's tar reads it.
#[track_caller]
pub(crate) fn unpacked(project: &Project, archive: &str, file: &str) -> String {
    let folder = format!("{archive}.unpacked");
    std::fs::create_dir_all(project.path(&folder)).unwrap();
    Ran::of(&mut project.program("tar", &format!("-xf {archive} -C {folder}"))).succeeded();
    project.read(&format!("{folder}/{file}"))
}
