//! Platform `azure`, emulated: a disk, a network, and a TPM that a paravisor has prepared.

use strongroom_protocol::boot::files;

use super::command::Devices;
use super::{link, network};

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
