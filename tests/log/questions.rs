//! Each answer is compared with what a plain reading of the whole export gives.

use rustix::process::Signal;
use serde_json::{Value, json};
use strongroom_broker::audit::time_ms;
use strongroom_client::owner::log::{CallDetail, Filter, MAX_NAMES, Outcome};
use strongroom_protocol::admission::{ApprovalRequest, FromEnclave};
use strongroom_protocol::receipt::Child;
use strongroom_protocol::{Blob, Check, Digest};
use strongroom_test_support::wait_until;

use crate::lab::{Lab, entries, mark, now_ms, numbers};
use crate::rig::{CONFIG, block_on};

type Fits<'a> = &'a dyn Fn(&Value) -> bool;

fn names(entry: &Value, member: &str, name: &str) -> bool {
    [&entry[member], &entry["receipt"][member], &entry["subject"][member]].contains(&&json!(name))
}

fn has_secret(entry: &Value, name: &str) -> bool {
    let lists = ["/secrets", "/other_secrets", "/changed_secrets", "/receipt/activity/secrets"];
    names(entry, "secret", name)
        || lists.iter().filter_map(|list| entry.pointer(list)?.as_array()).any(|list| list.contains(&json!(name)))
}

fn has_failed(entry: &Value) -> bool {
    entry["receipt"]["failure"].is_string()
}

fn time(entry: &Value) -> &str {
    entry["time"].as_str().unwrap()
}

fn assert_answers(lab: &Lab, source: &str, all: &[Value], [since, until]: &[String; 2]) {
    let in_time = |entry: &Value| (&since[..]..&until[..]).contains(&time(entry));
    let window = format!("--since {since} --until {until}");
    let cases: [(&str, Fits<'_>); 9] = [
        (&window, &in_time),
        ("--secret api", &|entry| has_secret(entry, "api")),
        ("--caller 'staff/a b' --caller intern", &|it| {
            names(it, "caller", "staff/a%20b") || names(it, "caller", "intern")
        }),
        ("--deployment blue --tool pay", &|entry| entry["deployment"] == "blue" && names(entry, "tool", "pay")),
        ("--failed --since 1h", &has_failed),
        ("--kind push --kind revocation", &|entry| entry["kind"] == "push" || entry["kind"] == "revocation"),
        ("--kind receipt --search items/14/", &|entry| entry["receipt"]["call"] == 14),
        ("--after 300 --kind write", &|entry| entry["kind"] == "write" && entry["sequence"].as_u64() > Some(300)),
        (&format!("{window} --deployment red --caller agent --secret crm"), &|entry| {
            in_time(entry)
                && entry["deployment"] == "red"
                && names(entry, "caller", "agent")
                && has_secret(entry, "crm")
        }),
    ];
    for (flags, fits) in cases {
        let expected = Vec::from_iter(all.iter().filter(|entry| fits(entry)).cloned());
        let found = entries(&lab.export(&format!("{source} {flags}")));
        assert_eq!(numbers(&found), numbers(&expected), "{flags}");
        assert!(!found.is_empty() && found == expected, "{flags}");
    }
    assert!(entries(&lab.export(&format!("{source} --caller \"x' OR 1=1 --\""))).is_empty());
}

/// What the console asks.
fn assert_pages_and_counts(lab: &Lab, all: &[Value], [since, until]: &[String; 2]) {
    let (since, until) = (time_ms(since).unwrap(), time_ms(until).unwrap());
    let mut client = block_on(lab.client()).unwrap();
    let filter = Filter { callers: ["agent".into()].into(), ..Filter::default() };
    let calls = Vec::from_iter(all.iter().filter(|entry| entry["receipt"]["caller"] == "agent"));
    let (mut found, mut before) = (Vec::new(), None);
    for _ in 0..1000 {
        let page = block_on(client.calls(Filter { outcome: Some(Outcome::Ok), ..filter.clone() }, before, 17)).unwrap();
        assert!(page.items.len() <= 17);
        found.extend(page.items.iter().map(|call| call.sequence));
        before = page.next;
        if before.is_none() {
            break;
        }
    }
    assert_eq!(found, numbers(calls.iter().rev().copied().filter(|call| !has_failed(call))));

    let except_kinds = ["receipt", "write", "call_started", "drift"].map(String::from);
    let others = all.iter().rev().filter(|entry| !except_kinds.iter().any(|kind| entry["kind"] == **kind));
    let latest =
        block_on(client.entries(Filter { except_kinds: except_kinds.clone().into(), ..Filter::default() }, None, 2));
    let latest = latest.unwrap().items;
    assert!(!latest.is_empty() && numbers(others).starts_with(&numbers(&latest)));

    for until in [until, now_ms()] {
        let step = (until - since) / 5 + 1;
        let counted =
            client.call_counts(Filter { since_ms: Some(since), until_ms: Some(until), ..filter.clone() }, step);
        let buckets = block_on(counted).unwrap().buckets;
        assert!(buckets.iter().any(|bucket| bucket.failures > 0));
        for bucket in buckets {
            let span = bucket.start_ms..until.min(bucket.start_ms + step);
            let own = || calls.iter().filter(|call| span.contains(&time_ms(time(call)).unwrap()));
            let expected = [own().count(), own().filter(|call| has_failed(call)).count()];
            assert_eq!([bucket.calls as usize, bucket.failures as usize], expected);
        }
    }
}

fn wait_for_index(lab: &Lab) {
    let lacking = "SELECT (SELECT (MAX(sequence) + 1) / 256 FROM log) - (SELECT COUNT(*) FROM log_blocks)";
    wait_until("the index", || lab.sql(lacking) == "0");
}

fn answers_are_right(lab: &Lab) {
    let (broker, mut players) = lab.start();
    let mut round = || {
        players.iter_mut().for_each(|player| player.calls(60));
        mark()
    };
    let (times, _) = ([round(), round()], round());
    lab.run("revoke secret api --deployment blue").ok();
    wait_for_index(lab);
    let all = entries(&lab.export(""));
    assert_answers(lab, "", &all, &times);
    assert_pages_and_counts(lab, &all, &times);

    // The store is now as the last release left it.
    broker.end(Signal::TERM);
    lab.sql(
        "DROP TABLE log_blocks; DROP TABLE log_terms; DROP TABLE secret_uses; DROP TABLE archives; \
             DROP TABLE logged_leases; DELETE FROM migrations WHERE version >= 5",
    );
    let _broker = lab.serve();
    wait_for_index(lab);
    let all = entries(&lab.export(""));
    assert_answers(lab, "", &all, &times);

    // The index is what answers: an entry that it has lost is not found.
    lab.sql("DELETE FROM log_terms WHERE block = 0");
    assert!(numbers(&entries(&lab.export("--kind receipt")))[0] >= 256);
    lab.run("audit archive --before now --to old").ok();
    assert_answers(lab, "--archives old", &all, &times);
}

#[test]
fn answers_are_right_on_sqlite_and_after_an_upgrade_and_from_archives() {
    answers_are_right(&Lab::on_sqlite());
}

#[test]
fn answers_are_right_on_postgres_and_after_an_upgrade_and_from_archives() {
    Lab::on_postgres().as_ref().map(answers_are_right);
}

#[test]
fn answers_are_right_over_many_steps_and_pages_and_from_a_backup() {
    let lab = Lab::on_sqlite();
    let (broker, [mut red, mut blue]) = lab.start();
    let mut round = || {
        red.calls(30);
        blue.pad(6000);
        blue.calls(30);
        mark()
    };
    let (times, _) = ([round(), round()], round());
    lab.run("broker backup backup.jsonl").ok();
    broker.end(Signal::TERM);
    lab.replace(CONFIG, "broker.db", "restored.db");
    lab.run("broker restore backup.jsonl").ok();
    // The first questions come while the index is being made.
    let _broker = lab.serve();
    let early = entries(&lab.export("--tool pay"));
    let whole = lab.export("");
    let all = entries(&whole);
    assert_eq!(numbers(&early), numbers(all.iter().filter(|entry| names(entry, "tool", "pay"))));
    assert_pages_and_counts(&lab, &all, &times);
    lab.write("excerpt.jsonl", lab.export(&format!("--since {} --deployment blue", times[0])));
    lab.write("log.jsonl", whole);
    let verified = lab.run("audit verify --excerpt excerpt.jsonl log.jsonl --json").succeeded().json();
    assert!(verified["compared"] == true && verified["excerpt"]["answer"]["entries"].as_u64() > Some(12_000));
}

#[test]
fn a_call_comes_with_its_children_and_the_writes_and_approvals_of_each() {
    let lab = Lab::on_sqlite();
    let (_broker, [mut red, _]) = lab.start();
    let started = now_ms();
    let writes = vec![red.write(1, "agent", "fetch", &["api"]), red.write(2, "agent", "pay", &["api"])];
    red.send(FromEnclave::Writes(writes));
    let text = |text: &str| text.to_owned();
    red.send(FromEnclave::Ask(Box::new(ApprovalRequest {
        id: 1,
        caller: text("agent"),
        tool: text("pay"),
        upstream: text("api"),
        rule: text("POST /**"),
        method: text("POST"),
        url: text("https://api.test/"),
        headers: Vec::new(),
        body: Blob::default(),
    })));
    let id = lab.logged("approval_requested", |_| true)["id"].take();
    lab.run(&format!("approve {id}")).ok();
    // Call 1 is a stranger to the tree, in which 4 made 3 and 3 made 2.
    let mut receipts = vec![red.receipt(|_| {})];
    for (call, tool) in [(2, "pay"), (3, "helper"), (4, "assistant")] {
        let child = Child { call: call - 1, tool: text("any"), digest: Digest::of(receipts.last().unwrap()) };
        receipts.push(red.receipt(|receipt| {
            (receipt.tool, receipt.started_ms) = (text(tool), started);
            receipt.activity.children = Vec::from_iter((call > 2).then_some(child));
        }));
    }
    red.hand_in(receipts);

    let mut client = block_on(lab.client()).unwrap();
    let root = block_on(client.calls(Filter::default(), None, 1)).unwrap().items[0].sequence;
    let tree = block_on(client.call(root)).unwrap();
    let shape = |detail: &CallDetail| {
        let kinds =
            Vec::from_iter(entries(&detail.entries.join("\n")).into_iter().map(|mut entry| entry["kind"].take()));
        json!([detail.call.receipt.tool, detail.parent, kinds])
    };
    let mut found = Vec::from_iter(tree.calls.iter().map(shape));
    // A request for approval may be stored before a write that came with it.
    found[2][2].as_array_mut().unwrap().sort_by_key(Value::to_string);
    let paid = ["approval_requested", "approval_settled", "write"];
    assert_eq!(json!(found), json!([["assistant", null, []], ["helper", 0, []], ["pay", 1, paid]]));
    assert!(!tree.is_partial);
    for entry in [0, 1, u64::MAX] {
        assert_eq!(block_on(client.call(entry)).unwrap_err().check, Check::Unknown);
    }
}

#[test]
fn a_question_that_makes_no_sense_or_is_too_large_is_refused() {
    let lab = Lab::on_sqlite();
    let _broker = lab.serve();
    lab.run("audit export --deployment green").reported(2, "unknown");
    assert!(lab.run("audit export --kind reciept").reported(2, "usage").contains(", receipt, "));
    lab.run("audit export --since tuesday --until tuesday").reported(2, "usage");
    assert!(lab.run("audit export --since soon").stderr.contains("write a time such as"));
    lab.run(&format!("audit export --caller {}", "x".repeat(1025))).reported(2, "input");
    let many = String::from_iter((0..=MAX_NAMES).map(|number| format!(" --tool {number}")));
    lab.run(&format!("audit export{many}")).reported(2, "input");
    lab.run("audit export --kind push --after 1000").reported(3, "log_cut");
    let mut client = block_on(lab.client()).unwrap();
    let ever = Filter { since_ms: Some(0), until_ms: Some(u64::MAX), ..Filter::default() };
    for step in [0, 1] {
        assert_eq!(block_on(client.call_counts(ever.clone(), step)).unwrap_err().check, Check::Input);
    }
    assert_eq!(block_on(client.calls(ever, None, 0)).unwrap_err().check, Check::Input);
}
