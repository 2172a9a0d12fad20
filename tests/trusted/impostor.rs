//! An enclave that a dishonest broker vouches for, whatever its evidence shows.

use std::sync::{Arc, Mutex};

use serde_json::json;
use strongroom_emulator::{Emulator, Fault};
use strongroom_measurements::{paravisor, process};
use strongroom_protocol::boot::{BootSettings, Mode, Platform, Tpm};
use strongroom_protocol::call::{Credentials, FromCaller, ToCaller};
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::evidence::{Binding, Evidence, Proof};
use strongroom_protocol::tls::{Channel, Purpose, Server};
use strongroom_protocol::token::Claims;
use strongroom_protocol::{Blob, Digest, SigningKey, wire};
use strongroom_test_support::Project;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::rig::block_on;

const RUNTIME: &[u8] = b"a runtime";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trick {
    None,
    Fault(Fault),
    /// It answers each challenge with the evidence that it made for the first.
    Replay,
    /// Its host sends no certificates, so they are only in the broker's proof.
    NoCertificates,
}

pub(crate) struct Impostor {
    /// Has `connection.json`, `reference.json`, `caller.key` and `me.jwt`.
    pub(crate) project: Project,
    guest: Arc<Guest>,
    _server: AbortOnDropHandle<()>,
}

struct Guest {
    key: SigningKey,
    token: String,
    emulator: Emulator,
    platform: Platform,
    deployment: Blob,
    trick: Trick,
    first: Mutex<Option<Proof>>,
    greetings: Mutex<usize>,
}

impl Impostor {
    pub(crate) fn start(platform: Platform, trick: Trick) -> Self {
        let mut deployment = Deployment { version: 1, name: "acme".into(), ..Deployment::default() }.to_bytes();
        let (digest, mode, project) = (Digest::of(&deployment), Mode::Process, Project::empty());
        let mut cmdline = BootSettings { deployment: digest, mode, platform, tpm: Tpm::Required }.to_string();
        let honest = process::predict(&Digest::of(RUNTIME).0, &cmdline);
        let launch = if platform == Platform::Snp { honest.launch_digest } else { paravisor::launch_digest() };
        let pcrs =
            serde_json::Map::from_iter(honest.pcrs.iter().map(|(at, pcr)| (at.to_string(), json!(Digest(*pcr)))));
        let reference = json!({
            "version": 1, "name": "acme", "deployment_digest": digest, "mode": mode, "platform": platform,
            "tpm": "required", "launch_digest": hex::encode(launch.0), "vcpus": 1, "vcpu_type": "", "memory_mib": 1,
            "pcrs": { "sha256": pcrs }, "inputs": {},
        });
        project.write("reference.json", reference.to_string());
        project.write("runtime", RUNTIME);
        project.write("caller.key", SigningKey::generate().expose_pem().as_bytes());
        project.write("me.jwt", "a.b.c");

        let fault = if let Trick::Fault(fault) = trick { Some(fault) } else { None };
        fault.inspect(|fault| fault.tamper(&mut cmdline, &mut deployment));
        let emulator = Emulator::for_process(&project.path("runtime"), &cmdline, platform, fault).unwrap();
        let (key, broker) = (SigningKey::generate(), SigningKey::generate());
        let appraisal = json!({
            "ear_status": "affirming", "ear_trustworthiness_vector": {}, "ear_attester_claims": {},
            "ear_verifier_claims": {
                "name": "acme", "deployment": digest, "mode": mode, "platform": platform,
                "report": "", "quote": "", "waivers": [],
            },
        });
        let token = Claims::new(key.public(), 0, u64::MAX, serde_json::from_value(appraisal).unwrap()).sign(&broker);
        let (first, greetings, deployment) = (None.into(), 0.into(), deployment.into());
        let guest = Arc::new(Guest { key, token, emulator, platform, deployment, trick, first, greetings });
        let (address, server) = block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            (listener.local_addr().unwrap(), AbortOnDropHandle::new(tokio::spawn(guest.clone().listen(listener))))
        });
        let connection = json!({
            "version": 1, "addresses": [address], "broker_keys": [broker.public()], "name": "acme", "mode": mode,
        });
        project.write("connection.json", connection.to_string());
        Self { project, guest, _server: server }
    }

    /// How many callers have said who they are.
    pub(crate) fn greetings(&self) -> usize {
        *self.guest.greetings.lock().unwrap()
    }
}

impl Guest {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            self.serve(stream).await;
        }
    }

    fn prove(&self, nonce: [u8; 32], exporter: [u8; 32]) -> Proof {
        let attestation_key = self.emulator.attestation_key().unwrap();
        let binding = Binding { nonce, exporter, enclave_key: self.key.public(), attestation_key };
        let (report, quote) = (self.emulator.report(&binding).unwrap(), self.emulator.quote(&binding).ok());
        Proof { binding, evidence: Evidence { platform: self.platform, report, quote } }
    }

    async fn serve(&self, stream: TcpStream) -> Option<()> {
        let Channel { mut stream, exporter, .. } = Server::new(Purpose::Call, &self.key).accept(stream).await.ok()?;
        let mut said = ToCaller::Credentials(
            Credentials { token: self.token.clone(), proof: self.prove([0; 32], [0; 32]) }.into(),
        );
        loop {
            wire::send(&mut stream, &said).await.ok()?;
            said = match wire::receive(&mut stream, 1 << 20).await.ok()? {
                FromCaller::Challenge { nonce } => {
                    let mut proof = self.prove(nonce, exporter);
                    match self.trick {
                        Trick::Replay => proof = self.first.lock().unwrap().get_or_insert(proof).clone(),
                        Trick::NoCertificates => proof.evidence.report.certificates = Blob::default(),
                        _ => {}
                    }
                    ToCaller::Evidence(proof.into())
                }
                FromCaller::Hello { .. } => {
                    *self.greetings.lock().unwrap() += 1;
                    ToCaller::Tools(Default::default())
                }
                FromCaller::Describe => ToCaller::Deployment(self.deployment.clone()),
                _ => ToCaller::Pong,
            };
        }
    }
}
