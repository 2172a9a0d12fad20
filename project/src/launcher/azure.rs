//! Platform `azure`: only its emulation has a launcher.

use std::sync::Arc;

use strongroom_emulator::Emulator;
use strongroom_host::Boot;
use strongroom_host::qemu::{Image, Machine};
use strongroom_local::files;
use strongroom_protocol::boot::{Mode, Reference, files as names};
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::{Check, Failure};

use super::launch::Launch;
use super::snp::read_payload;

pub(super) fn boot(launch: &Launch) -> Result<(Boot, Option<Arc<Emulator>>), Failure> {
    let Reference { mode, tpm, vcpus, memory_mib, ref vcpu_type, .. } = launch.reference;
    let disk = launch.folder.join(names::DISK);
    if mode == Mode::Hardware {
        let message = format!("a build for Azure has no launcher; create a confidential VM from {}", disk.display());
        return Err(Failure::usage(Check::Platform, message));
    }
    let emulator = Arc::new(Emulator::for_azure_vm(launch.fault)?);
    let mut added_words = String::new();
    launch.fault.inspect(|fault| fault.tamper(&mut added_words, &mut Vec::new()));
    let upstreams = Deployment::parse(&launch.deployment).map(|deployment| deployment.upstreams.into_keys().collect());
    let paravisor = emulator.clone();
    let image = Image::Azure {
        disk: disk.canonicalize().map_err(|error| files::unreadable(&disk, error))?,
        added_words,
        upstreams: upstreams.unwrap_or_default(),
        paravisor: Box::new(move |tpm| {
            let paravisor = paravisor.clone();
            Box::pin(async move { Ok(paravisor.provision(tpm).await?) })
        }),
    };
    let firmware = read_payload(&launch.folder.join(names::FIRMWARE))?;
    let machine = Machine { mode, tpm, vcpus, vcpu_type: vcpu_type.clone(), memory_mib, firmware, image };
    Ok((Boot::Qemu(machine.into()), Some(emulator)))
}
