use std::fs;

use rustix::process::Signal;
use serde_json::Value;
use strongroom_client::owner::log::{Archive, Filter};
use strongroom_protocol::Check;
use strongroom_test_support::{Daemon, Ran, wait_until};

use crate::lab::{Lab, Player, entries, mark, numbers};
use crate::rig::{ADMISSION, CONFIG, OPERATIONS, OWNER, block_on};

/// Archives all that there is, and describes the last file.
fn archive(lab: &Lab) -> Value {
    let mut done = lab.run(&format!("audit archive --before {} --to old --json", mark())).succeeded().json();
    done["archives"].as_array_mut().unwrap().pop().unwrap()
}

/// Makes three archives, and leaves some calls in the store.
fn three_archives(lab: &Lab, player: &mut Player) -> [String; 3] {
    let files = [(); 3].map(|()| {
        player.calls(70);
        archive(lab)["file"].as_str().unwrap().to_owned()
    });
    player.calls(3);
    files
}

fn last_use(lab: &Lab) -> Value {
    let mut status = lab.run("status --deployment red --json").succeeded().json();
    status["deployments"][0]["secret_status"]["api"]["last_used"].take()
}

fn everything(lab: &Lab) -> Vec<Value> {
    entries(&(lab.export("--archives old") + &lab.export("")))
}

#[test]
fn an_archived_log_verifies_and_a_changed_missing_or_reordered_archive_does_not() {
    let lab = Lab::on_sqlite();
    let (_broker, [mut red, _blue]) = lab.start();
    lab.write("saved.json", lab.run("audit checkpoint").ok());
    let files = three_archives(&lab, &mut red);
    lab.write("log.jsonl", lab.export(""));
    let verify = |flags: &str| ["", "log.jsonl"].map(|log| lab.run(&format!("audit verify {log} {flags}")));
    let refused = |flags: &str| verify(flags).map(|ran| ran.reported(3, "archive"));
    for whole in verify("--archives old --checkpoint saved.json --json").map(|ran| ran.succeeded().json()) {
        assert!(whole["first"] == 1 && whole["archives"] == 3, "{whole}");
    }
    assert!(
        verify("").map(Ran::ok).iter().all(|text| text.contains("are archived, and they and their calls were NOT"))
    );
    refused("--checkpoint saved.json");

    let [first, second, third] = &files;
    refused(&format!("--archives {second} --archives {first} --archives {third}"));
    for file in &files {
        let (path, original) = (lab.path(file), fs::read(lab.path(file)).unwrap());
        let text = String::from_utf8(zstd::decode_all(&original[..]).unwrap()).unwrap();
        let packed = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
        let mut flipped = original.clone();
        flipped[original.len() / 2] ^= 1;
        let (but_last, last) = text.trim_end().rsplit_once('\n').unwrap();
        for changed in [
            flipped,
            original[..original.len() - 1].to_vec(),
            packed(&text.replacen("intern", "nobody", 1)),
            packed(&format!("{but_last}\n{}\n", last.replace("/Items/", "/Other/"))),
            packed(but_last),
            packed(&text),
        ] {
            fs::write(&path, changed).unwrap();
            lab.run("audit verify log.jsonl --archives old").reported(3, "archive");
        }
        fs::remove_file(&path).unwrap();
        refused("--archives old");
        fs::write(&path, original).unwrap();
    }

    fs::remove_file(lab.path(first)).unwrap();
    let thrown_away = &first["old/".len() + 13..][..12];
    assert!(
        verify(&format!("--archives old --after {thrown_away}"))
            .map(Ran::ok)
            .iter()
            .all(|text| text.contains("NOT checked"))
    );
    // A log may start only where an archive ends.
    lab.write("log.jsonl", lab.read("log.jsonl").split_once('\n').unwrap().1);
    lab.run("audit verify log.jsonl").reported(3, "log_order");
}

/// On PostgreSQL a second broker answers the questions.
fn archiving_moves_entries(lab: &Lab) {
    let (broker, [mut red, _blue]) = lab.start();
    let second = lab.postgres.is_some().then(|| {
        let moved = |text: String, port: u16| text.replace(&format!(":{port}"), &format!(":{}", port + 10));
        lab.write("broker/second.toml", [ADMISSION, OWNER, OPERATIONS].into_iter().fold(lab.read(CONFIG), moved));
        Daemon::ready(lab.command("broker serve --config broker/second.toml"))
    });
    let asked = second.as_ref().map_or(String::new(), |_| format!("--broker {}", lab.at(OWNER + 10)));
    let early = block_on(block_on(lab.client()).unwrap().excerpt(Filter::default(), 0, None, false)).unwrap().excerpt;
    red.calls(130);
    let (time, old) = (mark(), entries(&lab.export("")));
    red.calls(100);
    let whole = lab.export("");
    let before = entries(&whole);
    let done = lab.run(&format!("audit archive --before {time} --to old --json")).succeeded().json();
    assert_eq!(done["archives"][0]["last"], old.len());
    assert_eq!(lab.sql("SELECT MIN(sequence) FROM log"), (old.len() + 1).to_string());
    assert_eq!(lab.sql("SELECT MIN(block) FROM log_terms"), "1");
    assert_eq!(entries(&lab.export("--archives old")), old);
    let mut after = everything(lab);
    let logged = after.pop().unwrap();
    assert!(after == before && logged["kind"] == "archived" && logged["owner"] == "owner", "{logged}");
    assert_eq!(logged["file_digest"], done["archives"][0]["file_digest"]);
    assert!(lab.run(&format!("audit archive --before {time} --to old")).ok().contains("has no entry"));
    lab.run(&format!("audit verify --archives old {asked}")).ok();

    let ask = |flags: &str| lab.run(&format!("audit export {flags} {asked}")).succeeded();
    let receipts = ask("--kind receipt");
    assert!(receipts.stderr.contains("are archived") && ask("").stderr.contains("are archived"));
    assert_eq!(entries(&receipts.stdout).len(), 100);
    assert_eq!(ask(&format!("--kind receipt --since {time}")).stderr, "");
    lab.write("excerpt.jsonl", receipts.stdout);
    assert!(lab.run("audit verify --excerpt excerpt.jsonl --archives old").ok().contains("were NOT searched"));
    // A reader that has fallen behind must not skip entries unawares.
    lab.run(&format!("audit export --after 5 --kind push {asked}")).reported(3, "archive");
    let behind = block_on(block_on(lab.client()).unwrap().excerpt(Filter::default(), 0, Some(early), false));
    assert_eq!(behind.unwrap_err().check, Check::Archive);
    // An export from before the archiving repeats the archive's entries.
    lab.write("log.jsonl", &whole);
    lab.run("audit verify log.jsonl --archives old").ok();
    lab.write("log.jsonl", whole.replacen("intern", "nobody", 1));
    lab.run("audit verify log.jsonl --archives old").reported(3, "log_edited");
    lab.write("log.jsonl", whole.replacen("/Items/130/", "/Other/130/", 1));
    lab.run("audit verify log.jsonl --archives old").reported(3, "archive");
    lab.run(&format!("audit export --after 5 --follow {asked}")).reported(3, "archive");
    let mut client = block_on(lab.client()).unwrap();
    assert_eq!(block_on(client.calls(Filter::default(), None, 500)).unwrap().archived.unwrap().last, old.len() as u64);
    assert_eq!(block_on(client.call(old.len() as u64)).unwrap_err().check, Check::Archive);

    let used = entries(&lab.export("--secret api")).pop().unwrap()["time"].take();
    assert_eq!(last_use(lab), used);
    archive(lab);
    assert_eq!(last_use(lab), used);
    lab.run("broker backup backup.jsonl").ok();
    let config = lab.read(CONFIG);
    let url = config.lines().find(|line| line.starts_with("url = ")).unwrap();
    lab.replace(CONFIG, url, "url = \"sqlite:restored.db\"");
    lab.run("broker restore backup.jsonl").ok();
    drop((broker, second));
    let _broker = lab.serve();
    assert_eq!(last_use(lab), used);
    lab.run("audit verify --archives old").ok();
}

#[test]
fn archiving_moves_entries_on_sqlite() {
    archiving_moves_entries(&Lab::on_sqlite());
}

#[test]
fn archiving_moves_entries_with_two_brokers_on_postgres() {
    Lab::on_postgres().as_ref().map(archiving_moves_entries);
}

#[test]
fn the_store_reuses_the_space() {
    let lab = Lab::on_sqlite();
    let (_broker, [mut red, _blue]) = lab.start();
    let pages = [(); 3].map(|()| {
        red.pad(1500);
        archive(&lab);
        lab.sql("PRAGMA page_count").parse::<u64>().unwrap()
    });
    assert!(pages[2] < pages[0] * 5 / 4, "{pages:?}");
}

#[test]
fn the_record_of_a_running_enclave_holds_across_an_archive() {
    let lab = Lab::on_sqlite();
    let (_broker, launcher) = lab.deploy();
    lab.call("fetch").ok();
    let used = lab.logged("receipt", |_| true);
    let _call = lab.hanging_call();
    lab.logged("sandbox_started", |entry| entry["tool"] == "hang");
    archive(&lab);
    lab.call("hello").ok();
    let later = lab.logged("receipt", |_| true);
    launcher.end(Signal::KILL);
    lab.logged("enclave_cut_off", |_| true);
    assert!(lab.run("audit verify --archives old").ok().contains("call 2 has no receipt: tool `hang`"));
    assert!(lab.status().to_string().contains(used["time"].as_str().unwrap()), "the last use is forgotten");

    lab.write("log.jsonl", lab.export(""));
    let verify = |entry: &Value, flags: &str| {
        let trust = "--emulated-root broker/emulated-root.pem --broker-key broker/broker.pub";
        lab.run(&format!("verify receipt {flags} --entry {} {trust}", entry["sequence"]))
    };
    assert!(verify(&later, "log.jsonl").reported(2, "input").contains("--archives"));
    verify(&later, "log.jsonl --archives old").ok();
    verify(&used, "old").ok();
}

#[test]
fn a_backup_carries_on_from_the_archives_and_an_older_one_takes_them_up_again() {
    let lab = Lab::on_sqlite();
    let (broker, [mut red, _blue]) = lab.start();
    red.calls(5);
    lab.run("broker backup early.jsonl").ok();
    red.calls(5);
    let time = mark();
    red.calls(5);
    lab.run("broker backup before.jsonl").ok();
    lab.run(&format!("audit archive --before {time} --to old")).ok();
    lab.run("broker backup after.jsonl").ok();
    drop(broker);
    let config = lab.read(CONFIG);
    let restore = |name: &str| {
        lab.write(CONFIG, config.replace("broker.db", &format!("{name}.db")));
        lab.run(&format!("broker restore {name}.jsonl"))
    };

    restore("after").ok();
    let broker = lab.serve();
    lab.run("audit verify --archives old").ok();
    assert_eq!(entries(&lab.export("--kind receipt")).len(), 5);
    drop(broker);
    let without_archive =
        lab.read("after.jsonl").lines().filter(|line| !line.starts_with("{\"archive\"")).collect::<Vec<_>>().join("\n");
    lab.write("cut.jsonl", without_archive);
    restore("cut").reported(2, "backup");

    // This is also the state after a kill between writing the file and telling the broker.
    restore("before").ok();
    let broker = lab.serve();
    lab.run("audit verify --archives old").ok();
    lab.write("old/.partial", "half a file");
    let done = lab.run(&format!("audit archive --before {} --to old --json", mark())).succeeded().json();
    assert_eq!(done["archives"].as_array().unwrap().len(), 2);
    lab.run("audit verify --archives old").ok();
    drop(broker);

    // The files have entries that this store never had.
    restore("early").ok();
    let _broker = lab.serve();
    assert!(lab.run("audit verify --archives old").reported(3, "archive").contains("restored from an older backup"));
    lab.run("audit archive --before now --to old").reported(3, "archive");
    assert_eq!(numbers(&entries(&lab.export("")))[0], 1);
}

#[test]
fn nothing_is_deleted_unless_it_is_whole_written_and_allowed() {
    let lab = Lab::on_sqlite();
    lab.add_owner("ada", r#"{ audit = ["*"] }"#);
    let (_broker, [mut red, _blue]) = lab.start();
    red.calls(5);
    let archive_to = |flags: &str| lab.run(&format!("audit archive --before {} --to {flags}", mark()));
    archive_to("token/old").reported(4, "archive");
    let line = format!(
        "trap '' XFSZ; ulimit -f 1; exec \"$0\" audit archive --before now --to full --key owner.key --broker {}",
        lab.at(OWNER)
    );
    Ran::of(lab.program("sh", "-c").arg(line).arg(strongroom_test_support::binary())).reported(4, "archive");
    assert_eq!(fs::read_dir(lab.path("full")).unwrap().count(), 0);
    archive_to("hers --key ada.key").reported(3, "owner_role");

    let all = entries(&lab.export(""));
    let (time, digest) = (mark(), all[3]["previous"].as_str().unwrap().parse().unwrap());
    let true_one =
        Archive { first: 1, last: 3, last_digest: digest, earliest: time.clone(), latest: time, file_digest: digest };
    let mut client = block_on(lab.client()).unwrap();
    for wrong in [
        Archive { first: 2, ..true_one.clone() },
        Archive { last: 4, ..true_one.clone() },
        Archive { last: u64::MAX, ..true_one.clone() },
        Archive { latest: "never".into(), ..true_one.clone() },
    ] {
        assert_eq!(block_on(client.archive(wrong)).unwrap_err().check, Check::Archive);
    }
    lab.sql("UPDATE log SET entry = replace(entry, 'intern', 'nobody')");
    archive_to("old").reported(3, "log_edited");
    assert!(numbers(&entries(&lab.export(""))).starts_with(&numbers(&all)));
    block_on(client.archive(true_one)).unwrap();
}

#[test]
fn kills_at_any_point_lose_nothing() {
    let lab = Lab::on_sqlite();
    let (mut broker, [mut red, _blue]) = lab.start();
    let times = [(); 4].map(|()| {
        red.pad(400);
        mark()
    });
    let before = entries(&lab.export(""));
    for (round, time) in times.iter().enumerate() {
        let files = || {
            fs::read_dir(lab.path("old"))
                .map_or(0, |files| files.flatten().filter(|file| file.file_name() != ".partial").count())
        };
        let (had, archiving) =
            (files(), Daemon::start(lab.command(&format!("audit archive --before {time} --to old"))));
        // Once while it writes, and once when its file is there, of the command and then of the broker.
        wait_until("its file", || files() > had || (round % 2 == 0 && lab.path("old/.partial").exists()));
        if round >= 2 {
            broker.end(Signal::KILL);
            broker = lab.serve();
        }
        archiving.end(Signal::KILL);
        lab.run("audit verify --archives old").ok();
    }
    archive(&lab);
    assert!(everything(&lab).starts_with(&before));

    // A broker that is killed after it has taken an archive deletes the rows when it starts again.
    broker.end(Signal::KILL);
    lab.sql("INSERT INTO log VALUES (7, 0, 2, '{}')");
    let _broker = lab.serve();
    wait_until("the deletion", || lab.sql("SELECT COUNT(*) FROM log WHERE sequence = 7") == "0");
    lab.run("audit verify --archives old").ok();
}
