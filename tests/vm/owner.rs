//! A project with one small tool, and the commands that its owner and its host run.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;
use strongroom_test_support::processes::{Process, family};
use strongroom_test_support::{Daemon, Project, Ran, WAIT_TIMEOUT, installed, prebuilt, search_path, wait_up_to};

pub(crate) const QEMU: &str = "qemu-system-x86_64";

const MANIFEST: &str = r#"
version = 1
name = "boot"

[secrets.token]
from = "env:TEST_TOKEN"

[tools.probe]
command = ["/bin/probe"]
root = { dir = "root" }
env = { TOKEN = { reveal = "token" } }

[callers.agent]
key = "agent.pub"
tools = ["probe"]

[broker]
urls = ["127.0.0.1:1"]
keys = ["broker/broker.pub"]

[machine]
memory = "512MiB"
"#;

pub(crate) struct Owner(Project);

pub(crate) struct Broker {
    admission: String,
    pub(crate) owners: String,
    _process: Daemon,
}

impl Deref for Owner {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Owner {
    pub(crate) fn new() -> Option<Self> {
        static LOCK: OnceLock<Vec<u8>> = OnceLock::new();

        prebuilt("strongroom-enclave")?;
        if ![QEMU, "swtpm", "vhost-device-vsock", "cc"].into_iter().all(installed) {
            return None;
        }
        let project = Project::awkward().env("TEST_TOKEN", "a secret for the right guest");
        let scratch = project.path("tmp");
        let this = Self(project.env("TMPDIR", scratch));
        ["root/bin", "tmp"].into_iter().for_each(|name| fs::create_dir_all(this.path(name)).unwrap());
        this.write("probe.c", include_str!("probe.c"));
        Ran::of(&mut this.program("cc", "-static -s -o root/bin/probe probe.c")).succeeded();
        this.write("strongroom.toml", MANIFEST);
        this.ok("keygen owner");
        this.ok("keygen agent");
        let any_port = "--listen 127.0.0.1:0 --listen-owner 127.0.0.1:0 --listen-operations 127.0.0.1:0";
        this.ok(&format!("broker init --emulated --owner owner.pub {any_port}"));
        let lock = LOCK.get_or_init(|| {
            this.ok("lock");
            fs::read(this.path("strongroom.lock")).unwrap()
        });
        this.write("strongroom.lock", lock);
        Some(this)
    }

    pub(crate) fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        change(&mut bytes);
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn ok(&self, line: &str) -> Value {
        self.run_json(line).succeeded().json()
    }

    /// Builds into `dist`, and returns the reference values.
    pub(crate) fn build(&self, mode: &str) -> Value {
        self.ok(&format!("build --mode {mode} --out dist --locked"))
    }

    /// Starts the broker, and gives it what is in `dist`.
    pub(crate) fn push(&self) -> Broker {
        let process = Daemon::start(self.line("broker serve --json"));
        let ready: Value = serde_json::from_str(&process.line_with(r#""ok":true"#)).unwrap();
        let [admission, owners] = ["admission", "owner"].map(|name| ready[name].as_str().unwrap().to_owned());
        self.ok(&format!("push dist --broker {owners} --key owner.key --connection connection.json"));
        Broker { admission, owners, _process: process }
    }

    pub(crate) fn status(&self, broker: &Broker) -> Value {
        self.ok(&format!("status --broker {} --key owner.key", broker.owners))["deployments"][0].clone()
    }

    pub(crate) fn log(&self, broker: &Broker) -> Vec<Value> {
        let export = format!("audit export --broker {} --key owner.key", broker.owners);
        let exported = Ran::of(&mut self.line(&export)).succeeded();
        exported.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn launch(&self, broker: &Broker) -> Command {
        self.line(&format!("launch dist --listen 127.0.0.1:0 --broker {}", broker.admission))
    }

    /// Calls the tool at the address in a launcher's `ready` line.
    pub(crate) fn call(&self, ready: &str) -> Value {
        self.edit("connection.json", |bytes| {
            let mut connection: Value = serde_json::from_slice(bytes).unwrap();
            connection["addresses"] = serde_json::json!([ready.rsplit(' ').next()]);
            *bytes = connection.to_string().into();
        });
        self.ok("call probe --connect connection.json --key agent.key")["output"].clone()
    }

    /// Puts a script in QEMU's place, as a dishonest host could. It runs `before`, and gives QEMU `more` arguments.
    pub(crate) fn with_qemu(&self, mut launch: Command, before: &str, more: &str) -> Command {
        let folder = tempfile::tempdir_in(self.folder()).unwrap().keep();
        let script = format!(
            "#!/bin/sh\nPATH=${{PATH#*:}}\n[ \"$1\" = --version ] || {{ {before}; }}\nexec {QEMU} \"$@\" {more}\n"
        );
        // Written by another process, as a file that we hold open while another test forks cannot be run.
        fs::write(folder.join("script"), script).unwrap();
        fs::set_permissions(folder.join("script"), PermissionsExt::from_mode(0o755)).unwrap();
        assert!(Command::new("cp").args(["script", QEMU]).current_dir(&folder).status().unwrap().success());
        launch.env("PATH", format!("{}:{}", folder.display(), search_path().display()));
        launch.env("PROJECT", self.folder()).env("STRONGROOM_ACCEL", "tcg").env("STRONGROOM_LOG", "debug");
        launch
    }
}

/// What a launcher has started.
pub(crate) fn children(launcher: &Daemon) -> Vec<Process> {
    family(launcher.pid()).into_iter().filter(|process| process.parent == launcher.pid()).collect()
}

/// Waits until a launcher runs this program.
pub(crate) fn child(launcher: &Daemon, program: &str) -> Process {
    let runs_it = |process: &Process| process.name().starts_with(program) && !process.arguments.contains("--version");
    let what = || format!("{program} under:\n{}", launcher.stderr());
    wait_up_to(WAIT_TIMEOUT, what, || children(launcher).into_iter().find(runs_it))
}

pub(crate) fn words(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}
