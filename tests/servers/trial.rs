//! What a new user does with one server: `init --from`, `lock`, and calls through the bridge.

use std::fmt::Write;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Project, Ran, installed, mode};

use crate::case::{self, AWS_KEY_ID, Case, Needs, TOKEN};
use crate::{image, mock};

const MANIFEST: &str = "strongroom.toml";

pub(crate) fn run(name: &str) {
    let outside = Project::empty();
    outside.write("work/note.txt", "canned");
    let case = case::all(outside.path("work").to_str().unwrap()).remove(name).unwrap();
    if installed("npm") && (mode() == "process" || !case.entry().to_string().contains("/work")) {
        Ran::of(outside.program("sh", "-ec").arg(&case.prepare).current_dir(outside.path("work"))).ok();
        if attempt(&case, &outside).is_some() {
            print!("{}", case::all("{FOLDER}")[name].row());
        }
    }
}

/// `None` if the test lacks a program.
fn attempt(case: &Case, outside: &Project) -> Option<()> {
    let mut project = Project::empty().env("XDG_STATE_HOME", outside.path("state"));
    project.write(".mcp.json", json!({ "mcpServers": { "s": case.entry() } }).to_string());
    let imported = project.run(&["init", "--from", ".mcp.json", "--secrets-to", "secrets", "--json"]).succeeded();
    let manifest = project.read(MANIFEST);
    assert!(!format!("{manifest}{imported:?}").contains("canary") && !manifest.contains("reveal"), "{manifest}");
    for file in imported.json()["files"].as_array().unwrap().iter().filter_map(|file| file.as_str()) {
        let is_private = project.path(file).metadata().unwrap().permissions().mode() & 0o077 == 0;
        assert!(is_private || !project.read(file).contains("canary"), "{file}");
    }
    if let Some(reason) = &case.fails {
        assert!(imported.stdout.contains(reason), "{imported:?}");
        return Some(());
    }
    for variable in imported.json()["variables"].as_array().unwrap() {
        project =
            project.env(variable.as_str().unwrap(), if variable == "AWS_ACCESS_KEY_ID" { AWS_KEY_ID } else { TOKEN });
    }

    let api = mock::start(case);
    let (mut database, mut registry) = (None, None);
    match case.needs {
        Some(Needs::Postgres) => {
            let server = database.insert(postgres()?);
            aim(&project, server.address, &std::fs::read_to_string(server.certificate()).unwrap());
        }
        Some(Needs::Image) => {
            project = project.env("STRONGROOM_IMAGE_MIRROR", &*registry.insert(image::serve_github()?));
            aim(&project, api.address, &api.ca);
        }
        None => aim(&project, api.address, &api.ca),
    }
    project.run(&["lock"]).succeeded();

    let start = || Agent::start(project.command(&["mcp", "--mode", &mode()]));
    let (mut agent, mut last) = (start(), String::new());
    for (tool, arguments) in &case.calls {
        if tool == "restart" {
            assert_eq!(agent.close(), Some(0));
            agent = start();
            continue;
        }
        let answer = agent.request("tools/call", json!({ "name": format!("s__{tool}"), "arguments": arguments }));
        last = answer["result"]["content"].to_string();
        assert!(answer["error"].is_null() && answer["result"]["isError"] != true, "{last:.3000} {}", answer["error"]);
        assert!(!answer.to_string().contains("canary"));
    }
    assert!(last.contains("canned"), "{last:.3000}");
    mock::check(&api, case);
    assert!(case.makes.iter().all(|file| outside.path("work").join(file).is_file()));
    Some(())
}

/// The only edit: every address that the manifest has is dialled at the mock.
fn aim(project: &Project, address: SocketAddr, ca: &str) {
    project.write("ca.pem", ca);
    let mut edited = String::new();
    for line in project.read(MANIFEST).lines() {
        let _ = writeln!(edited, "{line}");
        if line.starts_with("url = ") || line.starts_with("token_url = ") {
            let _ =
                writeln!(edited, "dial = '{address}'{}", if line.contains("http://") { "" } else { "\nca = 'ca.pem'" });
        }
    }
    project.write(MANIFEST, edited);
}

fn postgres() -> Option<Postgres> {
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let server = Postgres::start(free, "db.acme.test", "hostssl all ada 127.0.0.1/32 scram-sha-256")?;
    server.ask(&format!("create role ada login password '{TOKEN}'"));
    Some(server)
}
