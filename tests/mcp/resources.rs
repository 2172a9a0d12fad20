//! Servers' resources: lists, templates, reads and subscriptions.

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{mode, wait_until};

use crate::library::{NEW, OLD, REVEALED, SECRET, agent, listed, project, restricted, table};

fn read(agent: &mut Agent, uri: &str) -> Value {
    agent.request("resources/read", json!({ "uri": uri }))
}

#[track_caller]
fn text(agent: &mut Agent, uri: &str) -> String {
    let answer = read(agent, uri);
    assert_eq!(answer["result"]["contents"][0]["uri"], uri, "{answer}");
    answer["result"]["contents"][0]["text"].as_str().unwrap().into()
}

fn touch(agent: &mut Agent, uri: &str) -> String {
    agent.text("a__touch", json!({ "uri": uri }))
}

fn updated(agent: &mut Agent) -> Value {
    agent.wait_for(|message| message["method"] == "notifications/resources/updated")["params"]["uri"].take()
}

#[test]
fn a_uri_stays_as_written_unless_two_servers_have_it() {
    let project = project(&(table("a", &[]) + &table("b", &["--modern"])));
    for revision in [OLD, NEW] {
        let mut agent = agent(&project, revision, json!({}));
        assert_eq!(text(&mut agent, "b://own"), "b has b://own", "it is found with no list before");
        let [of_a, of_b] = ["a", "b"].map(|server| format!("strongroom://resource/{server}/doc://"));
        let uris = listed(&mut agent, "resources/list", "resources", "uri");
        assert_eq!(uris, ["a://own", &format!("{of_a}shared"), "b://own", &format!("{of_b}shared")]);
        assert_eq!(text(&mut agent, &uris[3]), "b has doc://shared");
        assert_eq!(
            listed(&mut agent, "resources/templates/list", "resourceTemplates", "uriTemplate"),
            [
                "a://pages/{page}",
                &format!("{of_a}pages/{{page}}"),
                "b://pages/{page}",
                &format!("{of_b}pages/{{page}}")
            ]
        );
        assert_eq!(text(&mut agent, "a://pages/7"), "a has a://pages/7");

        let unclear = read(&mut agent, "doc://pages/7")["error"].take();
        assert!(unclear["code"] == -32602 && unclear["message"].as_str().unwrap().contains(&of_b), "{unclear}");
        agent.call("b__link", json!({ "uri": "doc://pages/7" }));
        assert_eq!(text(&mut agent, "doc://pages/7"), "b has doc://pages/7", "a link leads to its own server");
        agent.call("b__link", json!({ "uri": "a://own" }));
        assert_eq!(text(&mut agent, "a://own"), "a has a://own", "and takes no other's resource");

        let not_found = if revision == OLD { -32002 } else { -32602 };
        for uri in ["a://pages/missing", "nobody://has"] {
            assert_eq!(read(&mut agent, uri)["error"]["code"], not_found, "{uri}");
        }
    }
}

#[test]
fn a_read_is_scrubbed_has_a_receipt_and_can_be_revoked() {
    let project = project(&(table("a", &[]) + REVEALED));
    let _up = project.up(&mode());
    let mut agent = agent(&project, OLD, json!({}));
    let mut result = read(&mut agent, "a://own")["result"].take();
    assert_eq!(result["contents"][0]["text"], format!("a has a://own{}", "*".repeat(SECRET.len())));
    assert_eq!(result["_meta"]["strongroom/masked"], json!({ "token": 1 }));
    let root = strongroom_emulator::root_certificate().unwrap();
    let verify = |saved: &str| {
        project.write("saved.json", saved);
        project.run(&["verify", "receipt", "saved.json", "--emulated-root", root.to_str().unwrap()])
    };
    assert!(verify(&result.to_string()).ok().contains("the result is the call's"));
    result["contents"][0]["text"] = "other words".into();
    verify(&result.to_string()).reported(3, "receipt_output");

    let called = project.call("a__/resources/read", &json!({ "uri": "a://own" })).succeeded();
    assert!(verify(&called.stdout).ok().contains("the output in the file is the call's"));
    project.call("a__/resources/read", &json!({ "url": "a://own" })).failed(2, "input");

    project.run(&["revoke", "tool", "a"]).succeeded();
    wait_until("the refusal", || read(&mut agent, "a://own")["error"]["data"]["check"] == "revoked");
}

#[test]
fn a_caller_gets_only_the_resources_that_it_is_granted() {
    let project =
        project(&(table("a", &[]) + &table("b", &[]) + &table("c", &[]) + &table("d", &[]) + "expose = ['show']"));
    let mut agent = restricted(&project, &["a__*", "b__/resources/*", "c__show", "d__*"]);
    let mut uris = listed(&mut agent, "resources/list", "resources", "uri");
    uris.retain(|uri| uri.ends_with("own"));
    assert_eq!(uris, ["a://own", "b://own"], "though it may make only one call at a time");
    for uri in ["c://own", "d://own", "strongroom://resource/c/c://own"] {
        assert_eq!(read(&mut agent, uri)["error"]["code"], -32002, "{uri}");
    }
    let call = |server: &str| {
        let name = format!("{server}__/resources/read");
        project.run(&["call", &name, "--json", "--key", "agent.key", "--input", r#"{"uri": "a://own"}"#])
    };
    call("b").succeeded();
    call("c").failed(3, "tool");
}

#[test]
fn updates_reach_a_subscriber_in_any_mix_of_revisions_and_lifetimes() {
    for (flags, lifetime) in [(&[][..], "session"), (&["--modern"], "session"), (&[], "call"), (&["--modern"], "call")]
    {
        let project = project(&format!("{}lifetime = '{lifetime}'", table("a", flags)));
        let _up = project.up(&mode());
        let mut old = agent(&project, OLD, json!({}));
        assert_eq!(old.request("resources/subscribe", json!({ "uri": "a://own" }))["result"], json!({}));
        touch(&mut old, "a://own");
        assert_eq!(updated(&mut old), "a://own");

        let mut new = agent(&project, NEW, json!({}));
        assert_eq!(touch(&mut new, "a://own"), "[]", "another connection has its own subscriptions");
        let stream =
            new.begin("subscriptions/listen", json!({ "notifications": { "resourceSubscriptions": ["a://own"] } }));
        wait_until("the subscription", || touch(&mut new, "a://own") != "[]");
        assert_eq!(updated(&mut new), "a://own");

        old.request("resources/unsubscribe", json!({ "uri": "a://own" }));
        new.send(json!({ "method": "notifications/cancelled", "params": { "requestId": stream } }));
        wait_until("their ends", || touch(&mut old, "") == "[]" && touch(&mut new, "") == "[]");
    }
}

#[test]
fn a_subscription_that_the_server_refuses_is_not_kept_and_others_outlive_the_enclave() {
    let project = project(&(table("a", &[]) + "lifetime = 'session'"));
    let up = project.up(&mode());
    let mut agent = agent(&project, OLD, json!({}));
    assert_eq!(agent.request("resources/subscribe", json!({ "uri": "a://missing" }))["error"]["code"], -32002);
    agent.request("resources/subscribe", json!({ "uri": "a://own" }));
    up.end(rustix::process::Signal::TERM);
    let _up = project.up(&mode());
    let touched = json!({ "uri": "a://own" });
    wait_until("its renewal", || agent.call("a__touch", touched.clone())["content"][0]["text"] == r#"["a://own"]"#);
    assert_eq!(updated(&mut agent), "a://own");
}

#[test]
fn news_between_calls_is_passed_on_unless_it_holds_a_secret() {
    let project = project(&(table("a", &[]) + "lifetime = 'session'\n" + REVEALED));
    let mut agent = agent(&project, OLD, json!({}));
    agent.text("a__later", json!({}));
    agent.wait_for(|message| message["method"] == "notifications/resources/list_changed");
    assert_eq!(Vec::from_iter(agent.others.iter().map(|message| &message["params"]["data"])), ["between calls"]);
}
