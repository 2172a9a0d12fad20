//! A `session` server's sandbox serves several calls, and outlives each of them.

use std::sync::Arc;

use futures_util::stream;
use serde_json::json;
use strongroom_test_support::api::{Api, streamed};
use strongroom_test_support::processes::marked;
use strongroom_test_support::{Project, wait_until};
use tokio::sync::Semaphore;

use crate::fixture::{agent, marker, server, state};

fn project(api: &Api, marker: &str) -> Project {
    let project = server(&format!(
        "lifetime = 'session'\nwarm = 0\nargs = ['{marker}']\nuses = ['api']\n\
         [secrets.token]\nfrom = 'file:token'\n\
         [upstreams.api]\nurl = 'https://api.test'\nca = 'ca.pem'\ndial = '{}'\nallow = ['* /**']\nask = ['GET /pay']\n\
         auth = {{ type = 'bearer', secret = 'token' }}",
        api.address
    ));
    project.write("token", "canary-0123456789");
    project.write("ca.pem", &api.ca);
    project
}

#[test]
fn the_end_of_one_call_leaves_another_calls_request_alone() {
    let gate = Arc::new(Semaphore::new(0));
    let opened = gate.clone();
    let api = Api::with_routes(&["api.test"], move |request| {
        let (gate, is_held) = (opened.clone(), request.path() == "/held");
        streamed(stream::once(async move {
            if is_held {
                gate.acquire().await.unwrap().forget();
            }
            "paid".into()
        }))
    });
    let project = project(&api, &marker());
    let mut agent = agent(&project);
    // Whichever of the two the gateway took the request for, that one ends in one of the rounds.
    for (round, is_bystander_older) in [(1, true), (2, false)] {
        let linger = json!({ "seconds": 600 });
        let older = is_bystander_older.then(|| agent.begin_call("fixture__report", linger.clone()));
        let paying = agent.begin_call("fixture__fetch", json!({ "url": "https://api.test/held", "wait": 0.5 }));
        let bystander = older.unwrap_or_else(|| agent.begin_call("fixture__report", linger));
        wait_until("the request", || api.seen("/held").len() == round);
        agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": bystander } }));
        wait_until("the other call's end", || state(&mut agent)["cancelled"] == round);
        gate.add_permits(1);
        assert_eq!(agent.answer(paying)["result"]["content"][0]["text"], "paid");
    }
}

#[test]
fn revoking_its_secret_its_tool_or_its_caller_ends_an_idle_session_server() {
    let api = Api::start(&["api.test"]);
    for subject in [["secret", "token"], ["tool", "fixture"], ["caller", "local"]] {
        let marker = marker();
        let project = project(&api, &marker);
        let _up = project.up("process");
        let mut agent = agent(&project);
        assert_eq!(agent.text("fixture__fetch", json!({ "url": "https://api.test/" })), "ok");
        assert_eq!(marked(&marker).len(), 1);
        project.run(&["revoke", subject[0], subject[1]]).succeeded();
        wait_until("the server's end", || marked(&marker).is_empty());
    }
}

#[test]
fn a_cancelled_calls_request_cannot_be_approved_on_another_calls_account() {
    let api = Api::start(&["api.test"]);
    let project = project(&api, &marker());
    let _up = project.up("process");
    let mut agent = agent(&project);
    let waiting = || project.run_json("status").json()["deployments"][0]["approvals"].as_array().unwrap().len();
    agent.begin_call("fixture__report", json!({ "seconds": 600 }));
    agent.wait_for(|message| message["method"] == "notifications/progress");
    let paying = agent.begin_call("fixture__fetch", json!({ "url": "https://api.test/pay" }));
    wait_until("the request", || waiting() == 1);
    agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": paying } }));
    wait_until("its withdrawal", || waiting() == 0);
    assert!(api.seen("/pay").is_empty());
}

#[test]
fn the_log_names_a_cancelled_call_that_a_write_may_be_for() {
    let api = Api::start(&["api.test"]);
    let project = project(&api, &marker());
    let _up = project.up("process");
    let mut agent = agent(&project);
    let cancelled = agent.begin_call("fixture__report", json!({ "seconds": 600 }));
    agent.wait_for(|message| message["method"] == "notifications/progress");
    agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": cancelled } }));
    wait_until("the server is told", || state(&mut agent)["cancelled"] == 1);
    agent.text("fixture__fetch", json!({ "url": "https://api.test/order", "body": "x" }));
    let log = project.run(&["audit", "export"]).ok();
    let mut entries = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert_eq!(entries.find(|entry| entry["kind"] == "write").unwrap()["shared_with"], json!([1]));
}
