//! Images by reference, out of a real registry.

use serde_json::{Value, json};
use strongroom_protocol::Digest;
use strongroom_test_support::{Project, Ran, mode};
use tar::EntryType;

use crate::archives::tar;
use crate::registries::with_cache;
use crate::registry::{Registry, configuration, layer, shell};

const SHOW: &str = r#"#!/bin/dash
: > "$HOME/written"
echo "$* | $PWD $COLOUR ${PYTHONUSERBASE:-} $SSL_CERT_FILE"
"#;
const SERVER: &str = r#"#!/bin/dash
while read -r line; do
    id=${line#*\"id\":}
    [ "$id" = "$line" ] || printf '{"jsonrpc":"2.0","id":%s,"result":{"tools":[%s],"content":[%s]}}\n' "${id%%[,\}]*}" \
        '{"name":"show","inputSchema":{"type":"object"}}' "{\"type\":\"text\",\"text\":\"$1 $COLOUR\"}"
done
"#;

/// As images of MCP servers are: run as root, from an environment in /app that leads into root's home.
fn typical() -> (Value, [Vec<u8>; 2]) {
    let settings = json!({
        "Entrypoint": ["show", "entry"],
        "Cmd": ["cmd"],
        "Env": ["PATH=/app/.venv/bin:/bin", "COLOUR=red", "HOME=/root", "SSL_CERT_FILE=/app/roots.pem"],
        "WorkingDir": "/app",
    });
    let files =
        [("root/.local/lib/show", SHOW), ("app/.venv/bin/show", "-> /root/.local/lib/show"), ("app/serve", SERVER)];
    (settings, [shell(), layer(&files)])
}

#[test]
fn an_image_starts_as_it_says_unless_the_manifest_says_otherwise() {
    let Some(registry) = Registry::start(false) else { return };
    let (settings, layers) = typical();
    registry.push("team/show", "1", &settings, &layers);
    registry.push("team/server", "latest", &json!({ "Cmd": ["app/serve", "cmd"], "Env": null }), &layers);
    let (image, server) = ["show:1", "server"].map(|name| format!("image = '{}/team/{name}'", registry.address)).into();
    let project = Project::new(&format!(
        "[tools.plain]\n{image}\n\
         [tools.args]\n{image}\nargs = ['a']\nworkdir = '/root'\nenv.COLOUR = 'blue'\n\
         [tools.command]\n{image}\ncommand = ['show']\n\
         [tools.saved]\nroot.oci = 'image.tar'\n\
         [tools.files]\nroot.oci = 'image.tar'\ncommand = ['/app/.venv/bin/show']\n\
         [servers.s]\n{server}\n\
         [servers.other]\n{image}\ncommand = ['./serve']\nargs = ['a']"
    ));
    let listed = json!([{ "Config": "config", "Layers": ["0", "1"] }]).to_string().into_bytes();
    let files = [
        ("manifest.json", &listed),
        ("config", &configuration("amd64", &settings)),
        ("0", &layers[0]),
        ("1", &layers[1]),
    ];
    project.write("image.tar", tar(&files.map(|(name, bytes)| (name, EntryType::Regular, &bytes[..]))));
    let _stack = project.up(&mode());
    for (tool, expected) in [
        ("plain", "entry cmd | /app red /root/.local"),
        ("args", "entry a | /root blue /root/.local"),
        ("command", " | /app red /root/.local"),
        ("saved", "entry cmd | /app red /root/.local"),
        ("files", " | /tmp  "),
    ] {
        assert_eq!(project.call(tool, &json!({})).output(), format!("{expected} /etc/ssl/certs/ca-certificates.crt\n"));
    }
    assert_eq!(project.call("s__show", &json!({})).output(), "cmd ");
    assert_eq!(project.call("other__show", &json!({})).output(), "a red");
}

#[test]
fn a_volume_over_a_folder_of_an_image_starts_with_its_files() {
    let Some(registry) = Registry::start(false) else { return };
    registry.push("memory", "latest", &json!({ "Cmd": ["/app/serve", "inside"] }), &typical().1);
    let project = Project::new(&format!(
        "[volumes]\napp = {{}}\nnew = {{}}\n[servers.s]\nimage = '{}/memory'\nmounts = {{ '/app' = 'app', '/new' = 'new' }}",
        registry.address
    ));
    assert_eq!(project.run_json(&format!("call s__show --mode {}", mode())).output(), "inside ");
}

#[test]
fn a_tag_is_pinned_and_checked_and_moves_only_on_update() {
    let Some(registry) = Registry::start(false) else { return };
    let marked = |said: &str| layer(&[("say", format!("echo {said}"))]);
    let push = |said: &str| {
        registry.push("library/say", "latest", &json!({ "Cmd": ["dash", "say"] }), &[shell(), marked(said)])
    };
    let first = push("first");
    let project =
        Project::new("[tools.t]\nimage = 'say'").env("STRONGROOM_IMAGE_MIRROR", format!("http://{}", registry.address));
    let command = |cache, line: &str| {
        let mut command = project.line(line);
        with_cache(command.arg("--json"), &project, cache);
        command
    };
    let run = |cache, line: &str| Ran::of(&mut command(cache, line));
    run("a", "build --locked").failed(3, "lock");
    assert_eq!(run("a", "call t").output(), "first\n");
    assert!(project.read("strongroom.lock").contains(&first["sha256:".len()..]));

    push("second");
    assert_eq!(run("b", "lock").json()["changes"], json!([]));
    assert_eq!(run("b", "call t").output(), "first\n");
    std::fs::remove_dir_all(project.path("a/archives")).unwrap();
    Ran::of(command("a", "build --locked").env("STRONGROOM_IMAGE_MIRROR", "http://127.0.0.1:1")).succeeded();
    run("b", "lock --update").succeeded();
    assert_eq!(run("b", "call t").output(), "second\n");
    project.replace("strongroom.toml", "'say'", &format!("'say:latest@{first}'"));
    assert_eq!(run("b", "call t").output(), "first\n");

    let digest = Digest::of(&marked("first")).to_string();
    registry.store.write(&format!("docker/registry/v2/blobs/sha256/{}/{digest}/data", &digest[..2]), marked("other"));
    assert!(run("c", "build").failed(3, "lock").contains(&digest));
}

#[test]
fn an_image_that_cannot_be_used_is_refused_with_the_reason() {
    let Some(registry) = Registry::start(false) else { return };
    registry.push("bare", "1", &Value::Null, &[layer(&[("app/settings", "token=a-very-distinctive-value")])]);
    let refused = |name: &str, more: &str| {
        let project = Project::new(&format!("[tools.t]\nimage = '{}/{name}'\n{more}", registry.address));
        project.env("TOKEN", "a-very-distinctive-value").run_json("build")
    };
    refused("bare:1", "command = ['/x']").succeeded();
    assert!(refused("bare:2", "").failed(4, "mirror").contains("check the image's name and tag"));
    assert!(refused("bare:1", "").failed(2, "manifest").contains("add `command`"));
    assert!(refused("bare:1-arm64", "command = ['/x']").failed(2, "manifest").contains("it is for linux/arm64"));
    let with_secret = refused("bare:1", "command = ['/x']\n[secrets.s]\nfrom = 'env:TOKEN'");
    assert!(with_secret.failed(2, "manifest").contains("/app/settings of"));
}

#[test]
fn a_build_is_not_stale_for_what_its_image_added() {
    let Some(registry) = Registry::start(false) else { return };
    let (settings, layers) = typical();
    registry.push("show", "latest", &settings, &layers);
    let project =
        Project::new(&format!("[tools.t]\nimage = '{}/show'\nargs = ['a']\nenv.COLOUR = 'blue'", registry.address));
    project.run(&["build", "--out", "out"]).succeeded();
    let changed = || {
        let manifest = strongroom_image::Manifest::read(&project.path("strongroom.toml")).unwrap();
        let reference = serde_json::from_str(&project.read("out/reference.json")).unwrap();
        let built = serde_json::from_str(&project.read("out/deployment.json")).unwrap();
        strongroom_image::build::changed_since(&manifest, &project.path("out"), &reference, &built).unwrap()
    };
    assert_eq!(changed(), None);
    project.replace("strongroom.toml", "env.COLOUR = 'blue'", "");
    assert_eq!(changed().as_deref(), Some("tools.t"));
}
