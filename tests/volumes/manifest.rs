//! What `[volumes]` and `mounts` refuse, and what a volume may not start with.

use std::path::Path;

use strongroom_image::Manifest;
use strongroom_test_support::mode;

use crate::lab::project;

const TOKEN: &str = "tok-7c1e9b24d6f08a35";

fn fault(volume: &str, mounts: &str) -> Option<String> {
    let text = format!(
        "version = 1\nname = 'a'\n[volumes.v]\n{volume}\n[tools.t]\ncommand = ['true']\nmounts = {{ {mounts} }}"
    );
    Manifest::parse(Path::new("strongroom.toml"), text.as_bytes()).err().map(|failure| failure.message)
}

#[test]
fn a_mount_is_a_plain_absolute_path_that_is_not_the_sandboxs_own() {
    for path in ["/data", "/data/", "/home/user/my notes", "/tmp/a", "/usr/src/app", "/etcetera"] {
        assert_eq!(fault("", &format!("'{path}' = 'v'")), None);
    }
    for path in ["data", "/", "", "/a/../etc", "/a//b", "/./a", "~/a"] {
        assert!(fault("", &format!("'{path}' = 'v'")).unwrap().contains("plain absolute path"), "{path}");
    }
    for path in ["/proc", "/etc/ssl", "/usr", "/dev/shm", "/tmp", "/tool/data", "/packages"] {
        assert!(fault("", &format!("'{path}' = 'v'")).unwrap().contains("the sandbox's own"), "{path}");
    }
    assert!(fault("", "'/a/b' = 'v', '/a' = 'v'").unwrap().contains("no volume can lie in another"));
    assert!(fault("", "'/a' = 'w'").unwrap().contains("`w`"));
    let many = |count| Vec::from_iter((0..count).map(|number| format!("'/m{number}' = 'v'"))).join(", ");
    assert_eq!(fault("", &many(32)), None);
    assert!(fault("", &many(33)).unwrap().contains("limit of 32"));
}

#[test]
fn keys_that_mean_nothing_together_are_refused() {
    assert_eq!(fault("path = 'a'\nread_only = true", ""), None);
    for key in ["lifetime = 'lasting'", "size = '1MiB'", "from = 'b'"] {
        assert!(fault(&format!("path = 'a'\n{key}"), "").unwrap().contains("that folder as it is"));
    }
    assert!(fault("read_only = true", "").unwrap().contains("belongs to `path`"));
    assert!(fault("files = 'all'", "").unwrap().contains("`all`"));
}

#[test]
fn a_first_content_that_holds_a_secret_or_does_not_fit_is_refused() {
    let project = project("from = 'seed'\nsize = '8KiB'", "[secrets]\ntoken.from = 'env:TOKEN'").env("TOKEN", TOKEN);
    let build = || project.run_json(&format!("build --mode {}", mode()));
    project.write("seed/notes", "plain");
    build().succeeded();
    project.write("seed/notes", format!("my key is {TOKEN}"));
    assert!(build().failed(2, "manifest").contains("seed/notes holds the value of secret `token`"));
    project.write("seed/notes", [0; 8193]);
    assert!(build().failed(2, "manifest").contains("raise `size`"));

    project.replace("strongroom.toml", "'seed'", "'seed/.env'");
    project.write("seed/.env", "A=b");
    assert!(build().failed(2, "manifest").contains("file of credentials"));
}
