//! A real broker, and enclaves that the test plays to fill its log.

use std::ops::Deref;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use strongroom_protocol::admission::{Event, EventKind, FromBroker, FromEnclave, Write};
use strongroom_protocol::receipt::{ChainHead, Receipt, UpstreamRequest, VerifiedReceipt};
use strongroom_protocol::{Blob, Digest};
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Daemon, Ran};

use crate::guest::{Enclave, Image};
use crate::rig::{ADMISSION, CONFIG, Site, block_on};

pub(crate) const CALLERS: [&str; 3] = ["agent", "intern", "staff/a%20b"];

pub(crate) struct Lab {
    pub(crate) site: Site,
    pub(crate) postgres: Option<Postgres>,
}

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

pub(crate) fn parsed(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Without checkpoints and signatures.
pub(crate) fn entries(lines: &str) -> Vec<Value> {
    parsed(lines).into_iter().filter(|line| line["previous"].is_string()).collect()
}

pub(crate) fn numbers<'a>(entries: impl IntoIterator<Item = &'a Value>) -> Vec<u64> {
    entries.into_iter().map(|entry| entry["sequence"].as_u64().unwrap()).collect()
}

pub(crate) fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// A time after every entry so far, and before every later one.
pub(crate) fn mark() -> String {
    std::thread::sleep(Duration::from_millis(2));
    strongroom_broker::rfc3339(now_ms())
}

impl Lab {
    pub(crate) fn on_sqlite() -> Self {
        Self { site: Site::new(), postgres: None }
    }

    pub(crate) fn on_postgres() -> Option<Self> {
        let site = Site::new();
        let postgres = Postgres::start(site.at(15432), "unused.test", "host postgres admin 127.0.0.0/8 trust")?;
        site.replace(
            CONFIG,
            "sqlite:broker.db",
            &format!("postgres://admin@{}/postgres?sslmode=disable", postgres.address),
        );
        site.run("broker create-store").ok();
        Some(Self { site, postgres: Some(postgres) })
    }

    /// Runs SQL as the database's administrator.
    pub(crate) fn sql(&self, statement: &str) -> String {
        const SQLITE: &str = "import sqlite3, sys\n\
            store = sqlite3.connect('broker/broker.db', timeout=60, isolation_level=None)\n\
            for statement in sys.argv[1].split(';'): print(*store.execute(statement).fetchone() or [])";
        match &self.postgres {
            Some(postgres) => postgres.ask(statement),
            None => Ran::of(self.program("python3", "-c").args([SQLITE, statement])).ok().trim().into(),
        }
    }

    /// Adds an owner with these roles, whose key is `NAME.key`.
    pub(crate) fn add_owner(&self, name: &str, roles: &str) {
        self.run(&format!("keygen {name}")).ok();
        let key = self.key(&format!("{name}.key")).public();
        self.append(CONFIG, &format!("\n[owners.{name}]\nkey = \"{key}\"\nroles = {roles}\n"));
    }

    /// Starts the broker, with a running enclave of each of the deployments `red` and `blue`.
    pub(crate) fn start(&self) -> (Daemon, [Player; 2]) {
        let broker = self.serve();
        (broker, ["red", "blue"].map(|name| self.player(name, 3_600_000)))
    }

    pub(crate) fn player(&self, deployment: &str, lease_ms: u64) -> Player {
        let image = Image::new(deployment, 1);
        let mut push = image.push(1, &format!("the secret of {deployment}"));
        push.terms.lease_ms = lease_ms;
        block_on(async {
            self.client().await.unwrap().push(push).await.unwrap();
            let mut enclave = Enclave::connect(self.at(ADMISSION), self.broker_key, image.boot(None)).await;
            enclave.attest().await.unwrap();
            Player { enclave, writes: 0 }
        })
    }

    pub(crate) fn export(&self, flags: &str) -> String {
        self.run(&format!("audit export {flags}")).ok()
    }
}

pub(crate) struct Player {
    pub(crate) enclave: Enclave,
    writes: u64,
}

impl Player {
    pub(crate) fn send(&mut self, message: FromEnclave) {
        block_on(self.enclave.send(message));
    }

    /// The next receipt of its chain, after `change`.
    pub(crate) fn receipt(&mut self, change: impl FnOnce(&mut Receipt)) -> Blob {
        let guest = &mut self.enclave.guest;
        let plain = guest.receipt();
        let mut receipt = VerifiedReceipt::check(&plain, &guest.key.public()).unwrap().receipt().clone();
        receipt.started_ms = now_ms();
        change(&mut receipt);
        let signed = receipt.sign(&guest.key);
        guest.receipts = ChainHead { sequence: receipt.sequence, digest: Digest::of(&signed) };
        signed.into()
    }

    pub(crate) fn write(&mut self, call: u64, caller: &str, tool: &str, secrets: &[&str]) -> Write {
        self.writes += 1;
        Write {
            sequence: self.writes,
            call,
            shared_with: Vec::new(),
            caller: caller.into(),
            tool: tool.into(),
            upstream: "api".into(),
            method: "POST".into(),
            host: "api.test".into(),
            path: format!("/Orders/{call}"),
            secrets: secrets.iter().map(|name| name.to_string()).collect(),
        }
    }

    /// Returns once the receipts, and all that was sent before them, are in the log.
    pub(crate) fn hand_in(&mut self, receipts: Vec<Blob>) {
        self.send(FromEnclave::Receipts(receipts));
        let newest = self.enclave.guest.receipts.sequence;
        while !matches!(block_on(self.enclave.next()), FromBroker::Acknowledged { sequence } if sequence == newest) {}
    }

    /// Makes calls whose caller, tool, secrets and outcome each follow a cycle of their own.
    pub(crate) fn calls(&mut self, count: u64) {
        let (mut starts, mut writes, mut receipts) = (Vec::new(), Vec::new(), Vec::new());
        for call in (self.enclave.guest.receipts.sequence + 1..).take(count as usize) {
            let (caller, tool) = (CALLERS[call as usize % 3], ["fetch", "pay"][call as usize % 2]);
            let secrets = [&["api"][..], &["api", "crm"], &[], &["crm"], &["api"]][call as usize % 5];
            starts.push(Event {
                call: Some(call),
                caller: caller.into(),
                tool: tool.into(),
                what: EventKind::CallStarted,
            });
            if tool == "pay" {
                writes.push(self.write(call, caller, tool, secrets));
            }
            receipts.push(self.receipt(|receipt| {
                (receipt.caller, receipt.tool) = (caller.into(), tool.into());
                receipt.failure = (call % 7 == 0).then(|| "time".into());
                receipt.activity.secrets = secrets.iter().map(|name| name.to_string()).collect();
                receipt.activity.requests = vec![UpstreamRequest {
                    upstream: "api".into(),
                    method: "GET".into(),
                    host: "api.test".into(),
                    path: format!("/Items/{call}/"),
                    status: Some(200),
                    shared_with: Vec::new(),
                }];
            }));
        }
        self.send(FromEnclave::Events(starts));
        self.send(FromEnclave::Writes(writes));
        self.hand_in(receipts);
    }

    /// Adds entries that cost the broker little, and then one call.
    pub(crate) fn pad(&mut self, count: usize) {
        let event =
            |_| Event { call: None, caller: "noise".into(), tool: "noise".into(), what: EventKind::Drift("x".into()) };
        self.send(FromEnclave::Events((0..count).map(event).collect()));
        self.calls(1);
    }
}
