//! `startup` rules in a running enclave.

use std::sync::{Arc, Mutex, OnceLock};

use futures_util::{StreamExt, stream};
use serde_json::json;
use strongroom_test_support::api::{Api, streamed, usual};
use strongroom_test_support::{Project, mode, wait_until};

use crate::lab::{TOKEN, call, logged, python_server, receipt};

#[test]
fn a_write_at_start_has_the_credential_and_is_logged_first_for_no_caller() {
    let (running, logged_by_then) = (Arc::new(OnceLock::<Arc<Project>>::new()), Arc::new(Mutex::new(Vec::new())));
    let (stack, writes) = (running.clone(), logged_by_then.clone());
    let api = Api::with_routes(&["api.test"], move |request| {
        stack.get().inspect(|project| *writes.lock().unwrap() = logged(project, "write"));
        usual(request)
    });
    let project = Arc::new(python_server(&api, "startup = ['POST /echo']", "seen = fetch('/echo', b'x')", "warm = 0"));
    let _up = project.up(&mode());
    let _ = running.set(project.clone());

    let ran = call(&project, "py__run", "seen[::-1]");
    assert_eq!(api.seen("/echo").last().unwrap().header("authorization"), format!("Bearer {TOKEN}"));
    let [write] = &logged_by_then.lock().unwrap().clone()[..] else { panic!("expected one write") };
    let fields = json!(["call", "caller", "startup", "tool", "method", "path", "secret"].map(|key| &write[key]));
    assert_eq!(fields, json!([null, "", true, "py", "POST", "/echo", "token"]));
    assert_eq!((receipt(&ran.json()["receipt"]).1, &ran.json()["masked"]), (String::new(), &json!({ "token": 2 })));
    assert_eq!(ran.output().trim_end(), format!("{} reraeB", "*".repeat(TOKEN.len())));
    wait_until("the receipt", || logged(&project, "receipt").len() == 1);
    assert_eq!(project.run_json("audit verify").succeeded().json()["unfinished"], json!([]));
}

#[test]
fn startup_and_allow_each_apply_only_in_their_time_and_ask_is_never_skipped() {
    let api = Api::start(&["api.test"]);
    let rules = "allow = ['GET /later']\nstartup = ['GET /first/*']\nask = ['GET /first/pay']";
    let start = "probe = lambda: [status(path) for path in ['/first/a', '/later', '/first/pay']]\nat_start = probe()";
    let project = python_server(&api, rules, start, "warm = 0");
    let _up = project.up(&mode());
    let ran = call(&project, "py__run", "at_start, status('/first/a'), status('/later')");
    assert_eq!(ran.output().trim_end(), "([200, 403, 403], 403, 200)");
    assert!(api.seen("/pay").is_empty() && api.seen("/later").len() == 1);
    wait_until("the denials", || logged(&project, "denial").len() == 3);
    let denials = logged(&project, "denial");
    assert_eq!(
        json!(Vec::from_iter(denials.iter().map(|denial| [&denial["check"], &denial["subject"], &denial["call"]]))),
        json!([
            ["no_call", "GET https://api.test/later", null],
            ["approval_denied", "GET https://api.test/first/pay", null],
            ["allow", "GET https://api.test/first/a", 1]
        ])
    );
}

#[test]
fn a_starting_server_is_bound_by_its_own_limit_and_by_the_lease() {
    let api = Api::start(&["api.test"]);
    let flood = "import http.client\nlink = http.client.HTTPSConnection('api.test')\n\
                 def one():\n  link.request('GET', '/'); answer = link.getresponse(); answer.read()\n  \
                 return answer.getheader('x-strongroom-check')\n\
                 made, check = next((count, check) for count in range(2000) if (check := one()))";
    let project = python_server(&api, "startup = ['GET /']", flood, "warm = 0");
    assert_eq!(call(&project, "py__run", "made, check").output().trim_end(), "(1024, 'no_call')");

    // A renewal gives a new allowance, so what shows the charge is that there are renewals.
    project.extend("[broker]\nlease = '1h'\nlease_requests = 8");
    let _up = project.up(&mode());
    call(&project, "py__run", "made").succeeded();
    wait_until("a renewal", || logged(&project, "admission").len() > 1);
}

#[test]
fn revoking_its_secret_or_the_server_ends_a_request_at_start() {
    for subject in [["secret", "token"], ["tool", "py"]] {
        let (is_armed, held) = (Arc::new(OnceLock::new()), Arc::new(()));
        let (armed, token) = (is_armed.clone(), Arc::downgrade(&held));
        let api = Api::with_routes(&["api.test"], move |request| {
            let Some(open) = armed.get().and_then(|()| token.upgrade()) else { return usual(request) };
            streamed(stream::iter(["first\n".into()]).chain(stream::pending()).inspect(move |_| _ = &open))
        });
        let project = python_server(&api, "startup = ['GET /']", "fetch('/')", "warm = 1");
        project.run(&["lock"]).succeeded();
        is_armed.set(()).unwrap();
        let _up = project.up(&mode());
        wait_until("the request", || Arc::strong_count(&held) > 1);
        project.run(&["revoke", subject[0], subject[1]]).succeeded();
        wait_until("its end", || Arc::strong_count(&held) == 1);
    }
}

#[test]
fn a_request_that_is_under_way_when_the_server_has_listed_may_finish() {
    let api = Api::start(&["api.test"]);
    let start = "import urllib.request\nanswer = urllib.request.urlopen('https://api.test/drip')";
    let project = python_server(&api, "startup = ['GET /drip']", start, "warm = 0");
    assert_eq!(call(&project, "py__run", "answer.read()[:6]").output().trim_end(), "b'Bearer'");
}

#[test]
fn startup_takes_rules_for_http_and_true_for_a_database() {
    for (table, words) in [
        ("url = 'https://api.test'\nstartup = true", "list the requests"),
        ("url = 'https://api.test'\nstartup = ['get /']", "not a method"),
        ("url = 'postgres://a@db.test/b'\nstartup = ['GET /']", "write `startup = true`"),
    ] {
        let message = Project::new(&format!("[upstreams.x]\n{table}")).run_json("build").failed(2, "manifest");
        assert!(message.contains("startup") && message.contains(words), "{message}");
    }
}
