use serde_json::json;

use super::Home;

#[test]
fn the_owners_folders_keep_their_paths() {
    let home = Home::new().with("project/docs/a.md", "").with("notes/sub/a", "");
    let (docs, notes) = (home.text("project/docs"), home.text("notes"));
    let written = home.command("npx x ~/notes/sub ./docs --root=~/notes", json!({ "INDEX_FILE": "docs/a.md" }));
    written.has(json!({
        "args": [format!("{notes}/sub"), docs, format!("--root={notes}")],
        "env": { "INDEX_FILE": format!("{docs}/a.md") },
        "mounts": { &notes: "s", &docs: "s-2" },
    }));
    let own = |path: &str| json!({ "path": path, "labels": ["private"] });
    assert_eq!(written.toml["volumes"], json!({ "s": own(&notes), "s-2": own("docs") }));
}

#[test]
fn state_lasts_and_starts_from_what_is_there() {
    let home = Home::new().with("project/shop.db", "x").with("project/settings.json", "{}").with("project/cache/a", "");
    for (line, argument, volume) in [
        (
            "--db-path shop.db",
            "/volumes/s/shop.db",
            json!({ "lifetime": "lasting", "from": "shop.db", "labels": ["private"] }),
        ),
        (
            "--url sqlite:///shop.db",
            "sqlite:////volumes/s/shop.db",
            json!({ "lifetime": "lasting", "from": "shop.db", "labels": ["private"] }),
        ),
        ("--memory-file ~/new/memory.json", "/volumes/s/memory.json", json!({ "lifetime": "lasting" })),
        (
            "--config ./settings.json",
            "/volumes/s/settings.json",
            json!({ "lifetime": "session", "from": "settings.json", "size": "4MiB" }),
        ),
        ("--cache-dir cache", &home.text("project/cache"), json!({ "lifetime": "session" })),
        ("--out-dir /nowhere/here", "/nowhere/here", json!({ "lifetime": "lasting" })),
    ] {
        let written = home.command(&format!("npx x {line}"), json!({}));
        assert_eq!(
            (&written.server()["args"][1], &written.toml["volumes"]),
            (&json!(argument), &json!({ "s": volume }))
        );
    }
    let written = home.command("docker run -i -v claude-memory:/app/dist mcp/memory", json!({}));
    written.has(json!({ "env": { "MEMORY_FILE_PATH": "/volumes/s/memory.jsonl" }, "mounts": { "/volumes/s": "s" } }));
}

#[test]
fn logins_and_the_systems_folders_are_not_mounted() {
    let home =
        Home::new().with(".ssh/config", "").with("project/account.json", "{}").with("project/a.yaml", "token: canary1");
    let written = home
        .command("npx x / /etc ~/.ssh --config a.yaml", json!({ "GOOGLE_APPLICATION_CREDENTIALS": "account.json" }));
    assert!(written.manifest.volumes.is_empty() && written.manifest.secrets.is_empty());
    written
        .says("/etc is not mounted")
        .says(".ssh is not mounted")
        .says("a.yaml is not copied")
        .says("account.json is not copied");
    let other = Home::new().with("project/b.yaml", "value: ghp_canary0123456789abcdef0123");
    other.command("npx x --config b.yaml", json!({})).says("b.yaml is not copied");
    assert_eq!(written.imported.private_files, [home.path("project/a.yaml"), home.path("project/account.json")]);
}

#[test]
fn a_script_in_a_folder_that_a_server_may_change_runs_from_there() {
    let written = Home::new().with("project/main.py", "").servers(json!({
        "s": { "command": "python", "args": ["main.py"] },
        "tree": { "command": "npx", "args": ["x", "."] },
    }));
    written.has(json!({ "files": null, "command": ["python3", "/volumes/s/main.py"] }));
    assert_eq!(
        written.toml["volumes"],
        json!({ "s": { "path": ".", "read_only": true }, "tree": { "path": ".", "labels": ["private"] } })
    );
}

#[test]
fn the_guest_has_room_for_every_servers_volumes_at_once() {
    let memory = |package: &str, count: usize| {
        let server = |number| (format!("s{number}"), json!({ "command": "npx", "args": [package] }));
        Home::new().servers((0..count).map(server).collect()).manifest.machine.memory_mib
    };
    assert_eq!(memory("@modelcontextprotocol/server-memory", 1), 2048);
    assert!((2 * 6 * 321 + 1024..=6144).contains(&memory("@modelcontextprotocol/server-memory", 6)));
    assert_eq!(memory("@playwright/mcp", 1), 4096);
}
