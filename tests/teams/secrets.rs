use strongroom_test_support::{Project, Ran, wait_until};

use crate::rig::{OWNER, Site};

#[test]
fn a_value_is_set_from_its_source_or_a_pipe_and_the_next_call_uses_it() {
    let site = Site::new();
    let _running = site.deploy();
    assert!(site.status()["secret_status"]["api"]["last_used"].is_null());
    assert!(site.run("secret set api").ok().contains("UNCHANGED"));
    site.write("token", "second-token\n");
    assert!(site.run("secret set api").ok().contains("has a new value"));
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "second-token");

    // Whoever holds the secrets needs no checkout.
    let (elsewhere, owner) = (Project::empty(), site.path("owner.key"));
    let (broker, key) = (site.at(OWNER).to_string(), site.broker_key.to_string());
    let set = |name, input: &[u8]| -> Ran {
        let flags = ["--broker", &broker, "--broker-key", &key, "--key", owner.to_str().unwrap()];
        elsewhere.run_with_input(&[&["secret", "set", name], &flags[..]].concat(), input)
    };
    set("apu", b"third-token").reported(2, "unknown");
    set("api", b"\n").reported(2, "secret");
    set("api", &[b'x'; 100_000]).reported(2, "secret");
    let done = set("api", b"third-token\n").succeeded();
    assert!(!(done.stdout + &done.stderr).contains("third-token"));
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "third-token");

    site.run("push dist").reported(3, "stale_push");
    site.run("secret set api").reported(3, "stale_push");
    site.run("push dist --keep-secrets").ok();
    site.call("fetch").ok();
    assert_eq!(site.latest_token(), "third-token");
    wait_until("a last use", || site.status()["secret_status"]["api"]["last_used"].is_string());
    let shown = site.run("status").ok();
    assert!(shown.contains(" ago by `owner`, last used 20"), "{shown}");
    assert!(!site.run("audit export").ok().contains("-token"));

    site.run("revoke secret api").ok();
    assert!(site.run("push dist --keep-secrets").succeeded().stderr.contains("`strongroom secret set api`"));
    site.extend("[broken");
    let refused = site.run(&format!("secret set api --from-source --deployment acme --broker-key {key}"));
    assert!(refused.reported(2, "manifest").contains("strongroom.toml"));
}

#[test]
fn under_up_a_value_that_was_set_outlasts_an_edit() {
    let project = Project::new(
        "[secrets.word]\nfrom = 'file:word'\n\
         [tools.length]\ncommand = ['sh', '-c', 'echo ${#WORD}']\nenv = { WORD = { reveal = 'word' } }",
    );
    project.write("word", "twelve-bytes");
    let _up = project.up("process");
    project.run_with_input(&["secret", "set", "word"], b"fourteen-bytes").ok();
    assert_eq!(project.run(&["call", "length"]).ok(), "14\n");
    project.extend("[tools.hello]\ncommand = ['echo', 'hello']");
    project.run(&["call", "hello"]).ok();
    assert_eq!(project.run(&["call", "length"]).ok(), "14\n");
    project.run(&["rollback"]).reported(2, "usage");
}
