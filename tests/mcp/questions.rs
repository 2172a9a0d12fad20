//! What servers ask of the agent's side: elicitation, sampling and roots.

use serde_json::{Value, json};
use strongroom_test_support::agent::{Agent, is_question};
use strongroom_test_support::{mode, wait_until};

use crate::library::{NEW, OLD, REVEALED, SECRET, agent, project, said, table};

const ELICIT: &str = "elicitation/create";
const SAMPLE: &str = "sampling/createMessage";

fn capable() -> Value {
    json!({ "elicitation": {}, "sampling": {}, "roots": { "listChanged": true } })
}

fn form(message: &str) -> Value {
    json!({ "message": message, "requestedSchema": { "type": "object", "properties": { "name": { "type": "string" } } } })
}

fn sample() -> Value {
    json!({ "messages": [], "maxTokens": 9, "includeContext": "allServers" })
}

fn accepted() -> Value {
    json!({ "action": "accept", "content": { "name": "Ada" } })
}

fn asking(server: &str, method: &str, params: Value) -> Value {
    json!({ "name": format!("{server}__ask"), "arguments": { "method": method, "params": params } })
}

/// The response to a call that must ask the agent nothing.
fn unasked(agent: &mut Agent, call: Value) -> Value {
    agent.converse("tools/call", call, |question| panic!("{question}"))
}

fn refusal(agent: &mut Agent, call: Value) -> String {
    said(&unasked(agent, call))["error"]["message"].as_str().unwrap().into()
}

#[test]
fn questions_pass_between_any_two_revisions_scrubbed_and_under_their_servers_name() {
    let granted = "sampling = true\nlifetime = 'session'\nenv.REVEALED = { reveal = 'token' }\n";
    let project =
        project(&(table("old", &[]) + granted + &table("new", &["--modern"]) + "sampling = true\n" + REVEALED));
    let _up = project.up(&mode());
    for (revision, server) in [(OLD, "old"), (OLD, "new"), (NEW, "old"), (NEW, "new")] {
        let mut agent = agent(&project, revision, capable());
        let response = agent.converse("tools/call", asking(server, ELICIT, form("Is it SECRET?")), |question| {
            assert_eq!(question["params"]["message"], format!("[{server}] Is it {}?", "*".repeat(SECRET.len())));
            assert_eq!(question["params"]["requestedSchema"], form("")["requestedSchema"]);
            accepted()
        });
        assert_eq!(said(&response), json!({ "result": accepted(), "runs": 1 }), "{revision} {server}");
        assert_eq!(response["result"]["_meta"]["strongroom/masked"], json!({ "token": 1 }));

        let completion =
            json!({ "role": "assistant", "model": "m", "content": { "type": "text", "text": "two\nlines" } });
        let response = agent.converse("tools/call", asking(server, SAMPLE, sample()), |question| {
            let params = &question["params"];
            assert_eq!([&params["includeContext"], &params["_meta"]["strongroom/server"]], ["none", server]);
            completion.clone()
        });
        assert_eq!(said(&response)["result"], completion);

        let roots = json!({ "roots": [{ "uri": "file:///work" }] });
        let response = agent.converse("tools/call", asking(server, "roots/list", json!({})), |_| roots.clone());
        assert_eq!(said(&response)["result"], roots);
        let read = json!({ "uri": format!("{server}://pages/guarded") });
        let response = agent.converse("resources/read", read, |question| match question["method"] == ELICIT {
            true => json!({ "action": "decline" }),
            false => roots.clone(),
        });
        assert_eq!(response["result"]["contents"][0]["text"], "decline", "{response}");
    }
}

#[test]
fn what_is_not_granted_not_supported_or_too_much_is_refused() {
    let project = project(&(table("old", &[]) + &table("new", &["--modern"])));
    let _up = project.up(&mode());
    let mut able = agent(&project, OLD, capable());
    assert!(refusal(&mut able, asking("old", SAMPLE, sample())).contains("`sampling = true`"));
    assert!(
        able.error("new__ask", asking("", SAMPLE, sample())["arguments"].take(), "question")
            .contains("`sampling = true`")
    );
    let by_url = json!({ "mode": "url", "message": "Go", "url": "https://a.test", "elicitationId": "1" });
    assert!(refusal(&mut able, asking("old", ELICIT, by_url.clone())).contains("elicitation by URL"));
    assert!(refusal(&mut able, asking("old", ELICIT, json!({ "message": "", "padding": 1 << 20 }))).contains("limit"));
    let (mut pestering, mut asked) = (asking("old", ELICIT, form("Again?")), 0);
    pestering["arguments"]["times"] = 65.into();
    let response = able.converse("tools/call", pestering, |_| {
        asked += 1;
        accepted()
    });
    assert_eq!((asked, &said(&response)["error"]["message"]), (64, &json!("a call may ask 64 questions")));

    for revision in [OLD, NEW] {
        let mut unable = agent(&project, revision, json!({}));
        assert!(refusal(&mut unable, asking("old", ELICIT, form(""))).contains("does not support elicitation"));
        unable.error("new__ask", asking("", ELICIT, form(""))["arguments"].take(), "question");
        assert_eq!(
            said(&unasked(&mut unable, asking("new", "roots/list", json!({}))))["result"],
            json!({ "roots": [] })
        );
        let mut browsing = agent(&project, revision, json!({ "elicitation": { "url": {} } }));
        let response = browsing.converse("tools/call", asking("old", ELICIT, by_url.clone()), |question| {
            assert_eq!(question["params"]["url"], "https://a.test");
            json!({ "action": "accept" })
        });
        assert_eq!(said(&response)["result"]["action"], "accept");
    }
    let input = &asking("", ELICIT, form(""))["arguments"];
    assert!(project.call("old__ask", input).succeeded().stderr.contains("this caller takes no questions"));
    assert!(project.call("new__ask", input).failed(1, "question").contains("this caller takes no questions"));
}

#[test]
fn a_question_goes_only_to_its_caller_and_outlives_the_call_that_carried_it() {
    let project = project(&(table("a", &[]) + "lifetime = 'session'"));
    let _up = project.up(&mode());
    let (mut asked, mut other) = (agent(&project, OLD, capable()), agent(&project, OLD, capable()));
    let first = asked.begin("tools/call", asking("a", ELICIT, form("first")));
    let first_question = asked.wait_for(is_question);
    other.text("a__show", json!({}));
    assert_eq!(other.others, [] as [Value; 0]);

    let second = asked.begin("tools/call", asking("a", ELICIT, form("second")));
    let second_question = asked.wait_for(is_question);
    // The server still wants both answers, and only the second call is left to carry them.
    asked.send(json!({ "method": "notifications/cancelled", "params": { "requestId": first } }));
    let is_withdrawn = |question: &Value, message: &Value| message["params"]["requestId"] == question["id"];
    asked.wait_for(|message| is_withdrawn(&first_question, message));
    assert_eq!(asked.wait_for(is_question)["params"]["message"], "[a] first");

    asked.text("a__withdraw", json!({}));
    asked.wait_for(|message| is_withdrawn(&second_question, message));
    assert_eq!(said(&asked.answer(second))["error"], "withdrawn");
}

#[test]
fn a_call_is_resumed_only_by_its_own_request_and_only_once() {
    let project = project(&(table("a", &[]) + "lifetime = 'session'"));
    let mut agent = agent(&project, NEW, capable());
    let mut call = asking("a", ELICIT, form("Sure?"));
    let asked = agent.request("tools/call", call.clone())["result"].take();
    call["requestState"] = asked["requestState"].clone();
    let again = agent.request("tools/call", call.clone())["result"].take();
    assert_eq!(again["inputRequests"], asked["inputRequests"], "what is not answered is asked again");
    call["requestState"] = again["requestState"].clone();
    call["inputResponses"] = again["inputRequests"].as_object().unwrap().keys().map(|key| (key, accepted())).collect();
    let mut other = call.clone();
    other["arguments"]["times"] = 1.into();
    assert_eq!(agent.request("tools/call", other)["error"]["code"], -32602);
    assert_eq!(said(&agent.request("tools/call", call.clone()))["runs"], 1);
    assert_eq!(agent.request("tools/call", call)["error"]["code"], -32602);
}

#[test]
fn the_clock_stands_still_while_a_person_thinks() {
    let limit = if mode() == "vm" { "limits.time = '60s'\n" } else { "limits.time = '8s'\n" };
    let sleeper = format!("[tools.sleep]\ncommand = ['sleep', '600']\n{}\n{limit}", crate::library::root());
    let project = project(&(sleeper + &table("a", &[]).replace("warm = 0", "warm = 1") + limit));
    let _up = project.up(&mode());
    let status = || project.run_json("status").json()["deployments"][0]["enclaves"][0]["tools"]["a"].take();
    wait_until("a waiting server", || status() == "ready");
    let mut agent = agent(&project, OLD, capable());
    let call = agent.begin("tools/call", asking("a", ELICIT, form("Take your time")));
    let question = agent.wait_for(is_question);
    agent.error("sleep", json!({}), "time");
    agent.send(json!({ "id": question["id"], "result": accepted() }));
    assert_eq!(said(&agent.answer(call))["result"], accepted());
}

#[test]
fn a_server_that_asked_at_its_start_learns_the_clients_roots_and_their_changes() {
    let project = project(&(table("a", &["--roots"]) + "lifetime = 'session'"));
    let mut agent = agent(&project, OLD, capable());
    let show = json!({ "name": "a__show", "arguments": {} });
    for uri in ["file:///first", "file:///second"] {
        let roots = json!([{ "uri": uri }]);
        wait_until("the roots", || {
            said(&agent.converse("tools/call", show.clone(), |_| json!({ "roots": roots })))["roots"] == roots
        });
        assert_eq!(said(&unasked(&mut agent, show.clone()))["roots"], roots, "the client is asked once");
        agent.send(json!({ "method": "notifications/roots/list_changed" }));
    }
}
