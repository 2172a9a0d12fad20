//! `process` mode has no firmware or kernel: what is measured is this very program, and its command line.

use std::path::Path;

use strongroom_measurements::{paravisor, process};
use strongroom_protocol::boot::{BootSettings, Platform, Reference, files};
use strongroom_protocol::{Digest, Failure};

use crate::output::Output;
use crate::{Manifest, memo};

pub(super) fn build(manifest: &Manifest, settings: BootSettings, output: &Output) -> Result<Reference, Failure> {
    let cmdline = settings.to_string();
    output.write(files::CMDLINE, cmdline.as_bytes())?;
    [files::FIRMWARE, files::KERNEL, files::INITRD, files::DISK]
        .into_iter()
        .try_for_each(|name| output.remove(name))?;
    let runtime = memo::file_digest(Path::new("/proc/self/exe"))?;
    let predicted = process::predict(&runtime.0, &cmdline);
    let launch_digest = match settings.platform {
        Platform::Snp => predicted.launch_digest,
        Platform::Azure => paravisor::launch_digest(),
    };
    let inputs = [("runtime".into(), runtime), ("cmdline".into(), Digest::of(cmdline.as_bytes()))];
    Ok(crate::reference::reference(manifest, settings, Some(launch_digest), predicted.pcrs, inputs.into()))
}
