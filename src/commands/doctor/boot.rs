//! `doctor --boot`: takes a throw-away enclave from its build to a verified call, and says which link breaks.

use std::time::Duration;

use serde_json::json;
use strongroom_attestation::{Hex, Policy};
use strongroom_emulator::Fault;
use strongroom_host::{Event, Supervisor};
use strongroom_image::manifest::Machine;
use strongroom_local::note;
use strongroom_project::launcher::Launch;
use strongroom_project::signals;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::relay::GuestStatus;
use strongroom_protocol::{Check, Failure};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::site::{Broker, HAS_THE_SECRET, Site};

/// In the order in which they are tried.
pub(super) const LINKS: [&str; 9] =
    ["broker", "build", "launcher", "push", "boot", "admission", "call", "receipt", "policy"];
/// For a guest that runs, and neither gets a verdict nor says why not.
const ADMISSION_TIME: Duration = Duration::from_secs(600);

/// What the launcher says of its guest. An error is its last word.
type News = mpsc::UnboundedReceiver<Result<GuestStatus, Failure>>;

pub(super) struct Trial {
    pub(super) mode: Mode,
    pub(super) machine: Machine,
    /// What the last link judges this host by.
    pub(super) policy: Policy,
    pub(super) fault: Option<Fault>,
    pub(super) key_service: Option<String>,
}

/// What was found at each link that held, from the first on.
#[derive(Default)]
pub(super) struct Held(pub(super) Vec<String>);

impl Held {
    fn add(&mut self, found: impl ToString) {
        self.0.push(found.to_string());
        if let Some(next) = LINKS.get(self.0.len()) {
            note(format_args!("trying link {} of {}: {next}", self.0.len() + 1, LINKS.len()));
        }
    }
}

impl Trial {
    /// A failure belongs to the first link that is not in `held`. No process or file of the trial is left.
    pub(super) async fn run(&self, held: &mut Held) -> Result<(), Failure> {
        let interrupted = || Err(Failure::unavailable(Check::Interrupted, "the trial was interrupted"));
        signals::stop_requested()?.run_until_cancelled(self.try_links(held)).await.unwrap_or_else(interrupted)
    }

    async fn try_links(&self, held: &mut Held) -> Result<(), Failure> {
        let site = Site::new(self.mode)?;
        let broker = site.start_broker(self.key_service.as_deref()).await?;
        let root = if self.mode.is_emulated() { "this machine's emulator" } else { "only AMD" };
        held.add(format!("a throw-away broker on {} trusts {root}", broker.admission));

        site.write_project(&self.machine, &broker).await?;
        let built = site.run(&format!("build --mode {} --out dist", self.mode), &[]).await?;
        let launch_digest = built["launch_digest"].as_str().unwrap_or_default();
        held.add(format!("its launch digest should be {launch_digest}"));

        let supervisor = Launch::read(&site.path("dist"), self.fault)?.supervisor("127.0.0.1:0", Vec::new()).await?;
        let address = supervisor.callers.local_addr().map_err(|error| Failure::unavailable(Check::Listen, error))?;
        held.add(format!("it has read the build, and listens on {address}"));

        site.run(&format!("push dist --address {address} --connection connection.json"), &broker.reach).await?;
        held.add("the broker has the build's reference values and a made-up secret");

        while_running(&supervisor, async |news| {
            wait_for_admission(news, &site, &broker, held).await?;
            call(&site, held).await
        })
        .await?;
        self.judge_receipt(&site, launch_digest, held).await
    }

    async fn judge_receipt(&self, site: &Site, launch_digest: &str, held: &mut Held) -> Result<(), Failure> {
        let verified = site.run("verify receipt call.json --broker-key broker/broker.pub", &site.root_option).await?;
        let fact = |name: &str| verified["snp"][name].as_str().unwrap_or_default();
        held.add(format!("it verifies offline, under the {} of a {}", fact("signer"), fact("product")));

        let mut policy = self.policy.clone();
        let Hex(launch_digest) = launch_digest.parse().map_err(|error| Failure::unavailable(Check::Doctor, error))?;
        policy.allow_measurement(launch_digest);
        site.write("policy.toml", policy.to_toml())?;
        let judged = site.run("verify receipt call.json --policy policy.toml", &site.root_option).await?;
        let waived = judged["waived"].as_array().into_iter().flatten().filter_map(|failure| failure["check"].as_str());
        held.add(match Vec::from_iter(waived).join(", ") {
            waived if waived.is_empty() => "it admits this host, with no waiver".into(),
            waived => format!("it admits this host, but only by waiving {waived}"),
        });
        Ok(())
    }
}

/// Starts the guest, and stops it in order once `work` is done.
async fn while_running(
    supervisor: &Supervisor,
    work: impl AsyncFnOnce(News) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (teller, news) = mpsc::unbounded_channel();
    let stop = CancellationToken::new();
    let supervise = async {
        let on_event = |event| {
            let _ = teller.send(match event {
                Event::Status(status) => Ok(status),
                Event::Restarting { cause, .. } => Err(cause),
            });
        };
        if let Err(failure) = supervisor.run(&stop, on_event).await {
            let _ = teller.send(Err(failure));
        }
    };
    let work = async {
        let outcome = work(news).await;
        stop.cancel();
        outcome
    };
    tokio::join!(supervise, work).1
}

async fn wait_for_admission(mut news: News, site: &Site, broker: &Broker, held: &mut Held) -> Result<(), Failure> {
    let silent = || Failure::unavailable(Check::Enclave, "the guest runs, and has neither been admitted nor refused");
    // The launcher has a time limit of its own for the boot.
    let mut status = news.recv().await.ok_or_else(silent)??;
    held.add("the guest's runtime has started, and called the host");
    if status == GuestStatus::Starting {
        status = tokio::time::timeout(ADMISSION_TIME, news.recv()).await.ok().flatten().ok_or_else(silent)??;
    }
    match status {
        GuestStatus::Ready { enclave, .. } => {
            held.add(format!("the evidence of enclave {enclave} is genuine and measures as predicted"));
            Ok(())
        }
        GuestStatus::Waiting(told) => Err(explained(told, site, broker).await),
        GuestStatus::Failed(failure) => Err(failure),
        _ => Err(silent()),
    }
}

/// A guest is told only the name of the check that refused it. Its owner can read the rest.
async fn explained(told: Failure, site: &Site, broker: &Broker) -> Failure {
    let status = site.run("status", &broker.reach).await.unwrap_or_default();
    let latest = &status["deployments"][0]["refusals"][0];
    match latest["message"].as_str() {
        Some(message) if latest["check"] == told.check.name() => Failure { message: message.into(), ..told },
        _ => told,
    }
}

async fn call(site: &Site, held: &mut Held) -> Result<(), Failure> {
    let input = ["--input".into(), json!({ "expected": site.secret }).to_string()];
    let called = site.run("call probe --connect connection.json --key keys/agent.key", &input).await?;
    if called["output"].as_str().map(str::trim) != Some(HAS_THE_SECRET) {
        return Err(Failure::tool(Check::Doctor, "the tool ran, and did not have the secret"));
    }
    site.write("call.json", called)?;
    held.add("the caller verified the enclave, and a sandboxed tool had the secret");
    Ok(())
}
