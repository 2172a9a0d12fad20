use std::collections::BTreeMap;
use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use strongroom_protocol::Digest;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::processes::family;
use strongroom_test_support::{WAIT_TIMEOUT, wait_for, wait_up_to};

use crate::rig::Site;

const CALLERS: usize = 32;
/// Calls of each caller after which the stack is taken to be warm: a thousand in all.
const FIRST_CALLS: usize = 32;

/// The pools are pinned, so that the stack at rest has a known number of sandboxes.
const TOOLS: &str = r#"
[tools]
echo = { command = ["cat"], warm = 8, limits.time = "5m" }
crash = { command = ["sh", "-c", "kill -SEGV $$"], warm = 1, limits.time = "5m" }
sleep = { command = ["sh", "-c", "sleep 600 & sleep 600"], warm = 1, limits.time = "100ms" }
flood = { command = ["yes"], warm = 1, limits = { output = "64KiB", time = "5m" } }
fill = { command = ["sh", "-c", "yes >full"], warm = 1, limits = { scratch = "64KiB", time = "5m" } }
python = { builtin = "python", preload = ["json"], warm = 2, limits.time = "5m" }
request = { command = ["curl", "-sS", "https://api.test/items"], uses = ["api"], warm = 1, limits.time = "5m" }
"#;

/// What a program and its descendants hold.
#[derive(Debug, Default)]
struct Holdings {
    processes: usize,
    descriptors: usize,
    mounts: usize,
    kib: usize,
}

impl Holdings {
    fn of(programs: &[u32]) -> Self {
        let mut sum = Self::default();
        for process in programs.iter().flat_map(|pid| family(*pid)) {
            let read = |name| fs::read_to_string(format!("/proc/{}/{name}", process.pid)).unwrap_or_default();
            let resident = |line: &str| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse::<usize>().ok();
            sum.processes += 1;
            sum.descriptors += fs::read_dir(format!("/proc/{}/fd", process.pid)).map_or(0, Iterator::count);
            sum.mounts += read("mountinfo").lines().count();
            sum.kib += read("status").lines().find_map(resident).unwrap_or(0);
        }
        sum
    }

    /// Once the pools have refilled, and nothing has changed for a second.
    fn at_rest(programs: &[u32]) -> Self {
        wait_for("the stack to come to rest", || {
            let before = Self::of(programs);
            std::thread::sleep(std::time::Duration::from_secs(1));
            Some(Self::of(programs)).filter(|now| (now.processes, now.mounts) == (before.processes, before.mounts))
        })
    }

    /// Idle connections to the API come and go, two descriptors in the launcher and one in the enclave each.
    fn is_within(&self, earlier: &Self) -> bool {
        (self.processes, self.mounts) == (earlier.processes, earlier.mounts)
            && self.descriptors <= earlier.descriptors + 3 * CALLERS
            && self.kib <= earlier.kib + earlier.kib / 4
    }
}

fn make_call(agent: &mut Agent, caller: usize, number: usize) {
    let input = json!({ "caller": caller, "number": number });
    match (number + caller) % FIRST_CALLS {
        0 => drop(agent.error("crash", input, "exit_status")),
        1 => drop(agent.error("sleep", input, "time")),
        2 => drop(agent.error("flood", input, "output")),
        3 => drop(agent.error("fill", input, "scratch")),
        4 => assert_eq!(agent.text("request", input), "three items"),
        5..=7 => assert_eq!(agent.text("python", json!({ "code": format!("print({number})") })), format!("{number}\n")),
        8 => drop(agent.error("python", json!({ "code": "import os; os.fork(); os.abort()" }), "exit_status")),
        _ => assert_eq!(agent.text("echo", input.clone()), input.to_string()),
    }
}

fn make_calls(agents: &mut [Agent], numbers: std::ops::Range<usize>) {
    std::thread::scope(|scope| {
        for (caller, agent) in agents.iter_mut().enumerate() {
            let numbers = numbers.clone();
            scope.spawn(move || numbers.for_each(|number| make_call(agent, caller, number)));
        }
    });
}

fn check_receipts(site: &Site, calls_each: usize) {
    let is_receipt = |entry: &Value| entry["kind"] == "receipt";
    let is_whole = |entries: &Vec<Value>| entries.iter().filter(|e| is_receipt(e)).count() >= CALLERS * calls_each;
    let entries = wait_up_to(WAIT_TIMEOUT, || "every receipt".into(), || Some(site.entries()).filter(is_whole));
    assert!(entries.iter().all(|entry| entry["kind"] != "receipt_gap" && entry["kind"] != "drift"));
    let (mut previous, mut by_caller) = (Digest::ZERO, BTreeMap::<_, usize>::new());
    for (index, entry) in entries.iter().filter(|entry| is_receipt(entry)).enumerate() {
        let receipt = &entry["receipt"];
        assert_eq!((&receipt["sequence"], &receipt["previous"]), (&json!(index + 1), &json!(previous)));
        previous = Digest::of(&STANDARD.decode(entry["signed"].as_str().unwrap()).unwrap());
        *by_caller.entry(receipt["caller"].as_str().unwrap()).or_default() += 1;
    }
    assert_eq!(Vec::from_iter(by_caller.into_values()), [calls_each; CALLERS]);
    site.run("audit verify").ok();
}

fn soak(calls: usize) {
    let site = Site::new();
    let manifest = site.read("strongroom.toml");
    site.write("strongroom.toml", manifest[..manifest.find("[tools.").unwrap()].to_owned() + TOOLS);
    for caller in 0..CALLERS {
        site.run(&format!("keygen c{caller}")).ok();
        site.extend(&format!("[callers.c{caller}]\nkey = 'c{caller}.pub'\ntools = ['*']"));
    }
    let (broker, launcher) = site.deploy();
    let bridge = |caller| Agent::start(site.line(&format!("mcp --connect acme.connection.json --key c{caller}.key")));
    let mut agents = Vec::from_iter((0..CALLERS).map(bridge));
    let programs = Vec::from_iter(agents.iter().map(Agent::pid));
    let parts = [("broker", &[broker.pid()][..]), ("launcher and enclave", &[launcher.pid()]), ("bridges", &programs)];

    make_calls(&mut agents, 0..FIRST_CALLS);
    let first = parts.map(|(_, programs)| Holdings::at_rest(programs));
    let calls_each = calls.div_ceil(CALLERS);
    make_calls(&mut agents, FIRST_CALLS..calls_each);
    let last = parts.map(|(_, programs)| Holdings::at_rest(programs));
    let compared = Vec::from_iter(parts.iter().zip(first.iter().zip(&last)));
    compared.iter().for_each(|((name, _), (first, last))| println!("{name}:\n  {first:?}\n  {last:?}"));
    assert!(compared.iter().all(|(_, (first, last))| last.is_within(first)));
    let is_progress = |message: &Value| message["method"] == "notifications/progress";
    assert!(
        agents.iter().flat_map(|agent| &agent.others).all(is_progress),
        "every answer was to a call of that caller"
    );
    check_receipts(&site, calls_each);
}

#[test]
fn three_thousand_calls_leave_nothing_behind_and_a_whole_chain() {
    soak(3000);
}

#[test]
#[ignore = "takes minutes"]
fn fifty_thousand_calls_leave_nothing_behind_and_a_whole_chain() {
    soak(50_000);
}
