//! As much of `hardware` mode as runs without SEV-SNP.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;

use strongroom_measurements::{Firmware, Payload};
use strongroom_protocol::relay::{GuestRequest, GuestStatus, HOST_PORT, HostReply, MAX_MESSAGE_BYTES, vsock_host_port};
use strongroom_protocol::{Digest, wire};
use strongroom_test_support::processes::Process;
use strongroom_test_support::{Daemon, Ran, WAIT_TIMEOUT, prebuilt, wait_up_to};

use crate::owner::{Owner, words};

/// Starts swtpm as the dry run says, and returns QEMU's words.
fn prepared(owner: &Owner) -> (Daemon, Vec<String>) {
    // Another compiler gives a firmware that is not on the reviewed list.
    let (path, digest) =
        (prebuilt("firmware.fd").unwrap(), Digest::of(&fs::read(prebuilt("firmware.fd").unwrap()).unwrap()));
    owner.extend(&format!("firmware = {{ path = {path:?}, sha256 = \"{digest}\" }}"));
    owner.build("hardware");
    let commands = owner.ok("launch dist --dry-run")["commands"].clone();
    assert_eq!(commands.as_array().unwrap().len(), 2);
    (daemon(owner, &words(&commands[0]), "tpm.sock"), words(&commands[1]))
}

fn command(owner: &Owner, words: &[String]) -> Command {
    let mut command = owner.program(&words[0], "");
    command.args(&words[1..]);
    command
}

fn daemon(owner: &Owner, words: &[String], socket: &str) -> Daemon {
    let running = Daemon::start(command(owner, words));
    wait_up_to(WAIT_TIMEOUT, || running.stderr(), || owner.path(socket).exists().then_some(()));
    running
}

fn has_snp(owner: &Owner) -> bool {
    owner.run_json("doctor --mode hardware").code == Some(0)
}

#[test]
fn qemu_accepts_the_command_line_up_to_the_missing_hardware() {
    let Some(owner) = Owner::new().filter(|owner| !has_snp(owner)) else { return };
    let (_tpm, qemu) = prepared(&owner);
    let line = qemu.join(" ");
    for part in ["-cpu EPYC-v4", "kernel-hashes=on", "policy=0x30000", "cbitpos=", "vhost-vsock-pci", "console=null"] {
        assert!(line.contains(part), "{part}: {line}");
    }
    assert!(!line.contains("-serial"));
    let refused = Ran::of(&mut command(&owner, &qemu));
    assert_eq!(refused.code, Some(1));
    // QEMU checks the SNP object's properties before it turns to KVM.
    let endings = ["SEV-SNP not supported by KVM", "Could not access KVM kernel module", "/dev/sev"];
    assert!(endings.iter().any(|ending| refused.stderr.contains(ending)), "{refused:?}");

    let launched = owner.run_json("launch dist --listen 127.0.0.1:0");
    assert!(launched.code == Some(4) && launched.stdout.contains("`hardware` mode cannot run here"), "{launched:?}");
}

#[test]
fn a_vcpu_type_that_snp_will_not_launch_is_refused_with_the_one_that_it_will() {
    let Some(owner) = Owner::new() else { return };
    owner.extend("vcpu_type = 'EPYC-Milan-v2'");
    drop(prepared(&owner));
    let manifest = owner.read("strongroom.toml");
    for (refused, working) in [("EPYC-Milan", "EPYC-Milan-v2"), ("epyc-rome-v2", "EPYC-Rome-v3"), ("EPYC", "EPYC-v4")] {
        owner.write("strongroom.toml", manifest.replace("EPYC-Milan-v2", refused));
        let built = owner.run_json("build --mode hardware --locked");
        assert!(built.failed(2, "manifest").contains(&format!("vcpu_type = \"{working}\"")));
    }
}

#[tokio::test]
async fn without_the_snp_object_it_boots_to_init_which_finds_no_snp() {
    let Some(owner) = Owner::new() else { return };
    let (_tpm, mut qemu) = prepared(&owner);
    let snp = qemu.iter().position(|word| word.starts_with("sev-snp-guest")).unwrap();
    qemu.drain(snp - 1..=snp);
    // What needs the host's kernel gives way to its emulation, and we write the table that the SNP object would.
    for word in &mut qemu {
        *word = word.replace(",confidential-guest-support=sev0", "").replace("kvm", "tcg");
        *word = word.replace("vhost-vsock-pci,guest-cid=3", "vhost-user-vsock-pci,chardev=vsock");
    }
    let [firmware, kernel, initrd, cmdline] =
        ["firmware.fd", "kernel", "initrd", "cmdline"].map(|name| fs::read(owner.path("dist").join(name)).unwrap());
    fs::write(owner.path("hashes"), Payload::new(&kernel, &initrd, str::from_utf8(&cmdline).unwrap()).hashes_table())
        .unwrap();
    let address = Firmware::parse(&firmware).unwrap().hashes_table_address().unwrap();
    let more = format!(
        "-device loader,file=hashes,addr={address},force-raw=on -chardev socket,id=vsock,path=vhost -serial file:serial"
    );
    qemu.extend(more.split(' ').map(String::from));

    let listener = UnixListener::bind(owner.path(&format!("v_{}", vsock_host_port(3, HOST_PORT)))).unwrap();
    let vsock = "vhost-device-vsock --guest-cid 3 --socket vhost --uds-path v".split(' ').map(String::from);
    let _vsock = daemon(&owner, &Vec::from_iter(vsock), "vhost");
    let guest = Daemon::start(command(&owner, &qemu));
    let called = || {
        assert!(Process::find(guest.pid()).is_some(), "{}", guest.stderr());
        listener.accept().ok()
    };
    listener.set_nonblocking(true).unwrap();
    let (stream, _) = wait_up_to(WAIT_TIMEOUT, || guest.stderr(), called);
    stream.set_nonblocking(true).unwrap();
    let mut stream = tokio::net::UnixStream::from_std(stream).unwrap();
    assert!(matches!(strongroom_protocol::relay::take_request(&mut stream).await.unwrap(), GuestRequest::Status));
    wire::send(&mut stream, &HostReply::Ok(())).await.unwrap();
    let GuestStatus::Failed(failure) = wire::receive(&mut stream, MAX_MESSAGE_BYTES).await.unwrap() else {
        panic!("a guest without SNP went on");
    };
    // Every module before the last has loaded.
    assert!(failure.check.name() == "snp" && failure.message.contains("sev_guest.ko: No such device"), "{failure}");
    assert!(guest.wait().success());

    // A serial port that the host adds gets only the firmware's clearing of the screen.
    let serial = String::from_utf8_lossy(&fs::read(owner.path("serial")).unwrap()).into_owned();
    assert!(!serial.contains([' ', '\n']), "{serial:?}");
}
