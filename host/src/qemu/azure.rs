//! Platform `azure`, emulated: a disk, a network, and a TPM that a paravisor has prepared.

use std::path::Path;
use std::time::Duration;

use strongroom_protocol::boot::files;
use strongroom_protocol::{Check, Failure};

use super::command::{Daemon, Devices, SWTPM};
use super::program::Program;
use super::{DAEMON_TIMEOUT, Paravisor, link, network};

pub(super) fn devices(added_words: &str, upstreams: &[String], address: link::Address) -> Devices {
    let options = vec![
        // The network starts a pipe, in a session of its own, for each connection.
        "-sandbox on,obsolete=deny".into(),
        // OVMF cannot read FAT from a read-only disk, so writes go to a copy that is thrown away.
        format!("-drive if=none,id=disk,format=vpc,snapshot=on,file={}", files::DISK),
        "-device virtio-scsi-pci -device scsi-hd,drive=disk,bootindex=0".into(),
        "-device virtio-net-pci,netdev=net,romfile=".into(),
    ];
    let mut whole_words = vec![("-netdev", network::options(upstreams, address.forwarded))];
    if !added_words.is_empty() {
        let escaped = added_words.replace(',', ",,");
        whole_words.push(("-smbios", format!("type=11,value=io.systemd.stub.kernel-cmdline-extra={escaped}")));
    }
    Devices { options, whole_words, tpm: "tpm-crb" }
}

fn tpm_for_paravisor() -> Daemon {
    let socket = "paravisor.sock";
    let line = format!(
        "{SWTPM} socket --tpm2 --tpmstate dir=. --server type=unixio,path={socket} --flags not-need-init,startup-clear"
    );
    Daemon { words: line.split(' ').map(String::from).collect(), socket }
}

/// swtpm runs once for the paravisor, and keeps its state in `folder` for the guest.
pub(super) async fn provision_tpm(paravisor: &Paravisor, folder: &Path) -> Result<(), Failure> {
    let daemon = tpm_for_paravisor();
    let mut swtpm = Program::start(&daemon.words, folder)?;
    let provisioned = async {
        let tpm = loop {
            match link::connect_in(folder, daemon.socket).await {
                Ok(tpm) => break tpm,
                Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        };
        paravisor(tpm).await
    };
    let silent = |_| Failure::unavailable(Check::Launch, "swtpm did not answer the emulated paravisor");
    let outcome = tokio::select! {
        outcome = tokio::time::timeout(DAEMON_TIMEOUT, provisioned) => outcome.map_err(silent).flatten(),
        failure = swtpm.ended() => Err(failure),
    };
    swtpm.kill().await;
    outcome
}
