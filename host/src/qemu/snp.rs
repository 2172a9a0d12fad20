//! Platform `snp`: a kernel that the firmware checks, and vsock.

use std::path::Path;

use strongroom_protocol::boot::files;
use strongroom_protocol::snp::GUEST_POLICY;

use super::command::{Devices, HASHES_TABLE, VHOST_SOCKET};
use super::requirements;

/// Where every EPYC with SNP has it. Only a dry run on another processor uses this.
const USUAL_C_BIT: u32 = 51;

pub(super) fn devices(on_hardware: bool, folder: &Path, cmdline: &str, hashes_table_address: u64, cid: u32) -> Devices {
    let file = |name| folder.join(name).display().to_string();
    Devices {
        options: options(on_hardware, hashes_table_address, cid).into(),
        whole_words: vec![
            ("-kernel", file(files::KERNEL)),
            ("-initrd", file(files::INITRD)),
            ("-append", cmdline.into()),
        ],
        tpm: "tpm-tis",
    }
}

fn options(on_hardware: bool, hashes_table_address: u64, cid: u32) -> [String; 3] {
    let sandbox = "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny".into();
    // A confidential guest's devices reach its memory only through bounce buffers, which these two properties select.
    let virtio = "disable-legacy=on,iommu_platform=on";
    if on_hardware {
        let c_bit = requirements::c_bit().unwrap_or(USUAL_C_BIT);
        let snp = format!("cbitpos={c_bit},reduced-phys-bits=1,kernel-hashes=on,policy={GUEST_POLICY:#x}");
        [
            sandbox,
            format!("-object sev-snp-guest,id=sev0,{snp}"),
            format!("-device vhost-vsock-pci,guest-cid={cid},{virtio}"),
        ]
    } else {
        [
            sandbox,
            format!("-device loader,file={HASHES_TABLE},addr={hashes_table_address:#x},force-raw=on"),
            format!("-chardev socket,id=vsock,path={VHOST_SOCKET} -device vhost-user-vsock-pci,chardev=vsock,{virtio}"),
        ]
    }
}
