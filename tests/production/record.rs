//! Nothing is changed outside without a record, whatever fails and whenever.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use strongroom_protocol::Digest;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::processes::member;
use strongroom_test_support::{Daemon, Mischief, Tap, binary, wait_for, wait_until};

use crate::rig::{ADMISSION, LAUNCHER, Site};

const CALLERS: usize = 3;
const PAY: &str = r#"
[tools.pay]
command = ["sh", "-c", "n=$(tr -dc 0-9); curl -s -d x https://api.test/pay/$n/[1-3]"]
uses = ["api"]
"#;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Enclave(Signal),
    Launcher(Signal),
    Broker(Signal),
    Link(Mischief),
}

const FAULTS: [Fault; 11] = [
    Fault::Enclave(Signal::KILL),
    Fault::Enclave(Signal::TERM),
    Fault::Enclave(Signal::STOP),
    Fault::Launcher(Signal::KILL),
    Fault::Launcher(Signal::TERM),
    Fault::Launcher(Signal::STOP),
    Fault::Broker(Signal::KILL),
    Fault::Broker(Signal::TERM),
    Fault::Broker(Signal::STOP),
    Fault::Link(Mischief::Cut),
    Fault::Link(Mischief::Stall),
];

/// The same seed gives the same faults and pauses.
struct Dice(Digest);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        self.0 = Digest::of(&self.0.0);
        usize::from(u16::from_le_bytes([self.0.0[0], self.0.0[1]])) % sides
    }

    fn pause(&mut self, most_ms: usize) {
        thread::sleep(Duration::from_millis(self.roll(most_ms) as u64));
    }
}

struct Stack<'a> {
    site: &'a Site,
    link: Tap,
    broker: Daemon,
    launcher: Daemon,
}

impl<'a> Stack<'a> {
    fn start(site: &'a Site) -> Self {
        let link = Tap::before(site.at(ADMISSION));
        site.replace("strongroom.toml", &site.at(ADMISSION).to_string(), &link.address.to_string());
        site.replace("strongroom.toml", "[broker]", "[broker]\nlease = \"5s\"");
        site.replace("strongroom.toml", "\"GET /**\"", "\"GET /**\", \"POST /pay/**\"");
        site.extend(PAY);
        let (broker, launcher) = site.deploy();
        Self { site, link, broker, launcher }
    }

    /// Lets the faults strike one after another, and then mends them all.
    fn suffer(&mut self, faults: &[Fault], dice: &mut Dice) {
        let enclave = member(self.launcher.pid(), " enclave ");
        let signal_enclave = |signal| {
            if enclave.is_alive() {
                let _ = kill_process(Pid::from_raw(enclave.pid as i32).unwrap(), signal);
            }
        };
        for fault in faults {
            match *fault {
                Fault::Enclave(signal) => signal_enclave(signal),
                Fault::Launcher(signal) => self.launcher.signal(signal),
                Fault::Broker(signal) => self.broker.signal(signal),
                Fault::Link(mischief) => self.link.set(mischief),
            }
            dice.pause(300);
        }
        self.link.set(Mischief::None);
        signal_enclave(Signal::CONT);
        self.launcher.signal(Signal::CONT);
        self.broker.signal(Signal::CONT);
        if faults.iter().any(|fault| matches!(fault, Fault::Broker(Signal::KILL | Signal::TERM))) {
            self.broker.wait();
            self.broker = self.site.serve();
        }
        if faults.iter().any(|fault| matches!(fault, Fault::Launcher(Signal::KILL | Signal::TERM))) {
            self.launcher.wait();
            self.launcher = self.site.launch();
        }
    }

    /// Waits until an enclave is at work again.
    fn recover(&self) {
        let before = self.site.api.seen("/pay/").len();
        self.site.api_has_seen("/pay/", before + 4 * CALLERS);
    }
}

/// Ends the load, also when the test fails.
struct Stops<'a>(&'a AtomicBool);

impl Drop for Stops<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn survives(seed: &str, rounds: usize) {
    let (site, mut dice) = (Site::new(), Dice(Digest::of(seed.as_bytes())));
    let mut stack = Stack::start(&site);
    let (is_over, payments) = (AtomicBool::new(false), AtomicU64::new(0));
    let agents = [(); CALLERS].map(|()| Agent::start(site.line("mcp --connect acme.connection.json --key agent.key")));
    thread::scope(|scope| {
        for mut agent in agents {
            let (is_over, payments) = (&is_over, &payments);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    if agent.call("pay", json!({ "n": payments.fetch_add(1, Ordering::Relaxed) }))["isError"] == true {
                        thread::sleep(Duration::from_millis(50));
                    }
                }
            });
        }
        let _stops = Stops(&is_over);
        for round in 0..rounds {
            stack.recover();
            dice.pause(100);
            // Each fault comes first in turn, and half the time another falls on top of it.
            let faults = [FAULTS[round % FAULTS.len()], FAULTS[dice.roll(FAULTS.len())]];
            let faults = &faults[..1 + dice.roll(2)];
            eprintln!("round {round}: {faults:?}");
            stack.suffer(faults, &mut dice);
        }
        stack.recover();
    });
    assert_eq!(stack.launcher.end(Signal::TERM), Some(0));
    let is_expired = |enclave: &Value| enclave["state"] == "expired";
    wait_until("the last lease's end", || site.status()["enclaves"].as_array().unwrap().iter().all(is_expired));
    assert_the_record_is_whole(&site);
}

type Call = (String, u64);

fn call_of(entry: &Value) -> Option<Call> {
    let number = entry["call"].as_u64().or(entry["receipt"]["call"].as_u64())?;
    Some((entry["enclave"].as_str().unwrap().into(), number))
}

/// The enclaves that `report` says ended uncleanly, and the calls that it says have no receipt.
fn named(report: &Value) -> (BTreeSet<String>, BTreeSet<Call>) {
    let (mut unclean, mut calls) = (BTreeSet::new(), BTreeSet::new());
    for unfinished in report["unfinished"].as_array().unwrap() {
        let enclave = unfinished["enclave"].as_str().unwrap().to_owned();
        for lost in unfinished["calls_without_receipt"].as_array().unwrap() {
            let numbers = lost["call"].as_u64().unwrap()..=lost["last_call"].as_u64().unwrap();
            calls.extend(numbers.map(|number| (enclave.clone(), number)));
        }
        assert_eq!(unfinished["ending"], "unclean", "{unfinished}");
        unclean.insert(enclave);
    }
    (unclean, calls)
}

fn assert_the_record_is_whole(site: &Site) {
    let entries = site.entries();
    let of = |kind: &'static str| entries.iter().filter(move |entry| entry["kind"] == kind);
    let logged = BTreeSet::from_iter(of("write").map(|write| write["path"].as_str().unwrap()));
    assert_eq!(logged.len(), of("write").count(), "a write was logged twice, or a call was repeated");
    let seen = site.api.seen("/pay/");
    for request in &seen {
        assert!(logged.contains(request.path()), "{} reached the upstream and is not in the log", request.path());
    }

    let (mut highest, mut unclean) = (BTreeMap::new(), BTreeSet::new());
    for entry in &entries {
        let enclave = entry["enclave"].as_str().unwrap_or_default().to_owned();
        let begun = call_of(entry).map(|(_, number)| number).or(entry["receipts"]["sequence"].as_u64());
        let known = highest.entry(enclave.clone()).or_insert(0);
        *known = begun.unwrap_or(0).max(*known);
        match entry["kind"].as_str().unwrap() {
            "attestation" | "enclave_resumed" => unclean.insert(enclave),
            "enclave_finished" => unclean.remove(&enclave),
            _ => false,
        };
    }
    let begun = highest.iter().flat_map(|(enclave, highest)| (1..=*highest).map(|number| (enclave.clone(), number)));
    let receipted = BTreeSet::from_iter(of("receipt").filter_map(call_of));
    let lost = BTreeSet::from_iter(begun.filter(|call| !receipted.contains(call)));
    assert!(!lost.is_empty() && !receipted.is_empty(), "the faults missed every call, or hit them all");
    eprintln!("{} writes, {} receipts, {} calls without one", seen.len(), receipted.len(), lost.len());

    let expected = (unclean, lost);
    assert_eq!(named(&site.run("audit verify --json").succeeded().json()), expected);
    let status = site.status();
    let listed = named(&status);
    assert!(listed.0.is_subset(&expected.0) && listed.1.is_subset(&expected.1));
    assert_eq!(listed.0.len() as u64 + status["unlisted_unfinished"].as_u64().unwrap(), expected.0.len() as u64);
}

#[test]
fn every_write_is_in_the_log_across_one_fault_of_each_kind() {
    survives("each kind", FAULTS.len());
}

#[test]
#[ignore = "a soak, for scripts/test --full"]
fn every_write_is_in_the_log_across_two_hundred_faults() {
    survives("two hundred", 200);
}

#[test]
fn status_and_verify_name_the_call_that_a_kill_cut_short() {
    let site = Site::new();
    let (_broker, launcher) = site.deploy();
    site.call("hello").ok();
    let _call = site.hanging_call();
    site.logged("sandbox_started", |entry| entry["tool"] == "hang");
    let reports = || ["status", "audit verify"].map(|line| site.run(line).ok());
    assert!(reports().iter().all(|report| !report.contains("no receipt")), "the call still runs");
    launcher.end(Signal::KILL);
    wait_for("the enclave's end", || site.status()["unfinished"].get(0).cloned());
    for report in reports() {
        assert!(report.contains("call 2 has no receipt: tool `hang`, caller `agent`"), "{report}");
        assert!(report.contains("ended uncleanly") && !report.contains("call 1"), "{report}");
    }
}

#[test]
fn a_broker_that_starts_after_a_kill_names_the_call_that_was_under_way() {
    let site = Site::new();
    let (broker, launcher) = site.deploy();
    let _call = site.hanging_call();
    site.logged("sandbox_started", |entry| entry["tool"] == "hang");
    broker.end(Signal::KILL);
    launcher.end(Signal::KILL);
    let _broker = site.serve();
    assert_eq!(site.status()["enclaves"][0]["state"], "disconnected");
    for report in ["status", "audit verify"].map(|line| site.run(line).ok()) {
        assert!(report.contains("call 1 has no receipt: tool `hang`"), "{report}");
    }
}

#[test]
fn a_closed_terminal_stops_a_launcher_cleanly_unless_it_runs_under_nohup() {
    let site = Site::new();
    let _broker = site.serve();
    site.build_and_push();
    let launch = |flag: &str| {
        let mut command = site.program("env", flag);
        command.arg(binary()).args(["launch", "dist", "--listen", &site.at(LAUNCHER).to_string()]);
        Daemon::ready(command)
    };
    let launcher = launch("--ignore-signal=HUP");
    launcher.signal(Signal::HUP);
    site.call("hello").ok();
    drop(launcher);

    let launcher = launch("--default-signal=HUP");
    let _call = site.hanging_call();
    assert_eq!(launcher.end(Signal::HUP), Some(0));
    site.logged("receipt", |entry| entry["receipt"]["tool"] == "hang");
}

#[test]
fn calls_that_a_quota_refuses_are_counted() {
    let site = Site::new();
    site.replace("strongroom.toml", "rate = 1000000", "concurrency = 1");
    let _running = site.deploy();
    let _call = site.hanging_call();
    for _ in 0..3 {
        site.call("hello").reported(4, "concurrency");
    }
    let is_refusal = |entry: &Value| entry["kind"] == "calls_refused" && entry["check"] == "concurrency";
    let count = |entry: Value| entry["count"].as_u64().unwrap();
    wait_until("the count", || site.entries().into_iter().filter(is_refusal).map(count).sum::<u64>() == 3);
    assert!(site.get("/metrics").1.contains("strongroom_broker_refused_calls_total{check=\"concurrency\"} 3\n"));
}
