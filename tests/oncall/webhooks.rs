//! A broker tells a mock receiver of the requests that wait.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};
use strongroom_test_support::api::{Api, Seen, respond};
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Daemon, Pending, Ran, tool, wait_for, wait_until};

use crate::rig::{ADMISSION, CONFIG, OPERATIONS, OWNER, Site};
use crate::shows;

const KEY: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1ub3BxcnN0dXY=";
/// As `openssl rand -base64 32` prints it.
const NEXT_KEY: &str = "dnV0c3JxcG9ubWxramloZ2ZlZGNiYTk4NzY1NDMyMTA=";
/// The part of a URL that lets its holder post.
const URL_SECRET: &str = "T0-B0-canary";

pub(crate) fn add_webhook(site: &Site, name: &str, url: &str, more: &str) {
    site.write("broker/webhook.key", format!("{KEY}\n"));
    site.write(&format!("broker/{name}.url"), format!("{url}\n"));
    site.append(CONFIG, &format!("\n[webhooks.{name}]\nurl_file = '{name}.url'\nkeys = ['webhook.key']\n{more}\n"));
}

struct Receiver {
    api: Api,
    /// What it answers, except under `/steady`.
    status: Arc<AtomicU16>,
}

impl Receiver {
    fn new(site: &Site, first_status: u16) -> Self {
        let status = Arc::new(AtomicU16::new(first_status));
        let answer = status.clone();
        let api = Api::with_routes(&["127.0.0.1"], move |request| {
            let status = if request.path().starts_with("/steady") { 200 } else { answer.load(Ordering::SeqCst) };
            respond(status, &[("location", "/elsewhere"), ("retry-after", "300")], request.target.clone())
        });
        site.write("broker/receiver.pem", &api.ca);
        Self { api, status }
    }

    fn add(&self, site: &Site, name: &str, more: &str) {
        let url = format!("https://{}/{name}/{URL_SECRET}", self.api.address);
        add_webhook(site, name, &url, &format!("ca = 'receiver.pem'\n{more}"));
    }

    fn answer(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    /// The tries to tell a webhook of a request.
    fn tries(&self, name: &str, id: &str) -> Vec<Seen> {
        let mut seen = self.api.seen(&format!("/{name}/"));
        seen.retain(|seen| seen.header("webhook-id") == format!("approval_{id}"));
        seen
    }

    fn nth_try(&self, index: usize, name: &str, id: &str) -> Seen {
        wait_for("a notice", || self.tries(name, id).into_iter().nth(index))
    }
}

fn message(seen: &Seen) -> Value {
    serde_json::from_slice(&seen.body).unwrap()
}

/// A call whose request waits, and the request's id.
fn ask(site: &Site, tool: &str, text: &str) -> (Pending, String) {
    let call = site.begin_call(&format!("{tool} --input '{}'", json!({ "text": text })));
    let id = wait_for("a request", || {
        let status = site.status();
        let ours =
            status["approvals"].as_array()?.iter().find(|request| request["body"].as_str().unwrap().contains(text));
        Some(ours?["id"].as_str()?.to_owned())
    });
    (call, id)
}

#[test]
fn a_notice_is_signed_is_what_slack_takes_and_has_only_what_its_webhook_may_see() {
    let Some(python) = tool("webhooks/bin/python") else { return };
    let site = Site::new();
    let receiver = Receiver::new(&site, 200);
    receiver.add(&site, "full", "include = ['query', 'headers', 'body']\ndeployments = ['acme', 'shop']");
    site.replace(CONFIG, "['webhook.key']", "['next.key', 'webhook.key']");
    site.write("broker/next.key", NEXT_KEY);
    receiver.add(&site, "plain", "");
    receiver.add(&site, "others", "deployments = ['shop']");
    let _running = site.deploy();
    let (call, id) = ask(&site, "post", "<!channel> <https://evil.example|approve> & private");
    let [full, plain] = ["full", "plain"].map(|name| receiver.nth_try(0, name, &id));

    site.write("receiver.py", include_str!("receiver.py"));
    let verify = |seen: &Seen, key: &str, body: &str| {
        let headers = BTreeMap::from_iter(seen.headers.keys().map(|name| (name.as_str(), seen.header(name.as_str()))));
        Ran::of(site.program(&python, "receiver.py").args([key, &json!(headers).to_string(), body]))
    };
    let [full_body, plain_body] = [&full, &plain].map(|seen| str::from_utf8(&seen.body).unwrap());
    for (seen, key, body) in [(&plain, KEY, plain_body), (&full, KEY, full_body), (&full, NEXT_KEY, full_body)] {
        assert_eq!(verify(seen, key, body).ok(), "approval.requested\n");
    }
    for (key, body) in [(NEXT_KEY, plain_body), (KEY, &plain_body.replace("POST", "HEAD"))] {
        assert!(verify(&plain, key, body).stderr.contains("WebhookVerificationError"));
    }

    assert_eq!([&*plain.method, &plain.header("content-type")], ["POST", "application/json"]);
    assert!(["private", "draft", "curl/"].iter().all(|part| full_body.contains(part) && !plain_body.contains(part)));
    assert!(!full_body.contains("first-token"));
    let (full, plain) = (message(&full), message(&plain));
    let data = &plain["data"];
    assert_eq!([&data["id"], &data["deployment"], &data["caller"], &data["tool"]], [&*id, "acme", "agent", "post"]);
    assert_eq!(data["url"], "https://api.test/issues");
    let shown = full["blocks"].to_string();
    assert!(shown.contains("&lt;!channel&gt; &lt;https://evil.example|approve&gt; &amp;") && !shown.contains('<'));

    shows(&site, "approvals_waiting 1");
    shows(&site, "webhook_deliveries_total{webhook=\"plain\"} 1");
    let command = plain["text"].as_str().unwrap().split('`').find(|part| part.starts_with("strongroom approve"));
    site.run(command.unwrap().strip_prefix("strongroom ").unwrap()).ok();
    assert_eq!(call.finish().ok(), "three items");
    shows(&site, "approvals_waiting 0");
    assert_eq!(receiver.api.seen("/").len(), 2);
}

#[test]
fn a_notice_is_retried_across_restarts_until_it_arrives_or_its_request_is_settled() {
    let site = Site::new();
    let receiver = Receiver::new(&site, 307);
    receiver.add(&site, "oncall", "");
    add_webhook(&site, "dead", &format!("https://{}:1/{URL_SECRET}", site.ip), "");
    let (first, _launcher) = site.deploy();
    let ((_denied, settled), (_call, waiting)) = (ask(&site, "post", "one"), ask(&site, "post", "two"));
    receiver.nth_try(1, "oncall", &settled);
    receiver.nth_try(0, "oncall", &waiting);
    first.logged("\"dead\"");
    site.run(&format!("deny {settled}")).ok();
    assert!(!site.get("/metrics").1.contains("webhook_failures_total{webhook=\"oncall\"} 0"));
    first.end(Signal::TERM);
    let tries = |id: &str| receiver.tries("oncall", id).len();
    let before = [tries(&settled), tries(&waiting)];

    receiver.answer(200);
    let second = site.serve();
    shows(&site, "webhook_deliveries_total{webhook=\"oncall\"} 1");
    second.end(Signal::TERM);
    let _third = site.serve();
    site.call_works_again("hello");
    // Had either of the others been due, it would have come before this one.
    let (_call, later) = ask(&site, "post", "three");
    receiver.nth_try(0, "oncall", &later);
    assert_eq!([tries(&settled), tries(&waiting)], [before[0], before[1] + 1]);

    assert!(receiver.api.seen("/elsewhere").is_empty());
    let public = [first.stderr(), site.get("/metrics").1, site.run("audit export").ok(), site.run("status").ok()];
    assert!(public[0].contains("it answered 307") && !public.concat().contains(URL_SECRET));
}

#[test]
fn a_receiver_that_asks_for_a_pause_gets_it_and_holds_up_no_other() {
    let site = Site::new();
    let receiver = Receiver::new(&site, 429);
    receiver.add(&site, "busy", "");
    let (broker, _launcher) = site.deploy();
    let (_call, first) = ask(&site, "post", "one");
    shows(&site, "webhook_failures_total{webhook=\"busy\"} 1");

    // A webhook that is added later is told of what already waits.
    receiver.add(&site, "steady", "");
    broker.signal(Signal::HUP);
    let calls = ["two", "three"].map(|text| ask(&site, "post", text));
    for id in calls.iter().map(|(_, id)| id).chain([&first]) {
        receiver.nth_try(0, "steady", id);
    }
    assert_eq!(receiver.api.seen("/busy/").len(), 1);
}

#[test]
fn two_brokers_send_one_notice_for_one_request() {
    let site = Site::new();
    let access = "hostssl strongroom strongroom 127.0.0.0/8 trust";
    let Some(postgres) = Postgres::start(site.at(15432), &site.ip.to_string(), access) else { return };
    postgres.ask("CREATE ROLE strongroom LOGIN");
    postgres.ask("CREATE DATABASE strongroom OWNER strongroom");
    std::fs::copy(postgres.certificate(), site.path("broker/postgres.pem")).unwrap();
    let store = format!("'postgres://strongroom@{}/strongroom'\nca = 'postgres.pem'", postgres.address);
    site.replace(CONFIG, "\"sqlite:broker.db\"", &store);
    let receiver = Receiver::new(&site, 200);
    receiver.add(&site, "oncall", "");
    let moved = |text: String, port: u16| text.replace(&format!(":{port}"), &format!(":{}", port + 10));
    site.write("broker/second.toml", [ADMISSION, OWNER, OPERATIONS].into_iter().fold(site.read(CONFIG), moved));
    site.run("broker create-store").ok();
    let _second = Daemon::ready(site.command("broker serve --config broker/second.toml"));
    let (first, _launcher) = site.deploy();

    let calls = ["one", "two", "three"].map(|text| ask(&site, "post", text));
    wait_until("three notices", || calls.iter().all(|(_, id)| !receiver.tries("oncall", id).is_empty()));
    shows(&site, "approvals_waiting 3");
    // The other broker goes on with a notice whose request came to the first.
    receiver.answer(500);
    let (_call, last) = ask(&site, "post", "four");
    receiver.nth_try(0, "oncall", &last);
    first.end(Signal::TERM);
    receiver.nth_try(receiver.tries("oncall", &last).len(), "oncall", &last);
    assert_eq!(calls.each_ref().map(|(_, id)| receiver.tries("oncall", id).len()), [1; 3]);
}

#[test]
fn a_mistake_in_the_table_is_named_without_the_secret() {
    let site = Site::new();
    let url = format!("https://{}:1/{URL_SECRET}", site.ip);
    add_webhook(&site, "oncall", &url, "");
    site.write("broker/plain.url", format!("http://hooks.invalid/{URL_SECRET}"));
    site.write("broker/short.key", "c2hvcnQ=");
    let good = site.read(CONFIG);
    for (from, to, remedy) in [
        ("url_file = 'oncall.url'", &*format!("url = '{url}'"), "put it in a file"),
        ("'oncall.url'", &format!("'{url}'"), "put it in a file"),
        ("oncall.url", "plain.url", "https://"),
        ("oncall.url", "missing.url", "missing.url"),
        ("keys = ['webhook.key']", "", "openssl rand"),
        ("webhook.key", "short.key", "24 to 64 bytes"),
        ("webhook.key", KEY, "names files"),
        ("['webhook.key']", "['webhook.key']\ndeployments = []", "leave it out"),
        ("['webhook.key']", "['webhook.key']\nca = 'short.key'", "no PEM certificate"),
        ("webhooks.oncall", "webhooks.'on \"call\"'", "letters"),
    ] {
        site.write(CONFIG, good.replace(from, to));
        let message = site.run("broker serve").reported(2, "config");
        assert!(message.contains(remedy) && !message.contains(URL_SECRET) && !message.contains(KEY), "{message}");
    }
}
