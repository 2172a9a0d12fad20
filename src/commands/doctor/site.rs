//! The throw-away project and broker of `doctor --boot`. Each step is this program's own command, as an owner runs it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};
use strongroom_image::manifest::Machine;
use strongroom_local::{files, user_cache};
use strongroom_protocol::boot::{Mode, Platform};
use strongroom_protocol::{Check, Failure, FailureKind, random};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const SECRET_VARIABLE: &str = "STRONGROOM_DOCTOR_SECRET";
const BROKER_CONFIG: &str = "broker/broker.toml";
const MAX_CONFIG_BYTES: usize = 1 << 20;
/// What the tool prints if its input holds the secret that the broker gave it.
pub(super) const HAS_THE_SECRET: &str = "has the secret";
/// The secret is worth nothing, so a host's age need not hide whether the later links work. The last link judges it.
const WAIVERS: [&str; 5] = ["forgeable_chip", "tcb_floor", "mitigations", "alias_check", "crl_freshness"];

pub(super) struct Site {
    folder: TempDir,
    pub(super) mode: Mode,
    pub(super) secret: String,
    /// The option that makes a command trust the emulator. Empty on hardware.
    pub(super) root_option: Vec<String>,
}

/// It ends when this is dropped.
pub(super) struct Broker {
    pub(super) admission: SocketAddr,
    /// The options with which an owner's command reaches it.
    pub(super) reach: [String; 4],
    _process: Child,
}

impl Site {
    pub(super) fn new(mode: Mode) -> Result<Self, Failure> {
        let folder = TempDir::with_prefix("strongroom-doctor-");
        let folder = folder.map_err(|error| files::unwritable(&std::env::temp_dir(), error))?;
        let mut root_option = Vec::new();
        if mode.is_emulated() {
            root_option = vec!["--emulated-root".into(), absolute(&strongroom_emulator::root_certificate()?)];
        }
        Ok(Self { folder, mode, secret: hex::encode(random::<24>()), root_option })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn write(&self, name: &str, text: impl ToString) -> Result<(), Failure> {
        files::replace(&self.path(name), text.to_string().as_bytes(), 0o600)
    }

    /// `line` is split at its spaces, and `more` is not. Returns what the command prints with `--json`.
    pub(super) async fn run(&self, line: &str, more: &[String]) -> Result<Value, Failure> {
        let output = self.command(line).args(more).output().await.map_err(|error| failed(line, error))?;
        answer(line, &output.stdout, &output.stderr, output.status.code())
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("strongroom").args(line.split(' ')).arg("--json").current_dir(self.folder.path());
        command.env(SECRET_VARIABLE, &self.secret).stdin(Stdio::null()).kill_on_drop(true);
        strongroom_host::die_with_parent(command.as_std_mut());
        command
    }

    /// On hardware it is a production broker, which trusts only AMD. It listens on loopback.
    pub(super) async fn start_broker(&self, key_service: Option<&str>) -> Result<Broker, Failure> {
        self.run("keygen keys/owner", &[]).await?;
        let ports = "--listen 127.0.0.1:0 --listen-owner 127.0.0.1:0 --listen-operations 127.0.0.1:0";
        let init = format!("broker init --config {BROKER_CONFIG} --owner keys/owner.pub {ports}");
        self.run(&init, &self.root_option).await?;
        self.set_key_service(key_service)?;

        let serve = format!("broker serve --config {BROKER_CONFIG} --log off");
        let spawned = self.command(&serve).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut process = spawned.map_err(|error| failed(&serve, error))?;
        let mut first_line = String::new();
        let mut stdout = BufReader::new(process.stdout.as_mut().expect("it is a pipe"));
        stdout.read_line(&mut first_line).await.map_err(|error| failed(&serve, error))?;
        let ready = answer(&serve, first_line.as_bytes(), b"", None)?;
        let address = |name: &str| ready[name].as_str().unwrap_or_default().to_owned();
        Ok(Broker {
            admission: address("admission").parse().map_err(|error| failed(&serve, error))?,
            reach: ["--broker".into(), address("owner"), "--key".into(), "keys/owner.key".into()],
            _process: process,
        })
    }

    /// It shares `verify`'s cache, so that `verify import` serves a host without a network.
    fn set_key_service(&self, url: Option<&str>) -> Result<(), Failure> {
        let path = self.path(BROKER_CONFIG);
        let config = toml::from_slice::<toml::Table>(&files::read(&path, MAX_CONFIG_BYTES)?);
        let mut config = config.map_err(|error| files::unreadable(&path, error))?;
        let cache = std::env::var_os("STRONGROOM_KDS_CACHE").map(PathBuf::from).or_else(|| user_cache("kds").ok());
        let mut key_service = toml::Table::new();
        key_service.extend(url.map(|url| ("url".into(), url.into())));
        if let Some(cache) = cache.filter(|_| !self.mode.is_emulated()) {
            key_service.insert("cache".into(), absolute(&cache).into());
        }
        config.insert("key_service".into(), key_service.into());
        self.write(BROKER_CONFIG, config)
    }

    /// One tool, which shows whether it was given the secret.
    pub(super) async fn write_project(&self, machine: &Machine, broker: &Broker) -> Result<(), Failure> {
        self.run("keygen keys/agent", &[]).await?;
        let script = format!(r#"read -r input; case $input in *"${{SECRET:?}}"*) echo {HAS_THE_SECRET};; esac"#);
        let mut tool = json!({ "command": ["/bin/sh", "-c", script], "env": { "SECRET": { "reveal": "secret" } } });
        if self.mode != Mode::Process {
            tool["root"] = json!({ "debian": ["coreutils"] });
        }
        let manifest = json!({
            "version": 1,
            "name": "doctor",
            "secrets": { "secret": { "from": format!("env:{SECRET_VARIABLE}") } },
            "tools": { "probe": tool },
            "callers": { "agent": { "key": "keys/agent.pub", "tools": ["probe"] } },
            "broker": { "urls": [broker.admission], "keys": ["broker/broker.pub"] },
            "policy": { "waive": WAIVERS },
            "machine": machine_table(machine),
        });
        self.write("strongroom.toml", toml::to_string(&manifest).expect("it holds only what TOML can express"))
    }
}

/// The platform is always `snp`, as only that one has a launcher on hardware.
fn machine_table(machine: &Machine) -> Value {
    let mut table = json!({
        "platform": Platform::Snp,
        "vcpus": machine.vcpus,
        "vcpu_type": machine.vcpu_type,
        "memory": format!("{}MiB", machine.memory_mib),
        "tpm": machine.tpm,
    });
    for (key, path) in [("kernel", &machine.kernel), ("runtime", &machine.runtime)] {
        if let Some(path) = path {
            table[key] = absolute(path).into();
        }
    }
    if let Some(firmware) = &machine.firmware {
        table["firmware"]["path"] = absolute(&firmware.path).into();
        if let Some(digest) = firmware.sha256 {
            table["firmware"]["sha256"] = json!(digest);
        }
    }
    table
}

fn absolute(path: &Path) -> String {
    std::path::absolute(path).as_deref().unwrap_or(path).display().to_string()
}

fn failed(line: &str, cause: impl ToString) -> Failure {
    Failure::unavailable(Check::Doctor, format!("`strongroom {line}` has failed: {}", cause.to_string()))
}

/// A command's own failure keeps its check, its message and its exit code.
fn answer(line: &str, stdout: &[u8], stderr: &[u8], code: Option<i32>) -> Result<Value, Failure> {
    let answer: Value = serde_json::from_slice(stdout).map_err(|_| failed(line, String::from_utf8_lossy(stderr)))?;
    if answer["ok"] == true {
        return Ok(answer);
    }
    let kinds = [FailureKind::Tool, FailureKind::Usage, FailureKind::Refused];
    let kind = kinds.into_iter().find(|&kind| code == Some(kind as i32)).unwrap_or(FailureKind::Unavailable);
    let text = |name: &str| answer[name].as_str().unwrap_or_default();
    Err(Failure::new(kind, Check::named(text("check")), text("message")))
}
