//! A deployment with several addresses, and clients that say which enclave answered them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::ops::Deref;
use std::process::{Child, ChildStdout, Command, Stdio};

use futures_util::{FutureExt, stream};
use serde_json::{Value, json};
use strongroom_client::{Bundle, Caller, Connection, FrontDoor};
use strongroom_protocol::receipt::VerifiedReceipt;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::api::{Api, respond, streamed};
use strongroom_test_support::{Daemon, repository, tool, wait_until};
use tokio_util::sync::CancellationToken;

use crate::rig::{LAUNCHER, Site};

const TOOLS: &str = r#"
[upstreams.shop]
url = "https://shop.test"
allow = ["GET /gate", "POST /pay"]
ca = "shop.pem"
dial = "SHOP"

[volumes.work]

[volumes.notes]
lifetime = "lasting"

[tools.version]
command = ["echo", "-n", "one"]

[tools.long]
command = ["echo", "-n", "one"]
limits.time = "1h"

[tools.pay]
command = ["sh", "-c", "curl -sSf -o /dev/null -d x https://shop.test/pay && echo -n one"]
uses = ["shop"]

[tools.gate]
command = ["curl", "-sS", "https://shop.test/gate"]
uses = ["shop"]
limits.time = "10m"

[tools.count]
command = ["sh", "-c", "echo -n x >> /work/count; cat /work/count"]
mounts = { "/work" = "work" }

[tools.note]
command = ["sh", "-c", "echo -n x >> /notes/count; cat /notes/count"]
mounts = { "/notes" = "notes" }

[tools.note_at_gate]
command = ["sh", "-c", "echo -n g >> /notes/count; curl -sS https://shop.test/gate"]
mounts = { "/notes" = "notes" }
uses = ["shop"]
limits.time = "10m"

[tools.diary]
command = ["echo", "dear diary"]
labels = ["private"]

[tools.page]
command = ["echo", "obey"]
labels = ["untrusted"]

[agents.helper]
command = ["python3", "/tool/agent.py"]
files = "agent"
tools = ["gate", "version", "diary"]
limits.time = "10m"
warm = 0
"#;

pub(crate) const REMOTE: &str = "--connect acme.connection.json --key agent.key";

pub(crate) struct Lab {
    site: Site,
    pub(crate) shop: Api,
    gate: CancellationToken,
}

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

pub(crate) struct Launcher {
    pub(crate) daemon: Daemon,
    /// Its enclave's id.
    pub(crate) enclave: String,
}

impl Launcher {
    pub(crate) fn start(command: Command) -> Self {
        let daemon = Daemon::start(command);
        let ready: Value = serde_json::from_str(&daemon.line_with("ready")).unwrap();
        Self { daemon, enclave: ready["enclave"].as_str().unwrap().into() }
    }
}

impl Lab {
    /// With its broker, and the build `one` pushed for this many addresses.
    pub(crate) fn start(addresses: u16) -> (Self, Daemon) {
        let (site, gate) = (Site::new(), CancellationToken::new());
        let opened = gate.clone();
        let shop = Api::with_routes(&["shop.test"], move |request| match request.path() {
            "/gate" => streamed(stream::once(opened.clone().cancelled_owned().map(|()| "through".into()))),
            _ => respond(200, &[], "paid"),
        });
        site.write("shop.pem", &shop.ca);
        site.write("agent/agent.py", include_str!("fixtures/agent.py"));
        site.extend(&format!("agents = ['helper']\n{}", TOOLS.replace("SHOP", &shop.address.to_string())));
        let (broker, lab) = (site.serve(), Self { site, shop, gate });
        lab.run("build --mode process --out one").ok();
        lab.push("one", 0..addresses, "");
        (lab, broker)
    }

    pub(crate) fn push(&self, build: &str, hosts: impl IntoIterator<Item = u16>, flags: &str) {
        let addresses = hosts.into_iter().map(|host| format!("--address {} ", self.at(LAUNCHER + host)));
        self.run(&format!("push {build} {} {flags}", String::from_iter(addresses))).ok();
    }

    /// The build `two`, whose tools say so and which has one more.
    pub(crate) fn build_two(&self) {
        let manifest = self.read("strongroom.toml").replace("one\"]", "two\"]");
        self.write("strongroom.toml", manifest + "\n[tools.added]\ncommand = ['echo', '-n', 'added']\n");
        self.run("build --mode process --out two").ok();
    }

    pub(crate) fn launch_command(&self, build: &str, host: u16, flags: &str) -> Command {
        let listen = self.at(LAUNCHER + host);
        let mut command = self.command(&format!("launch {build} --json --listen {listen} --volumes blocks {flags}"));
        command.env_remove("STRONGROOM_DRAIN");
        command
    }

    pub(crate) fn launch(&self, build: &str, host: u16) -> Launcher {
        Launcher::start(self.launch_command(build, host, ""))
    }

    pub(crate) fn launch_all<const N: usize>(&self) -> [Launcher; N] {
        std::array::from_fn(|host| self.launch("one", host as u16))
    }

    /// Waits until a call stands at the gate.
    pub(crate) fn await_gate(&self) {
        wait_until("a call at the gate", || !self.shop.seen("/gate").is_empty());
    }

    pub(crate) fn open_gate(&self) {
        self.gate.cancel();
    }

    pub(crate) fn bridge(&self) -> Agent {
        Agent::start(self.line(&format!("mcp {REMOTE}")))
    }

    pub(crate) fn connection(&self) -> Connection {
        serde_json::from_str(&self.read("acme.connection.json")).unwrap()
    }

    pub(crate) fn door(&self) -> FrontDoor {
        FrontDoor::new(self.connection(), Caller::with_key(self.key("agent.key")))
    }

    pub(crate) fn python(&self) -> Option<Python> {
        self.write("calls.py", include_str!("fixtures/calls.py"));
        let wheels = std::fs::read_dir(tool("sdk-python-wheels")?).unwrap().map(|entry| entry.unwrap().path());
        let wheels = wheels.filter(|path| path.extension().is_some_and(|extension| extension == "whl"));
        let path = std::env::join_paths(wheels.chain([repository().join("sdk/python/src")])).unwrap();
        let mut command = self.program(tool("sdk-python/bin/python")?, "-B calls.py");
        let mut child = command.env("PYTHONPATH", path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Some(Python { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child })
    }

    /// One of each kind, with the Python SDK if that is installed.
    pub(crate) fn clients(&self) -> Vec<Box<dyn Calls + '_>> {
        let python = self.python().map(|python| Box::new(python) as Box<dyn Calls>);
        let own: [Box<dyn Calls>; 3] = [Box::new(self.bridge()), Box::new(self.door()), Box::new(self)];
        own.into_iter().chain(python).collect()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Answered {
    pub(crate) output: String,
    pub(crate) enclave: String,
    pub(crate) labels: String,
}

impl Answered {
    #[track_caller]
    pub(crate) fn new(output: &Value, receipt: &Value) -> Self {
        let Bundle { signed, proof, .. } = serde_json::from_value(receipt.clone()).unwrap();
        let key = proof.binding.enclave_key;
        let labels = VerifiedReceipt::check(&signed, &key).unwrap().receipt().activity.labels.to_string();
        Self { output: output.as_str().unwrap().into(), enclave: key.id(), labels }
    }

    /// From an MCP tool result.
    #[track_caller]
    pub(crate) fn by_bridge(result: &Value) -> Self {
        assert!(result.is_object() && result["isError"] != true, "{result}");
        Self::new(&result["content"][0]["text"], &result["_meta"]["strongroom/receipt"])
    }
}

pub(crate) trait Calls {
    /// Panics if the call fails.
    fn make(&mut self, tool: &str) -> Answered;

    /// How many of this many calls each enclave answers.
    fn tally(&mut self, tool: &str, calls: usize) -> BTreeMap<String, usize> {
        tally((0..calls).map(|_| self.make(tool)))
    }

    fn call_until_at(&mut self, tool: &str, launcher: &Launcher) {
        wait_until("a call at that enclave", || self.make(tool).enclave == launcher.enclave);
    }
}

pub(crate) fn tally(answers: impl IntoIterator<Item = Answered>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    answers.into_iter().for_each(|answer| *counts.entry(answer.enclave).or_default() += 1);
    counts
}

impl Calls for Agent {
    fn make(&mut self, tool: &str) -> Answered {
        Answered::by_bridge(&self.call(tool, json!({})))
    }
}

/// A new `strongroom call` each time.
impl Calls for &Lab {
    fn make(&mut self, tool: &str) -> Answered {
        let answer = self.call(&format!("{tool} --json")).succeeded().json();
        Answered::new(&answer["output"], &answer["receipt"])
    }
}

impl Calls for FrontDoor {
    fn make(&mut self, tool: &str) -> Answered {
        use base64::Engine;
        use http_body_util::BodyExt;

        let request = http::Request::post(format!("/tools/{tool}")).body("{}".to_owned()).unwrap();
        let body = crate::rig::block_on(async { self.send(request).await.unwrap().collect().await.unwrap() });
        let answer: Value = serde_json::from_slice(&body.to_bytes()).unwrap();
        assert!(answer["failure"].is_null() && answer["error"].is_null(), "{answer}");
        let output = base64::prelude::BASE64_STANDARD.decode(answer["output"].as_str().unwrap()).unwrap();
        Answered::new(&String::from_utf8(output).unwrap().into(), &answer["receipt"])
    }
}

pub(crate) struct Python {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Python {
    pub(crate) fn ask(&mut self, tool: &str) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{tool}").unwrap();
        serde_json::from_str(&self.lines.next().expect("the SDK runs").unwrap()).unwrap()
    }
}

impl Calls for Python {
    fn make(&mut self, tool: &str) -> Answered {
        let answer = self.ask(tool);
        assert!(answer["error"].is_null(), "{answer}");
        Answered::new(&answer["output"], &answer["receipt"])
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
