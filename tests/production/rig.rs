//! One owner's folder: keys, an emulated broker's configuration, a project, and the API that its tools call.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::process::Command;
use std::sync::LazyLock;

use futures_util::stream;
use serde_json::Value;
use strongroom_client::owner::Client;
use strongroom_protocol::{Failure, PublicKey, SigningKey, random};
use strongroom_test_support::api::{Api, respond, streamed};
use strongroom_test_support::{Daemon, Pending, Project, Ran, WAIT_TIMEOUT, wait_for, wait_until};
use tokio::runtime::Runtime;

/// Below the ports that the kernel hands out, so that a broker can have its own again after a restart.
pub(crate) const ADMISSION: u16 = 17440;
pub(crate) const OWNER: u16 = 17441;
pub(crate) const OPERATIONS: u16 = 17442;
pub(crate) const LAUNCHER: u16 = 17700;
pub(crate) const CONFIG: &str = "broker/broker.toml";

pub(crate) struct Site {
    project: Project,
    /// A loopback address of its own, so that tests can run side by side on fixed ports.
    pub(crate) ip: Ipv4Addr,
    pub(crate) api: Api,
    pub(crate) broker_key: PublicKey,
}

impl Deref for Site {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// For the tests that speak the broker's or the enclave's protocol themselves.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(async { tokio::time::timeout(WAIT_TIMEOUT, work).await }).expect("it ends in time")
}

impl Site {
    pub(crate) fn new() -> Self {
        let [a, b, c] = random();
        let api = Api::with_routes(&["api.test"], |request| match request.path() {
            "/hang" => streamed(stream::pending()),
            _ => respond(200, &[], "three items"),
        });
        let ip = Ipv4Addr::new(127, a | 1, b, c % 250 + 1);
        let mut site = Self { project: Project::empty(), ip, api, broker_key: PublicKey([0; 32]) };
        site.run("keygen owner").ok();
        site.run("keygen agent").ok();
        let listen =
            format!("--listen {ip}:{ADMISSION} --listen-owner {ip}:{OWNER} --listen-operations {ip}:{OPERATIONS}");
        let made = site.run(&format!("broker init --emulated --owner owner.pub {listen} --json")).succeeded().json();
        site.broker_key = made["key"].as_str().unwrap().parse().unwrap();
        site.write("api.pem", &site.api.ca);
        site.write("token", "first-token\n");
        site.write("strongroom.toml", site.manifest());
        site
    }

    fn manifest(&self) -> String {
        let Self { ip, broker_key, api: Api { address, .. }, .. } = self;
        format!(
            r#"version = 1
name = "acme"

[broker]
urls = ["{ip}:{ADMISSION}"]
keys = ["{broker_key}"]

[secrets.api]
from = "file:token"

[upstreams.api]
url = "https://api.test"
auth = {{ type = "bearer", secret = "api" }}
allow = ["GET /**"]
ask = ["POST /issues"]
ca = "api.pem"
dial = "{address}"

[tools.fetch]
command = ["curl", "-sS", "https://api.test/items"]
uses = ["api"]

[tools.hang]
command = ["curl", "-sS", "-A", "hang-{ip}", "https://api.test/hang"]
uses = ["api"]
limits = {{ time = "10m" }}

[tools.post]
command = ["curl", "-sS", "--data-binary", "@-", "https://api.test/issues?draft=no"]
uses = ["api"]
limits = {{ time = "10m" }}

[tools.hello]
command = ["echo", "hello"]

[callers.agent]
key = "agent.pub"
tools = ["*"]
rate = 1000000
"#
        )
    }

    pub(crate) fn at(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    pub(crate) fn key(&self, name: &str) -> SigningKey {
        SigningKey::from_file_bytes(self.read(name).as_bytes()).unwrap()
    }

    /// As [`Project::line`], with the owner's address and key in the environment.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.line(line);
        command.env("STRONGROOM_BROKER", self.at(OWNER).to_string()).env("STRONGROOM_OWNER_KEY", "owner.key");
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    pub(crate) fn serve(&self) -> Daemon {
        Daemon::ready(self.command("broker serve"))
    }

    pub(crate) async fn client(&self) -> Result<Client, Failure> {
        Client::connect(&self.at(OWNER).to_string(), &self.key("owner.key"), vec![self.broker_key]).await
    }

    pub(crate) fn build_and_push(&self) {
        self.run("build --mode process --out dist").ok();
        self.run(&format!("push dist --address {}", self.at(LAUNCHER))).ok();
    }

    pub(crate) fn launch(&self) -> Daemon {
        Daemon::ready(self.command(&format!("launch dist --listen {}", self.at(LAUNCHER))))
    }

    /// Gives the broker and the launcher.
    pub(crate) fn deploy(&self) -> (Daemon, Daemon) {
        let broker = self.serve();
        self.build_and_push();
        (broker, self.launch())
    }

    pub(crate) fn begin_call(&self, line: &str) -> Pending {
        Pending::start(&mut self.line(&format!("call {line} --connect acme.connection.json --key agent.key")))
    }

    pub(crate) fn call(&self, line: &str) -> Ran {
        self.begin_call(line).finish()
    }

    /// A call of `hang` whose request has reached the API.
    pub(crate) fn hanging_call(&self) -> Pending {
        let (before, call) = (self.api.seen("/hang").len(), self.begin_call("hang"));
        self.api_has_seen("/hang", before + 1);
        call
    }

    pub(crate) fn call_works_again(&self, tool: &str) {
        wait_until("a call that works", || self.call(tool).code == Some(0));
    }

    pub(crate) fn api_has_seen(&self, path: &str, count: usize) {
        wait_until(path, || self.api.seen(path).len() >= count);
    }

    pub(crate) fn latest_token(&self) -> String {
        self.api.seen("").pop().unwrap().header("authorization").replace("Bearer ", "")
    }

    pub(crate) fn status(&self) -> Value {
        self.run("status --json").succeeded().json()["deployments"][0].take()
    }

    pub(crate) fn entries(&self) -> Vec<Value> {
        self.run("audit export").ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for an entry of this kind that `fits`.
    pub(crate) fn logged(&self, kind: &str, fits: impl Fn(&Value) -> bool) -> Value {
        wait_for(kind, || self.entries().into_iter().find(|entry| entry["kind"] == kind && fits(entry)))
    }

    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let response = client.get(format!("http://{}{path}", self.at(OPERATIONS))).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }
}
