use std::path::Path;

use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use serde_json::json;
use strongroom_broker::{Addresses, Broker};
use strongroom_protocol::{Check, Failure};
use tokio::signal::unix::{SignalKind, signal};

use super::config::Config;
use crate::outcome::{CommandResult, Outcome};

pub(super) async fn run(path: &Path, json: bool) -> CommandResult {
    let unavailable = |error: std::io::Error| Failure::unavailable(Check::Runtime, error);
    // A core dump would hold every secret.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(|error| unavailable(error.into()))?;
    let files = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files });
    let [hangup, terminate, interrupt] =
        [SignalKind::hangup(), SignalKind::terminate(), SignalKind::interrupt()].map(signal);
    let (mut hangup, mut terminate) = (hangup.map_err(unavailable)?, terminate.map_err(unavailable)?);
    let mut interrupt = interrupt.map_err(unavailable)?;

    let config = Config::read(path)?;
    let settings = config.settings()?;
    let (key, kind) = (settings.identity.key.public(), if config.is_emulated() { "emulated" } else { "production" });
    let broker = Broker::start(settings).await?;
    let addresses @ Addresses { admission, owner, operations } = broker.addresses();
    let operations = operations.map_or("none".into(), |address| address.to_string());
    tracing::info!(kind, %key, %admission, %owner, operations, "ready");
    Outcome::text(format!(
        "ready: {kind} broker, enclaves on {admission}, owners on {owner}, operations on {operations}"
    ))
    .with_json(addresses)
    .with_json(json!({ "kind": kind, "key": key }))
    .print(json);
    loop {
        tokio::select! {
            _ = hangup.recv() => match Config::read(path).and_then(|config| config.identity()) {
                Ok(identity) => {
                    let key = identity.key.public();
                    broker.set_identity(identity).await;
                    tracing::info!(%key, "read the keys and owners again");
                }
                Err(failure) => {
                    broker.note_failed_reload();
                    tracing::error!(reason = %failure, "the keys and owners stay as they were, and the broker is not ready");
                }
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    broker.stop().await?;
    tracing::info!("stopped");
    Ok(Outcome::streamed())
}
