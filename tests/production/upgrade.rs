//! What release 0.1 stored, in `tests/fixtures/0.1`, opens whole.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use strongroom_protocol::random;
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Daemon, Project, Ran, repository};

use crate::rig::CONFIG;

const REVOKED_TOKEN: &str = "the-revoked-api-token";
const JOB: &str = "exec --config job.toml";

/// A copy of the fixture, moved to a loopback address of its own.
struct Upgraded {
    project: Project,
    ip: Ipv4Addr,
}

impl Upgraded {
    fn new() -> Self {
        let ([a, b, c], project) = (random(), Project::empty());
        let ip = Ipv4Addr::new(127, a | 1, b, c % 250 + 1);
        Ran::of(project.program("cp", "-r").arg(repository().join("tests/fixtures/0.1/.")).arg(".")).ok();
        for file in [CONFIG, "job.toml", "strongroom.toml", "acme.connection.json"] {
            project.replace(file, "127.0.0.1:2", &format!("{ip}:2"));
        }
        // The receipt needs the root that signed it, and new evidence needs this machine's.
        std::fs::rename(project.path("broker/emulated-root.pem"), project.path("root-of-then.pem")).unwrap();
        std::fs::copy(strongroom_emulator::root_certificate().unwrap(), project.path("broker/emulated-root.pem"))
            .unwrap();
        let project = project
            .env("STRONGROOM_BROKER", format!("{ip}:27441"))
            .env("STRONGROOM_OWNER_KEY", "keys/alice.key")
            .env("API_TOKEN", REVOKED_TOKEN)
            .env("MODEL_KEY", "the-standing-model-key");
        Self { project, ip }
    }

    fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.project.line(line))
    }

    fn serve(&self) -> Daemon {
        Daemon::ready(self.project.line("broker serve"))
    }

    fn status(&self, line: &str) -> Value {
        self.run(&format!("status --json {line}")).succeeded().json()["deployments"][0].take()
    }

    fn job_with(&self, secret: &str) -> Ran {
        self.run(&format!("{JOB} --secret KEY={secret} -- ./job.sh"))
    }

    /// Checks the running broker against the history in the fixture's README.
    fn assert_store_is_whole(&self) {
        let (acme, beta) = (self.status(""), self.status("--deployment beta --key keys/bob.key"));
        assert_eq!([&acme["owner"], &acme["serial"], &beta["owner"]], [&json!("alice"), &json!(3), &json!("bob")]);
        let revoked = json!([
            { "secret": "api" }, { "secret": "old" }, { "caller": "intern" }, { "tool": "fetch" },
            { "enclave": "02212949708a5010" },
        ]);
        assert_eq!([&acme["revoked"], &beta["revoked"]], [&revoked, &json!([{ "deployment": "beta" }])]);
        let (then, now) = (self.project.read("log.jsonl"), self.run("audit export").ok());
        let entries = Vec::from_iter(then.lines().filter(|line| !line.contains("\"kind\":\"checkpoint\"")));
        assert_eq!(Vec::from_iter(now.lines().take(22)), entries);
        self.run("audit verify --checkpoint checkpoint.json").ok();
        let is_betas = |line: &&str| line.contains("\"deployment\":\"beta\"");
        let (betas, answer) =
            (Vec::from_iter(now.lines().filter(is_betas)), self.run("audit export --deployment beta").ok());
        assert!(!betas.is_empty() && answer.lines().filter(is_betas).eq(betas), "{answer}");

        assert_eq!(self.job_with("model").ok(), "the-standing-model-key\n");
        self.job_with("api").reported(3, "revoked");
        self.run("push dist --key keys/bob.key").reported(3, "owner_scope");

        Ran::of(self.project.line("push dist").env("API_TOKEN", "a-fresh-api-token")).ok();
        assert_eq!(self.job_with("api").ok(), "a-fresh-api-token\n");
        assert!(self.project.read("acme.connection.json").contains("digest"));
        self.run("push dist").reported(3, "revoked");
    }
}

#[test]
fn its_files_open() {
    let site = Upgraded::new();
    site.run("audit verify log.jsonl --checkpoint checkpoint.json").ok();
    site.run("verify receipt call.json --emulated-root root-of-then.pem --policy policy.toml").ok();
    let lock = site.project.read("strongroom.lock");
    site.run("build --mode process --locked --out again").ok();
    assert_eq!(site.project.read("strongroom.lock"), lock);
}

#[test]
fn its_sqlite_store_opens_and_its_revocations_pass_to_the_value_and_the_key() {
    let site = Upgraded::new();
    let _broker = site.serve();
    site.assert_store_is_whole();

    // The store never had the value of `old`, which is revoked as soon as a push shows it.
    site.project.replace("strongroom.toml", "[callers.intern]", "[secrets.old]\nfrom = \"env:OLD\"\n[callers.renamed]");
    site.project.replace("strongroom.toml", "\"model\"]", "\"model\", \"old\"]");
    site.run("build --mode process --out dist").ok();
    Ran::of(site.project.line("push dist").env("API_TOKEN", "another").env("OLD", "the-dropped-old-token")).ok();
    site.job_with("old").reported(3, "revoked");
    let _launcher = Daemon::ready(site.project.line(&format!("launch dist --listen {}:27700", site.ip)));
    site.run("call hello --connect acme.connection.json --key keys/agent.key").ok();
    site.run("call hello --connect acme.connection.json --key keys/intern.key").reported(3, "revoked");
}

#[test]
fn its_backup_restores() {
    let site = Upgraded::new();
    site.project.replace(CONFIG, "broker.db", "restored.db");
    site.run("broker restore backup.jsonl").ok();
    let _broker = site.serve();
    site.job_with("model").reported(4, "restored");
    site.run("resume").ok();
    site.assert_store_is_whole();
    site.run("audit archive --before now --to old").ok();
    site.run("audit verify --archives old --checkpoint checkpoint.json").ok();
}

#[test]
fn its_postgres_store_opens() {
    let site = Upgraded::new();
    let access = "host postgres admin 127.0.0.0/8 trust";
    let Some(postgres) = Postgres::start((site.ip, 15432).into(), "unused.test", access) else { return };
    postgres.ask(&site.project.read("postgres.sql"));
    let url = format!("postgres://admin@{}/postgres?sslmode=disable", postgres.address);
    site.project.replace(CONFIG, "sqlite:broker.db", &url);
    let _broker = site.serve();
    site.assert_store_is_whole();
}
