//! `strongroom login`, with curl as the browser.

use strongroom_test_support::{Daemon, Project, Ran, mode, wait_until};

use crate::mock::{self, CLIENT, call, once_minted, project, tool_with};
use crate::provider::Provider;
use crate::rig::LAUNCHER;

const PAGE: &str = "authorize_url = 'https://login.test/auth', issuer = 'https://login.test', \
    scopes = ['offline_access', 'read'], authorize_params = { prompt = 'consent' }";

/// Visits the address that `login` prints, as `spoil` leaves it, and gives the exit code and what `login` said.
fn visit(
    project: &Project,
    provider: &Provider,
    login: Daemon,
    spoil: impl Fn(String) -> String,
) -> (Option<i32>, String) {
    let url = spoil(login.logged("https://login.test/auth?"));
    let browser = format!("-sSL --noproxy '*' -b '' --cacert ca.pem --connect-to login.test:443:{}", provider.address);
    Ran::of(project.program("curl", &browser).arg(url)).succeeded();
    let code = login.wait().code();
    (code, if code == Some(0) { login.line_with("logged in") } else { login.logged("error [") })
}

#[test]
fn a_login_on_this_machine_serves_later_stacks_and_a_running_one() {
    let Some(provider) = Provider::start(4) else { return };
    let secret = provider.oauth(&format!("client_id = 'public', {PAGE}"));
    let project = project(&provider.ca, &tool_with("crm", &secret, provider.address, "curl -sSf https://api.test/"));
    let login = || project.spawn(&["login", "crm", "--no-browser"]);
    let stack = project.up(&mode());
    assert!(call(&project, "crm").failed(4, "login").contains("strongroom login crm"));

    let other_challenge = |url: String| {
        let at = url.find("code_challenge=").unwrap() + 15;
        format!("{}{}{}", &url[..at], "A".repeat(43), &url[at + 43..])
    };
    let (code, said) = visit(&project, &provider, login(), other_challenge);
    assert!(code == Some(4) && said.contains("[login]") && said.contains("invalid_grant"), "{said}");
    assert_eq!(visit(&project, &provider, login(), |url| url).0, Some(0));
    wait_until("a call that works", || call(&project, "crm").code == Some(0));
    provider.await_more_tokens(1);
    drop(stack);
    assert!(call(&project, "crm").output().starts_with("ada has ****"));
    assert_eq!(provider.seen().grants[..2], ["authorization_code", "refresh_token"]);

    project.replace("strongroom.toml", "issuer = 'https://login.test'", "issuer = 'https://other.test'");
    let (code, said) = visit(&project, &provider, login(), |url| url);
    assert!(code == Some(3) && said.contains("[login]") && said.contains("not from https://other.test"), "{said}");
    project.run_json("login other").failed(2, "login");
    project.run_json("login crm --no-browser --timeout 1ms").failed(4, "login");
}

#[test]
fn a_broker_redeems_the_code_itself_and_no_earlier_build_gets_a_later_login() {
    let Some(provider) = Provider::start(3600) else { return };
    let site = provider.site(&format!("{CLIENT}, {PAGE}"));
    let (broker, _launcher) = site.deploy();
    std::fs::remove_file(site.path("client-secret")).unwrap();
    let login = || visit(&site, &provider, Daemon::start(site.command("login api --no-browser")), |url| url);
    once_minted(|| site.call("fetch")).reported(4, "login");
    assert_eq!(login().0, Some(0));
    site.call_works_again("fetch");
    site.logged("login", |entry| entry["owner"] == "owner" && entry["secret"] == "api");
    let seen = provider.seen();
    for text in [site.run("audit export").ok(), broker.stderr()] {
        assert!(seen.refresh.iter().chain(&seen.access).all(|token| !text.contains(token)));
    }

    site.replace("strongroom.toml", "'read'", "'openid'");
    assert!(login().1.contains("push first"));
    site.replace("strongroom.toml", "'openid'", "'read'");
    site.write("client-secret", mock::CLIENT_SECRET);
    site.replace("strongroom.toml", "\"hello\"]", "\"newer\"]");
    site.run("build --mode process --out newer").ok();
    site.run(&format!("push newer --overlap 1h --address {}", site.at(LAUNCHER))).ok();
    site.call("fetch").ok();
    assert_eq!(login().0, Some(0));
    let _newer = Daemon::ready(site.command("launch newer --listen 127.0.0.1:0"));
    let later = site.entries().into_iter().rfind(|entry| entry["kind"] == "mint").unwrap()["token"].take();
    site.logged("token_release", |entry| entry["token"] == later);
    site.run("revoke secret api").ok();
    wait_until("the revocation", || site.call("fetch").stderr.contains("[revoked]"));
    let released =
        site.entries().into_iter().filter(|entry| entry["kind"] == "token_release" && entry["token"] == later);
    assert_eq!(released.count(), 1);
}

#[test]
fn each_caller_logs_in_without_a_manifest_and_the_broker_mints_for_that_caller_alone() {
    let Some(provider) = Provider::start(4) else { return };
    let site = provider.site(&format!("{CLIENT}, {PAGE}"));
    site.replace("strongroom.toml", "[secrets.api]", "[secrets.api]\nper_caller = true");
    site.run("keygen other").ok();
    site.append("strongroom.toml", "[callers.other]\nkey = 'other.pub'\ntools = ['*']\n");
    let (broker, _launcher) = site.deploy();
    std::fs::remove_file(site.path("strongroom.toml")).unwrap();
    let [agent, other] = ["agent", "other"].map(|who| format!("--connect acme.connection.json --key {who}.key"));
    assert!(site.call("fetch").reported(3, "caller_secret").contains("has not logged in"));
    let login = Daemon::start(site.line(&format!("login api --no-browser {agent}")));
    assert_eq!(visit(&site, &provider, login, |url| url).0, Some(0));
    assert!(once_minted(|| site.call("fetch")).ok().starts_with("ada has ****"));
    site.run(&format!("call fetch {other}")).reported(3, "caller_secret");
    provider.await_more_tokens(2);
    once_minted(|| site.call("fetch")).ok();
    assert_eq!(provider.seen().refusals, [""; 0]);

    site.run(&format!("login api --remove {agent}")).ok();
    site.call("fetch").reported(3, "caller_secret");
    let log = site.run(&format!("audit export --broker-key {}", site.broker_key)).ok();
    assert!(log.lines().any(|line| line.contains(r#""kind":"refresh""#) && line.contains(r#""caller":"agent""#)));
    let seen = provider.seen();
    assert!(
        seen.refresh.iter().chain(&seen.access).all(|token| !log.contains(token) && !broker.stderr().contains(token))
    );
}

#[test]
fn the_local_callers_own_login_serves_later_stacks() {
    let Some(provider) = Provider::start(3600) else { return };
    let secret = format!("per_caller = true\n{}", provider.oauth(&format!("client_id = 'public', {PAGE}")));
    let project = project(&provider.ca, &tool_with("crm", &secret, provider.address, "curl -sSf https://api.test/"));
    call(&project, "crm").failed(3, "caller_secret");
    assert_eq!(visit(&project, &provider, project.spawn(&["login", "crm", "--no-browser"]), |url| url).0, Some(0));
    assert!(call(&project, "crm").output().starts_with("ada has ****"));
    project.run(&["forget"]).ok();
    call(&project, "crm").failed(3, "caller_secret");
}
