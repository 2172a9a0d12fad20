//! Enclaves that a test plays, with the emulator as their signer.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use strongroom_client::owner::{Build, Push, Terms};
use strongroom_emulator::{Emulator, Fault};
use strongroom_protocol::admission::{Attestation, FromBroker, FromEnclave, Lease, MAX_FROM_BROKER_BYTES};
use strongroom_protocol::boot::{BootSettings, Mode, Platform, Reference, Tpm};
use strongroom_protocol::evidence::{Binding, Evidence};
use strongroom_protocol::receipt::{self, Activity, ChainHead, Receipt};
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::wire::{self, WireError};
use strongroom_protocol::{Blob, Digest, PublicKey, Secret, SigningKey};
use tokio::net::TcpStream;

pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
/// Any file will do as the program that is measured.
const RUNTIME: &str = "/dev/null";

/// A build, whose deployment is any bytes.
pub(crate) struct Image {
    pub(crate) name: String,
    deployment: Vec<u8>,
    cmdline: String,
    pub(crate) reference: Reference,
}

impl Image {
    pub(crate) fn new(name: &str, version: u32) -> Self {
        let deployment = format!("{name} {version}").into_bytes();
        let (digest, mode, platform, tpm) = (Digest::of(&deployment), Mode::Process, Platform::Snp, Tpm::Required);
        let cmdline = BootSettings { deployment: digest, mode, platform, tpm }.to_string();
        let predicted = strongroom_measurements::process::predict(&Digest::of(b"").0, &cmdline);
        let pcrs = predicted.pcrs.into_iter().map(|(index, value)| (index, Digest(value))).collect();
        let reference = Reference {
            version: Reference::VERSION,
            name: name.into(),
            deployment_digest: digest,
            mode,
            platform,
            tpm,
            launch_digest: Some(predicted.launch_digest.to_string()),
            vcpus: 1,
            vcpu_type: "EPYC-Milan".into(),
            memory_mib: 512,
            pcrs: [("sha256".into(), pcrs)].into(),
            inputs: BTreeMap::new(),
        };
        Self { name: name.into(), deployment, cmdline, reference }
    }

    /// A push of this build with one secret, `api`, one caller, `agent`, and one tool, `fetch`.
    pub(crate) fn push(&self, serial: u64, secret: &str) -> Push {
        let build = Build {
            reference: self.reference.clone(),
            deployment: None,
            secrets: ["api".into()].into(),
            masked: ["api".into()].into(),
            callers: [("agent".into(), PublicKey([7; 32]))].into(),
            granted: [("agent".into(), ["fetch".into()].into())].into(),
            tools: ["fetch".into()].into(),
            volumes: Default::default(),
            per_caller: Default::default(),
            people: Default::default(),
        };
        Push {
            name: self.name.clone(),
            serial,
            overlap_ms: 0,
            manifest_age_ms: 0,
            build: Some(Arc::new(build)),
            policy: None,
            workloads: BTreeMap::new(),
            secrets: [("api".into(), Arc::new(Secret::new(secret.into())))].into(),
            minted: BTreeMap::new(),
            terms: Terms::default(),
            keep_secrets: false,
            give_back: false,
            dry_run: false,
        }
    }

    /// A policy's line that accepts this image.
    pub(crate) fn pin(&self) -> String {
        format!("measurements = ['{}']\n", self.reference.launch_digest.as_ref().unwrap())
    }

    /// Boots as the workload `acme/job`.
    pub(crate) fn boot_job(&self, fault: Option<Fault>) -> Guest {
        Guest { name: "acme/job".into(), digest: Digest::ZERO, ..self.boot(fault) }
    }

    pub(crate) fn boot(&self, fault: Option<Fault>) -> Guest {
        let (mut cmdline, mut deployment) = (self.cmdline.clone(), self.deployment.clone());
        fault.inspect(|fault| fault.tamper(&mut cmdline, &mut deployment));
        Guest {
            name: self.name.clone(),
            digest: cmdline.parse::<BootSettings>().unwrap().deployment,
            key: SigningKey::generate(),
            emulator: Emulator::for_process(Path::new(RUNTIME), &cmdline, Platform::Snp, fault).unwrap(),
            has_tpm: true,
            receipts: ChainHead::EMPTY,
        }
    }
}

pub(crate) fn build_of(push: &mut Push) -> &mut Build {
    Arc::make_mut(push.build.as_mut().unwrap())
}

pub(crate) struct Guest {
    pub(crate) name: String,
    pub(crate) digest: Digest,
    pub(crate) key: SigningKey,
    emulator: Emulator,
    pub(crate) has_tpm: bool,
    pub(crate) receipts: ChainHead,
}

impl Guest {
    /// The next receipt of its chain.
    pub(crate) fn receipt(&mut self) -> Blob {
        let receipt = Receipt {
            version: receipt::VERSION,
            mode: Mode::Process,
            name: self.name.clone(),
            deployment: self.digest,
            sequence: self.receipts.sequence + 1,
            previous: self.receipts.digest,
            call: Some(self.receipts.sequence + 1),
            started_ms: 0,
            duration_ms: 1,
            caller: "agent".into(),
            tool: "fetch".into(),
            input: Digest::ZERO,
            output: Digest::ZERO,
            failure: None,
            activity: Activity::default(),
        };
        let signed = receipt.sign(&self.key);
        self.receipts = ChainHead { sequence: receipt.sequence, digest: Digest::of(&signed) };
        signed.into()
    }

    pub(crate) fn attestation(&self, nonce: [u8; 32], exporter: [u8; 32]) -> Attestation {
        let Self { name, digest, key, emulator, has_tpm, receipts } = self;
        let attestation_key = if *has_tpm { emulator.attestation_key().unwrap() } else { Blob::default() };
        let binding = Binding { nonce, exporter, enclave_key: key.public(), attestation_key };
        let (report, quote) = (emulator.report(&binding).unwrap(), has_tpm.then(|| emulator.quote(&binding).unwrap()));
        Attestation {
            name: name.clone(),
            deployment: *digest,
            evidence: Evidence { platform: Platform::Snp, report, quote },
            receipts: *receipts,
        }
    }

    pub(crate) async fn dial(
        &self,
        address: SocketAddr,
        broker: PublicKey,
    ) -> std::io::Result<tls::Channel<TcpStream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        tls::Client::new(Purpose::Admission, &self.key, Peer::OneOf(vec![broker])).connect(stream).await
    }
}

pub(crate) struct Enclave {
    pub(crate) guest: Guest,
    pub(crate) channel: tls::Channel<TcpStream>,
}

impl Enclave {
    pub(crate) async fn connect(address: SocketAddr, broker: PublicKey, guest: Guest) -> Self {
        Self { channel: guest.dial(address, broker).await.unwrap(), guest }
    }

    pub(crate) async fn send(&mut self, message: FromEnclave) {
        wire::send(&mut self.channel.stream, &message).await.unwrap();
    }

    pub(crate) async fn try_next(&mut self) -> Result<FromBroker, WireError> {
        tokio::time::timeout(WAIT_TIMEOUT, wire::receive(&mut self.channel.stream, MAX_FROM_BROKER_BYTES))
            .await
            .unwrap()
    }

    pub(crate) async fn next(&mut self) -> FromBroker {
        self.try_next().await.unwrap()
    }

    /// Waits for a challenge, and makes the answer to it.
    pub(crate) async fn evidence(&mut self) -> Attestation {
        let FromBroker::Challenge { nonce } = self.next().await else { panic!("expected a challenge") };
        self.guest.attestation(nonce, self.channel.exporter)
    }

    /// Gives the lease, or the check that refused.
    pub(crate) async fn present(&mut self, attestation: Attestation) -> Result<Lease, String> {
        self.send(FromEnclave::Attest(Box::new(attestation))).await;
        let mut verdict = self.next().await;
        while matches!(verdict, FromBroker::Revoked(_)) {
            verdict = self.next().await;
        }
        match verdict {
            FromBroker::Lease(lease) => {
                self.send(FromEnclave::Applied).await;
                Ok(*lease)
            }
            FromBroker::Refused { check, .. } => Err(check.to_string()),
            other => panic!("expected a verdict, got {other:?}"),
        }
    }

    pub(crate) async fn attest(&mut self) -> Result<Lease, String> {
        let attestation = self.evidence().await;
        self.present(attestation).await
    }

    pub(crate) async fn renew(&mut self) -> Result<Lease, String> {
        self.send(FromEnclave::Renew).await;
        self.attest().await
    }
}
