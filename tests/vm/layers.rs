//! Tools' files that stay compressed in the guest, and that arrive while it attests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode};
use serde_json::{Value, json};
use strongroom_protocol::Digest;
use strongroom_protocol::boot::files;
use strongroom_protocol::deployment::{Deployment, Layer};
use strongroom_test_support::{Daemon, Pending, Ran, wait_until};

use crate::owner::Owner;

const TOOLS: &str = r#"
[tools.one]
command = ["/bin/show", "/name", "/lib/common", "/lib/link", "/lib/only-two", "/lib/cacert.pem", "/lib/security/cacerts"]
root = { dir = "one" }
warm = 0

[tools.two]
command = ["/bin/show", "/name", "/lib/common", "/lib/only-two", "/work/seed", "/work/cacert.pem"]
root = { dir = "two" }
mounts = { "/work" = "work" }

[volumes.work]
from = "seed"
size = "8MiB"
"#;
const BUNDLE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\nend";
const TWO_SHOWS: &str = "/name own read-only 3 two\n\
                         /lib/common own read-only 2000003 end\n\
                         /lib/only-two own read-only 64003 end\n\
                         /work/seed own writable 2000003 end\n\
                         /work/cacert.pem own writable 62 end\n";

/// Adds two tools whose roots have most in common, and a volume with a large `from`.
pub(crate) fn add_tools(owner: &Owner) {
    owner.write("show.c", include_str!("show.c"));
    Ran::of(&mut owner.program("cc", "-static -s -o show show.c")).succeeded();
    let large = "some text ".repeat(200_000) + "end";
    for root in ["one", "two"] {
        owner.write(&format!("{root}/name"), root);
        owner.write(&format!("{root}/lib/common"), &large);
        owner.write(&format!("{root}/lib/cacert.pem"), BUNDLE);
        fs::create_dir(owner.path(root).join("bin")).unwrap();
        fs::copy(owner.path("show"), owner.path(root).join("bin/show")).unwrap();
    }
    symlink("common", owner.path("one/lib/link")).unwrap();
    fs::create_dir(owner.path("one/lib/security")).unwrap();
    symlink("nowhere", owner.path("one/lib/security/cacerts")).unwrap();
    let noise = (0..1000u32).map(|number| Digest::of(&number.to_be_bytes()).to_string());
    owner.write("two/lib/only-two", String::from_iter(noise) + "end");
    owner.write("seed/seed", &large);
    owner.write("seed/cacert.pem", BUNDLE);
    owner.replace("strongroom.toml", r#"tools = ["probe"]"#, r#"tools = ["probe", "one", "two"]"#);
    owner.append("strongroom.toml", TOOLS);
}

/// Once [`Owner::call`] has found the launcher.
pub(crate) fn check_tools(owner: &Owner) {
    check_one(&owner.run_json(&call("one")).output());
    assert_eq!(owner.run_json(&call("two")).output(), TWO_SHOWS);
}

fn call(tool: &str) -> String {
    format!("call {tool} --connect connection.json --key agent.key")
}

fn check_one(shown: &str) {
    let unchanged = "/name own read-only 3 one\n/lib/common own read-only 2000003 end\n\
                     /lib/link own read-only 2000003 end\n/lib/only-two missing\n";
    assert!(shown.starts_with(unchanged), "{shown}");
    // The gateway's authority is longer than this.
    for list in ["/lib/cacert.pem", "/lib/security/cacerts"] {
        let facts = shown.split_once(&format!("{list} own read-only ")).map(|(_, facts)| facts);
        let size = facts.and_then(|facts| facts.split(' ').next()?.parse::<usize>().ok());
        assert!(size.is_some_and(|size| size > 300), "{shown}");
    }
}

fn built() -> Option<Owner> {
    let owner = Owner::new()?;
    add_tools(&owner);
    owner.build("vm");
    Some(owner)
}

/// Those of a tool's root in `dist`, its own first.
fn layers_of(owner: &Owner, tool: &str) -> Vec<Layer> {
    let deployment = Deployment::parse(owner.read("dist/deployment.json").as_bytes()).unwrap();
    let root = deployment.programs[tool].archives().next().unwrap();
    deployment.layered.get(&root).map(|layered| layered.layers.clone()).unwrap_or_default()
}

fn own_layer(owner: &Owner, tool: &str) -> PathBuf {
    owner.path("dist").join(files::layer(&layers_of(owner, tool)[0].digest))
}

/// Puts a pipe in the place of the first tool's own layer, so that the launcher serves it only when the test does.
fn hold_back(owner: &Owner) -> (PathBuf, Vec<u8>) {
    let path = own_layer(owner, "one");
    let bytes = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    rustix::fs::mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    (path, bytes)
}

#[test]
fn roots_share_a_compressed_layer_and_an_edit_leaves_it_as_it_was() {
    let Some(owner) = built() else { return };
    let [one, two, probe] = ["one", "two", "probe"].map(|tool| layers_of(&owner, tool));
    assert!(one.len() == 2 && two.len() == 2 && one[0] != two[0] && one[1] == two[1], "{one:?} {two:?}");
    assert!(one[1].size < 1 << 20 && one[0].size < 10_000 && probe.is_empty());

    owner.write("one/name", "new");
    owner.build("vm");
    let edited = layers_of(&owner, "one");
    assert!(edited[0] != one[0] && edited[1] == one[1] && layers_of(&owner, "two") == two);
    // Three for the roots, one for the volume, and the small root's tar archive.
    assert_eq!(owner.path("dist/archives").read_dir().unwrap().count(), 5);
    assert!(owner.run(&["inspect", "dist"]).ok().contains("/bin/show"));

    owner.build("process");
    assert_eq!(layers_of(&owner, "one"), []);
}

#[test]
fn a_push_finds_a_secret_in_any_layer() {
    let Some(owner) = built() else { return };
    let broker = owner.push();
    let only_two = owner.read("two/lib/only-two");
    for (value, file) in [("text some text end", "/lib/common"), (&only_two[100..140], "two/lib/only-two")] {
        let mut push = owner.line(&format!("push dist --broker {} --key owner.key --json", broker.owners));
        let message = Ran::of(push.env("TEST_TOKEN", value)).failed(2, "manifest");
        assert!(message.contains(&format!("{file} holds the value of secret `token`")), "{message}");
    }
}

#[test]
fn the_guest_serves_while_a_tools_files_are_late_and_its_call_does_not_pay_for_the_wait() {
    const LIMIT: Duration = Duration::from_secs(15);
    let Some(owner) = Owner::new() else { return };
    add_tools(&owner);
    owner.replace("strongroom.toml", "warm = 0", &format!("warm = 0\nlimits.time = '{LIMIT:?}'"));
    owner.build("vm");
    let broker = owner.push();
    let (pipe, bytes) = hold_back(&owner);
    let launcher = Daemon::start(owner.launch(&broker));
    assert_eq!(owner.call(&launcher.line_with("ready")), "has the secret\n");
    let stands = |tool: &str, state: &str| {
        let status = || -> Value { owner.status(&broker)["enclaves"][0]["tools"][tool].take() };
        wait_until(&format!("`{tool}` is {state}"), || status() == json!(state));
    };
    // The larger root's turn comes after the late one's, unless a call wants it.
    stands("two", "starting");
    let (waiting, since) = (Pending::start(&mut owner.line(&(call("one") + " --json"))), Instant::now());
    assert_eq!(owner.run_json(&call("two")).output(), TWO_SHOWS);
    stands("two", "ready");
    wait_until("the call's limit has passed", || since.elapsed() > LIMIT + LIMIT / 5);
    stands("one", "starting");
    fs::write(pipe, bytes).unwrap();
    check_one(&waiting.finish().output());
    stands("one", "ready");
}

#[test]
fn a_changed_layer_ends_an_admitted_enclave_and_is_never_used() {
    let Some(owner) = built() else { return };
    let broker = owner.push();
    let (pipe, mut bytes) = hold_back(&owner);
    let launcher = Daemon::start(owner.launch(&broker));
    assert_eq!(owner.call(&launcher.line_with("ready")), "has the secret\n");
    let waiting = Pending::start(&mut owner.line(&(call("one") + " --json")));
    // This byte is padding, so the layer would still mount.
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(pipe, bytes).unwrap();
    assert!(launcher.logged("error [archive_digest]").contains(&layers_of(&owner, "one")[0].digest.to_string()));
    assert_eq!(launcher.wait().code(), Some(3));
    let answer = waiting.finish().json();
    assert!(answer["ok"] == false && !answer.to_string().contains("/name"), "{answer}");
}

#[test]
#[ignore = "one more boot"]
fn a_missing_layer_ends_the_launch() {
    let Some(owner) = built() else { return };
    let broker = owner.push();
    fs::remove_file(own_layer(&owner, "two")).unwrap();
    let launcher = Daemon::start(owner.launch(&broker));
    assert!(launcher.logged("error [archive]").contains(".squashfs"));
    assert_eq!(launcher.wait().code(), Some(4));
}

#[test]
#[ignore = "one more boot"]
fn a_call_mends_a_damaged_layer_in_the_cache() {
    let Some(owner) = Owner::new() else { return };
    add_tools(&owner);
    // So that no other test has this layer.
    owner.write("two/folder", owner.folder().as_os_str().as_encoded_bytes());
    owner.build("vm");
    let name = files::layer(&layers_of(&owner, "two")[0].digest);
    let cached = strongroom_local::user_cache("").unwrap().join(name);
    let (whole, modified) = (fs::read(&cached).unwrap(), cached.metadata().unwrap().modified().unwrap());
    fs::write(&cached, vec![0; whole.len()]).unwrap();
    fs::File::open(&cached).unwrap().set_modified(modified).unwrap();
    assert_eq!(owner.run_json("call two --mode vm").output(), TWO_SHOWS);
    assert!(fs::read(&cached).unwrap() == whole);
}
