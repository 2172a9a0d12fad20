//! `exec` inside the emulated Azure guest.
//!
//! The image stands for an owner's own. It is made by `build`, which puts two programs into a measured initrd: here
//! a small init in place of the runtime, and the `strongroom` command in place of the validator.

use serde_json::Value;
use strongroom_measurements::paravisor;
use strongroom_protocol::azure::emulated::{BROKER_PORT, RELAY, STATUS_PORT};
use strongroom_protocol::relay::{self, GuestRequest, GuestStatus};
use strongroom_protocol::{PublicKey, validation, wire};
use strongroom_test_support::{Daemon, Ran, binary, installed};

use crate::owner::Owner;

fn header(broker_key: PublicKey) -> String {
    let config = format!(
        "version = 1\ndeployment = 'boot'\nworkload = 'job'\nmode = 'vm'\nplatform = 'azure'\n\
         [broker]\nurls = ['{RELAY}:{BROKER_PORT}']\nkeys = ['{broker_key}']\n"
    );
    let (mut opening, mut heartbeat) = (Vec::new(), Vec::new());
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        relay::ask(tokio::io::join(tokio::io::empty(), &mut opening), &GuestRequest::Status).await.unwrap_err();
        wire::send(&mut heartbeat, &GuestStatus::Starting).await.unwrap();
    });
    let arrays =
        [("CONFIG", config.into_bytes()), ("OPENING", opening), ("HEARTBEAT", heartbeat)].map(|(name, bytes)| {
            format!("static const unsigned char {name}[] = {{{}}};\n", format!("{bytes:?}").trim_matches(['[', ']']))
        });
    let command = validation::PATH_IN_GUEST;
    format!("#define STRONGROOM \"{command}\"\n#define RELAY \"{RELAY}\"\n#define STATUS_PORT {STATUS_PORT}\n")
        + &arrays.concat()
}

/// A manifest whose one workload is pinned by the paravisor's key and by these PCRs.
fn pinning(pcrs: &Value) -> String {
    let pins =
        String::from_iter(pcrs.as_object().unwrap().iter().map(|(index, value)| format!("{index} = [{value}]\n")));
    format!(
        "version = 1\nname = 'boot'\n[broker]\nurls = ['127.0.0.1:1']\nkeys = ['broker/broker.pub']\n\
         [secrets.token]\nfrom = 'file:token'\n[workloads.job]\nsecrets = ['token']\n\
         [workloads.job.policy]\nid_keys = ['{}']\ntpm_persisted = false\n[workloads.job.policy.pcrs.sha256]\n{pins}",
        hex::encode(paravisor::id_key_digest())
    )
}

#[test]
fn exec_gets_its_secret_in_the_azure_guest_that_is_pinned() {
    let Some(owner) = Owner::new().filter(|_| installed("strip")) else { return };
    let broker_key = strongroom_local::files::read_public_key(&owner.path("broker/broker.pub")).unwrap();
    owner.write("image/init.c", include_str!("exec_init.c"));
    owner.write("image/exec_init.h", header(broker_key));
    Ran::of(&mut owner.program("cc", "-static -s -o image/init image/init.c")).succeeded();
    Ran::of(owner.program("strip", &format!("-o image/{}", validation::PROGRAM)).arg(binary())).succeeded();
    owner.extend("platform = 'azure'\nruntime = 'image/init'");
    owner.ok("lock");
    let pcrs = owner.build("vm")["pcrs"]["sha256"].take();

    let broker = owner.push();
    let as_owner = |line: &str| owner.ok(&format!("{line} --broker {} --key owner.key", broker.owners));
    let push = |pcrs: &Value, value: &str| {
        owner.write("token", value);
        owner.write("job.toml", pinning(pcrs));
        as_owner("push --manifest job.toml --overlap 0s");
    };
    let mut of_another_initrd = pcrs.clone();
    of_another_initrd["9"] = "ab".repeat(32).into();
    push(&of_another_initrd, "the first value");

    let mut launch = owner.launch(&broker);
    launch.args(["--log", "debug"]);
    let console = Daemon::start(launch);
    let verdict = console.logged("error [");
    assert!(verdict.contains("[pcr_value]"), "{}", console.stderr());

    push(&pcrs, "the second value");
    assert!(console.logged("the program has").ends_with("the second value"));
    push(&pcrs, "the third value");
    assert!(console.nth_logged(1, "the program has").ends_with("the third value"));
    as_owner("revoke secret token --manifest job.toml");
    console.logged("error [revoked]");
}
