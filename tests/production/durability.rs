//! What a broker has acknowledged is never lost.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::error::Error;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use strongroom_protocol::admission::{FromBroker, FromEnclave, MAX_FROM_BROKER_BYTES, Subject};
use strongroom_protocol::{Blob, random, wire};
use strongroom_test_support::{Daemon, binary, installed, wait_until};

use crate::guest::{Guest, Image, build_of};
use crate::rig::{ADMISSION, CONFIG, Site, block_on};

type Broken = Result<std::convert::Infallible, Box<dyn Error>>;

const REVOCABLE_TOOLS: u64 = 9000;

/// An owner who pushes and revokes and enclaves that send receipts, all as fast as they can.
struct Load<'a> {
    site: &'a Site,
    enclaves: Vec<(Guest, VecDeque<Blob>)>,
    ledger: Ledger,
}

/// What has been acknowledged.
#[derive(Default)]
struct Ledger {
    pushes: RefCell<BTreeSet<u64>>,
    revocations: RefCell<BTreeSet<Subject>>,
    receipts: RefCell<BTreeSet<(String, u64)>>,
    attempts: Cell<u64>,
}

impl Ledger {
    fn counts(&self) -> [usize; 3] {
        [self.pushes.borrow().len(), self.revocations.borrow().len(), self.receipts.borrow().len()]
    }

    /// Waits until one more of each has been acknowledged.
    async fn progress(&self) {
        let before = self.counts();
        while self.counts().iter().zip(before).any(|(now, before)| *now == before) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn own(&self, site: &Site) -> Broken {
        let (mut client, image) = (site.client().await?, Image::new("churn", 1));
        loop {
            let number = self.attempts.replace(self.attempts.get() + 1) + 1;
            let tool = Subject::Tool((number % REVOCABLE_TOOLS).to_string());
            let mut push = image.push(number, &format!("secret {number}"));
            build_of(&mut push).tools = [(number % REVOCABLE_TOOLS).to_string()].into();
            client.push(push).await?;
            self.pushes.borrow_mut().insert(number);
            client.revoke("churn", tool.clone(), false).await?;
            self.revocations.borrow_mut().insert(tool);
        }
    }

    async fn report(&self, site: &Site, guest: &mut Guest, unacknowledged: &mut VecDeque<Blob>) -> Broken {
        let mut channel = guest.dial(site.at(ADMISSION), site.broker_key).await?;
        loop {
            let message = match wire::receive(&mut channel.stream, MAX_FROM_BROKER_BYTES).await? {
                FromBroker::Challenge { nonce } => {
                    FromEnclave::Attest(guest.attestation(nonce, channel.exporter).into())
                }
                FromBroker::Refused { check, .. } => return Err(check.name().into()),
                answer => {
                    if let FromBroker::Acknowledged { sequence } = answer {
                        assert_eq!(sequence, guest.receipts.sequence);
                        let count = std::mem::take(unacknowledged).len() as u64;
                        let id = guest.key.public().id();
                        self.receipts
                            .borrow_mut()
                            .extend((sequence - count + 1..=sequence).map(|number| (id.clone(), number)));
                    }
                    unacknowledged.push_back(guest.receipt());
                    FromEnclave::Receipts(unacknowledged.iter().cloned().collect())
                }
            };
            wire::send(&mut channel.stream, &message).await?;
        }
    }
}

impl<'a> Load<'a> {
    fn new(site: &'a Site) -> Self {
        let image = Image::new("steady", 1);
        block_on(async { site.client().await?.push(image.push(1, "secret")).await }).unwrap();
        Self {
            site,
            enclaves: (0..3).map(|_| (image.boot(None), VecDeque::new())).collect(),
            ledger: Ledger::default(),
        }
    }

    /// Goes on until every party has been failed by the broker.
    fn run(&mut self, meanwhile: impl AsyncFnOnce(&Ledger)) {
        let Self { site, enclaves, ledger } = self;
        let enclaves = join_all(enclaves.iter_mut().map(|(guest, waiting)| ledger.report(site, guest, waiting)));
        let _ = block_on(async { tokio::join!(ledger.own(site), enclaves, meanwhile(ledger)) });
    }

    fn kill(&mut self, broker: Daemon) {
        self.run(async |ledger| {
            ledger.progress().await;
            tokio::time::sleep(Duration::from_millis(u64::from(random::<1>()[0] % 40))).await;
            broker.end(Signal::KILL);
        });
    }

    fn assert_nothing_is_lost(&self) {
        let Self { site, ledger, .. } = self;
        site.run("audit verify").ok();
        let entries = site.entries();
        let of = |kind: &'static str| entries.iter().filter(move |entry| entry["kind"] == kind);
        let pushes =
            of("push").filter(|entry| entry["deployment"] == "churn").map(|entry| entry["serial"].as_u64().unwrap());
        assert!(ledger.pushes.borrow().is_subset(&pushes.collect()));
        let receipts = Vec::from_iter(
            of("receipt").map(|e| (e["enclave"].as_str().unwrap().into(), e["receipt"]["sequence"].as_u64().unwrap())),
        );
        let distinct = BTreeSet::from_iter(receipts.iter().cloned());
        assert!(ledger.receipts.borrow().is_subset(&distinct) && distinct.len() == receipts.len());
        assert_eq!(of("receipt_gap").count(), 0);
        let status = block_on(async { site.client().await?.status("churn").await }).unwrap();
        assert!(ledger.revocations.borrow().is_subset(&status.revoked));
        assert!(status.serial >= *ledger.pushes.borrow().last().unwrap());
        eprintln!("kept {:?} acknowledged pushes, revocations and receipts", ledger.counts());
    }
}

pub(crate) fn survives_kills(site: &Site, kills: usize) {
    let mut broker = site.serve();
    let mut load = Load::new(site);
    for _ in 0..kills {
        load.kill(broker);
        broker = site.serve();
    }
    load.assert_nothing_is_lost();
}

#[test]
fn nothing_acknowledged_is_lost_across_ten_kills() {
    survives_kills(&Site::new(), 10);
}

#[test]
#[ignore = "a soak, for scripts/test --full"]
fn nothing_acknowledged_is_lost_across_a_hundred_kills() {
    survives_kills(&Site::new(), 100);
}

#[test]
fn nothing_acknowledged_is_lost_on_a_full_disk() {
    if !installed("unshare") || !installed("nsenter") {
        return;
    }
    let site = Site::new();
    let disk = site.path("disk");
    std::fs::create_dir(&disk).unwrap();
    site.replace(CONFIG, "sqlite:broker.db", "sqlite:../disk/broker.db");
    let mount = "-Urm sh -c 'mount -t tmpfs -o size=32m disk disk && echo ready && exec sleep 3600'";
    let holder = Daemon::ready(site.program("unshare", mount));
    let inside = |action| {
        let mut command =
            site.program("nsenter", &format!("--target {} --user --mount --preserve-credentials", holder.pid()));
        command.arg(binary()).args(["broker", action, "--config"]).arg(site.path(CONFIG));
        command
    };
    let serve = || Daemon::ready(inside("serve"));
    strongroom_test_support::Ran::of(&mut inside("create-store")).ok();
    let ballast = format!("/proc/{}/root{}/ballast", holder.pid(), disk.display());
    std::fs::write(&ballast, vec![1; 30 << 20]).unwrap();

    let broker = serve();
    let mut load = Load::new(&site);
    load.run(async |_| {});
    broker.logged("disk is full");
    load.assert_nothing_is_lost();
    broker.end(Signal::KILL);
    let broker = serve();
    load.run(async |_| {});
    load.assert_nothing_is_lost();

    std::fs::remove_file(&ballast).unwrap();
    wait_until("readiness", || site.get("/readyz").0 == 200);
    load.kill(broker);
    let _broker = serve();
    load.assert_nothing_is_lost();
}
