//! What an owner may make the broker dial, and what it takes from whoever answers.

use rustix::process::Signal;
use strongroom_test_support::{Daemon, Tap, mode, wait_until};

use crate::mock::{self, CLIENT, call, once_minted, project, tool_with};
use crate::rig::CONFIG;

#[test]
fn the_broker_dials_only_what_its_configuration_allows_and_through_no_proxy() {
    let service = mock::service();
    let site = mock::site(&service.ca, &mock::oauth(&service, "/token/3600"));
    site.append(CONFIG, "\n[minting]\nnetworks = ['public']\n");
    let (proxy, mut serve) = (Tap::before(service.address), site.command("broker serve"));
    for variable in ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"] {
        serve.env(variable, format!("http://{}", proxy.address)).env_remove("NO_PROXY").env_remove("no_proxy");
    }
    let broker = Daemon::ready(serve);
    site.run("build --mode process --out dist").ok();
    site.run("push dist").reported(3, "mint_address");

    // A name is judged by what it resolves to.
    site.replace("strongroom.toml", &service.address.to_string(), &format!("localhost:{}", service.address.port()));
    site.build_and_push();
    let _launcher = site.launch();
    once_minted(|| site.call("fetch")).reported(3, "mint_address");
    assert!(service.seen("").is_empty());

    site.replace(CONFIG, "['public']", "['127.0.0.0/8']\nhosts = ['localhost', '*.test']");
    broker.signal(Signal::HUP);
    site.call_works_again("fetch");
    assert!(proxy.seen().is_empty());
    site.replace(CONFIG, "'*.test'", "'other.test'");
    broker.signal(Signal::HUP);
    wait_until("the narrower list", || site.run("push dist").code != Some(0));
    site.run("push dist").reported(3, "mint_address");
}

#[test]
fn it_follows_no_redirect_verifies_tls_and_bounds_the_answer() {
    let service = mock::service();
    let sound = mock::oauth(&service, "/token/3600");
    let cases = [
        ("redirected", sound.replace("/token/3600", "/redirect?https://login.test/token/1"), "redirects"),
        ("untrusted", sound.replace("ca = 'ca.pem', ", ""), "TLS fails"),
        ("misnamed", sound.replace("login.test", "other.test"), "TLS fails"),
        ("endless", sound.replace("/token/3600", "/mebibytes/64"), "longer than"),
        ("empty", sound.replace("/token/3600", "/nothing"), "has no token"),
    ];
    let tool = |name, secret: &str| tool_with(name, secret, service.address, "curl -sS https://api.test/");
    let manifest = String::from_iter(cases.iter().map(|(name, secret, _)| tool(name, secret))) + &tool("sound", &sound);
    let project = project(&service.ca, &manifest);
    let _stack = project.up(&mode());
    assert_eq!(call(&project, "sound").output(), "ok");
    for (name, _, cause) in cases {
        assert!(call(&project, name).failed(4, "mint").contains(cause), "{name}");
    }
    assert_eq!(service.seen("").iter().filter(|seen| seen.path().starts_with("/token/")).count(), 1);
}

#[test]
fn a_stale_checkout_gives_back_a_scope_only_when_told_to() {
    let service = mock::service();
    let scopes = format!("{CLIENT}, scopes = ['read', 'write']");
    let site = mock::site(&service.ca, &mock::oauth(&service, "/token/3600").replace(CLIENT, &scopes));
    site.write("stale.toml", site.read("strongroom.toml"));
    let _broker = site.serve();
    site.build_and_push();
    site.run("push dist --manifest stale.toml").ok();
    site.replace("strongroom.toml", "['read', 'write']", "['read']");
    site.run("push dist").ok();
    let scope = "`write` in `scopes` of secret `api`";
    assert!(site.run("push dist --manifest stale.toml").reported(3, "stale_push").contains(scope));
    assert!(site.run("push dist --manifest stale.toml --give-back").ok().contains(scope));
}
