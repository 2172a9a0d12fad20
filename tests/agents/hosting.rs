//! An agent's sandbox, its requests and its receipts.

use std::io::Read;
use std::thread;

use serde_json::json;
use strongroom_protocol::Digest;
use strongroom_protocol::receipt::salted_digest;
use strongroom_test_support::wait_until;

use crate::lab::{Lab, MODEL_KEY, agent, model, open, said, staff, tool};

fn lab(keys: &str) -> Lab {
    Lab::start(&[model(), agent("a", keys), staff("agents = ['a']")].concat())
}

#[test]
fn a_request_reaches_the_model_and_the_tools_and_its_receipt_covers_both() {
    let lab = lab("uses = ['model']\ntools = ['echo']");
    let user = lab.user("ada");
    let steps = json!([["fetch", "POST", "https://model.test/v1/chat", "hi"], ["tool", "echo", { "n": 1 }]]);
    let answer = user.send("POST /agents/a/do?x=1", &steps);
    assert_eq!((&answer.json()[0]["body"], said(&answer.json()[1])), (&json!("ok"), r#"{"n": 1}"#.into()));
    assert_eq!(lab.world.api.seen("/v1/chat")[0].header("authorization"), format!("Bearer {MODEL_KEY}"));

    let bundle = user.bundle(&answer.headers);
    let (root, child) = (open(&bundle.signed, &bundle), open(&bundle.children[0].signed, &bundle));
    assert_eq!((&*root.caller, &*root.tool, root.activity.status, root.failure), ("staff/ada", "a", Some(200), None));
    assert_eq!(root.input, salted_digest(&bundle.salt, format!("POST /do?x=1\n{steps}").as_bytes()));
    assert_eq!(root.output, salted_digest(&bundle.salt, answer.text.as_bytes()));
    assert_eq!(root.activity.requests[0].path, "/v1/chat");
    assert_eq!(root.activity.children[0].digest, Digest::of(&bundle.children[0].signed));
    assert_eq!((&*child.caller, &*child.tool, child.activity.agent.as_deref()), ("staff/ada", "echo", Some("a")));
    assert_eq!(child.input, salted_digest(&bundle.children[0].salt, br#"{"n": 1}"#));

    lab.project.write("receipt.json", json!(bundle).to_string());
    let root = strongroom_emulator::root_certificate().unwrap();
    lab.project.run(&["verify", "receipt", "receipt.json", "--emulated-root", root.to_str().unwrap()]).ok();
    lab.user("bob").get(answer.headers["strongroom-receipt"].to_str().unwrap()).refused(404, "no_receipt");
}

#[test]
fn an_agent_lists_its_tools_at_its_start_and_has_no_others() {
    let more = tool("other", "echo other", "");
    let lab = Lab::start(&[agent("a", "tools = ['echo']"), more, staff("agents = ['a']\ntools = ['other']")].concat());
    let user = lab.user("ada");
    assert_eq!(user.step("a", json!(["listed_at_start"])), json!(["echo"]));
    assert!(said(&user.step("a", json!(["called_at_start"]))).starts_with("error [no_call]"));
    let refusal = user.step("a", json!(["tool", "other", {}]));
    assert!(refusal["error"]["message"].as_str().unwrap().starts_with("agent `a` has no tool `other`"), "{refusal}");
    // Nor does its caller gain the agent's.
    assert_eq!(user.send("POST /tools/echo", "{}").json()["failure"]["check"], "tool");
    assert_eq!(user.send("POST /tools/a", "{}").json()["failure"]["check"], "tool");
    user.get("/agents/other/").refused(400, "tool");
    user.get("/agents/none/").refused(403, "tool");
}

#[test]
fn the_agent_is_told_its_caller_and_not_their_token_and_cannot_speak_for_the_enclave() {
    let lab = lab("");
    let user = lab.user("ada l/é").with("strongroom-caller", "staff/bob").with("x-own", "kept");
    let answer = user.get("/agents/a/head?q=%20");
    let seen = answer.json();
    assert_eq!([&seen["path"], &seen["headers"]["x-own"]], ["/head?q=%20", "kept"]);
    assert_eq!(seen["headers"]["strongroom-caller"], "staff/ada%20l%2F%C3%A9");
    assert!(seen["headers"].get("authorization").is_none() && !answer.headers.contains_key("strongroom-check"));
    assert_eq!(Vec::from_iter(answer.headers.get_all("strongroom-labels")), [""]);
    assert_eq!(user.get("/agents/a/moved").headers["location"], "/agents/a/head?moved");
}

#[test]
fn an_event_arrives_while_the_agent_is_still_working_and_a_broken_stream_shows() {
    let lab = lab("");
    let user = lab.user("ada");
    for (path, failure) in [("stream", None), ("stream?break", Some("exit_status"))] {
        let mut response = user.request(&format!("GET /agents/a/{path}")).send().unwrap();
        let mut first = [0; 11];
        response.read_exact(&mut first).unwrap();
        assert_eq!(&first, b"data: one\n\n");
        let _ = user.request("GET /agents/a/go").send();
        let mut rest = String::new();
        assert_eq!(response.read_to_string(&mut rest).is_ok(), failure.is_none());
        let bundle = user.bundle(response.headers());
        let receipt = open(&bundle.signed, &bundle);
        assert_eq!(receipt.output, salted_digest(&bundle.salt, format!("data: one\n\n{rest}").as_bytes()));
        assert_eq!(receipt.failure.as_deref(), failure);
    }
}

#[test]
fn a_caller_that_leaves_a_stream_ends_its_request() {
    let lab = lab("");
    let user = lab.user("ada");
    let headers = user.request("GET /agents/a/stream").send().unwrap().headers().clone();
    assert_eq!(user.receipt(&headers).failure.as_deref(), Some("cancelled"));
}

#[test]
fn a_websocket_carries_messages_both_ways() {
    let lab = lab("");
    let token = lab.world.token(&crate::lab::claims("ada"));
    lab.project.write("client.py", include_str!("fixtures/socket_client.py"));
    let line = format!("client.py {} {token}", lab.address.port());
    let printed = strongroom_test_support::Ran::of(&mut lab.project.program("python3", &line)).json();
    assert_eq!(printed["echoes"], json!(["one", "two"]));
    let bundle = lab.user("ada").get(printed["receipt"].as_str().unwrap()).json();
    let bundle = serde_json::from_value::<strongroom_client::Bundle>(bundle).unwrap();
    let receipt = open(&bundle.signed, &bundle);
    assert_eq!((receipt.activity.status, receipt.failure), (Some(101), None));
    assert_eq!(receipt.output, salted_digest(&bundle.salt, b"\x81\x03one\x81\x03two"));
}

#[test]
fn a_caller_keeps_one_sandbox_until_it_ends_and_a_request_gets_its_own() {
    let agents = [agent("a", ""), agent("fresh", "lifetime = 'request'"), staff("agents = ['a', 'fresh']")];
    let lab = Lab::start(&agents.concat());
    let (ada, bob, sandbox) = (lab.user("ada"), lab.user("bob"), json!(["sandbox"]));
    let together = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| ada.step("a", json!(["sandbox"])))).map(|it| it.join().unwrap())
    });
    let first = together[0].clone();
    assert!(together.iter().all(|other| *other == first));
    assert_ne!(bob.step("a", sandbox.clone()), first);
    assert_ne!(ada.step("fresh", sandbox.clone()), ada.step("fresh", sandbox.clone()));

    assert_eq!(ada.send("DELETE /sandboxes/a", "").status, 204);
    let second = ada.step("a", sandbox.clone());
    assert_ne!(second, first);
    let message = ada.ask("a", json!([["print", "last words"], ["exit", 3]])).refused(502, "exit_status");
    assert!(message.ends_with("last words"), "{message}");
    assert_ne!(ada.step("a", sandbox), second);
    assert!(!lab.up.stderr().contains("last words"));
}

#[test]
fn an_idle_or_sick_sandbox_is_replaced() {
    let agents =
        [agent("idle", "idle = '1s'"), agent("sick", "health = '/health'"), staff("agents = ['idle', 'sick']")];
    let lab = Lab::start(&agents.concat());
    let user = lab.user("ada");
    let (idle, sick) =
        (user.step("idle", json!(["sandbox"])), user.ask("sick", json!([["sandbox"], ["sicken"]])).json());
    for (name, before) in [("idle", &idle), ("sick", &sick[0])] {
        wait_until("another sandbox", || {
            thread::sleep(std::time::Duration::from_secs(2));
            user.step(name, json!(["sandbox"])) != *before
        });
    }
}

#[test]
fn an_agent_that_cannot_start_says_why() {
    let lab = Lab::start(&(agent("a", "").replace("agent.py", "missing.py") + &staff("agents = ['a']")));
    let message = lab.user("ada").get("/agents/a/").refused(502, "exit_status");
    assert!(message.contains("missing.py"), "{message}");
}

#[test]
fn a_revealed_secret_is_masked_in_responses() {
    let lab = lab("env.REVEALED = { reveal = 'model' }");
    let user = lab.user("ada");
    let answer = user.ask("a", json!([["env", "REVEALED"]]));
    assert_eq!(answer.json()[0], "*".repeat(MODEL_KEY.len()));
    assert_eq!(user.receipt(&answer.headers).activity.masked["model"], 1);
    user.get("/agents/a/zipped").refused(502, "agent");
}

#[test]
fn revoking_an_agent_ends_its_stream_and_its_sandbox() {
    let lab = lab("");
    let user = lab.user("ada");
    let before = user.step("a", json!(["sandbox"]));
    let mut stream = user.request("GET /agents/a/stream").send().unwrap();
    lab.project.run_json("revoke tool a").succeeded();
    assert!(stream.read_to_end(&mut Vec::new()).is_err());
    assert_eq!(user.receipt(stream.headers()).failure.as_deref(), Some("revoked"));
    user.get("/agents/a/head").refused(403, "revoked");
    lab.project.run_json("revoke tool a --undo").succeeded();
    wait_until("a lease without it", || user.get("/agents/a/head").status == 200);
    assert_ne!(user.step("a", json!(["sandbox"])), before);
}
