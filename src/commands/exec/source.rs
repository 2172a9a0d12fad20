//! Who a workload says that it is, which broker it believes, and where its evidence comes from.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use strongroom_attestation::Policy;
use strongroom_attestation::tpm::{Bank, Pcrs};
use strongroom_client::lease::Challenge;
use strongroom_client::owner::Workload;
use strongroom_emulator::{Emulator, Fault};
use strongroom_guest::Hardware;
use strongroom_image::Manifest;
use strongroom_image::manifest::SecretSource;
use strongroom_local::{files, note};
use strongroom_project::owner::push;
use strongroom_project::project::{Project, Role};
use strongroom_project::stack::broker::LocalBroker;
use strongroom_protocol::boot::{Mode, Platform, Tpm};
use strongroom_protocol::evidence::{Binding, Evidence, Proof};
use strongroom_protocol::{Blob, Check, Digest, Failure, PublicKey};

use super::azure::{self, Azure};
use crate::cli::Global;

const VERSION: u32 = 1;

/// It includes no other file and takes nothing from the environment, so that measuring it measures all of it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(rename = "version")]
    _version: u32,
    deployment: String,
    workload: String,
    mode: Mode,
    #[serde(default)]
    platform: Platform,
    #[serde(default)]
    tpm: Tpm,
    azure: Option<azure::Settings>,
    broker: Broker,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Broker {
    urls: Vec<String>,
    keys: Vec<PublicKey>,
}

pub(super) struct Source {
    /// `deployment/workload`.
    pub(super) name: String,
    pub(super) addresses: Vec<String>,
    pub(super) broker_keys: Vec<PublicKey>,
    signer: Signer,
    local: Option<LocalBroker>,
}

enum Signer {
    Devices(Arc<Mutex<Devices>>),
    Emulated(Box<Emulator>, Platform, Tpm),
}

/// Those of the VM that this runs in.
enum Devices {
    Snp(Hardware),
    Azure(Azure),
}

impl Devices {
    /// Blocks.
    fn prove(&mut self, bind: impl FnOnce(Blob) -> Binding) -> Result<Proof, Failure> {
        let binding = bind(match self {
            Self::Snp(hardware) => hardware.attestation_key(),
            Self::Azure(azure) => azure.attestation_key(),
        });
        let evidence = match self {
            Self::Snp(hardware) => hardware.evidence(&binding),
            Self::Azure(azure) => azure.evidence(&binding),
        };
        Ok(Proof { evidence: evidence?, binding })
    }
}

pub(super) async fn configured(path: &Path, command: &Command, fault: Option<Fault>) -> Result<Source, Failure> {
    let Config { deployment, workload, mode, platform, tpm, azure, broker, .. } =
        files::read_versioned_toml(path, VERSION)?;
    if broker.urls.is_empty() || broker.keys.is_empty() {
        return Err(files::unreadable(path, "[broker] needs at least one of `urls` and one of `keys`"));
    }
    if platform == Platform::Azure && tpm != Tpm::Required {
        return Err(files::unreadable(path, "on `azure` all evidence comes from the TPM; remove `tpm`"));
    }
    if platform != Platform::Azure && azure.is_some() {
        return Err(files::unreadable(path, "[azure] needs `platform = \"azure\"`"));
    }
    let devices = |devices: Devices| Signer::Devices(Arc::new(devices.into()));
    let signer = match (mode, platform) {
        (Mode::Process, _) => emulate(command, fault, platform, tpm)?,
        _ if fault.is_some() => return Err(Failure::usage(Check::Usage, "--fault applies only in `process` mode")),
        (_, Platform::Azure) => devices(Devices::Azure(Azure::open(azure.unwrap_or_default(), mode).await?)),
        (Mode::Hardware, Platform::Snp) => devices(Devices::Snp(Hardware::open(tpm)?)),
        (Mode::Vm, Platform::Snp) => {
            return Err(files::unreadable(path, "on `snp`, `mode` is \"hardware\" or \"process\""));
        }
    };
    let addresses =
        broker.urls.iter().map(|url| url.rsplit("://").next().unwrap_or(url).trim_end_matches('/').into()).collect();
    Ok(Source { name: format!("{deployment}/{workload}"), addresses, broker_keys: broker.keys, signer, local: None })
}

/// Starts a broker of its own, which admits this very command in place of the VM that the workload's policy pins.
pub(super) async fn emulated(
    global: &Global,
    workload: Option<&str>,
    command: &mut Command,
    fault: Option<Fault>,
) -> Result<Source, Failure> {
    let project = Project::open(&global.manifest)?;
    let manifest = &project.manifest;
    let name = choose(manifest, workload)?;
    let (signer, mut policy) = (emulate(command, fault, Platform::Snp, Tpm::Required)?, Policy::default());
    let program = Path::new(command.get_program());
    let digest =
        std::fs::File::open(program).and_then(Digest::of_reader).map_err(|error| files::unreadable(program, error))?;
    let predicted = strongroom_measurements::process::predict(&digest.0, &command_line(command));
    policy.allow_measurement(predicted.launch_digest.0);
    let mut pcrs = Pcrs::default();
    for (index, value) in predicted.pcrs {
        pcrs.insert(Bank::Sha256, index as u8, &value).expect("a prediction is well formed");
    }
    policy.allow_pcrs(&pcrs);

    let stand_in = Workload { policy, secrets: manifest.workloads[name].secrets.clone() };
    let mut prepared = push::prepare(manifest, None, [(name.into(), Arc::new(stand_in))].into()).await?;
    // Like the workload's own, it speaks of a VM that is not here.
    prepared.policy = None;
    let broker = LocalBroker::start(&project).await?;
    broker.send(prepared).await?;
    // A real VM would not have the owner's variables.
    for source in manifest.secrets.values().flat_map(SecretSource::places) {
        if let SecretSource::Env(variable) = source {
            command.env_remove(variable);
        }
    }
    note(format_args!("EMULATED: this command stands in for the VM of workload `{name}`, whose policy is not applied"));
    Ok(Source {
        name: format!("{}/{name}", manifest.name),
        addresses: vec![broker.admission_address().to_string()],
        broker_keys: vec![project.local_key(Role::Broker)?.public()],
        signer,
        local: Some(broker),
    })
}

fn choose<'a>(manifest: &'a Manifest, named: Option<&str>) -> Result<&'a str, Failure> {
    let names = Vec::from_iter(manifest.workloads.keys().map(String::as_str));
    match (named, &names[..]) {
        (_, []) => Err(manifest.error("`exec` needs a [workloads.NAME] table, with its `policy` and `secrets`")),
        (None, [only]) => Ok(only),
        _ => names.iter().copied().find(|name| Some(*name) == named).ok_or_else(|| {
            Failure::usage(Check::Usage, format!("give --workload one of the manifest's: {}", names.join(", ")))
        }),
    }
}

fn command_line(command: &Command) -> String {
    serde_json::Value::from_iter(command.get_args().map(|word| word.as_encoded_bytes().escape_ascii().to_string()))
        .to_string()
}

/// The emulator measures the program's file and its arguments.
fn emulate(command: &Command, fault: Option<Fault>, platform: Platform, tpm: Tpm) -> Result<Signer, Failure> {
    let mut line = command_line(command);
    if let Some(fault) = fault {
        let applies = Fault::applicable(Mode::Process, platform, tpm).contains(&fault);
        if !applies || matches!(fault, Fault::OtherDeployment | Fault::SwappedDeployment) {
            return Err(Failure::usage(Check::Usage, format!("fault `{fault}` does not apply to this workload")));
        }
        fault.tamper(&mut line, &mut Vec::new());
    }
    let emulator = Emulator::for_process(Path::new(command.get_program()), &line, platform, fault)?;
    Ok(Signer::Emulated(emulator.into(), platform, tpm))
}

impl Source {
    pub(super) fn is_in_a_vm(&self) -> bool {
        matches!(self.signer, Signer::Devices(_))
    }

    pub(super) async fn prove(&self, challenge: Challenge) -> Result<Proof, Failure> {
        let Challenge { nonce, exporter, key } = challenge;
        let bind = move |attestation_key| Binding { nonce, exporter, enclave_key: key, attestation_key };
        match &self.signer {
            Signer::Devices(devices) => {
                let devices = devices.clone();
                let gathered = tokio::task::spawn_blocking(move || {
                    devices.lock().expect("gathering evidence does not panic").prove(bind)
                });
                gathered.await.map_err(|error| Failure::unavailable(Check::Evidence, error))?
            }
            Signer::Emulated(emulator, platform, tpm) => {
                let has_tpm = *tpm == Tpm::Required;
                let binding = bind(if has_tpm { emulator.attestation_key()? } else { Blob::default() });
                let quote = has_tpm.then(|| emulator.quote(&binding)).transpose()?;
                let evidence = Evidence { platform: *platform, report: emulator.report(&binding)?, quote };
                Ok(Proof { binding, evidence })
            }
        }
    }

    /// With a broker of our own we are the owner too, and may know the whole reason.
    pub(super) async fn explain(&self, failure: Failure) -> Failure {
        match &self.local {
            Some(broker) => broker.explain_refusal().await.unwrap_or(failure),
            None => failure,
        }
    }
}
