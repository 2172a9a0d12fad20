//! The ways to a Vault that one server for development does not show: standbys, namespaces, Agents and proxies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};

use serde_json::json;
use strongroom_test_support::api::{Api, respond};
use strongroom_test_support::{Project, Ran};

const TOKEN: &str = "hvs.canary";
const MANIFEST: &str = r#"
[secrets.s]
from = "vault:secret/app#key"

[tools.t]
command = ["sh", "-c", "printf %.4s $S"]
env.S = { reveal = "s" }
"#;

/// A status, a place to redirect to and a body.
type Answer = (u16, String, String);

/// A server of plain HTTP that keeps the head of each request, in lower case.
struct Mock {
    address: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    fn start(answer: impl Fn(&str) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        Self::on(address, move || listener.accept().unwrap().0, answer)
    }

    fn on<S: Read + Write>(
        address: String,
        accept: impl Fn() -> S + Send + 'static,
        answer: impl Fn(&str) -> Answer + Send + 'static,
    ) -> Self {
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let kept = heads.clone();
        std::thread::spawn(move || {
            loop {
                let mut stream = accept();
                let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n").to_lowercase();
                let (status, location, body) = answer(&head);
                kept.lock().unwrap().push(head);
                let fields = format!("location: {location}\r\ncontent-length: {}\r\nconnection: close", body.len());
                let _ = write!(stream, "HTTP/1.1 {status} \r\n{fields}\r\n\r\n{body}");
            }
        });
        Self { address, heads }
    }

    fn heads(&self) -> String {
        self.heads.lock().unwrap().join("\n")
    }
}

fn path_in(head: &str) -> &str {
    head.split(' ').nth(1).unwrap_or_default()
}

fn refusal(status: u16) -> Answer {
    (status, String::new(), String::new())
}

/// Version 2 of the key-value engine, which gives its own path as `mount`.
fn engine(path: &str, mount: &str) -> Answer {
    let data = match path {
        "/v1/sys/internal/ui/mounts/secret/app" => json!({ "path": mount, "options": { "version": "2" } }),
        "/v1/secret/data/app" => json!({ "data": { "key": "kept-in-a-vault" } }),
        _ => return refusal(404),
    };
    (200, String::new(), json!({ "data": data }).to_string())
}

fn active(head: &str) -> Answer {
    if head.contains(&format!("x-vault-token: {TOKEN}")) { engine(path_in(head), "secret/") } else { refusal(403) }
}

fn standby_for(address: &str) -> Mock {
    let address = address.to_owned();
    Mock::start(move |head| (307, format!("{address}{}", path_in(head)), String::new()))
}

/// Reads the secret with these variables, and with none of this machine's own for Vault or proxies.
fn call(project: &Project, variables: &[(&str, &str)]) -> Ran {
    let mut command = project.line("call t --json");
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("VAULT_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env("STRONGROOM_CACHE", strongroom_local::user_cache("").unwrap()).env("HOME", project.folder());
    Ran::of(command.envs(variables.iter().copied()))
}

#[test]
fn a_standbys_redirect_is_followed_once_and_never_out_of_tls() {
    let (project, vault) = (Project::new(MANIFEST), Mock::start(active));
    let read =
        |address: &str| call(&project, &[("VAULT_ADDR", address), ("VAULT_TOKEN", TOKEN), ("VAULT_CACERT", "ca.pem")]);
    let plain = vault.address.clone();
    let secure = Api::with_routes(&["127.0.0.1"], move |request| {
        respond(307, &[("location", &format!("{plain}{}", request.path()))], "")
    });
    project.write("ca.pem", &secure.ca);
    assert!(read(&format!("https://{}", secure.address)).failed(2, "secret").contains("without TLS"));

    let standby = standby_for(&vault.address);
    assert!(read(&standby_for(&standby.address).address).failed(4, "secret").contains("307"));
    assert_eq!(vault.heads(), "");
    assert_eq!(read(&standby.address).output(), "kept");
}

#[test]
fn a_namespace_is_sent_and_may_stand_before_the_mount() {
    let project = Project::new(MANIFEST);
    let vault = Mock::start(|head| {
        if head.contains("x-vault-namespace: team") { engine(path_in(head), "team/secret/") } else { refusal(404) }
    });
    let read = |namespace| {
        call(&project, &[("VAULT_ADDR", &vault.address), ("VAULT_TOKEN", TOKEN), ("VAULT_NAMESPACE", namespace)])
    };
    assert_eq!(read("team").output(), "kept");
    assert!(read("other").failed(2, "secret").contains("has nothing there"));
}

#[test]
fn an_agent_on_a_socket_comes_before_the_server_and_needs_no_token() {
    let (project, vault) = (Project::new(MANIFEST), Mock::start(active));
    let listener = UnixListener::bind(project.path("agent")).unwrap();
    let agent = Mock::on(
        format!("unix://{}", project.path("agent").display()),
        move || listener.accept().unwrap().0,
        |head| if head.contains("x-vault-request: true") { engine(path_in(head), "secret/") } else { refusal(412) },
    );
    let server = ("VAULT_ADDR", vault.address.as_str());
    assert_eq!(call(&project, &[server, ("VAULT_AGENT_ADDR", &agent.address)]).output(), "kept");
    assert!(call(&project, &[server]).failed(2, "secret").contains("wants a token"));
}

#[test]
fn a_proxy_is_only_ever_a_tunnel_and_never_sees_the_token() {
    let (project, vault, proxy) = (Project::new(MANIFEST), Mock::start(active), Mock::start(|_| refusal(502)));
    let read = |address: &str| {
        let proxies = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "VAULT_PROXY_ADDR"].map(|name| (name, &*proxy.address));
        let own = [("VAULT_ADDR", address), ("VAULT_TOKEN", TOKEN), ("VAULT_CACERT", "ca.pem")];
        call(&project, &[&proxies[..], &own].concat())
    };
    assert_eq!(read(&vault.address).output(), "kept");
    assert_eq!(proxy.heads(), "");

    let secure = Api::start(&["127.0.0.1"]);
    project.write("ca.pem", &secure.ca);
    assert!(read(&format!("https://{}", secure.address)).failed(4, "secret").contains("cannot reach Vault"));
    assert!(proxy.heads().starts_with("connect ") && !proxy.heads().contains(TOKEN), "{}", proxy.heads());
}
