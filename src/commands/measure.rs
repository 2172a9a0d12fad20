use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_attestation::snp::Report;
use strongroom_attestation::tpm::{Bank, EventLog};
use strongroom_local::files;
use strongroom_measurements::{Event, LaunchDigest, Payload, VcpuType, Vcpus, explain};
use strongroom_project::launcher::snp::{self, unmeasurable};
use strongroom_protocol::boot::{Mode, Platform, Reference, files as names};
use strongroom_protocol::{Check, Failure};

use crate::outcome::{CommandResult, Outcome};

const MAX_EVIDENCE_BYTES: usize = 16 << 20;

const EXAMPLES: &str = "\
Examples:
  strongroom measure --firmware OVMF.fd --kernel vmlinuz --initrd initrd --cmdline quiet --vcpus 2 --vcpu-type EPYC-v4
  strongroom measure build                        a build's files, against its reference.json
  strongroom measure build --report report.bin    which input makes a guest's measurement differ";

/// Predict the SEV-SNP launch digest of a guest under QEMU, or find why another one differs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A folder that `build` wrote; it supplies each input that no option gives
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// The OVMF image
    #[arg(long, value_name = "FILE", required_unless_present = "folder")]
    firmware: Option<PathBuf>,
    /// The kernel; without one, the digest is that of a launch without kernel hashes
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// The initrd
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// The kernel's command line, byte for byte
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    cmdline: Option<String>,
    /// How many vCPUs the guest has
    #[arg(long, value_name = "N", required_unless_present = "folder")]
    vcpus: Option<u32>,
    /// QEMU's name for them, such as EPYC-v4, EPYC-Milan-v2, EPYC-Genoa or EPYC-Turin
    #[arg(long, value_name = "TYPE", required_unless_present = "folder")]
    vcpu_type: Option<VcpuType>,
    /// The vCPUs' SEV features, in hex
    #[arg(long, value_name = "HEX", default_value = "0x1", value_parser = parse_features)]
    guest_features: u64,
    /// Compare with this launch digest; exit with 3 and name the input if it differs
    #[arg(long, value_name = "HEX")]
    expect: Option<LaunchDigest>,
    /// Compare with this SNP report's measurement; its signature is not checked
    #[arg(long, value_name = "FILE", conflicts_with = "expect")]
    report: Option<PathBuf>,
    /// That guest's TPM event log, which tells a kernel, initrd or command line from the firmware
    #[arg(long, value_name = "FILE")]
    eventlog: Option<PathBuf>,
}

fn parse_features(text: &str) -> Result<u64, std::num::ParseIntError> {
    u64::from_str_radix(text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text), 16)
}

pub(crate) fn run(mut args: Args) -> CommandResult {
    let reference = args.folder.clone().map(|folder| args.fill_from(&folder)).transpose()?;
    let (Some(firmware), Some(count), Some(kind)) = (&args.firmware, args.vcpus, args.vcpu_type) else {
        unreachable!("clap requires these or a folder");
    };
    if args.kernel.is_none() && (args.initrd.is_some() || args.cmdline.is_some()) {
        return Err(Failure::usage(
            Check::Usage,
            "an initrd or command line is measured only with a kernel; add --kernel",
        ));
    }
    let (firmware_image, firmware) = snp::read_firmware(firmware)?;
    let kernel = args.kernel.as_deref().map(snp::read_payload).transpose()?;
    let initrd = args.initrd.as_deref().map(snp::read_payload).transpose()?.unwrap_or_default();
    let cmdline = args.cmdline.as_deref().unwrap_or_default();
    let payload = kernel.as_ref().map(|kernel| Payload::new(kernel, &initrd, cmdline));
    let vcpus = Vcpus::new(count, kind).map_err(unmeasurable)?.with_features(args.guest_features);
    let digest = firmware.launch_digest(payload.as_ref(), vcpus).map_err(unmeasurable)?;

    let pcrs = payload.as_ref().and_then(|payload| payload.pcrs().ok());
    let pcrs =
        pcrs.map(|pcrs| pcrs.into_iter().map(|(index, value)| (index, hex::encode(value))).collect::<BTreeMap<_, _>>());
    let outcome = Outcome::text(digest.to_string()).with_json(json!({
        "launch_digest": digest.to_string(),
        "pcrs": pcrs.into_iter().map(|bank| ("sha256", bank)).collect::<BTreeMap<_, _>>(),
        "firmware_reviewed": firmware.is_reviewed(),
    }));

    let reported = args.report.as_deref().map(reported_digest).transpose()?;
    let built = reference.as_ref().map(snp::expected_digest).transpose()?;
    let log = args.eventlog.as_deref().map(logged_events).transpose()?;
    let Some(other) = args.expect.or(reported).or(built).filter(|other| *other != digest) else {
        return Ok(outcome);
    };
    let found = explain(&firmware, payload.as_ref(), vcpus, other, log.as_deref()).map_err(unmeasurable)?;
    let mut differences: Vec<_> = found.iter().map(|difference| (difference.input(), difference.to_string())).collect();
    if let Some(reference) = reference.filter(|_| differences.is_empty() && built == Some(other)) {
        let contents = [&firmware_image[..], kernel.as_deref().unwrap_or_default(), &initrd, cmdline.as_bytes()];
        differences = snp::changed_files(&reference, contents);
    }
    let (inputs, sentences): (Vec<_>, Vec<_>) = differences.into_iter().unzip();
    let why = if sentences.is_empty() {
        "no vCPU count, vCPU type or guest features explain it, so the firmware, kernel, initrd or command line differs; \
         --eventlog tells which"
            .into()
    } else {
        sentences.join("; ")
    };
    let failure = Failure::refused(Check::Measurement, format!("the other launch digest is {other}: {why}"));
    Ok(outcome.with_json(json!({ "differs": inputs })).with_failure(failure))
}

impl Args {
    fn fill_from(&mut self, folder: &Path) -> Result<Reference, Failure> {
        let reference: Reference = files::read_versioned(&folder.join(names::REFERENCE), Reference::VERSION)?;
        if reference.mode == Mode::Process {
            let message = format!(
                "{} is a `process` build, with no firmware or kernel; build with `--mode vm`",
                folder.display()
            );
            return Err(Failure::usage(Check::Input, message));
        }
        if reference.platform == Platform::Azure {
            let message = "on `azure` the launch digest is the paravisor's; the build's PCRs are in its reference.json";
            return Err(Failure::usage(Check::Input, message));
        }
        self.firmware.get_or_insert(folder.join(names::FIRMWARE));
        self.kernel.get_or_insert(folder.join(names::KERNEL));
        self.initrd.get_or_insert(folder.join(names::INITRD));
        self.cmdline.get_or_insert(snp::read_cmdline(&folder.join(names::CMDLINE))?);
        self.vcpus.get_or_insert(reference.vcpus);
        self.vcpu_type.get_or_insert(reference.vcpu_type.parse().map_err(unmeasurable)?);
        Ok(reference)
    }
}

fn reported_digest(path: &Path) -> Result<LaunchDigest, Failure> {
    let report =
        Report::parse(&files::read(path, MAX_EVIDENCE_BYTES)?).map_err(|error| files::unreadable(path, error))?;
    Ok(LaunchDigest(report.measurement()))
}

fn logged_events(path: &Path) -> Result<Vec<Event>, Failure> {
    let log =
        EventLog::parse(&files::read(path, MAX_EVIDENCE_BYTES)?).map_err(|error| files::unreadable(path, error))?;
    if !log.banks().contains(&Bank::Sha256) {
        return Err(files::unreadable(path, "the event log has no SHA-256 digests"));
    }
    let events = log.events().iter().filter_map(|event| {
        Some(Event {
            pcr: event.extends()?.into(),
            kind: event.kind(),
            digest: event.digest(Bank::Sha256)?.try_into().ok()?,
        })
    });
    Ok(events.collect())
}
