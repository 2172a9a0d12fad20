//! Callers that an issuer vouches for.

use std::thread;

use serde_json::{Value, json};
use strongroom_protocol::SigningKey;
use strongroom_protocol::token::Jwk;
use strongroom_test_support::{Ran, mode, wait_until};

use crate::lab::{Lab, MOCK, User, World, agent, claims, jwt, now, said, staff, tool};

#[test]
fn a_token_with_one_thing_wrong_is_refused() {
    let lab = Lab::start(&staff("tools = ['echo']"));
    let asked = |token: &str| User::new(lab.address, token).get("/caller");
    let with = |name: &str, value: Value| {
        let mut claims = claims("ada");
        claims[name] = value;
        asked(&lab.world.token(&claims))
    };
    assert_eq!(with("aud", json!(["other", "strongroom"])).json()["name"], "staff/ada");
    assert_eq!(with("groups", json!("eng")).status, 200);
    with("groups", json!(["sales"])).refused(403, "claims");
    with("groups", Value::Null).refused(403, "claims");
    with("exp", json!(now() - 5)).refused(401, "bearer_expired");
    with("nbf", json!(now() + 600)).refused(401, "bearer_expired");
    for (name, value, words) in [
        ("iss", json!("https://login.test/"), "no issuer"),
        ("aud", json!("other"), "audience"),
        ("exp", Value::Null, "no `exp`"),
        ("sub", json!(""), "no `sub`"),
        ("sub", json!("x".repeat(256)), "no `sub`"),
        ("events", json!({}), "event"),
    ] {
        assert!(with(name, value).refused(401, "bearer").contains(words), "{name}");
    }
    let signed = |key, header| asked(&jwt(key, &header, &claims("ada"))).refused(401, "bearer");
    let stranger = SigningKey::generate();
    assert!(signed(&stranger, json!({ "alg": "EdDSA" })).contains("not signed"));
    assert!(signed(&lab.world.issuer, json!({ "alg": "none" })).contains("not signed"));
    assert!(signed(&lab.world.issuer, json!({ "alg": "EdDSA", "kid": "other" })).contains("not signed"));
    assert!(signed(&lab.world.issuer, json!({ "alg": "EdDSA", "crit": ["x"] })).contains("not a signed JWT"));
}

#[test]
fn every_usual_algorithm_is_checked_and_a_new_key_is_found() {
    let lab = Lab::start(&staff("tools = ['echo']"));
    lab.user("ada").get("/caller").json();
    lab.project.write("sign.py", include_str!("fixtures/sign.py"));
    let made = Ran::of(lab.project.program("/usr/bin/python3", "sign.py").arg(claims("ada").to_string())).json();
    lab.world.keys.lock().unwrap().extend(made["keys"].as_array().unwrap().clone());
    for token in made["tokens"].as_array().unwrap().iter().map(|token| token.as_str().unwrap()) {
        wait_until("the new keys", || User::new(lab.address, token).get("/caller").status == 200);
        let other = lab.world.token(&claims("bob"));
        let mut parts = Vec::from_iter(token.split('.'));
        parts[1] = other.split('.').nth(1).unwrap();
        User::new(lab.address, &parts.join(".")).get("/caller").refused(401, "bearer");
    }
}

#[test]
fn an_issuer_that_the_host_impersonates_vouches_for_nobody() {
    let (world, impostor) = (World::new(), World::new());
    impostor.keys.lock().unwrap().push(json!(Jwk::from(world.issuer.public())));
    let manifest = staff("tools = ['echo']").replace("$MOCK", &impostor.api.address.to_string());
    let lab = Lab::of(world.project(&manifest), world);
    assert!(lab.user("ada").get("/caller").refused(503, "issuer").contains("TLS"));
}

fn personal() -> String {
    let calendar = format!(
        "[secrets.calendar]\nper_caller = true\n[upstreams.calendar]\nurl = 'https://calendar.test'\n{MOCK}\n\
         auth = {{ type = 'bearer', secret = 'calendar' }}\nallow = ['GET /**']\n[volumes.work]\nsize = '1MiB'\n"
    );
    let whose = tool("whose", "curl -s https://calendar.test/whose", "uses = ['calendar']\nlimits.time = '5m'");
    [calendar, whose, agent("a", "tools = ['whose']\nmounts = { '/data' = 'work' }"), staff("agents = ['a']")].concat()
}

#[test]
fn many_people_at_once_see_only_their_own() {
    let (lab, count) = (Lab::start(&personal()), if mode() == "vm" { 8 } else { 200 });
    let users = Vec::from_iter((0..count).map(|number| (format!("u{number}"), lab.user(&format!("u{number}")))));
    let all = |work: &(dyn Fn(&str, &User) + Sync)| {
        thread::scope(|scope| users.iter().for_each(|(name, user)| drop(scope.spawn(move || work(name, user)))));
    };
    all(&|name, user| {
        assert_eq!(user.send("PUT /secrets/calendar", format!("calendar-token-of-{name}")).status, 204);
        let steps = user.ask("a", json!([["read", "/data/note"], ["write", "/data/note", name], ["remember", name]]));
        assert!(steps.json()[0].is_null());
    });
    all(&|name, user| {
        let answer = user.ask("a", json!([["remember", "again"], ["read", "/data/note"], ["tool", "whose", {}]]));
        let steps = answer.json();
        assert_eq!([&steps[0], &steps[1]], [&json!([name, "again"]), &json!(name)]);
        assert_eq!(said(&steps[2]), json!(name).to_string());
        assert_eq!(user.receipt(&answer.headers).caller, format!("staff/{name}"));
    });
}

#[test]
fn one_person_is_revoked_or_forgotten_alone() {
    let lab = Lab::start(&personal());
    let users = ["ada", "bob", "cy"].map(|name| lab.user(name));
    let earlier = users.each_ref().map(|user| {
        user.send("PUT /secrets/calendar", "calendar-token-of-someone");
        user.ask("a", json!([["write", "/data/note", "mine"], ["remember", "mine"]])).headers
    });
    let [ada, bob, cy] = &users;
    let open = [ada, bob].map(|user| user.request("GET /agents/a/stream").send().unwrap());
    lab.project.run_json("revoke caller staff/ada").succeeded();
    assert_eq!(bob.send("DELETE /caller", "").status, 204);
    assert!(open.into_iter().all(|stream| stream.text().is_err()));
    ada.get("/agents/a/head").refused(403, "revoked");
    assert_eq!(ada.send("DELETE /caller", "").status, 204);

    let look = json!([["read", "/data/note"], ["remember", "new"], ["tool", "whose", {}]]);
    let (of_bob, of_cy) = (bob.ask("a", look.clone()).json(), cy.ask("a", look).json());
    assert_eq!([&of_bob[0], &of_bob[1]], [&Value::Null, &json!(["new"])]);
    assert!(said(&of_bob[2]).starts_with("error [caller_secret]"), "{of_bob}");
    bob.get(earlier[1]["strongroom-receipt"].to_str().unwrap()).refused(404, "no_receipt");
    assert_eq!([&of_cy[0], &of_cy[1]], [&json!("mine"), &json!(["mine", "new"])]);
    assert_eq!(said(&of_cy[2]), r#""someone""#);
}

#[test]
fn forgetting_counts_toward_the_rate() {
    let lab = Lab::start(&staff("tools = ['echo']\nrate = 1"));
    let user = lab.user("ada");
    let refused = (0..100).map(|_| user.send("DELETE /caller", "")).find(|answer| answer.status != 204);
    refused.unwrap().refused(429, "rate");
}
