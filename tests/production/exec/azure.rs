//! The code that `exec` runs on Azure, with swtpm as the vTPM and the emulator as the paravisor and metadata service.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;

use strongroom_emulator::{Emulator, Fault};
use strongroom_measurements::paravisor;
use strongroom_protocol::emulation::{AzureService, SignerRequest};
use strongroom_protocol::token::Claims;
use strongroom_protocol::{Digest, wire};
use strongroom_test_support::{Daemon, Ran, installed, wait_for};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::{UNKNOWN, site};
use crate::rig::{Site, block_on};

const EXEC: &str = "exec --config vm.toml --secret TOKEN=api -- printenv TOKEN";

/// A workload that is pinned by the paravisor's key, and by one PCR from each half of those that are quoted.
fn azure_site() -> Site {
    let site = site("5m");
    let [kernel, image] = [4, 11].map(|index| hex::encode(Digest::of(&[[0; 32], [index; 32]].concat()).0));
    let id_key = hex::encode(paravisor::id_key_digest());
    let pins = format!("id_keys = ['{id_key}'], pcrs.sha256 = {{ 4 = ['{kernel}'], 11 = ['{image}'] }}");
    site.replace("strongroom.toml", &format!("measurements = [\"{UNKNOWN}\"]"), &pins);
    site.replace("vm.toml", "mode = \"process\"", "mode = \"vm\"\nplatform = \"azure\"");
    site.append("vm.toml", &format!("\n[azure]\ndevice = 'tpm.sock'\nmetadata = '{}:1'\n", site.ip));
    site
}

fn swtpm(site: &Site) -> Daemon {
    let line = "socket --tpm2 --tpmstate dir=. --server type=unixio,path=tpm.sock --flags not-need-init,startup-clear";
    let swtpm = Daemon::start(site.program("swtpm", line));
    wait_for("swtpm", || UnixStream::connect(site.path("tpm.sock")).ok());
    swtpm
}

/// Prepares the TPM as the paravisor and the firmware would, and serves the chip's certificates.
fn boot(site: &Site, fault: Option<Fault>) -> Daemon {
    let (swtpm, emulator) = (swtpm(site), Emulator::for_azure_vm(fault).unwrap());
    let metadata: SocketAddr = block_on(async {
        emulator.provision(tokio::net::UnixStream::connect(site.path("tpm.sock")).await.unwrap()).await.unwrap();
        let listener = TcpListener::bind((site.ip, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let mut opening = Vec::new();
            wire::send(&mut opening, &SignerRequest::Azure(AzureService::Metadata)).await.unwrap();
            while let Ok((guest, _)) = listener.accept().await {
                let (reader, writer) = guest.into_split();
                let _ = emulator.serve(tokio::io::join(AsyncReadExt::chain(&opening[..], reader), writer)).await;
            }
        });
        address
    });
    site.replace("vm.toml", &format!("'{}:1'", site.ip), &format!("'{metadata}'"));
    [4, 11].into_iter().for_each(|index| extend(site, index));
    swtpm
}

/// TPM2_PCR_Extend, with a digest whose bytes are all `index`.
fn extend(site: &Site, index: u8) {
    let header = [0x80, 2, 0, 0, 0, 65, 0, 0, 1, 0x82, 0, 0, 0, index];
    let (password, one_sha256) = ([0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0xb]);
    let (mut tpm, mut response) = (UnixStream::connect(site.path("tpm.sock")).unwrap(), [0; 19]);
    tpm.write_all(&[&header[..], &password, &one_sha256, &[index; 32]].concat()).unwrap();
    tpm.read_exact(&mut response).unwrap();
    assert_eq!(response[6..10], [0; 4]);
}

#[test]
fn the_pinned_guest_gets_its_secret_through_the_vtpm_and_a_changed_one_does_not() {
    if !installed("swtpm") {
        return;
    }
    let site = azure_site();
    // What the manifest asks of all its machines is asked of this one as of an Azure VM.
    site.extend("[policy]\ntpm_persisted = false");
    let (_broker, _tpm) = (site.serve(), boot(&site, None));
    site.run("push").ok();
    assert_eq!(site.run(EXEC).ok(), "first-token\n");
    let token = site.run("exec --config vm.toml --token-dir run -- cat run/token.jwt").succeeded().stdout;
    let claims = Claims::signed_by(&token, &[site.broker_key]).unwrap();
    assert_eq!(claims.submods.enclave.ear_verifier_claims.platform.to_string(), "azure");

    let on_disk = format!("exec --config vm.toml --secret-file {}/key=api -- true", env!("CARGO_TARGET_TMPDIR"));
    if Ran::of(site.program("stat", "-f -c %T").arg(env!("CARGO_TARGET_TMPDIR"))).ok() != "tmpfs\n" {
        assert!(site.run(&on_disk).reported(2, "usage").contains("not in memory"));
    }

    // PCRs that the policy does not pin may change.
    [10, 15].into_iter().for_each(|index| extend(&site, index));
    site.run(EXEC).ok();
    site.replace("strongroom.toml", "tpm_persisted = false", "tpm_persisted = true");
    site.run("push").ok();
    site.run(EXEC).reported(3, "tpm_persisted");
    site.replace("strongroom.toml", "tpm_persisted = true", "tpm_persisted = false");
    site.run("push").ok();
    extend(&site, 11);
    site.run(EXEC).reported(3, "pcr_value");
}

#[test]
fn another_paravisor_a_key_that_it_does_not_vouch_for_and_a_policy_without_pcrs_are_refused() {
    if !installed("swtpm") {
        return;
    }
    for (fault, check) in [
        (Some(Fault::OtherParavisor), "id_key"),
        (Some(Fault::OtherAttestationKey), "attestation_key"),
        (None, "pcr_value"),
    ] {
        let site = azure_site();
        if fault.is_none() {
            let manifest = site.read("strongroom.toml");
            let (start, end) = (manifest.find(", pcrs").unwrap(), manifest.find("'] }").unwrap() + 4);
            site.replace("strongroom.toml", &manifest[start..end], "");
        }
        let (_broker, _tpm) = (site.serve(), boot(&site, fault));
        site.run("push").ok();
        site.run(EXEC).reported(3, check);
    }
}

#[test]
fn a_machine_that_is_no_confidential_vm_is_told_what_it_lacks() {
    if !installed("swtpm") {
        return;
    }
    let site = azure_site();
    assert!(site.run(EXEC).reported(4, "tpm").contains("tpm.sock"));
    let _tpm = swtpm(&site);
    assert!(site.run(EXEC).reported(4, "tpm").contains("ConfidentialVM"));
    site.replace("vm.toml", "tpm.sock", "token");
    assert!(site.run(EXEC).reported(4, "tpm").contains("not a device"));
    site.replace("vm.toml", "platform = \"azure\"", "");
    assert!(site.run(EXEC).reported(2, "input").contains("platform"));
}

#[test]
fn without_the_metadata_service_the_broker_is_left_to_find_the_certificates() {
    if !installed("swtpm") {
        return;
    }
    let site = azure_site();
    let (config, _broker) = (site.read("vm.toml"), site.serve());
    let _tpm = boot(&site, None);
    site.write("vm.toml", config);
    site.run("push").ok();
    let ran = site.run(EXEC);
    assert!(ran.stderr.contains("gave no certificates") && ran.stderr.contains("`strongroom status`"), "{ran:?}");
    assert_eq!(ran.stdout, "");
}
