use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// The cache is chosen by a variable, so each use of another cache is a process of its own.
fn start(cache: &Path) -> std::process::Child {
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "keys::print_the_root", "--ignored", "--nocapture", "--quiet"])
        .env("STRONGROOM_CACHE", cache)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn printed(child: std::process::Child) -> String {
    String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
#[ignore = "started by the test below"]
fn print_the_root() {
    match strongroom_emulator::root_certificate() {
        Ok(path) => eprint!("{}", fs::read_to_string(path).unwrap()),
        Err(error) => eprint!("{error}"),
    }
}

#[test]
fn processes_that_start_together_share_one_private_set_of_keys() {
    let cache = tempfile::tempdir().unwrap();
    let roots = [(); 6].map(|()| start(cache.path())).map(printed);
    assert!(roots[0].starts_with("-----BEGIN CERTIFICATE-----\n"));
    assert!(roots.iter().all(|root| *root == roots[0]));

    let keys = cache.path().join("emulator/identity.json");
    assert_eq!(fs::metadata(&keys).unwrap().permissions().mode() & 0o077, 0);
    fs::remove_file(cache.path().join("emulator/root.pem")).unwrap();
    assert_eq!(printed(start(cache.path())), roots[0]);

    let whole = fs::read_to_string(&keys).unwrap();
    for damaged in [whole[..whole.len() / 2].into(), whole.replace("\"chip_key\":\"", "\"chip_key\":\"AAAA")] {
        fs::write(&keys, damaged).unwrap();
        let renewed = printed(start(cache.path()));
        assert!(renewed.starts_with("-----BEGIN CERTIFICATE-----\n") && renewed != roots[0], "{renewed}");
    }

    fs::write(&keys, r#"{"version": 2}"#).unwrap();
    assert!(printed(start(cache.path())).contains("delete the file"));
}
