//! How a pull is authenticated, and who gets to see that.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use strongroom_test_support::{Project, Ran};

use crate::registries::with_cache;
use crate::registry::{LOGIN, Registry, layer};
use crate::web::{self, Answer};

/// Builds with nothing cached or pinned, and with these settings of Docker's.
fn pull(image: &str, mirror: &str, settings: &Value) -> Ran {
    let project = Project::new(&format!("[tools.t]\nimage = '{image}'\ncommand = ['/x']"));
    project.write("docker/config.json", format!("\u{feff}{settings}"));
    let answer = json!({ "Username": LOGIN.0, "Secret": LOGIN.1 });
    project.write("docker-credential-test", format!("#!/bin/sh\ngrep -q 127.0.0.1 && echo '{answer}'"));
    std::fs::set_permissions(project.path("docker-credential-test"), PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = project.line("build --json");
    command.env("DOCKER_CONFIG", project.path("docker")).env("STRONGROOM_IMAGE_MIRROR", mirror);
    command.env("PATH", format!("{}:/usr/bin:/bin", project.folder().display()));
    Ran::of(with_cache(&mut command, &project, "cache"))
}

fn encoded(password: &str) -> String {
    STANDARD.encode(format!("{}:{password}", LOGIN.0))
}

fn with_header(status: u16, header: String) -> Answer {
    (status, header, Vec::new())
}

#[test]
fn a_private_registry_is_given_dockers_login_for_it() {
    let Some(registry) = Registry::start(true) else { return };
    registry.push("a", "latest", &Value::Null, &[layer(&[("x", "")])]);
    let (address, image) = (&registry.address, format!("{}/a", registry.address));
    let stored = |key: &str, password: &str| json!({ "auths": { key: { "auth": encoded(password) } } });
    for settings in [
        stored(address, LOGIN.1),
        stored(&format!("http://{address}/v1/"), LOGIN.1),
        json!({ "credHelpers": { address: "test" }, "credsStore": "absent" }),
        json!({ "auths": { address: {} }, "credsStore": "test" }),
    ] {
        pull(&image, "", &settings).succeeded();
    }
    for settings in [json!({}), stored("127.0.0.1:1", LOGIN.1), stored(address, "wrong-password")] {
        let refused = pull(&image, "", &settings);
        assert!(
            refused.failed(4, "mirror").contains("docker login") && !format!("{refused:?}").contains("wrong-password")
        );
    }
}

#[test]
fn a_token_is_fetched_as_the_registry_says_and_does_not_follow_a_redirect() {
    let Some(registry) = Registry::start(false).map(Arc::new) else { return };
    registry.push("cache/mcp/a", "latest", &Value::Null, &[layer(&[("x", "")])]);
    let [at_store, at_service] = [(); 2].map(|()| Arc::new(Mutex::new(Vec::new())));
    let (seen, real) = (at_store.clone(), registry.clone());
    let store = web::answering(move |request| {
        seen.lock().unwrap().push(request.authorization.clone());
        (200, String::new(), real.get(&request.path))
    });
    let seen = at_service.clone();
    let service = web::answering(move |request| {
        seen.lock().unwrap().push(format!("{} {} {}", request.path, request.authorization, request.body));
        let status = if request.authorization.contains(&encoded("lapsed")) { 401 } else { 200 };
        (status, String::new(), json!({ "access_token": "granted" }).to_string().into())
    });
    let real = registry.clone();
    let front = web::answering(move |request| match &request.path {
        _ if request.authorization != "Bearer granted" => {
            with_header(401, format!("www-authenticate: Bearer realm=\"http://{service}/token\",service=\"hub\""))
        }
        path if path.contains("/blobs/") => with_header(307, format!("location: http://{store}{path}")),
        path => (200, String::new(), real.get(path)),
    });
    let asked = |stored: Value| {
        let settings = json!({ "auths": { front.to_string(): stored, "https://index.docker.io/v1/": { "auth": encoded("hub") } } });
        pull("mcp/a", &format!("other.test=https://absent.test, http://{front}/cache"), &settings).succeeded();
        at_service.lock().unwrap().drain(..).next_back().unwrap()
    };
    let scope = "scope=repository%3Acache%2Fmcp%2Fa%3Apull&service=hub";
    assert_eq!(asked(json!({})), format!("/token?{scope}  "));
    assert_eq!(asked(json!({ "auth": encoded("good") })), format!("/token?{scope} Basic {} ", encoded("good")));
    assert_eq!(asked(json!({ "auth": encoded("lapsed") })), format!("/token?{scope}  "));
    let refreshed = format!("/token  {scope}&grant_type=refresh_token&client_id=strongroom&refresh_token=r");
    assert_eq!(asked(json!({ "identitytoken": "r" })), refreshed);
    assert_eq!(*at_store.lock().unwrap(), [""; 8]);
}

#[test]
fn a_pull_leaves_tls_only_on_loopback_and_tells_a_store_no_login() {
    // 127.0.0.1 by a name that does not count as loopback, so that nothing here could leave this machine.
    let elsewhere = |port: u16| format!("http://[::ffff:127.0.0.1]:{port}");
    let reached = Arc::new(Mutex::new(0));
    let count = reached.clone();
    let target = web::answering(move |_| {
        *count.lock().unwrap() += 1;
        with_header(404, String::new())
    });
    let asking =
        web::answering(move |_| with_header(401, format!("www-authenticate: Bearer realm=\"http://{target}\"")));
    for (status, header, fault) in [
        (307, format!("location: {}", elsewhere(target.port())), "not a public https one"),
        (401, format!("www-authenticate: Bearer realm=\"{}\"", elsewhere(target.port())), "not a public https one"),
        (307, format!("location: http://{asking}"), "401"),
        (307, "location: /again".into(), "redirects more often"),
    ] {
        let front = web::answering(move |_| with_header(status, header.clone()));
        let settings = json!({ "auths": { front.to_string(): { "auth": encoded("good") } } });
        let message = pull(&format!("{front}/a"), "", &settings).failed(4, "mirror");
        assert!(message.contains(fault), "{message}");
    }
    let mirror = format!("{target}={}", elsewhere(target.port()));
    assert!(
        pull(&format!("{target}/a"), &mirror, &json!({})).failed(4, "mirror").contains("must give an https address")
    );
    assert_eq!(*reached.lock().unwrap(), 0);
}
