use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use strongroom_image::Manifest;
use strongroom_image::manifest::{Runs, SecretSource};
use strongroom_protocol::boot::{Platform, Tpm};
use strongroom_protocol::deployment::{AuthScheme, Database, EnvValue, Lifetime, Limits, Service};
use strongroom_protocol::{Failure, FailureKind};

const FULL: &str = r#"version = 1
name = "acme"

[secrets.github]
from = "env:GITHUB_TOKEN"
[secrets.pg]
from = "file:secrets/pg"
[secrets.kv]
from = "vault:secret/data/acme#key"

[upstreams.github]
url = "https://API.GitHub.com./"
auth = { type = "bearer", secret = "github" }
allow = ["GET /repos/acme/**"]
ask = ["POST /repos/acme/*/issues"]
dial = "127.0.0.1:8443"

[upstreams.db]
url = "postgres://agent%20ro@db.internal/app"
auth = { type = "password", secret = "pg" }

[tools.list_issues]
description = """
Two
lines"""
command = ["python3", "/tool/main.py"]
files = "tools/list_issues"
root = { debian = ["python3"] }
uses = ["github", "db"]
input_schema = { required = ["repo"] }
limits = { time = "1m 30s", cpu = 2, memory = "1GiB", processes = 8, open_files = 99, scratch = "1MB", output = "2 KiB" }
env = { LANG = "C.UTF-8", A = { placeholder = "github" }, B = { reveal = "kv" } }
warm = 3

[servers.time]
pypi = "mcp-server-time>=1"
lifetime = "session"

[callers.support]
key = "ed25519:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
tools = ["list_issues", "time__*"]

[broker]
urls = ["https://broker.test:7443/", "[::1]:7443"]
keys = ["ed25519:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"]
lease = "5m"

[machine]
platform = "snp"
vcpus = 4
vcpu_type = "EPYC-Milan"
memory = "1GiB"
tpm = "none"

[policy]
vmpl = 0

[workloads.trainer]
policy = { vmpl = 0 }
secrets = ["kv"]
"#;

fn parse(text: impl AsRef<[u8]>) -> Result<Manifest, Failure> {
    Manifest::parse(Path::new("project/strongroom.toml"), text.as_ref())
}

#[test]
fn reads_every_section() {
    let manifest = parse(FULL).unwrap();
    assert_eq!(manifest.secrets["pg"], SecretSource::File("project/secrets/pg".into()));
    assert_eq!(manifest.secrets["kv"], SecretSource::Vault { path: "secret/data/acme".into(), key: "key".into() });
    let (github, db) = (&manifest.upstreams["github"], &manifest.upstreams["db"]);
    assert_eq!(
        (github.origin.to_string(), github.address_of("api.github.com").unwrap()),
        ("api.github.com:443".into(), "127.0.0.1:8443".into())
    );
    assert!(github.service.http().unwrap().auth[0].scheme == AuthScheme::Bearer);
    assert_eq!(db.origin.to_string(), "db.internal:5432");
    let Service::Postgres(Database { user, database, secret, .. }) = &db.service else { panic!("{:?}", db.service) };
    assert_eq!((&**user, &**database, secret.as_deref()), ("agent ro", "app", Some("pg")));

    let tool = &manifest.programs["list_issues"];
    let limits = Limits {
        time_ms: 90_000,
        cpu_millis: 2000,
        memory: 1 << 30,
        processes: 8,
        open_files: 99,
        scratch: 1_000_000,
        output: 2048,
    };
    assert_eq!((tool.limits, tool.warm), (limits, Some(3)));
    assert_eq!(tool.env["B"], EnvValue::Reveal("kv".into()));
    assert!(matches!(&tool.runs, Runs::Command { definition, .. } if definition["inputSchema"]["type"] == "object"));
    assert!(matches!(&manifest.programs["time"].runs, Runs::Server(server) if server.lifetime == Lifetime::Session));

    assert_eq!(manifest.broker.addresses, ["broker.test:7443", "[::1]:7443"]);
    assert_eq!(manifest.broker.lease, Some(Duration::from_secs(300)));
    let machine = &manifest.machine;
    assert_eq!((machine.platform, machine.vcpus, machine.memory_mib, machine.tpm), (Platform::Snp, 4, 1024, Tpm::None));
    assert!(manifest.policy.is_some() && manifest.workloads["trainer"].secrets.contains("kv"));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let manifest = parse(format!("\u{feff}{}", FULL.replace('\n', "\r\n"))).unwrap();
    let Runs::Command { definition, .. } = &manifest.programs["list_issues"].runs else { panic!("not a command") };
    assert_eq!(definition["description"], "Two\nlines");
}

/// Each row changes one thing, and the error must give the line of that change.
#[test]
fn each_mistake_is_named_with_its_line() {
    let mistakes = [
        ("version = 1", "version = 2", "use a newer release"),
        ("name = \"acme\"", "nmae = \"acme\"", "did you mean `name`?"),
        ("name = \"acme\"", "name = \"../acme\"", "a name starts with"),
        ("name = \"acme\"", "name = acme", ""),
        ("[secrets.kv]", "[secret.kv]", "did you mean `secrets`?"),
        ("vault:secret/data/acme#key", "vault:secret/data/acme", "vault:PATH#KEY"),
        ("https://API.GitHub.com./", "ftp://api.github.com", "one of https"),
        ("https://API.GitHub.com./", "api.github.com", "write an origin"),
        ("https://API.GitHub.com./", "https://api.github.com/v3", "origin alone"),
        ("https://API.GitHub.com./", "https://a*.github.com", "whole labels"),
        ("https://API.GitHub.com./", "https://[::1]", "IPv4"),
        ("type = \"bearer\"", "type = \"baerer\"", "did you mean `bearer`?"),
        ("type = \"bearer\"", "type = \"header\"", "`name` is missing"),
        ("type = \"bearer\"", "type = \"header\", name = \"Host\"", "frames the request"),
        ("type = \"bearer\"", "type = \"header\", name = \"a\\r\\nb\"", "header name"),
        ("type = \"bearer\"", "type = \"basic\", user = \"a:b\"", "colon"),
        ("secret = \"github\"", "secret = \"gihtub\"", "did you mean `github`?"),
        ("allow = [", "alow = [", "did you mean `allow`?"),
        ("GET /repos/acme/**", "get /repos/acme/**", "upper case"),
        ("dial = \"127.0.0.1:8443\"", "dial = \"127.0.0.1\"", "a host and a port"),
        ("dial = \"127.0.0.1:8443\"", "ca = \"absent.pem\"", "project/absent.pem"),
        ("db.internal/app", "db.internal", "USER@HOST/DATABASE"),
        ("auth = { type = \"password\", secret = \"pg\" }", "allow = []", "rules apply to HTTP"),
        ("[\"python3\", \"/tool/main.py\"]", "\"python3 main.py\"", "no shell splits"),
        ("[\"python3\", \"/tool/main.py\"]", "[]", "name a program"),
        ("debian = [\"python3\"]", "debian = [\"-o\"]", "a Debian name"),
        ("debian = [\"python3\"]", "debian = [], dir = \"x\"", "cannot stand together"),
        ("[\"github\", \"db\"]", "[\"githbu\"]", "did you mean `github`?"),
        ("required = [\"repo\"]", "required = \"repo\"", "JSON Schema"),
        ("required = [\"repo\"]", "\"$ref\" = \"https://schemas.test/a.json\"", "JSON Schema"),
        ("required = [\"repo\"]", "type = \"string\"", "must be \"object\""),
        ("time = \"1m 30s\"", "time = 30", "with its unit"),
        ("time = \"1m 30s\"", "time = \"0s\"", "must be from"),
        ("cpu = 2", "cpu = nan", "cores"),
        ("memory = \"1GiB\", p", "memory = \"256\", p", "with its unit"),
        ("memory = \"1GiB\", p", "memroy = \"1GiB\", p", "did you mean `memory`?"),
        ("output = \"2 KiB\"", "output = \"1GiB\"", "64.0 MiB"),
        ("processes = 8", "processes = -1", "must be from"),
        ("LANG =", "\"A=B\" =", "a variable's name"),
        ("\"C.UTF-8\"", "\"a\\u0000b\"", "NUL"),
        ("placeholder =", "placehodler =", "did you mean `placeholder`?"),
        ("[servers.time]", "[servers.a__b]", "`__` is reserved"),
        ("[servers.time]", "[servers.list_issues]", "a tool has this name too"),
        ("pypi = \"mcp-server-time>=1\"", "pypi = \"git+https://host.test/x\"", "a package's name"),
        ("pypi = \"mcp-server-time>=1\"", "npm = \"user/repository\"", "a package's name"),
        ("\"session\"", "\"sesion\"", "did you mean `session`?"),
        ("[callers.support]", "[callers.local]", "reserved"),
        ("[\"list_issues\", ", "[\"list_issue\", ", "did you mean `list_issues`?"),
        ("\"time__*\"", "\"tiem__*\"", "did you mean `time`?"),
        ("\"time__*\"", "\"time\"", "\"time__*\""),
        ("https://broker.test:7443/", "broker.test", "a host and a port"),
        ("vcpus = 4", "vcpus = 0", "must be from"),
        ("EPYC-Milan", "Xeon", "Xeon"),
        ("vmpl = 0\n", "vmlp = 0\n", "did you mean `vmpl`?"),
        ("secrets = [\"kv\"]", "secrets = [\"vk\"]", "unknown secret `vk`"),
    ];
    for (right, wrong, expected) in mistakes {
        let line = 1 + FULL[..FULL.find(right).expect(right)].matches('\n').count();
        let failure = parse(FULL.replacen(right, wrong, 1)).err().unwrap_or_else(|| panic!("{wrong} was accepted"));
        assert_eq!((failure.kind, failure.check.name()), (FailureKind::Usage, "manifest"));
        let is_placed = failure.message.starts_with(&format!("project/strongroom.toml:{line}:"));
        assert!(is_placed && failure.message.contains(expected), "{wrong}, on line {line}: {failure}");
    }
}

#[test]
fn a_tool_cannot_use_two_upstreams_with_one_origin() {
    let failure = parse(FULL.replace("db.internal/", "api.github.com:443/")).err().unwrap();
    assert!(failure.message.contains("`db` and `github` are both api.github.com:443"), "{failure}");
}

#[test]
fn a_credential_pasted_by_mistake_is_refused_and_not_repeated() {
    for (right, wrong) in
        [("env:GITHUB_TOKEN", "ghp_canary"), ("agent%20ro@", "agent:canary@"), ("\"env:GITHUB_TOKEN\"", "canary")]
    {
        let failure = parse(FULL.replace(right, wrong)).err().unwrap();
        assert!(!failure.message.contains("canary"), "{failure}");
    }
}

#[test]
fn refuses_other_encodings_deep_nesting_and_endless_files() {
    let utf16: Vec<u8> = format!("\u{feff}{FULL}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(parse(utf16).err().unwrap().message.contains("save the file as UTF-8"));
    assert_eq!(parse(format!("a = {}", "[".repeat(100_000))).err().unwrap().check.name(), "manifest");
    assert!(Manifest::read(Path::new("/dev/zero")).err().unwrap().message.contains("larger than the limit"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_edit_is_read_or_refused_with_a_place(at in 0..FULL.len(), cut in 0..12usize, inserted in "[\\[\\]{}\"=.,\n*_0-9a-zé-]{0,4}") {
        let text = format!("{}{inserted}{}", &FULL[..at], &FULL[(at + cut).min(FULL.len())..]);
        if let Err(failure) = parse(text) {
            prop_assert!(failure.message.starts_with("project/strongroom.toml:"), "{failure}");
        }
    }
}
