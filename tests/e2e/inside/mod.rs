//! What a tool can and cannot do. The tests share one running stack, which also shows that they do not disturb it.
//!
//! With `STRONGROOM_TEST_COPIES` set, each shell is executed by a Python that was copied from a template.

mod clients;
mod edges;
mod gateway;
mod limits;
mod machine;
mod sandbox;
mod secrecy;

use std::sync::LazyLock;

use serde_json::{Value, json};
use strongroom_test_support::api::{self, Api};
use strongroom_test_support::raw_api::RawApi;
use strongroom_test_support::{Daemon, Project, Ran, mode};

const TOKEN: &str = "tok-4f9a1c7e2b8d6035";
const OTHER_TOKEN: &str = "key-b3e81d5a90c7f264";

const MANIFEST: &str = r#"
[secrets]
token.from = "env:TOKEN"
other.from = "env:OTHER_TOKEN"
broken.from = "env:BROKEN_TOKEN"

[upstreams]
api = { url = "https://api.test", @API@, auth = { type = "bearer", secret = "token" }, allow = ["* /**"] }
keyed = { url = "https://keyed.test:8443", @API@, auth = { type = "header", name = "X-Key", secret = "other" }, allow = ["GET /public/**"] }
basic = { url = "https://basic.test", @API@, auth = { type = "basic", user = "ada", secret = "token" }, allow = ["* /**"] }
open = { url = "https://open.test", @API@, allow = ["GET /**"] }
shut = { url = "https://shut.test", @API@, allow = [] }
misnamed = { url = "https://misnamed.test", @API@, auth = { type = "bearer", secret = "token" }, allow = ["GET /**"] }
broken = { url = "https://broken.test", @API@, auth = { type = "bearer", secret = "broken" }, allow = ["GET /**"] }
raw = { url = "https://raw.test", dial = "@RAW@", ca = "raw.pem", auth = { type = "bearer", secret = "token" }, allow = ["* /**"] }
foreign = { url = "https://foreign.test", dial = "@ADDRESS@", auth = { type = "bearer", secret = "token" }, allow = ["GET /**"] }

[tools.sh]
@SHELL@
uses = ["api", "keyed", "basic", "open", "shut", "misnamed", "foreign", "raw"]
env = { DECLARED = "yes", API_TOKEN = { placeholder = "token" } }
limits = { time = "10m", cpu = 2.0, memory = "512MiB", open_files = 200 }

[tools.roomy]
@SHELL@
uses = ["api"]
limits = { time = "10m", open_files = 400 }

[tools.broken]
@SHELL@
uses = ["broken"]

[tools.revealing]
@SHELL@
env = { API_TOKEN = { reveal = "token" } }
limits = { time = "10m" }

[tools.small]
@SHELL@
limits = { time = "10m", memory = "64MiB", processes = 16, scratch = "1MiB", output = "64KiB" }

[tools.brief]
@SHELL@
limits = { time = "1s" }

[tools.slow]
@SHELL@
limits = { time = "20s", cpu = 0.02 }

[tools.throttled]
@SHELL@
limits = { time = "10m", cpu = 0.2 }

[tools.typed]
@COMMAND@
input_schema = { properties = { count = { type = "integer" } } }
output_schema = { required = ["total"] }
limits = { time = "10m" }
"#;

/// Runs the lines that its input has in hex, and so needs nothing to parse JSON.
const SHELL: &str =
    r#"command = ["sh", "-c", '''eval "$(sed 's/.*"script":"\([^"]*\)".*/\1/' | basenc --base16 -d)"''']"#;
/// Python ignores two signals and sets a variable, which the shell must not inherit.
const IN_COPY: &str = "import os, signal
assert os.readlink('/proc/self/exe') == '/python' or 'API_TOKEN' in os.environ and 'DECLARED' not in os.environ
signal.signal(signal.SIGPIPE, signal.SIG_DFL), signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
del os.environ['LC_CTYPE']
os.execvp('sh', ['sh', '-c', 'eval \"$(echo @SCRIPT@ | basenc --base16 -d)\"'])";
const GUEST_ROOT: &str = r#"root = { debian = ["dash", "coreutils", "sed", "grep", "curl", "git", "python3-requests", "nodejs", "bsdutils", "util-linux"] }"#;

struct Lab {
    api: Api,
    raw: RawApi,
    project: Project,
    stack: Daemon,
}

static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let hosts = ["api.test", "keyed.test", "basic.test", "open.test", "shut.test", "broken.test", "foreign.test"];
    let api = Api::with_routes(&hosts, |request| {
        clients::git_server(request).or_else(|| secrecy::answer(request)).unwrap_or_else(|| api::usual(request))
    });
    let raw = RawApi::start("raw.test", edges::reply);
    let with_root = |keys| format!("{keys}\n{}", if in_guest() { GUEST_ROOT } else { "" });
    let shell = with_root(if in_copies() { "builtin = 'python'" } else { SHELL });
    let manifest = MANIFEST.replace("@API@", r#"dial = "@ADDRESS@", ca = "ca.pem""#).replace("@SHELL@", &shell);
    let manifest = manifest.replace("@COMMAND@", &with_root(SHELL));
    let platform = std::env::var("STRONGROOM_TEST_PLATFORM").unwrap_or_else(|_| "snp".into());
    let manifest = format!("machine.platform = '{platform}'\n{manifest}").replace("@RAW@", &raw.address.to_string());
    let project = Project::new(&manifest.replace("@ADDRESS@", &api.address.to_string()))
        .env("TOKEN", TOKEN)
        .env("OTHER_TOKEN", OTHER_TOKEN)
        .env("BROKEN_TOKEN", "first line\nsecond line")
        .env("STRONGROOM_LOG", "debug");
    project.write("ca.pem", &api.ca);
    project.write("raw.pem", &raw.ca);
    let stack = project.up(&mode());
    if in_copies() {
        // All but `typed`.
        project.templates(MANIFEST.matches("@SHELL@").count());
    }
    Lab { stack, api, raw, project }
});

fn in_guest() -> bool {
    mode() == "vm"
}

fn in_copies() -> bool {
    std::env::var_os("STRONGROOM_TEST_COPIES").is_some()
}

fn input(script: &str) -> Value {
    json!({ "script": hex::encode_upper(script) })
}

fn run(tool: &str, script: &str) -> Ran {
    let in_copy = || json!({ "code": IN_COPY.replace("@SCRIPT@", &hex::encode_upper(script)) });
    LAB.project.call(tool, &if in_copies() { in_copy() } else { input(script) })
}

/// The output of a script that must succeed.
#[track_caller]
fn sh(script: &str) -> String {
    run("sh", script).output()
}

fn denials(ran: &Ran) -> Vec<String> {
    ran.json()["denials"].as_array().unwrap().iter().map(|denial| denial["check"].as_str().unwrap().into()).collect()
}
