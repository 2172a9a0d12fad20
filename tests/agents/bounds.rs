//! What one request, and one agent, may use up.

use std::io::Write;

use serde_json::{Value, json};

use crate::lab::{Lab, agent, open, said, staff};

fn inner(step: &Value) -> Value {
    serde_json::from_str(step["body"].as_str().unwrap()).unwrap()
}

#[test]
fn calls_are_counted_at_every_depth_and_afresh_for_each_request() {
    let agents = [agent("a", "tools = ['echo']\nagents = ['b']\nmax_calls = 3"), agent("b", "tools = ['echo']")];
    let lab = Lab::start(&(agents.concat() + &staff("agents = ['a']")));
    let (user, echo) = (lab.user("ada"), json!(["tool", "echo", {}]));
    for _ in 0..2 {
        let answer = user.ask("a", json!([echo, ["agent", "b", [echo, echo]], echo]));
        let (steps, below) = (answer.json(), inner(&answer.json()[1]));
        assert_eq!([said(&steps[0]), said(&below[0])], ["{}", "{}"]);
        assert!([&below[1], &steps[2]].iter().all(|step| said(step).starts_with("error [agent_calls]")));

        let bundle = user.bundle(&answer.headers);
        let of_b = open(&bundle.children[1].children[0].signed, &bundle);
        assert_eq!((bundle.children.len(), of_b.activity.agent.as_deref()), (2, Some("b")));
    }
    user.get("/agents/b/head").refused(403, "tool");
}

#[test]
fn a_chain_of_agents_ends_at_max_depth() {
    let lab = Lab::start(&(agent("a", "agents = ['a']\nmax_depth = 2") + &staff("agents = ['a']")));
    let second = json!([["sandbox"], ["agent", "a", []]]);
    let first = lab.user("ada").ask("a", json!([["sandbox"], ["agent", "a", second]])).json();
    let second = inner(&first[1]);
    assert_ne!(first[0], second[0]);
    assert_eq!((&second[1]["status"], &inner(&second[1])["error"]["check"]), (&json!(403), &json!("agent_depth")));
}

#[test]
fn the_longest_idle_sandbox_makes_room_and_a_busy_one_does_not() {
    let lab = Lab::start(&(agent("a", "sandboxes = 2") + &staff("agents = ['a']")));
    let [ada, bob, cy] = ["ada", "bob", "cy"].map(|name| lab.user(name));
    let (of_ada, of_bob) = (ada.step("a", json!(["sandbox"])), bob.step("a", json!(["sandbox"])));
    let streams = [&cy, &bob].map(|user| user.request("GET /agents/a/stream").send().unwrap());
    ada.get("/agents/a/head").refused(503, "agent_capacity");
    assert_eq!(bob.step("a", json!(["sandbox"])), of_bob);
    cy.get("/agents/a/go");
    let [of_cy, _still_open] = streams;
    of_cy.text().unwrap();
    assert_ne!(ada.step("a", json!(["sandbox"])), of_ada);
}

#[test]
fn a_request_ends_at_its_time_and_output_limits() {
    let agents = [agent("slow", "limits.time = '1s'"), agent("loud", "limits.output = '100B'")];
    let lab = Lab::start(&(agents.concat() + &staff("agents = ['slow', 'loud']")));
    let user = lab.user("ada");
    let answer = user.ask("slow", json!([["sleep", 1000]]));
    answer.refused(502, "time");
    assert!(user.receipt(&answer.headers).activity.limits.contains("time"));

    // Its head may have left, or be lost with the connection.
    let long = json!([["remember", "x".repeat(200)]]).to_string();
    assert!(user.request("POST /agents/loud/do").body(long).send().and_then(|response| response.text()).is_err());
}

#[test]
fn each_person_has_the_quota_to_themselves() {
    let lab = Lab::start(&(agent("a", "") + &staff("agents = ['a']\nconcurrency = 1")));
    let (ada, bob) = (lab.user("ada"), lab.user("bob"));
    let _open = ada.request("GET /agents/a/stream").send().unwrap();
    ada.get("/agents/a/head").refused(429, "concurrency");
    // A whole response means that its place is free.
    (0..20).for_each(|_| drop(bob.get("/agents/a/head").json()));
}

#[test]
fn a_second_request_lends_no_calls_to_one_that_has_spent_its_own() {
    let lab = Lab::start(&(agent("a", "tools = ['echo']\nmax_calls = 1") + &staff("agents = ['a']")));
    let (user, echo) = (lab.user("ada"), json!(["tool", "echo", {}]));
    let open = user.request("GET /agents/a/stream").send().unwrap();
    assert_eq!(said(&user.step("a", echo.clone())), "{}");
    assert!(said(&user.step("a", echo.clone())).starts_with("error [agent_calls]"));
    user.get("/agents/a/go");
    let headers = open.headers().clone();
    open.text().unwrap();
    assert_eq!(user.bundle(&headers).children.len(), 1);
    assert_eq!(said(&user.step("a", echo)), "{}");
}

#[test]
fn stalled_uploads_keep_nobody_waiting() {
    let lab = Lab::start(&staff("tools = ['echo']"));
    let stall = |name| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let request = lab.user(name).request("POST /tools/echo").body(reqwest::blocking::Body::sized(reader, 16 << 20));
        std::thread::spawn(|| request.send().map(drop));
        // More than the pipe and the client hold, so the request has begun.
        writer.write_all(&[b' '; 1 << 20]).unwrap();
        writer
    };
    let mut stalled = ["ada", "ada", "bob", "bob", "dee", "dee"].map(stall);
    let answer = lab.user("cy").send("POST /tools/echo", json!({ "text": "x".repeat(200_000) }));
    assert!(answer.json()["failure"].is_null());
    stalled.iter_mut().for_each(|writer| writer.write_all(&[b' '; 1 << 20]).expect("it is still being read"));
}
