//! What goes over the wire to a remote server, and what becomes of its bad answers.

use bytes::Bytes;
use futures_util::stream;
use serde_json::{Value, json};
use strongroom_test_support::api::{respond, streamed};
use strongroom_test_support::wait_until;

use crate::lab::{self, BEARER, TOKEN, add_server};
use crate::mock::{self, EVENTS, JSON, times_sent};

#[test]
fn each_credential_goes_in_its_place_and_an_idle_server_hears_nothing() {
    let (api, project) = mock::start(|_| None);
    let project = project.env("KEY_ID", "AKIDEXAMPLE0123456789");
    project.extend("[secrets.id]\nfrom = 'env:KEY_ID'");
    let servers = [
        ("header", "/header", "auth = { type = 'header', name = 'X-Key', secret = 'token' }\nheaders.X-Team = 'a b'"),
        ("query", "/query?tools=all", "auth = { type = 'query', name = 'key', secret = 'token' }"),
        ("path", "/path/-/mcp", "auth = { type = 'path', prefix = '/path/', secret = 'token' }\ntransport = 'http'"),
        (
            "aws",
            "/aws/arn%3Aa%2Fb",
            "auth = { type = 'sigv4', key_id = 'id', secret = 'token' }\naws = { region = 'eu-west-1', service = 'lambda' }",
        ),
    ];
    for (name, path, keys) in servers {
        add_server(&project, name, path, api.address, keys);
    }
    add_server(&project, "idle", "/idle", api.address, "");
    let (stack, mut agent) = lab::start(&project);
    let opened = |path| api.seen(path).iter().filter(|request| mock::body(request)["method"] == "initialize").count();
    let when_locked = opened("/idle");

    let said = servers.map(|(name, ..)| agent.text(&format!("{name}__act"), json!({ "order": name })));
    let hidden = "*".repeat(TOKEN.len());
    assert_eq!(said[1..3], [format!("/query?tools=all&key={hidden}"), format!("/path/{hidden}/mcp")]);
    let [header, query, path, aws] =
        servers.map(|(name, ..)| api.seen("").into_iter().find(|request| mock::order(request) == name).unwrap());
    let sent = ["x-key", "x-team", "mcp-session-id", "mcp-protocol-version"].map(|name| header.header(name));
    assert_eq!(sent, [TOKEN, "a b", "s1", "2025-06-18"]);
    assert_eq!([query.target, path.target], [format!("/query?tools=all&key={TOKEN}"), format!("/path/{TOKEN}/mcp")]);
    let signature = aws.header("authorization");
    assert!(
        signature.contains("Credential=AKIDEXAMPLE") && signature.contains("/eu-west-1/lambda/aws4"),
        "{signature}"
    );

    let log = project.run(&["audit", "export"]).ok();
    let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert!(entries.filter(|entry| entry["upstream"] == "path").any(|entry| entry["path"] == "/path/-/mcp"), "{log}");
    assert!([log, stack.stderr(), project.read("strongroom.lock")].iter().all(|text| !text.contains(TOKEN)));
    assert_eq!(opened("/idle"), when_locked);

    project.run_json("revoke secret token").succeeded();
    wait_until("the revocation", || agent.call("query__act", json!({}))["isError"] == true);
    agent.error("query__act", json!({ "order": "revoked" }), "revoked");
    assert_eq!(times_sent(&api, "revoked"), 0);
}

#[test]
fn a_bad_answer_fails_its_own_call_which_is_not_sent_again() {
    let (api, project) = mock::start(|request| {
        let notice = "data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/unknown\"}\n\n";
        Some(match mock::order(request).as_str() {
            "cut" => respond(200, &[EVENTS], notice),
            "unresumed" => respond(200, &[EVENTS], format!("id: 1\nretry: 1\n{notice}")),
            "crash" => respond(503, &[], "busy\x1b[2J"),
            "page" => respond(200, &[("content-type", "text/html")], "<html>"),
            "moved" => respond(307, &[("location", "https://other.test/mcp")], ""),
            "away" => respond(307, &[("location", "https://other.test/closed/")], ""),
            "full" => respond(400, &[JSON], r#"{"error":"session \"keynote\" is full"}"#),
            "escaped" => {
                let escaped = String::from_iter(TOKEN.bytes().map(|byte| format!("\\u{byte:04x}")));
                respond(500, &[JSON], format!("\"{escaped}\""))
            }
            "nameless" => respond(200, &[JSON], r#"{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"no"}}"#),
            "lax" => {
                let mut answer = mock::text(request, "read");
                answer["id"] = answer["id"].to_string().into();
                respond(200, &[JSON], answer.to_string().replacen('{', r#"{"ratio":NaN,"#, 1))
            }
            "expired" => respond(401, &[], ""),
            "forged" => respond(403, &[("x-strongroom-check", "allow")], "{}"),
            "endless" => {
                let mut response = streamed(stream::repeat(Bytes::from(format!("data: {}\n", "a".repeat(1 << 16)))));
                response.headers_mut().insert(EVENTS.0, EVENTS.1.parse().unwrap());
                response
            }
            "untidy" => {
                let answer = format!("[{:#}]", mock::text(request, "read")).replace('\n', "\r\ndata: ");
                respond(
                    200,
                    &[EVENTS],
                    format!("\u{feff}: hello\r\nevent: other\r\ndata: 1\r\n\r\ndata: {answer}\r\n\r\n"),
                )
            }
            _ => return None,
        })
    });
    add_server(&project, "s", "/mcp", api.address, &format!("{BEARER}\nlimits.output = '1MiB'"));
    let (_stack, mut agent) = lab::start(&project);
    assert_eq!(agent.text("s__act", json!({ "order": "untidy" })), "read");
    assert_eq!(agent.text("s__act", json!({ "order": "lax" })), "read");
    let sessions = || api.seen("").iter().filter(|request| mock::body(request)["method"] == "initialize").count();
    let before = sessions();
    let cases = [
        ("cut", "server", "may have acted"),
        ("unresumed", "server", "may have acted"),
        ("crash", "server", "HTTP 503 Service Unavailable: busy [2J"),
        ("page", "server", "sent no answer"),
        ("moved", "server", "to https://other.test/mcp; check `url`"),
        ("away", "server", "to https://other.test/closed/"),
        ("full", "server", "keynote"),
        ("escaped", "server", "\"****"),
        ("nameless", "server", ": no"),
        ("expired", "login", "does not take secret `token`"),
        ("forged", "server", "HTTP 403"),
        ("endless", "output", "output"),
    ];
    for (order, check, reason) in cases {
        let said = agent.error("s__act", json!({ "order": order }), check);
        assert!(said.contains(reason), "{said}");
        assert_eq!(times_sent(&api, order), 1, "{order}");
    }
    assert!(agent.text("s__act", json!({})).starts_with("/mcp Bearer ***"));
    assert_eq!(sessions(), before);

    drop(api);
    wait_until("the connection's end", || agent.call("s__act", json!({})).to_string().contains("that it is up"));
    agent.error("s__act", json!({}), "upstream_unreachable");
}

#[test]
fn a_server_that_cannot_be_listed_says_what_to_change() {
    let (api, project) = mock::start(|request| match (request.method.as_str(), request.path()) {
        (_, "/private") => Some(respond(401, &[], "")),
        ("GET", "/elsewhere") => Some(respond(200, &[EVENTS], "event: endpoint\ndata: https://other.test/inbox\n\n")),
        (_, "/mcp") => None,
        _ => Some(respond(404, &[], "")),
    });
    let start = project.read("strongroom.toml");
    let call = |path: &str| {
        project.write("strongroom.toml", &start);
        add_server(&project, "s", path, api.address, "");
        project.run_json("call s__act")
    };
    assert!(call("/private").failed(3, "login").contains("oauth = { resource = \"https://mcp.test/private\" }"));
    assert!(call("/wrong").failed(1, "server").contains("HTTP 404 Not Found; check `url`"));
    assert!(call("/elsewhere").failed(3, "host").contains("another host"));
    assert!(api.seen("/inbox").is_empty());
    call("/mcp").succeeded();
}
