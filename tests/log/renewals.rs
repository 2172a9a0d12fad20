use std::time::Duration;

use serde_json::Value;
use strongroom_broker::audit::time_ms;
use strongroom_protocol::admission::{FromBroker, FromEnclave};

use crate::lab::{Lab, Player, entries};
use crate::rig::block_on;

/// Gives the end of the new lease.
fn renew(player: &mut Player) -> u64 {
    let lease = block_on(player.enclave.renew()).unwrap();
    lease.now_ms + lease.duration_ms
}

fn releases(lab: &Lab) -> Vec<Value> {
    entries(&lab.export("--kind release"))
}

#[test]
fn an_idle_enclaves_renewals_are_left_out_until_something_changes() {
    let lab = Lab::on_sqlite();
    let _broker = lab.serve();
    let mut red = lab.player("red", 300_000);
    let mut logged = 1;
    let mut of_ten_renewals = |red: &mut Player| {
        (0..10).for_each(|_| _ = renew(red));
        let now = releases(&lab).len();
        now - std::mem::replace(&mut logged, now)
    };
    assert_eq!([of_ten_renewals(&mut red), of_ten_renewals(&mut red)], [2, 0]);
    let last = releases(&lab).pop().unwrap();
    let [end, until] = ["lease_end", "renewable_until"].map(|member| time_ms(last[member].as_str().unwrap()).unwrap());
    assert_eq!(until - end, 2 * 3_600_000);
    // So one pair of entries stands for two hours.
    let pair = lab.export(&format!("--after {}", last["sequence"].as_u64().unwrap() - 2));
    assert!(pair.lines().take(2).map(str::len).sum::<usize>() * 12 * 365 < 10_000_000, "{pair}");

    red.calls(1);
    assert_eq!(of_ten_renewals(&mut red), 2);
    assert_eq!(entries(&lab.export("--kind admission")).pop().unwrap()["receipts"]["sequence"], 1);
    red.send(FromEnclave::Finished(red.enclave.guest.receipts));
    assert!(matches!(block_on(red.enclave.next()), FromBroker::Finished));
    assert_eq!(of_ten_renewals(&mut red), 2);
    lab.run("revoke secret api --deployment red").ok();
    assert!(matches!(block_on(red.enclave.next()), FromBroker::Revoked(_)));
    assert_eq!(of_ten_renewals(&mut red), 2);
    assert_eq!(releases(&lab).pop().unwrap()["secrets"], serde_json::json!([]));
}

#[test]
#[ignore = "it waits for 24 leases"]
fn the_log_bounds_every_lease() {
    let lab = Lab::on_sqlite();
    let _broker = lab.serve();
    let mut red = lab.player("red", 1000);
    let bound =
        |release: &Value| release.get("renewable_until").unwrap_or(&release["lease_end"]).as_str().and_then(time_ms);
    // These take longer than one entry stands for.
    let ends =
        Vec::from_iter((0..60).map(|_| renew(&mut red)).inspect(|_| std::thread::sleep(Duration::from_millis(450))));
    let logged = releases(&lab);
    assert!(logged.iter().filter(|release| release["renewable_until"].is_string()).count() >= 2);
    for end in ends {
        let earlier = logged.iter().rfind(|release| time_ms(release["time"].as_str().unwrap()) <= Some(end - 1000));
        assert!(bound(earlier.unwrap()) >= Some(end));
    }
}

#[test]
fn a_quiet_enclave_is_not_taken_for_a_lost_one() {
    let lab = Lab::on_sqlite();
    let _broker = lab.serve();
    let mut blue = lab.player("blue", 2000);
    for _ in 0..6 {
        renew(&mut blue);
        std::thread::sleep(Duration::from_millis(500));
    }
    let verified = lab.run("audit verify --json").succeeded().json();
    assert_eq!(verified["unfinished"], serde_json::json!([]));
}
