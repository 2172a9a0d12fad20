//! The keys of servers over HTTP, and of secrets whose provider is discovered.

use strongroom_image::Manifest;
use strongroom_protocol::{Check, Failure};

const REMOTE: &str =
    "[servers.s]\nurl = 'https://mcp.test/mcp?a=b'\nauth = { type = 'bearer', secret = 'k' }\nheaders.A = 'b'";
const LISTENING: &str = "[servers.s]\ncommand = ['x']\nlisten = 'http://127.0.0.1:8000/mcp'\ntransport = 'sse'";
const LOGIN: &str = "[secrets.s.oauth]\nresource = 'https://mcp.test/mcp'\noptional = true";
const MACHINE: &str = "[secrets.s.oauth]\nresource = 'https://mcp.test/mcp'\ngrant = 'client_credentials'\n\
    client_id = 'c'\nclient_secret = 'env:S'";

fn read(tables: &str) -> Result<Manifest, Failure> {
    let text = format!("version = 1\nname = 'test'\n[secrets.k]\nfrom = 'env:K'\n{tables}");
    Manifest::parse("strongroom.toml".as_ref(), text.as_bytes())
}

#[test]
fn a_remote_server_is_granted_its_own_path_and_no_tool_may_use_that() {
    let rules = |tables: &str| {
        let manifest = read(tables).unwrap();
        Vec::from_iter(manifest.upstreams["s"].service.http().unwrap().allow.iter().map(ToString::to_string))
    };
    let own = ["POST /mcp", "GET /mcp", "DELETE /mcp", "POST /mcp/", "GET /mcp/", "DELETE /mcp/"];
    assert_eq!(rules(&format!("{REMOTE}\ntransport = 'http'")), own);
    assert_eq!(rules(REMOTE), [&own[..], &["POST /**"]].concat());
    let failure = read(&format!("{REMOTE}\n[servers.t]\ncommand = ['x']\nuses = ['s']")).err().unwrap();
    assert!(failure.message.contains("servers.t.uses"), "{failure}");
    // The gateway would answer every message to the server with a token.
    assert_eq!(read(LOGIN).unwrap().secrets["s"].token_url(), None);
}

#[test]
fn one_wrong_key_is_refused_with_its_reason() {
    let cases = [
        (REMOTE, "https:", "http:", "without TLS"),
        (REMOTE, "https:", "wss:", "expected a URL"),
        (REMOTE, "//mcp", "//u:p@mcp", "belong in `auth`"),
        (REMOTE, "//mcp", "//*.mcp", "without wildcards"),
        (REMOTE, "/mcp?", "//mcp?", "an empty segment"),
        (REMOTE, "headers.A", "headers.Authorization", "belongs in [secrets]"),
        (REMOTE, "headers.A", "headers.Mcp-Session-Id", "sets this header itself"),
        (REMOTE, "'b'", "\"b\\r\\nc: d\"", "one line"),
        (REMOTE, "headers.A", "env.A", "has no sandbox"),
        (REMOTE, "headers.A", "listen", "has no sandbox"),
        (REMOTE, "headers.A", "npm", "cannot stand together"),
        (REMOTE, "headers.A", "transport", "known: http, sse"),
        (REMOTE, "headers.A", "aws.region", "sigv4"),
        (REMOTE, "[servers.s]", "[upstreams.s]\nurl = 'https://a.test'\n[servers.s]", "rename one"),
        (LISTENING, "127.0.0.1", "example.com", "its own sandbox"),
        (LISTENING, "http:", "https:", "its own sandbox"),
        (LISTENING, "transport = 'sse'", "dial = 'a.test:1'", "with a `url`"),
        (LISTENING, "listen", "workdir = '/'\n#", "`url` or `listen`"),
        (LOGIN, "https:", "http:", "https://"),
        (LOGIN, "optional = true", "token_url = 'https://a.test/t'", "keep one"),
        (LOGIN, "optional = true", "client_secret = 'env:S'", "`client_id` is missing"),
        (LOGIN, "optional = true", "refresh_token = 'env:R'", "needs a `token_url`"),
        (LOGIN, "resource", "token_url", "needs `resource`"),
        (MACHINE, "client_secret = 'env:S'", "", "is missing"),
        (MACHINE, "client_id", "optional = true\nclient_id", "belongs to a login"),
    ];
    for (sound, from, to, reason) in cases {
        assert!(read(sound).is_ok());
        let failure = read(&sound.replace(from, to)).err().expect(to);
        assert!(failure.check == Check::Manifest && failure.message.contains(reason), "{to}: {failure}");
    }
}
