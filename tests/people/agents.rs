//! Agents that work for a person, with that person's own secrets.

use serde_json::{Value, json};
use strongroom_test_support::{wait_for, wait_until};

use crate::hosted::{Lab, MOCK, User, World, agent, said, staff, tool};
use crate::lab::value_of;

fn lab(keys: &str) -> Lab {
    let manifest = [
        format!(
            "[secrets.calendar]\nper_caller = true\n[upstreams.calendar]\nurl = 'https://calendar.test'\n{MOCK}\n\
             auth = {{ type = 'bearer', secret = 'calendar' }}\nallow = ['POST /**']\n"
        ),
        tool("book", "curl -sS -d '' https://calendar.test/whose", "uses = ['calendar']"),
        agent("helper", keys),
        staff("agents = ['helper']"),
    ];
    let world = World::new();
    let project = world.project(&manifest.join("\n"));
    let state = project.path("state");
    Lab::of(project.env("XDG_STATE_HOME", state), world)
}

fn give(user: &User, who: &str) {
    assert_eq!(user.send("PUT /secrets/calendar", value_of(who)).status, 204);
}

#[test]
fn a_call_that_an_agent_makes_for_a_person_who_lacks_the_tool_is_in_the_log_under_that_person() {
    let lab = lab("tools = ['book']");
    let (ada, name) = (lab.user("auth0|ada"), "staff/auth0%7Cada");
    assert_eq!(ada.send("POST /tools/book", "{}").json()["failure"]["check"], "tool");
    give(&ada, "ada");
    assert!(said(&ada.step("helper", json!(["tool", "book", {}]))).contains("ada"));
    let entries = wait_for("both receipts", || {
        let log = lab.project.run(&["audit", "export"]).ok();
        let entries = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        entries.iter().any(|entry| entry["receipt"]["tool"] == "helper").then_some(entries)
    });
    let is_hers = |entry: &Value| entry["caller"] == name && entry["tool"] == "book";
    assert!(entries.iter().any(|entry| entry["kind"] == "write" && is_hers(entry)));
    assert!(entries.iter().any(|entry| is_hers(&entry["receipt"]) && entry["receipt"]["failure"].is_null()));
    lab.project.run(&["audit", "verify"]).ok();

    lab.project.run(&["revoke", "tool", "helper"]).ok();
    wait_until("the revocation", || ada.ask("helper", json!([])).status == 403);
}

#[test]
fn an_agent_that_is_given_a_persons_value_has_no_other_and_ends_when_that_changes() {
    let lab = lab("env.OWN.reveal = 'calendar'\nwarm = 2");
    let [ada, bob] = ["ada", "bob"].map(|who| lab.user(who));
    let has = |user: &User, who| {
        let found = user.step("helper", json!(["search", String::from_iter(value_of(who).chars().rev())]));
        found != json!([])
    };
    ada.ask("helper", json!([])).refused(403, "caller_secret");
    give(&ada, "ada");
    give(&bob, "bob");
    assert_eq!([has(&ada, "ada"), has(&ada, "bob"), has(&bob, "bob"), has(&bob, "ada")], [true, false, true, false]);
    let bobs = bob.step("helper", json!(["sandbox"]));
    give(&ada, "later");
    assert_eq!([has(&ada, "later"), has(&ada, "ada")], [true, false]);
    assert_eq!(ada.send("DELETE /secrets/calendar", "").status, 204);
    ada.ask("helper", json!([])).refused(403, "caller_secret");
    assert_eq!(bob.step("helper", json!(["sandbox"])), bobs);
}
