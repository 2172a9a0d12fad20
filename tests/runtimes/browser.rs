//! Debian's Chromium on the open web, driven by real servers. Every host is dialled at the test's own site.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::api::{Api, respond};
use strongroom_test_support::{Project, mode, present};

use crate::lab::{in_guest, undenied};

/// Only a browser that has fetched the script from another host, and run it, shows the number.
const PAGE: &str =
    "<title>Site</title><p></p><a href='http://plain.test/'>on</a><script src='https://cdn.test/sum.js'></script>";
const SCRIPT: &str = "document.querySelector('p').textContent = 'the sum is ' + (40 + 2)";
const DEBIAN_ROOT: &str = "root.debian = ['chromium', 'fonts-liberation', 'nodejs']";
const LIMITS: &str =
    "limits = { memory = '2GiB', processes = 512, open_files = 4096, scratch = '512MiB', time = '10m', cpu = 2 }";
/// Its own waits are for an idle machine.
const PLAYWRIGHT: &str =
    "npm = '@playwright/mcp@0.0.88'\nargs = ['--timeout-action=500000', '--timeout-navigation=500000']";

struct Web {
    site: Api,
    project: Project,
}

impl Web {
    /// `table` begins a program's table. Outside a guest, a program without a root uses this machine's browser.
    fn new(table: &str) -> Option<Self> {
        let root = if in_guest() && !table.contains("root.") { DEBIAN_ROOT } else { "" };
        if !in_guest() && !table.contains("root.") {
            present("/usr/bin/chromium")?;
        }
        let site = Api::with_routes(&["site.test", "cdn.test"], |request| match request.path() {
            "/sum.js" => respond(200, &[("content-type", "text/javascript")], SCRIPT),
            _ => respond(200, &[("content-type", "text/html")], PAGE),
        });
        let project = Project::new(&format!(
            "machine.memory = '4GiB'\n\
             upstreams.web = {{ url = 'https://*', dial = '{}', ca = 'ca.pem', allow = ['GET /**'] }}\n\
             upstreams.plain = {{ url = 'http://*', dial = '{}', allow = ['GET /**'] }}\n\
             {table}\nuses = ['web', 'plain']\nwarm = 0\n{LIMITS}\n{root}",
            site.address,
            plain_site(),
        ));
        project.write("ca.pem", &site.ca);
        Some(Self { site, project })
    }

    fn server(keys: &str) -> Option<(Self, Agent)> {
        let web = Self::new(&format!("[servers.s]\nlifetime = 'session'\n{keys}"))?;
        // A build can take longer than an answer may.
        web.project.run(&["lock"]).succeeded();
        let agent = Agent::start(web.project.command(&["mcp", "--mode", &mode()]));
        Some((web, agent))
    }
}

/// Answers one request on each connection, without TLS.
fn plain_site() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let head = "HTTP/1.1 200 OK\r\ncontent-type: text/html\r\nconnection: close\r\ncontent-length: 17";
            let _ = write!(stream, "{head}\r\n\r\n<p>plain page</p>");
        }
    });
    address
}

/// The blocks of a call that must succeed. A request of the browser's own would be denied, or fail the site's TLS.
#[track_caller]
fn blocks(agent: &mut Agent, tool: &str, arguments: Value) -> Value {
    let mut result = agent.call(&format!("s__{tool}"), arguments);
    assert!(result["content"].is_array() && result["isError"] != true, "{result}");
    assert!(!result.to_string().contains("denied ["), "{result}");
    result["content"].take()
}

#[track_caller]
fn assert_has_text(blocks: Value, text: &str) {
    assert!(blocks.to_string().contains(text), "{blocks}");
}

#[track_caller]
fn assert_has_png(blocks: Value) {
    let image = blocks.as_array().unwrap().iter().find(|block| block["type"] == "image").expect("an image");
    assert!(STANDARD.decode(image["data"].as_str().unwrap()).unwrap().starts_with(b"\x89PNG"));
}

fn playwright_reads_pages(root: &str) {
    let Some((web, mut agent)) = Web::server(&format!("{PLAYWRIGHT}\n{root}")) else { return };
    blocks(&mut agent, "browser_navigate", json!({ "url": "https://site.test/" }));
    assert_has_text(blocks(&mut agent, "browser_snapshot", json!({})), "the sum is 42");
    assert_has_png(blocks(&mut agent, "browser_take_screenshot", json!({ "type": "png", "scale": "css" })));
    blocks(&mut agent, "browser_navigate", json!({ "url": "http://plain.test/" }));
    assert_has_text(blocks(&mut agent, "browser_snapshot", json!({})), "plain page");

    // The rules bind a page as they do any tool.
    let post = "async () => (await fetch('https://site.test/posted', { method: 'POST', mode: 'no-cors' })).type";
    let result = agent.call("s__browser_evaluate", json!({ "function": post })).to_string();
    assert!(result.contains("denied [allow]: POST https://site.test/posted"), "{result}");
    assert!(web.site.seen("/posted").is_empty());
}

#[test]
fn playwrights_server() {
    playwright_reads_pages("");
}

#[test]
#[ignore = "builds a Debian root with Chromium"]
fn playwrights_server_on_a_debian_root() {
    playwright_reads_pages(DEBIAN_ROOT);
}

#[test]
#[ignore = "one browser server is enough for each change"]
fn chrome_devtools_server() {
    let keys = "npm = 'chrome-devtools-mcp@1.13.0'\n\
        env = { CHROME_DEVTOOLS_MCP_NO_USAGE_STATISTICS = '1', CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS = '1' }";
    let Some((_web, mut agent)) = Web::server(keys) else { return };
    blocks(&mut agent, "new_page", json!({ "url": "https://site.test/", "timeout": 500_000 }));
    assert_has_text(blocks(&mut agent, "take_snapshot", json!({ "pageId": 2 })), "the sum is 42");
    assert_has_png(blocks(&mut agent, "take_screenshot", json!({ "pageId": 2 })));
}

#[test]
#[ignore = "one browser server is enough for each change"]
fn puppeteers_server() {
    let keys =
        "npm = '@modelcontextprotocol/server-puppeteer@2025.5.12'\nenv.PUPPETEER_EXECUTABLE_PATH = '/usr/bin/chromium'";
    let Some((_web, mut agent)) = Web::server(keys) else { return };
    blocks(&mut agent, "puppeteer_navigate", json!({ "url": "https://site.test/" }));
    let text = blocks(&mut agent, "puppeteer_evaluate", json!({ "script": "document.body.innerText" }));
    assert_has_text(text, "the sum is 42");
    assert_has_png(blocks(&mut agent, "puppeteer_screenshot", json!({ "name": "page" })));
}

#[test]
#[ignore = "downloads Playwright with a Node.js of its own"]
fn playwright_for_python() {
    let root = if in_guest() { "root.debian = ['chromium', 'fonts-liberation', 'python3']" } else { "" };
    let keys = "command = ['python3', '/tool/visit.py']\nfiles = 'tool'\npackages = ['playwright==1.66.1']";
    let Some(web) = Web::new(&format!("[tools.visit]\n{keys}\n{root}")) else { return };
    web.project.write("tool/visit.py", include_str!("fixtures/visit.py"));
    let _stack = web.project.up(&mode());
    assert_eq!(undenied(web.project.call("visit", &json!({}))), "the sum is 42");
}
