//! What a team's auditor is shown, and what an excerpt proves.

use rustix::process::Signal;
use strongroom_client::owner::Client;
use strongroom_client::owner::log::Filter;
use strongroom_protocol::Check;
use strongroom_test_support::{Daemon, wait_until};

use crate::lab::{Lab, entries, now_ms, numbers};
use crate::rig::{CONFIG, OWNER, block_on};

#[test]
fn an_auditor_of_one_deployment_gets_exactly_its_entries() {
    let lab = Lab::on_sqlite();
    lab.add_owner("rita", r#"{ audit = ["red"] }"#);
    let (_broker, [mut red, mut blue]) = lab.start();
    for _ in 0..2 {
        red.calls(40);
        blue.calls(40);
    }
    let all = entries(&lab.export(""));
    let of = |name: &'static str| all.iter().filter(move |entry| entry["deployment"] == name);
    assert_eq!(numbers(&entries(&lab.export("--key rita.key"))), numbers(of("red")));
    let receipts = numbers(of("red").filter(|entry| entry["kind"] == "receipt"));
    assert_eq!(numbers(&entries(&lab.export("--key rita.key --kind receipt"))), receipts);
    lab.run("audit export --key rita.key --deployment red --deployment blue").reported(3, "owner_scope");
    lab.run("audit archive --key rita.key --before now --to old").reported(3, "owner_scope");

    let (address, key) = (lab.at(OWNER).to_string(), lab.key("rita.key"));
    let mut rita = block_on(Client::connect(&address, &key, vec![lab.broker_key])).unwrap();
    assert_eq!(block_on(rita.calls(Filter::default(), None, 500)).unwrap().items.len(), 80);
    let ever = Filter { since_ms: Some(0), until_ms: Some(now_ms() + 1), ..Filter::default() };
    assert_eq!(block_on(rita.call_counts(ever, u64::MAX)).unwrap().buckets[0].calls, 80);
    let theirs = numbers(of("blue").filter(|entry| entry["kind"] == "receipt"))[0];
    assert_eq!(block_on(rita.call(theirs)).unwrap_err().check, Check::Unknown);
    block_on(rita.call(receipts[0])).unwrap();

    // Nobody can go on from another's excerpt, or from one that was changed.
    let blue_only = Filter { deployments: ["blue".into()].into(), ..Filter::default() };
    let others = block_on(block_on(lab.client()).unwrap().excerpt(blue_only, 0, None, false)).unwrap().excerpt;
    let go_on = |rita: &mut Client, excerpt| block_on(rita.excerpt(Filter::default(), 0, Some(excerpt), false));
    assert_eq!(go_on(&mut rita, others).unwrap_err().check, Check::OwnerScope);
    let mut own = block_on(rita.excerpt(Filter::default(), 0, None, false)).unwrap().excerpt;
    own.answer.filter = Filter::default();
    assert_eq!(go_on(&mut rita, own).unwrap_err().check, Check::LogSignature);

    // An index that marks every entry shows her no more.
    wait_until("the index", || lab.sql("SELECT COUNT(*) FROM log_blocks") != "0");
    lab.sql(&format!("UPDATE log_terms SET data = x'{}' WHERE length(data) = 32", "ff".repeat(32)));
    assert_eq!(numbers(&entries(&lab.export("--key rita.key"))), numbers(of("red")));
}

#[test]
fn an_excerpt_is_never_taken_for_a_log_and_shows_any_change() {
    let lab = Lab::on_sqlite();
    let (_broker, [mut red, _blue]) = lab.start();
    red.calls(10);
    let excerpt = lab.export("--caller intern");
    lab.write("log.jsonl", lab.export(""));
    let verify = |excerpt: &str, flags: &str| {
        lab.write("excerpt.jsonl", excerpt);
        lab.run(&format!("audit verify --excerpt excerpt.jsonl {flags}"))
    };
    let alone = verify(&excerpt, "").ok();
    assert!(alone.contains("caller \"intern\"") && alone.contains("NOT checked"), "{alone}");
    assert!(verify(&excerpt, "log.jsonl").ok().contains("holds exactly these"));
    lab.run("audit verify excerpt.jsonl").reported(3, "log_excerpt");

    verify(&excerpt.replace("/Items/4/", "/Items/5/"), "").reported(3, "log_edited");
    verify(excerpt.split_once('\n').unwrap().1, "").reported(3, "log_edited");
    verify(excerpt.trim_end().rsplit_once('\n').unwrap().0, "").reported(3, "log_unsigned");
    verify(&format!("{excerpt}{}", excerpt.lines().next().unwrap()), "").reported(3, "log_unsigned");
    verify(&excerpt.replace("[\"intern\"]", "[\"intern\",\"agent\"]"), "").reported(3, "log_signature");
    verify(&excerpt, "--broker-key agent.pub").reported(3, "log_signature");

    // The broker signs what its store gives it, so only the chain shows that an entry was hidden there.
    lab.sql("UPDATE log SET entry = replace(entry, 'intern', 'nobody') WHERE entry LIKE '%/Items/4/%'");
    let lacking = lab.export("--caller intern");
    verify(&lacking, "").ok();
    verify(&lacking, "log.jsonl").reported(3, "log_excerpt");
}

#[test]
fn following_a_question_goes_on_through_a_restart_with_one_running_signature() {
    let lab = Lab::on_sqlite();
    let (broker, _) = lab.start();
    let (follower, mut followed) =
        (Daemon::start(lab.command("audit export --follow --kind revocation")), String::new());
    let mut signed = |count| {
        while !followed.contains(&format!("\"entries\":{count}")) {
            followed += &(follower.line_with("") + "\n");
        }
    };
    lab.run("revoke tool fetch --deployment red").ok();
    signed(1);
    broker.end(Signal::KILL);
    let _broker = lab.serve();
    lab.run("revoke tool fetch --deployment blue").ok();
    signed(2);
    assert_eq!(entries(&followed).len(), 2);
    lab.write("followed.jsonl", followed);
    lab.write("log.jsonl", lab.export(""));
    lab.run("audit verify --excerpt followed.jsonl log.jsonl").ok();
}

#[test]
fn a_follower_stops_when_a_restore_has_made_the_log_shorter_or_another() {
    let lab = Lab::on_sqlite();
    let (broker, [mut red, _blue]) = lab.start();
    lab.run("broker backup backup.jsonl").ok();
    red.calls(4);
    lab.write("excerpt.jsonl", lab.export("--kind push"));
    let frozen = |flags: &str| {
        let follower = Daemon::start(lab.command(&format!("audit export --follow {flags}")));
        follower.line_with("\"signature\"");
        follower.signal(Signal::STOP);
        follower
    };
    let [early, late] = [(); 2].map(|()| ["", "--kind push"].map(frozen));
    let stop_with = |followers: [Daemon; 2], check: &str| {
        for follower in followers {
            assert_eq!(follower.end(Signal::CONT), Some(3));
            follower.logged(&format!("error [{check}]"));
        }
    };
    broker.end(Signal::KILL);
    lab.replace(CONFIG, "broker.db", "restored.db");
    lab.run("broker restore backup.jsonl").ok();
    let _broker = lab.serve();
    stop_with(early, "log_cut");
    for flag in ["", "--undo"].repeat(6) {
        lab.run(&format!("revoke tool fetch --deployment red {flag}")).ok();
    }
    stop_with(late, "log_rewritten");
    lab.write("log.jsonl", lab.export(""));
    assert!(
        lab.run("audit verify --excerpt excerpt.jsonl log.jsonl").reported(3, "log_excerpt").contains("another entry")
    );
}
