//! The broker as an issuer, with a real Vault as the party that believes it.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use strongroom_test_support::api::{Api, respond};
use strongroom_test_support::processes::member;
use strongroom_test_support::{Daemon, Ran, contains, program, wait_until};

use crate::mock::{self, once_minted, opened};
use crate::rig::{CONFIG, OPERATIONS, Site};

const VAULT: u16 = 18200;

fn federating_site() -> Site {
    mock::site("", "federate = { audience = 'vault' }")
}

fn add_issuer(site: &Site) {
    site.run("broker keygen broker/federation.key").ok();
    site.append(
        CONFIG,
        &format!("\n[federation]\nissuer = 'http://{}'\nkeys = ['federation.key']\n", site.at(OPERATIONS)),
    );
}

struct Vault<'a> {
    site: &'a Site,
    _running: Daemon,
}

impl<'a> Vault<'a> {
    fn start(site: &'a Site) -> Option<Self> {
        let options =
            format!("-dev -dev-no-store-token -dev-root-token-id=root -dev-listen-address={}", site.at(VAULT));
        let mut command = site.program(program("vault")?, &format!("server {options}"));
        command.env("HOME", site.folder()).env("NO_PROXY", "*").env("no_proxy", "*");
        let vault = Self { site, _running: Daemon::start(command) };
        vault._running.line_with("Root Token");
        Some(vault)
    }

    fn post(&self, path: &str, body: Value) -> Result<String, String> {
        let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).tls_certs_only([]).build().unwrap();
        let request = client.post(format!("http://{}/v1/{path}", self.site.at(VAULT))).json(&body);
        let answer =
            if path.ends_with("login") { request } else { request.header("x-vault-token", "root") }.send().unwrap();
        if answer.status().is_success() { Ok(answer.text().unwrap()) } else { Err(answer.text().unwrap()) }
    }

    /// With a role for each mode, called as the mode is.
    fn trust(&self, mount: &str, config: Value) {
        self.post(&format!("sys/auth/{mount}"), json!({ "type": "jwt" })).unwrap();
        self.post(&format!("auth/{mount}/config"), config).unwrap();
        for mode in ["process", "hardware"] {
            let subject = format!("{mode}:acme");
            let role = json!({ "role_type": "jwt", "user_claim": "sub", "bound_audiences": ["vault"], "bound_subject": subject });
            self.post(&format!("auth/{mount}/role/{mode}"), role).unwrap();
        }
    }

    fn login(&self, mount: &str, role: &str, jwt: &str) -> Result<String, String> {
        self.post(&format!("auth/{mount}/login"), json!({ "role": role, "jwt": jwt }))
    }
}

#[test]
fn a_federated_token_logs_in_to_vault_and_an_emulated_one_does_not_pass_for_production() {
    let site = federating_site();
    let Some(vault) = Vault::start(&site) else { return };
    add_issuer(&site);
    let (_broker, launcher) = site.deploy();
    once_minted(|| site.call("fetch")).ok();
    let jwt = site.latest_token();
    vault.trust("emulated", json!({ "oidc_discovery_url": format!("http://{}/emulated", site.at(OPERATIONS)) }));
    assert!(vault.login("emulated", "process", &jwt).unwrap().contains("client_token"));
    assert!(vault.login("emulated", "hardware", &jwt).unwrap_err().contains("subject"));
    let public = site.logged("attestation", |_| true)["token"].take();
    assert!(vault.login("emulated", "process", public.as_str().unwrap()).is_err());

    // A production broker's files, on a web host. That broker never runs.
    let folder = Arc::new(OnceLock::<std::path::PathBuf>::new());
    let files = folder.clone();
    let host = Api::with_routes(&["127.0.0.1"], move |request| {
        let file = std::fs::read(files.get().unwrap().join(&request.path()[1..])).unwrap();
        respond(200, &[("content-type", "application/json")], file)
    });
    folder.set(site.path("public")).unwrap();
    let issuer = format!("https://{}", host.address);
    site.run(&format!("broker init --config real/broker.toml --owner owner.pub --issuer {issuer}")).ok();
    site.run("broker discovery public --config real/broker.toml").ok();
    vault.trust("production", json!({ "oidc_discovery_url": issuer, "oidc_discovery_ca_pem": host.ca }));
    for role in ["process", "hardware"] {
        assert!(vault.login("production", role, &jwt).unwrap_err().contains("signature"));
    }
    // Even the emulated broker's operator, who can sign any claims, lacks the key.
    let [_, mut claims] = opened(&jwt);
    (claims["iss"], claims["sub"]) = (json!(issuer), json!("hardware:acme"));
    let signed_with = |key: &str| {
        let script = "import json, sys, jwt; print(jwt.encode(json.loads(sys.argv[1]), sys.argv[2], 'RS256'), end='')";
        let key = site.read(key).replace("EMULATED ", "");
        Ran::of(site.program("/usr/bin/python3", "-c").args([script, &claims.to_string(), &key])).ok()
    };
    vault.login("production", "hardware", &signed_with("real/federation.key")).unwrap();
    assert!(
        vault.login("production", "hardware", &signed_with("broker/federation.key")).unwrap_err().contains("signature")
    );

    let memory = member(launcher.pid(), " enclave ").memory();
    assert!(contains(&memory, &jwt) && !contains(&memory, site.read("broker/federation.key").lines().nth(9).unwrap()));
    assert_eq!(site.logged("mint", |_| true)["sub"], "process:acme");
    assert!(!site.run("audit export").ok().contains(jwt.rsplit('.').next().unwrap()));
}

#[test]
fn federation_needs_an_issuer_and_a_revocation_survives_a_rename() {
    let site = federating_site();
    let broker = site.serve();
    site.run("build --mode process --out dist").ok();
    site.run("push dist").reported(3, "federation");
    site.run("broker discovery public").reported(2, "federation");
    add_issuer(&site);
    broker.signal(rustix::process::Signal::HUP);
    wait_until("the issuer", || site.get("/emulated/jwks.json").0 == 200);
    site.build_and_push();
    let launcher = site.launch();
    let call = site.hanging_call();
    site.run("revoke secret api").ok();
    call.finish().reported(3, "revoked");

    drop(launcher);
    site.replace("strongroom.toml", "secrets.api", "secrets.renamed");
    site.replace("strongroom.toml", "secret = \"api\"", "secret = \"renamed\"");
    site.build_and_push();
    let _launcher = site.launch();
    site.call("fetch").reported(3, "revoked");
    // There is no other way to that audience, so a push may go back to it, and finds it still revoked.
    for (from, to) in [("'vault'", "'other'"), ("'other'", "'vault'")] {
        site.replace("strongroom.toml", from, to);
        site.run("push dist").ok();
    }
    site.call("fetch").reported(3, "revoked");
    site.run("revoke secret renamed --undo").ok();
    site.call_works_again("fetch");

    site.replace(CONFIG, "kind = \"emulated\"\nemulated_root = \"emulated-root.pem\"", "kind = \"production\"");
    site.replace(CONFIG, "'http://", "'https://");
    assert!(site.run("broker discovery public").reported(2, "config").contains("share no key"));
}
