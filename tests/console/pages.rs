use rustix::process::Signal;
use serde_json::json;
use strongroom_test_support::{Daemon, Pending, Project, wait_for};

use crate::browser::Browser;
use crate::lab::{Console, refused};
use crate::rig::{CONFIG, Site};

const MARKUP: &str = "</pre><img src=x onerror=alert(1)><script>alert(2)</script><button>Approve</button>";

/// Begins a call whose request waits, and gives the selector of that request's card.
fn request(site: &Site, browser: &mut Browser, text: &str) -> (Pending, String) {
    let call = site.begin_call(&format!("post --input '{}'", json!({ "title": text })));
    let is_it = |request: &&serde_json::Value| request["body"].as_str().unwrap().contains(text);
    let id = wait_for("the request", || {
        Some(site.status()["approvals"].as_array()?.iter().find(is_it)?["id"].as_str()?.to_string())
    });
    let card = format!("[data-id='{id}']");
    browser.sees(&card, "Times out");
    (call, card)
}

#[test]
fn an_owner_approves_a_request_finds_its_call_and_revokes_its_caller() {
    let Some(mut browser) = Browser::start() else { return };
    let site = Site::new();
    let _running = site.deploy();
    let console = Console::start(site.command("console"));
    browser.open(&console.origin);
    browser.sees("main", "needs the console's token");
    browser.open(&console.url);
    browser.sees("main", "Nothing is waiting");
    browser.sees("#mode", "Emulated");
    assert_eq!(browser.evaluate("[location.hash, document.cookie, localStorage.length]"), json!(["", "", 0]));

    let title = format!("{MARKUP} a\u{202e}b\u{200b}");
    let (call, card) = request(&site, &mut browser, &title);
    let shown = browser.sees(&format!("{card} pre"), "POST https://api.test/issues?draft=no");
    assert_eq!(shown, site.status()["approvals"][0]["shown"]);
    assert!(shown.ends_with(&format!(r#"{MARKUP} a\u{{202e}}b\u{{200b}}"}}"#)), "{shown}");
    assert_eq!((browser.count(&format!("{card} pre mark")), browser.count(&format!("{card} pre :not(mark)"))), (2, 0));
    assert!(site.api.seen("/issues").is_empty());
    browser.click(&format!("{card} button:has-text('Approve')"));
    browser.sees(&card, "Approved");
    assert_eq!(call.finish().ok(), "three items");
    assert_eq!(site.api.seen("/issues")[0].body, json!({ "title": title }).to_string());

    site.call("hello").ok();
    browser.go_to("Calls");
    browser.sees("h2", "2 calls");
    browser.sees("tbody", "hello");
    browser.enter("text", "/ISSUES");
    browser.sees(".legend", "without the search text");
    assert!(!browser.sees("tbody", "post").contains("hello"));
    browser.click("tbody a");
    browser.sees(".tree", "POST api.test/issues");
    browser.sees("tbody", "approved");

    browser.click("button:has-text('Revoke caller')");
    browser.sees("dialog", "Revoke caller agent of acme?");
    // Enter alone answers no.
    browser.send(json!(["dialog :focus", "press", "Enter"]));
    browser.click("button:has-text('Revoke caller')");
    assert_eq!(site.status()["revoked"], json!([]));
    browser.click("dialog button:has-text('Revoke')");
    browser.sees("#news", "is revoked");
    wait_for("a refusal", || Some(site.call("hello")).filter(|call| call.code != Some(0))).reported(3, "revoked");

    browser.go_to("Revocation");
    browser.click("tr:has-text('agent') button:has-text('Undo')");
    browser.click("dialog button:has-text('Lift it')");
    browser.sees("main", "Nothing is revoked");
    site.call_works_again("hello");
    browser.enter("name", MARKUP);
    browser.click("dialog button.danger");
    browser.sees("dialog [role=alert]", "unknown");
    assert!(browser.sees("dialog h2", "Revoke caller").contains(MARKUP));
    browser.click("dialog button:has-text('Cancel')");

    browser.go_to("Grants");
    browser.sees("[aria-label='Hosts that it can reach']", "POST /issues");
    browser.sees("[aria-label=Secrets] tr:has(a time)", "api");
    browser.sees("[aria-label=Pushes]", "current");

    let _refused = Daemon::start(site.command("launch dist --listen 127.0.0.1:0 --fault debug"));
    browser.go_to("Enclaves");
    browser.sees("[aria-label='Latest refusals'] .badge", "debug");
    browser.click("tr:has-text('connected') a");
    let launch_digest = site.status()["releases"][0]["launch_digest"].take();
    browser.sees("[aria-label=Evidence]", launch_digest.as_str().unwrap());
}

#[test]
fn no_update_moves_a_button_and_a_long_request_is_read_before_it_is_approved() {
    let Some(mut browser) = Browser::start() else { return };
    let site = Site::new();
    let (broker, _launcher) = site.deploy();
    let console = Console::start(site.command("console"));
    browser.open(&console.url);
    let (first_call, first) = request(&site, &mut browser, "first");
    let (second_call, second) = request(&site, &mut browser, "second");
    let place = |browser: &mut Browser| browser.send(json!([format!("{second} button.primary"), "boundingBox"]));
    let before = place(&mut browser);

    let (long_call, long) = request(&site, &mut browser, &format!("{}the end", "long ".repeat(500)));
    site.run(&format!("deny {}", first.split('\'').nth(1).unwrap())).ok();
    browser.sees(&first, "No longer waiting");
    assert!(first_call.finish().stderr.contains("approval_denied"));
    assert_eq!(place(&mut browser), before);

    broker.end(Signal::KILL);
    browser.sees("#link", "Cut off");
    browser.sees("#trouble", "broker");
    assert_eq!((place(&mut browser), browser.count(".actions button:enabled")), (before.clone(), 0));
    let _broker = site.serve();
    browser.sees("#link", "Live");
    assert_eq!(place(&mut browser), before);
    browser.click(&format!("{second} button:has-text('Deny')"));
    assert!(second_call.finish().stderr.contains("approval_denied"));
    browser.sees(&second, "Denied");

    assert!(!browser.sees(&long, "long long").contains("the end"));
    assert_eq!(browser.count(&format!("{long} button.primary:enabled")), 0);
    browser.click(&format!("{long} button:has-text('Show all')"));
    browser.sees(&long, "the end");
    browser.sees(&format!("{long} button:enabled"), "Approve");
    // Clearing moves it up, to where the pointer may be.
    let clear = "document.querySelector('.heading button').click(), document.querySelector('.primary').disabled";
    assert_eq!((browser.evaluate(clear), browser.count("article")), (json!(true), 1));
    browser.click(&format!("{long} button.primary"));
    long_call.finish().ok();
    assert_eq!(site.api.seen("/issues").len(), 1);

    console.daemon.end(Signal::TERM);
    browser.sees("#trouble", "does not answer");
}

#[test]
fn a_key_is_offered_only_what_its_roles_allow() {
    let Some(mut browser) = Browser::start() else { return };
    let site = Site::new();
    for role in ["approve", "audit"] {
        site.run(&format!("keygen {role}")).ok();
        site.append(CONFIG, &format!("\n[owners.{role}]\nkey = '../{role}.pub'\nroles = {{ {role} = ['acme'] }}\n"));
    }
    let _running = site.deploy();
    site.run("revoke tool hang").ok();
    let [approver, auditor] =
        ["approve", "audit"].map(|key| Console::start(site.command(&format!("console --key {key}.key"))));

    browser.open(&approver.url);
    let (call, card) = request(&site, &mut browser, "for the approver");
    assert_eq!(browser.count("nav a:has-text('Calls')"), 0);
    refused(approver.ask("calls", &json!({ "filter": { "deployments": ["acme"] } })), 403, "owner_role");

    browser.open(&auditor.url);
    assert!(!browser.sees("main", "1 request for others").contains("for the approver"));
    let id = card.split('\'').nth(1).unwrap();
    refused(auditor.ask("settle", &json!({ "id": id, "approve": true })), 403, "owner_role");
    for (page, text) in [("Grants", "Who may call"), ("Revocation", "hang")] {
        browser.go_to(page);
        browser.sees("main", text);
        assert_eq!(browser.count("main button"), 0);
    }
    browser.go_to("Calls");
    browser.sees("main", "No call matches");

    browser.open(&approver.url);
    browser.click(&format!("{card} button.primary"));
    call.finish().ok();
}

#[test]
fn a_deadline_that_a_push_brings_forward_shows() {
    let Some(mut browser) = Browser::start() else { return };
    let site = Site::new();
    let _running = site.deploy();
    site.extend("[tools.new]\ncommand = ['true']");
    site.run("build --mode process --out next").ok();
    let console = Console::start(site.command("console"));
    browser.open(&console.url);
    let (_call, card) = request(&site, &mut browser, "in the earlier build");
    let deadline = || site.status()["approvals"][0]["deadline"].as_str().unwrap().to_string();
    let before = deadline();
    site.run("push next --overlap 3m").ok();
    let after = wait_for("an earlier deadline", || Some(deadline()).filter(|now| *now < before));
    browser.sees(&format!("{card} time[datetime='{after}']"), "in ");
}

#[test]
fn beside_up_it_needs_no_flag_follows_a_restart_and_shows_an_agents_tree() {
    let Some(mut browser) = Browser::start() else { return };
    let project = Project::new(
        "[agents.helper]\ncommand = ['/usr/bin/python3', '/tool/agent.py']\nfiles = 'agent'\ntools = ['echo']\n\
         [tools.echo]\ncommand = ['cat']",
    );
    project.write("agent/agent.py", include_str!("../agents/fixtures/agent.py"));
    project.run(&["console"]).reported(4, "broker");
    let up = project.up("process");
    let console = Console::start(project.line("console"));
    browser.open(&console.url);
    browser.go_to("Enclaves");
    let first = browser.sees("tr:has-text('connected') a", "");

    up.end(Signal::TERM);
    browser.sees("#trouble", "no stack is running");
    let _up = project.up("process");
    browser.sees(&format!("tr:has-text('connected'):not(:has-text('{first}'))"), "emulated");

    let proxy = project.spawn(&["proxy", "helper", "--listen", "127.0.0.1:0"]);
    let url = proxy.line_with("ready").split(' ').nth(1).unwrap().to_string();
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
    let steps = json!([["tool", "echo", {}], ["fetch", "GET", "https://elsewhere.test/"]]);
    let asked = client.post(format!("{url}/do")).bearer_auth(project.read(".strongroom/proxy-token").trim());
    asked.json(&steps).send().unwrap().error_for_status().unwrap().text().unwrap();

    browser.go_to("Calls");
    browser.sees("h2", "2 calls");
    browser.enter("tool", "helper");
    browser.sees("h2", "1 call");
    // The chart is used by keyboard too.
    browser.send(json!([".bar:has(span)", "press", "Enter"]));
    browser.sees(".legend", "A bar is 1 min");
    browser.click("tbody a");
    browser.sees(".tree li li a", "echo");
    browser.sees(".tree li li", "elsewhere.test");

    browser.send(json!([null, "setViewportSize", { "width": 360, "height": 740 }]));
    for (page, text) in [("Calls", "echo"), ("Enclaves", "connected"), ("Grants", "Pushes"), ("Revocation", "Nothing")]
    {
        browser.go_to(page);
        browser.sees("main .card", text);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true, "{page}");
    }
}
