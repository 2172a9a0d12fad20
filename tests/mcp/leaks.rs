//! What must reach neither a build, which the host reads, nor a repository.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use strongroom_test_support::{Project, Ran, contains, installed};

const TOOL: &str = "[tools.t]\ncommand = ['true']\nfiles = 'tool'";
const ROOT: &str = "[tools.t]\ncommand = ['/x']\nroot = { dir = 'tool' }";
const VALUE: &str = "tok/4f9a+81c3\"d7e2";

fn build(project: &Project) -> Ran {
    project.run_json("build --out out")
}

fn is_in_build(project: &Project, text: &str) -> bool {
    let mut archives = project.path("out/archives").read_dir().unwrap();
    archives.any(|archive| contains(&std::fs::read(archive.unwrap().path()).unwrap(), text))
}

fn remove(project: &Project, name: &str) {
    std::fs::remove_file(project.path(name)).unwrap();
}

#[test]
fn the_files_in_which_programs_keep_logins_are_left_out() {
    for manifest in [TOOL, ROOT] {
        let project = Project::new(manifest);
        for name in
            [".env", "a/.env.local", ".envrc", ".npmrc", ".netrc", ".aws/credentials", "root/.ssh/id", ".git/config"]
        {
            project.write(&format!("tool/{name}"), "a login");
        }
        project.write("tool/.env.example", "TOKEN=a sample");
        project.write("tool/defaults/app.env", "PORT=8080\nAPI_TOKEN=\nDB_PASSWORD=${OTHER}");
        build(&project).succeeded();
        assert!(
            is_in_build(&project, "a sample") && is_in_build(&project, "PORT") && !is_in_build(&project, "a login")
        );
    }
}

#[test]
fn a_private_key_in_any_format_is_refused_by_name_and_public_ones_are_not() {
    if !installed("openssl") {
        return;
    }
    let project = Project::new(TOOL);
    project.write("tool/check.py", "HEAD = '-----BEGIN PRIVATE KEY-----'\nTAIL = '-----END PRIVATE KEY-----'");
    for line in [
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout pkcs8.pem -out tool/ca.pem",
        "x509 -in tool/ca.pem -outform DER -out tool/ca.der",
        "pkey -in pkcs8.pem -pubout -outform DER -out tool/public.key",
        "pkcs12 -export -nokeys -in tool/ca.pem -passout pass:a -out tool/trust.p12",
        "rsa -in pkcs8.pem -traditional -aes128 -passout pass:abcd -out locked.pem",
        "rsa -in pkcs8.pem -traditional -outform DER -out pkcs1.der",
        "pkcs8 -topk8 -nocrypt -in pkcs8.pem -outform DER -out pkcs8.der",
        "pkcs8 -topk8 -passout pass:abcd -in pkcs8.pem -outform DER -out locked.der",
        "ecparam -name prime256v1 -genkey -noout -outform DER -out sec1.der",
        "pkcs12 -export -inkey pkcs8.pem -in tool/ca.pem -passout pass:a -out store.p12",
        "rand -hex -out storage.key 32",
    ] {
        Ran::of(&mut project.program("openssl", line)).ok();
    }
    project.run(&["keygen", "owner"]).ok();
    let pem = project.read("owner.key");
    project.write("account.json", json!({ "private_key": pem }).to_string());
    project.write("cluster.yaml", format!("client-key-data: {}", STANDARD.encode(&pem)));
    project.write("jwks.json", json!({ "keys": [{ "kty": "OKP", "x": "AQ", "d": "Ag" }] }).to_string());
    project.write("late.txt", " ".repeat((1 << 20) - 40) + &pem);
    for package in ["node_modules/a/test/key.pem", "libs/a/key.pem"] {
        project.write(&format!("tool/{package}"), &pem);
    }
    project.write("tool/libs/a-1.dist-info/RECORD", "a/key.pem,sha256=x,1\n");
    build(&project).succeeded();

    let keys = "owner.key pkcs8.pem locked.pem pkcs1.der pkcs8.der locked.der sec1.der store.p12 storage.key \
                account.json cluster.yaml jwks.json late.txt";
    for name in keys.split(' ') {
        let inside = format!("tool/{name}");
        std::fs::copy(project.path(name), project.path(&inside)).unwrap();
        assert!(build(&project).failed(2, "manifest").contains(&format!("{inside} is a private key")));
        remove(&project, &inside);
    }
    project.extend(&format!("env.KEY = {}", json!(pem)));
    assert!(build(&project).failed(2, "manifest").contains("line 6 is a private key"));
}

#[test]
fn a_credential_file_that_a_tool_might_read_is_refused_by_name() {
    let project = Project::new(ROOT);
    for (name, text) in
        [("app/credentials.json", "{}"), ("prod.env", "DB_PASSWORD=hunter2"), ("secrets.yaml", "token: abcdefg")]
    {
        project.write(&format!("tool/{name}"), text);
        assert!(build(&project).failed(2, "manifest").contains(&format!("{name} holds credentials")));
        remove(&project, &format!("tool/{name}"));
    }
    build(&project).succeeded();
}

#[test]
fn a_declared_secrets_value_is_refused_wherever_it_stands() {
    let secrets = "[secrets.a]\nfrom = 'env:TOKEN'\n[secrets.b]\nfrom = 'file:link'\n[secrets.weak]\nfrom = 'env:WEAK'";
    let project = Project::new(&format!("{secrets}\n{TOOL}")).env("TOKEN", VALUE).env("WEAK", "postgres");
    project.write("tool/token", "Second-4711\n");
    project.write("tool/main.sh", "psql postgres");
    symlink("tool/token", project.path("link")).unwrap();
    std::fs::hard_link(project.path("tool/token"), project.path("tool/same")).unwrap();
    build(&project).succeeded();
    assert!(is_in_build(&project, "psql") && !is_in_build(&project, "Second"));

    let refused = |secret: &str, place: &str| {
        let ran = build(&project);
        assert!(
            ran.failed(2, "manifest").contains(&format!("{place} holds the value of secret `{secret}`")),
            "{ran:?}"
        );
        assert!(!ran.stderr.contains("4f9a") && !is_in_build(&project, "4f9a"));
    };
    for (secret, text) in [
        ("a", VALUE.into()),
        ("a", json!([VALUE]).to_string()),
        ("a", STANDARD.encode(format!("user:{VALUE}"))),
        ("a", url::form_urlencoded::byte_serialize(VALUE.as_bytes()).collect()),
        ("b", "x".repeat((1 << 20) - 5) + "Second-4711"),
    ] {
        project.write("tool/node_modules/a/copy", text);
        refused(secret, "a/copy");
    }
    remove(&project, "tool/node_modules/a/copy");
    project.extend("env.A = 'Second-4711'");
    refused("b", "line 12");
    project.replace("strongroom.toml", "'Second-4711'", "\"\\u0053econd-4711\"");
    refused("b", "the deployment");
}

#[test]
fn git_stages_no_key_and_no_file_that_holds_a_credential() {
    if !installed("git") {
        return;
    }
    let project = Project::awkward().env("GIT_CONFIG_GLOBAL", "/dev/null").env("XDG_CONFIG_HOME", "/dev/null");
    let git = |line: &str| Ran::of(&mut project.program("git", line)).ok();
    let env = json!({ "GITHUB_TOKEN": "ghp_canary", "GOOGLE_APPLICATION_CREDENTIALS": "./account.json" });
    let server = json!({ "command": "true", "env": env, "envFile": "${workspaceFolder}/server.vars" });
    project.write(".mcp.json", json!({ "mcpServers": { "s": server } }).to_string());
    project.write(".gitignore", "no final line break");
    for name in ["account.json", "server.vars", ".env", "private/a [token]", "private/readme"] {
        project.write(name, "x");
    }
    git("init --quiet");
    project.run(&["init", "--from", ".mcp.json"]).ok();
    project.run(&["keygen", "keys/an owner"]).ok();
    symlink("private/a [token]", project.path("link")).unwrap();
    project.write(".strongroom/.gitignore", "");
    let project = project.with_manifest("[secrets.a]\nfrom = 'file:link'\n[tools.t]\ncommand = ['true']");
    project.run(&["build"]).ok();
    let listed = project.read(".gitignore");
    project.run(&["build"]).ok();
    assert_eq!(project.read(".gitignore"), listed);

    Ran::of(&mut project.program("git", "add -A")).ok();
    let staged = Ran::of(&mut project.program("git", "ls-files")).ok();
    assert_eq!(staged, ".gitignore\nkeys/.gitignore\nkeys/an owner.pub\nlink\nprivate/readme\nstrongroom.toml\n");
}

#[test]
fn git_ignores_a_file_of_variables_once_it_holds_a_declared_secret() {
    let project = Project::new("[secrets.a]\nfrom = 'env:TOKEN'\n[tools.t]\ncommand = ['true']").env("TOKEN", VALUE);
    for (name, text) in [
        (".env.local", "\u{feff}export TOKEN = 'another'\r\n"),
        ("prod.env", &format!("OTHER_NAME={VALUE}")),
        (".envrc", "export TOKEN=\"$(pass show token)\""),
        (".env.example", "TOKEN=yours"),
        (".env.test", "PORT=8080\nTOKEN="),
    ] {
        project.write(name, text);
    }
    build(&project).succeeded();
    let listed = project.read(".gitignore");
    assert_eq!(BTreeSet::from_iter(listed.lines()), ["/.env.local", "/prod.env"].into());
}
