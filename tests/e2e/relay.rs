//! What the host can see and do at its relay.

use strongroom_test_support::{Mischief, Ran, Tap, contains, wait_for};

use crate::hosted::{Hosted, TOKEN};

#[test]
fn the_host_relays_neither_the_secret_nor_a_call_in_the_clear() {
    let hosted = Hosted::start();
    assert_eq!(hosted.call_as("agent.key", r#"{"private": "for the tool alone"}"#).output(), "ok");
    assert_eq!(hosted.api.seen("/")[0].header("authorization"), format!("Bearer {TOKEN}"));
    for tap in [&hosted.to_upstream, &hosted.to_broker, &hosted.from_caller] {
        let bytes = tap.seen();
        assert!(bytes.len() > 1000 && !contains(&bytes, TOKEN) && !contains(&bytes, "for the tool alone"));
    }
    assert!(!hosted.launcher.stderr().contains(TOKEN));
}

#[test]
fn a_key_that_is_no_callers_is_refused() {
    let hosted = Hosted::start();
    hosted.call_as("owner.key", "{}").failed(3, "caller");
    assert!(hosted.api.seen("").is_empty());
}

fn errs_and_recovers(link: fn(&Hosted) -> &Tap, outcomes: [(Mischief, &[&str]); 3]) {
    let hosted = Hosted::start();
    let call = || {
        let ran = hosted.call_as("agent.key", "{}");
        let output = ran.json()["output"].as_str().unwrap_or_default().to_owned();
        assert_eq!(output, if ran.code == Some(0) { "ok" } else { "" });
        ran
    };
    let has_succeeded = |ran: &Ran| ran.code == Some(0);
    for (mischief, checks) in outcomes {
        link(&hosted).set(mischief);
        let failed = wait_for("a call to fail", || Some(call()).filter(|ran| !has_succeeded(ran))).json();
        assert!(checks.contains(&failed["check"].as_str().unwrap()), "{mischief:?}: {}", failed["message"]);
        link(&hosted).set(Mischief::None);
        wait_for("service to return", || Some(call()).filter(has_succeeded));
    }
}

const ALL: [Mischief; 3] = [Mischief::Cut, Mischief::Stall, Mischief::Corrupt];

#[test]
fn a_spoilt_link_to_the_caller_is_an_error_until_it_mends() {
    errs_and_recovers(|hosted| &hosted.from_caller, ALL.map(|mischief| (mischief, &["connection"][..])));
}

#[test]
fn a_spoilt_link_to_the_broker_is_an_error_until_it_mends() {
    // Once the lease has ended, the enclave gives the reason why its latest try failed.
    let checks = &["lease", "token_expired", "broker"][..];
    errs_and_recovers(|hosted| &hosted.to_broker, ALL.map(|mischief| (mischief, checks)));
}

#[test]
fn a_spoilt_link_to_an_upstream_is_an_error_until_it_mends() {
    let outcomes = [(ALL[0], &["exit_status"][..]), (ALL[1], &["time"]), (ALL[2], &["exit_status"])];
    errs_and_recovers(|hosted| &hosted.to_upstream, outcomes);
}
