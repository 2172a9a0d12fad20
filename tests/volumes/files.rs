//! `strongroom files`, and the same over MCP.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use strongroom_protocol::deployment::file_tools::{DELETE, GET, LIST, PUT};
use strongroom_test_support::{mode, wait_until};

use crate::lab::{AT_DATA, agent, ask, call, files, listed, program, project, py};

const TOKEN: &str = "tok-7c1e9b24d6f08a35";

#[test]
fn a_file_goes_in_and_comes_out_whole_in_pieces() {
    let project = project("", "");
    let content = Vec::from_iter((0..(2u32 << 20) + 77).map(|at| (at ^ at >> 11) as u8));
    project.write("in put.bin", &content);
    project.write("empty", "");
    assert!(files(&project, "put empty work:").failed(2, "volume").contains("strongroom up"));

    let _up = project.up(&mode());
    assert_eq!(files(&project, "put 'in put.bin' work:a/b/").succeeded().json()["size"], content.len());
    files(&project, "put empty work:").succeeded();
    py(&project, "os.rename('/data/a/b/in put.bin', '/data/a/é.bin'); Path('/data/a/b/own').touch()");
    assert_eq!(listed(&project, "work"), ["a", "a/b", "a/b/own", "a/é.bin", "empty"]);
    assert_eq!(listed(&project, "work:a/b"), ["a/b/own"]);
    let got = files(&project, "get work:a/é.bin .").succeeded().json();
    assert!(got["receipt"].is_object() && std::fs::read(project.path("é.bin")).unwrap() == content);

    project.write("kept", "as it was");
    files(&project, "get work:absent kept").failed(2, "volume_path");
    assert_eq!(project.read("kept"), "as it was");
    files(&project, "get work:empty kept").succeeded();
    assert_eq!(project.read("kept"), "");
    project.run_with_input(&["files", "put", "-", "work:empty"], b"piped").succeeded();
    assert_eq!(project.run(&["files", "get", "work:empty", "-"]).ok(), "piped");

    files(&project, "delete work:a").failed(2, "volume_path");
    assert_eq!(files(&project, "delete work:a --recursive").succeeded().json()["deleted"], 4);
    assert_eq!(project.run(&["files", "list", "work"]).ok().trim(), "5  empty");
    files(&project, "list wrok").failed(2, "volume");
    files(&project, "put empty work").failed(2, "usage");
}

#[test]
fn an_agent_gets_text_images_and_other_files_each_as_such() {
    let project = project("", "");
    let _up = project.up(&mode());
    let mut agent = agent(&project, "");
    let png = BASE64_STANDARD.encode(b"\x89PNG\r\n\x1a\n-");
    agent.text(PUT, json!({ "path": "/data/in/a b.csv", "text": "a,b\r\n1,é\r\n" }));
    agent.text(PUT, json!({ "path": "chart", "base64": png }));
    agent.text(PUT, json!({ "volume": "work", "path": "x.xlsx", "base64": "UEsD\nBA" }));
    assert_eq!(ask(&mut agent, "py", "print(Path('/data/x.xlsx').read_bytes())"), r"b'PK\x03\x04'");

    let mut get = |path: &str| agent.call(GET, json!({ "path": path }))["content"][0].take();
    let csv =
        json!({ "uri": "strongroom://volumes/work/in/a%20b.csv", "mimeType": "text/csv", "text": "a,b\r\n1,é\r\n" });
    assert_eq!(get("in/a b.csv")["resource"], csv);
    assert_eq!(get("chart"), json!({ "type": "image", "mimeType": "image/png", "data": png }));
    assert_eq!(get("x.xlsx")["resource"]["blob"], "UEsDBA==");

    let first = agent.call(LIST, json!({ "limit": 3 }))["structuredContent"].take();
    let rest = agent.call(LIST, json!({ "after": first["next"] }))["structuredContent"].take();
    assert_eq!((&first["files"][2]["path"], &rest["files"][0]["path"]), (&json!("in/a b.csv"), &json!("x.xlsx")));
    assert!(rest["next"].is_null());
    agent.error(PUT, json!({ "path": "a", "base64": "?" }), "input");
    agent.error(PUT, json!({ "path": "a" }), "input");
}

#[test]
fn a_put_that_is_not_finished_changes_nothing_and_gives_its_room_back() {
    let project = project("size = '64KiB'", "");
    let _up = project.up(&mode());
    let mut agent = agent(&project, "");
    agent.text(PUT, json!({ "path": "a", "text": "old" }));
    agent.text(PUT, json!({ "path": "a", "text": "new ", "more": true }));
    assert_eq!(ask(&mut agent, "py", "print(os.listdir('/data'), open('/data/a').read())"), "['a'] old");
    agent.text(PUT, json!({ "path": "a", "text": "one", "offset": 4 }));
    agent.text(PUT, json!({ "path": "a", "text": "lost", "more": true }));
    agent.error(PUT, json!({ "path": "a", "text": "gap", "offset": 5 }), "input");
    agent.text(PUT, json!({ "path": "b/c", "text": "x".repeat(50_000), "more": true }));
    project.write("large", "y".repeat(50_000));
    files(&project, "put large work:").failed(1, "volume_size");

    drop(agent);
    wait_until("room", || files(&project, "put large work:").code == Some(0));
    assert_eq!(py(&project, "print(sorted(os.listdir('/data')), open('/data/a').read())"), "['a', 'large'] new one");
}

#[test]
fn the_files_key_says_what_the_tools_may_do_with_each_volume() {
    let others = "[volumes.shown]\nfiles = 'read'\nfrom = 'one.txt'\n[volumes.closed]\nfiles = 'none'\n";
    let project = project("", &(program("tools.all", "mounts = { '/a' = 'shown', '/b' = 'closed' }") + others));
    project.write("one.txt", "one");
    let _up = project.up(&mode());
    let mut agent = agent(&project, "");
    let volumes = agent.call(LIST, json!({}))["structuredContent"]["volumes"].take();
    assert_eq!(
        (&volumes[0]["mounted_at"], &volumes[1]["name"], &volumes[2]),
        (&json!(["/a"]), &json!("work"), &json!(null))
    );
    assert_eq!(project.run(&["files", "get", "shown:one.txt", "-"]).ok(), "one");
    agent.error(GET, json!({ "path": "one.txt" }), "volume");
    agent.error(DELETE, json!({ "volume": "shown", "path": "one.txt" }), "volume");
    files(&project, "put one.txt shown:").failed(3, "volume");
    files(&project, "list closed").failed(3, "volume");
}

#[test]
fn a_revealed_secret_that_was_written_to_a_file_is_masked_wherever_it_comes_out() {
    let holder = program("tools.holder", &format!("{AT_DATA}\nenv.TOKEN.reveal = 'token'"));
    let project = project("", &format!("{holder}[secrets]\ntoken.from = 'env:TOKEN'")).env("TOKEN", TOKEN);
    let _up = project.up(&mode());
    let write = "token = os.environ['TOKEN']; Path('/data/a').write_text(f'<{token}>'); Path('/data', token).touch()";
    call(&project, "holder", write).succeeded();
    let mask = "*".repeat(TOKEN.len());

    assert_eq!(files(&project, "get work:a got").succeeded().json()["masked"], json!({ "token": 1 }));
    assert_eq!(project.read("got"), format!("<{mask}>"));
    assert_eq!(listed(&project, "work"), ["a", &mask]);
    assert_eq!(py(&project, "print(open('/data/a').read())"), format!("<{mask}>"));
    let piece = agent(&project, "").call(GET, json!({ "path": "a", "offset": 8, "length": 2 }));
    assert_eq!(piece["content"][0]["resource"]["text"], "**");

    let mut agent = agent(&project, "");
    agent.begin_call("py", json!({ "code": "os.system('cat /data/a; echo; sleep 600')" }));
    let progress = agent.wait_for(|message| message["method"] == "notifications/progress");
    assert_eq!(progress["params"]["message"].as_str().unwrap().trim(), format!("<{mask}>"));

    project.run(&["revoke", "secret", "token"]).succeeded();
    files(&project, "get work:a got").failed(3, "revoked");
    call(&project, "py", "print(open('/data/a').read())").failed(3, "revoked");
}
