//! `sign-in` at a real `oidc-provider`, with curl as the browser, and calls with the token.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use strongroom_protocol::boot::Platform;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Daemon, Project, Ran};

use crate::impostor::{Impostor, Trick};
use crate::lab::{self, Served, receipt_in};
use crate::provider::Provider;

fn project(provider: &Provider) -> Project {
    let project = lab::project();
    project.write("ca.pem", &provider.ca);
    project.extend(&format!(
        "[callers.staff]\ntools = ['hello']\nagents = ['outer']\n\
         oidc = {{ url = 'https://login.test', audience = 'public', ca = 'ca.pem', dial = '{}' }}",
        provider.address
    ));
    project
}

/// Visits the address that `sign-in` prints, as `spoil` leaves it. Gives what it said if it failed.
fn sign_in(project: &Project, provider: &Provider, flags: &str, spoil: (&str, &str)) -> Result<(), String> {
    let command = Daemon::start(project.line(&format!("sign-in --id-token me.jwt --no-browser {flags}")));
    let url = command.logged("https://login.test/auth?").replace(spoil.0, spoil.1);
    let browser = format!("-sSL --noproxy '*' -b '' --cacert ca.pem --connect-to login.test:443:{}", provider.address);
    Ran::of(project.program("curl", &browser).arg(url)).succeeded();
    if !command.wait().success() {
        return Err(command.logged("error ["));
    }
    assert!(command.line_with("signed in").contains("`staff/ada`"));
    assert!(!command.stderr().contains(&project.read("me.jwt")));
    Ok(())
}

#[test]
fn signing_in_saves_only_the_token_that_answers_this_attempt() {
    let Some(provider) = Provider::start(3600) else { return };
    let project = project(&provider);
    let refused = sign_in(&project, &provider, "", ("nonce=", "nonce=other")).unwrap_err();
    assert!(refused.contains("[issuer]") && refused.contains("nonce"), "{refused}");
    assert!(!project.path("me.jwt").exists());
    sign_in(&project, &provider, "", ("", "")).unwrap();
    assert_eq!(project.path("me.jwt").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(project.read(".gitignore").contains("/me.jwt"));

    let fails = |flags: &str| project.run_json(&format!("sign-in --id-token me.jwt --no-browser {flags}"));
    fails("--timeout 1ms").failed(4, "issuer");
    assert!(fails("--caller staf").failed(2, "usage").contains("`staff`"));
    project.replace("strongroom.toml", "login.test'", "login.test/'");
    assert!(fails("").failed(4, "issuer").contains("calls itself"));
    project.replace("strongroom.toml", "ca = 'ca.pem', ", "");
    assert!(fails("").failed(4, "issuer").contains("certificate"));
    project.extend("[callers.guests]\noidc = { url = 'https://other.test', audience = 'a' }");
    assert!(fails("").failed(2, "usage").contains("--caller"));
}

#[test]
fn a_person_signs_in_where_the_enclave_says_and_calls_with_the_newest_token() {
    let Some(provider) = Provider::start(3600) else { return };
    let project = project(&provider);
    let _stack = project.up("process");
    let connect = "--connect .strongroom/local.connection.json";
    sign_in(&project, &provider, &format!("{connect} --ca ca.pem --dial {}", provider.address), ("", "")).unwrap();
    let stranger = Impostor::start(Platform::Snp, Trick::None);
    let pinned = format!("sign-in --id-token x {connect} --reference '{}'", stranger.project.folder().display());
    project.run_json(&pinned).failed(3, "measurement");
    let token = project.read("me.jwt");
    project.write("me.jwt", format!("\u{feff}Bearer {token}\r\n"));
    for flags in ["", connect] {
        let called = project.run_json(&format!("call hello --id-token me.jwt {flags}")).succeeded().json();
        assert_eq!(receipt_in(&called["receipt"]).caller, "staff/ada");
    }

    let (mut agent, proxy) =
        (Agent::start(project.line("mcp --id-token me.jwt")), Served::proxy(&project, "--id-token me.jwt"));
    assert_eq!(agent.text("hello", json!({})), "hello\n");
    let seen = proxy.get("/echo").text().unwrap();
    assert!(seen.contains("staff/ada") && !seen.contains(&token), "{seen}");
    project.write("me.jwt", format!("{}.AAAA", token.rsplit_once('.').unwrap().0));
    assert_eq!(lab::outcome(&proxy.get("/echo")), "401 bearer");
    assert_eq!(agent.call("hello", json!({}))["isError"], true);
    project.write("me.jwt", token);
    assert_eq!(lab::outcome(&proxy.get("/echo")), "200");
    assert_eq!(agent.text("hello", json!({})), "hello\n");
}

#[test]
fn a_slip_with_a_token_is_named_before_anything_starts() {
    let project = lab::project();
    project.write("me.jwt", "an opaque token");
    let message = project.run_json("call hello --id-token me.jwt").failed(2, "input");
    assert!(message.contains("sign-in") && !message.contains("opaque"), "{message}");
    project.run_json("call hello --id-token me.jwt --key caller.key").failed(2, "usage");
    assert!(project.run_json("call hello --connect a.json").failed(2, "usage").contains("--id-token"));
    assert!(project.run_json("sign-in --id-token me.jwt").failed(2, "usage").contains("oidc"));
}
