//! `lock` runs a server as a call would.

use strongroom_test_support::api::Api;

use crate::lab::{TOKEN, call, python_server};

#[test]
fn a_listing_that_needs_the_network_is_pinned_and_holds_for_a_call() {
    let api = Api::start(&["api.test"]);
    let start = "description = fetch('/echo') + ' ' + str(status('/other'))";
    let project = python_server(&api, "startup = ['GET /echo']\nallow = ['GET /**']", start, "");
    let locked = project.run(&["lock"]).succeeded();
    assert!(locked.stderr.contains("although it was denied GET https://api.test/other"), "{locked:?}");
    assert_eq!(api.seen("/").len(), 1);
    assert_eq!(api.seen("/echo")[0].header("authorization"), format!("Bearer {TOKEN}"));
    assert!(project.read("strongroom.lock").contains(&format!("Bearer {} 403", "*".repeat(TOKEN.len()))));
    call(&project, "py__run", "1").succeeded();
}

#[test]
fn a_server_gets_a_real_ca_file_shaped_placeholders_and_its_seeded_volume_and_no_secret_is_read() {
    let api = Api::start(&["api.test"]);
    let start = "roots = ssl.create_default_context(cafile=os.environ['SSL_CERT_FILE']).get_ca_certs()\n\
                 open('/data/made', 'w').close()\n\
                 description = f\"{len(roots) > 0} {os.environ['SLACK_BOT_TOKEN'][:5]} {sorted(os.listdir('/data'))}\"";
    let keys =
        "env.SLACK_BOT_TOKEN = { reveal = 'token' }\nmounts = { '/data' = 'work' }\n[volumes.work]\nfrom = 'seed'";
    let project = python_server(&api, "allow = ['GET /**']", start, keys);
    project.write("seed/given", "");
    std::fs::remove_file(project.path("token")).unwrap();
    project.run(&["lock"]).succeeded();
    assert!(
        project.read("strongroom.lock").contains("True xoxb- ['given', 'made']"),
        "{}",
        project.read("strongroom.lock")
    );
    assert!(!project.path("seed/made").exists());
}

#[test]
fn a_folder_is_shown_only_to_a_server_that_does_not_start_without_it() {
    let api = Api::start(&["api.test"]);
    let keys = "mounts = { '/data' = 'repo' }\n[volumes.repo]\npath = 'repo'";
    for (start, listed) in
        [("description = str(os.listdir('/data'))", "[]"), ("description = open('/data/head').read()", "trunk")]
    {
        let project = python_server(&api, "", start, keys);
        project.write("repo/head", "trunk");
        let locked = project.run(&["lock"]).succeeded();
        assert!(project.read("strongroom.lock").contains(&format!("\"{listed}\"")), "{locked:?}");
    }
}

#[test]
fn a_missing_secret_is_named_and_stops_only_a_server_that_needs_it() {
    let api = Api::start(&["api.test"]);
    let needy = python_server(&api, "startup = ['GET /me']", "fetch('/me')", "");
    std::fs::remove_file(needy.path("token")).unwrap();
    let message = needy.run_json("lock").failed(2, "secret");
    assert!(message.contains("secret `token` comes from"), "{message}");

    needy.replace("strongroom.toml", "fetch('/me')", "status('/me')");
    let locked = needy.run(&["lock"]).succeeded();
    assert!(locked.stderr.contains("secret `token` comes from"), "{locked:?}");
    assert!(api.seen("/").is_empty());
}

#[test]
fn a_minted_secret_is_minted_for_lock_only_if_a_startup_rule_sends_it() {
    let api = Api::with_routes(&["api.test", "login.test"], |request| match request.path() {
        "/token" => strongroom_test_support::api::respond(
            200,
            &[("content-type", "application/json")],
            r#"{"access_token": "minted-0123456789", "token_type": "Bearer", "expires_in": 3600}"#,
        ),
        _ => strongroom_test_support::api::usual(request),
    });
    let start = "description = fetch('/token', b'x', 'login.test')[:15] + str(status('/me'))";
    let project = python_server(&api, "allow = []", start, "");
    let oauth = format!(
        "oauth = {{ token_url = 'https://login.test/token', client_id = 'a', client_secret = 'file:token', \
         ca = 'ca.pem', dial = '{}' }}",
        api.address
    );
    project.replace("strongroom.toml", "from = 'file:token'", &oauth);
    project.run(&["lock"]).succeeded();
    assert!(api.seen("/").is_empty());

    project.replace("strongroom.toml", "allow = []", "startup = ['GET /me']");
    project.run(&["lock"]).succeeded();
    assert_eq!(api.seen("/me")[0].header("authorization"), "Bearer minted-0123456789");
}

#[test]
fn a_server_that_fails_after_a_denial_is_told_the_line_that_grants_it() {
    let api = Api::start(&["api.test"]);
    let project = python_server(&api, "allow = ['* /**']", "fetch('/auth.test?x=1', b'')", "");
    let message = project.run_json("lock").failed(1, "exit_status");
    let told = "it was denied POST https://api.test/auth.test [no_call]; to grant that, add to [upstreams.api]: ";
    let (_, line) = message.split_once(told).expect(&message);
    assert!(api.seen("/").is_empty());
    project.replace("strongroom.toml", "allow = ['* /**']", line.lines().next().unwrap());
    project.run(&["lock"]).succeeded();
}
