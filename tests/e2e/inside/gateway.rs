use strongroom_protocol::Digest;
use strongroom_test_support::api::mebibyte;

use super::{LAB, OTHER_TOKEN, TOKEN, denials, run, sh};

/// Asserts that the tool and the user are both told the rule, and that nothing with `mark` in it reached the API.
#[track_caller]
fn rebuffed(mark: &str, arguments: &str, status: u16, check: &str) {
    let ran = run("sh", &format!("curl -s --path-as-is -w '%{{http_code}}' {arguments}"));
    assert_eq!(denials(&ran), [check], "{arguments}");
    assert!(ran.stderr.contains(&format!("denied [{check}]")));
    let output = ran.output();
    assert!(output.contains(&format!("by rule `{check}`")) && output.ends_with(&status.to_string()), "{output}");
    assert!(LAB.api.seen(mark).is_empty());
}

#[test]
fn only_the_declared_header_is_set_and_the_tools_own_value_is_overwritten() {
    let posted = sh(r#"curl -sS -H "Authorization: a" -H "authorization: $API_TOKEN" -H "X-Copy: $API_TOKEN" \
        -d "$API_TOKEN" "https://api.test/body?placed=$API_TOKEN""#);
    let placeholder = "strongroom-placeholder-token";
    let [seen] = &LAB.api.seen(&format!("placed={placeholder}"))[..] else { panic!("the query was changed") };
    assert_eq!(seen.header("authorization"), format!("Bearer {TOKEN}"));
    assert_eq!([&*posted, &seen.header("x-copy")], [placeholder; 2]);
    assert_eq!(seen.body, placeholder);
}

#[test]
fn each_upstream_gets_its_own_credential_on_connections_of_its_own() {
    sh("curl -sS https://keyed.test:8443/public/own https://open.test/own https://api.test/own");
    let [keyed, open, api] = &LAB.api.seen("/own")[..] else { panic!("three requests") };
    assert_eq!([keyed.header("x-key"), keyed.header("authorization")], [OTHER_TOKEN, ""]);
    assert_eq!([open.header("x-key"), open.header("authorization"), api.header("x-key")], ["", "", ""]);
    for request in [keyed, open, api] {
        let mut shared = LAB.api.seen("").into_iter().filter(|other| other.connection == request.connection);
        assert!(shared.all(|other| other.header("host") == request.header("host")));
    }
}

#[test]
fn a_request_outside_the_rules_gets_a_403_that_names_the_rule() {
    rebuffed("outside", "https://keyed.test:8443/outside", 403, "allow");
    rebuffed("outside", "-X PUT https://keyed.test:8443/public/outside", 403, "allow");
}

#[test]
fn an_empty_allow_list_allows_nothing() {
    rebuffed("empty", "https://shut.test/empty", 403, "allow");
}

#[test]
fn a_request_with_two_readings_is_refused() {
    for (arguments, check) in [
        ("https://keyed.test:8443/public/../twice", "ambiguous_path"),
        ("https://keyed.test:8443/public/..%2ftwice", "ambiguous_path"),
        ("-H 'Host: open.test' https://api.test/twice", "host_header"),
        ("--http1.1 --request-target https://open.test/twice https://api.test/", "host_header"),
        ("-H 'X-HTTP-Method-Override: DELETE' https://api.test/twice", "override"),
        ("-d 'a=1&_method=DELETE' https://api.test/twice", "override"),
        ("-F a=1 -F _method=DELETE https://api.test/twice", "override"),
        (r#"--json '{"_method":"DELETE"}' https://api.test/twice"#, "override"),
        ("--http1.1 --json {} -H 'Connection: content-type' -d '&_method=DELETE' https://api.test/twice", "override"),
        ("--http1.1 -H 'Connection: upgrade' -H 'Upgrade: spdy/3.1' https://api.test/twice", "tunnel"),
        ("--http1.1 -X CONNECT --request-target api.test:443 https://api.test/", "tunnel"),
        ("-X TRACE https://api.test/twice", "trace"),
    ] {
        rebuffed("twice", arguments, 403, check);
        if !arguments.starts_with("--http1.1") {
            rebuffed("twice", &format!("--http1.1 {arguments}"), 403, check);
        }
    }
}

#[test]
fn the_bytes_that_were_matched_are_forwarded() {
    let target = "/p%75blic/exact;v=1/%c3%A9?a=%2F&b=..+";
    sh(&format!("curl -sS 'https://keyed.test:8443{target}'"));
    assert_eq!(LAB.api.seen("/exact")[0].target, target);
}

#[test]
fn no_other_name_port_or_tools_upstream_can_be_reached() {
    let (unresolved, unconnected) = ("6\n", "7\n");
    let ran = run("sh", "curl -s https://elsewhere.test/; echo $?");
    assert_eq!(ran.json()["denials"][0]["subject"], "elsewhere.test");
    assert_eq!((denials(&ran), ran.output()), (vec!["host".into()], unresolved.into()));
    assert_eq!(run("small", "curl -s https://api.test/; echo $?").output(), unresolved);
    assert_eq!(sh("curl -s https://keyed.test:443/; echo $?"), unconnected);
    assert_eq!(sh(&format!("curl -sk https://{}/; echo $?", LAB.api.address)), unconnected);
}

#[test]
fn a_claimed_tls_name_leads_nowhere_but_to_the_granted_one() {
    let claim = "-k --connect-to api.test:443:open.test:443";
    rebuffed("claimed", &format!("{claim} https://api.test/claimed"), 403, "host_header");
    sh(&format!("curl -sS {claim} -H 'Host: open.test' https://api.test/granted"));
    assert_eq!(LAB.api.seen("/granted")[0].header("authorization"), "");
}

#[test]
fn an_upstream_that_fails_tls_gets_no_credential() {
    rebuffed("unverified", "https://misnamed.test/unverified", 502, "upstream_tls");
    rebuffed("unverified", "https://foreign.test/unverified", 502, "upstream_tls");
}

#[test]
fn a_tool_that_speaks_no_tls_is_told_of() {
    // The alert reaches the tool before the denial is recorded, so the tool stays until its connection is closed.
    assert_eq!(
        denials(&run("sh", "printf 'GET / HTTP/1.1\\r\\n\\r\\n' | curl -s telnet://api.test:443")),
        ["tool_tls"]
    );
}

#[test]
fn the_tool_follows_redirects_and_each_hop_is_checked() {
    assert_eq!(sh("curl -s -w '%{http_code}' 'https://api.test/redirect?https://open.test/unfollowed'"), "302");
    assert_eq!(LAB.api.seen("/unfollowed").len(), 1);
    assert_eq!(sh("curl -sL 'https://api.test/redirect?https://open.test/hop'"), "ok");
    assert_eq!(LAB.api.seen("/hop")[1].header("authorization"), "");
    assert_eq!(denials(&run("sh", "curl -sL 'https://api.test/redirect?https://shut.test/'")), ["allow"]);
}

#[test]
fn a_credential_that_cannot_be_sent_fails_the_call() {
    let message = run("broken", "curl -s https://broken.test/unsent; true").failed(4, "injection");
    assert!(message.contains("`broken`") && message.contains("line break"), "{message}");
    assert!(LAB.api.seen("/unsent").is_empty());
}

#[test]
fn bodies_stream_both_ways_and_64_mebibytes_arrive_intact() {
    let digest = sh("curl -sS https://api.test/mebibytes/64 | sha256sum");
    assert_eq!(digest[..64], Digest::of(&mebibyte().repeat(64)).to_string());
    sh("curl -sS https://api.test/mebibytes/4 | curl -sS -T - https://api.test/upload");
    assert!(LAB.api.seen("/upload")[0].body == mebibyte().repeat(4));
    assert_eq!(sh("mkfifo lines; curl -sN https://api.test/endless >lines & head -n 1 lines"), "first\n");
}

#[test]
fn the_receipt_lists_requests_secrets_and_denials() {
    let ran = run("sh", "curl -s 'https://api.test/listed?query' https://shut.test/");
    LAB.project.write("receipt.json", ran.json()["receipt"].to_string());
    let root = strongroom_emulator::root_certificate().unwrap();
    let verify = ["verify", "receipt", "receipt.json", "--json", "--emulated-root", root.to_str().unwrap()];
    let activity = LAB.project.run(&verify).succeeded().json()["receipt"]["activity"].take();
    let request =
        serde_json::json!({ "upstream": "api", "method": "GET", "host": "api.test", "path": "/listed", "status": 200 });
    assert_eq!([&activity["requests"][0], &activity["secrets"][0]], [&request, &"token".into()]);
    assert_eq!(activity["denials"][0]["check"], "allow");
}

#[test]
fn a_long_body_with_an_override_never_arrives_whole() {
    let post = "curl -s --data-binary @form https://api.test/long-form";
    let ran = run("sh", &format!("(printf a=; seq -s x 99999; printf '&_method=DELETE') >form; {post}"));
    assert_eq!(denials(&ran), [""; 0]);
    let told: serde_json::Value = serde_json::from_str(&ran.output()).unwrap();
    assert!(told["check"] == "override" && told["sent"] == true, "{told}");
    assert!(LAB.api.seen("/long-form").is_empty());
}
