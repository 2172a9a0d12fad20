//! The tools that put, get, list and delete a caller's files. They run in the runtime, with a tool's rights to the files.

mod delete;
mod get;
mod list;
mod media;
mod place;
mod put;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use strongroom_gateway::Keyring;
use strongroom_protocol::admission::EventKind;
use strongroom_protocol::call::{OutputFormat, ToolStatus};
use strongroom_protocol::deployment::file_tools::{self, DELETE, GET, LIST, PUT};
use strongroom_protocol::deployment::{FileAccess, Keeping};
use strongroom_protocol::{Check, Failure};
use tokio::sync::Semaphore;

use super::Volumes;
use crate::call::Call;
use crate::kinds::Produced;
use crate::services::Services;
use place::Place;
use put::Uploads;

/// Each holds a few copies of a piece, and a thread.
const AT_ONCE: usize = 4;
/// A caller that has not read this many messages gets no more files until it has.
const MAX_UNREAD: usize = 4;
const UNREAD_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Files {
    volumes: Arc<Volumes>,
    uploads: Arc<Uploads>,
    turns: Semaphore,
}

/// The arguments of all four. Each tool's schema lets only its own through.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    volume: Option<String>,
    path: String,
    text: Option<String>,
    base64: Option<String>,
    more: bool,
    offset: u64,
    length: Option<u64>,
    recursive: Option<bool>,
    limit: Option<usize>,
    after: Option<String>,
}

impl Files {
    pub(crate) fn new(volumes: Arc<Volumes>) -> Self {
        volumes.services.outbox.set_status(file_tools::PROGRAM, ToolStatus::Ready);
        Self { volumes, uploads: Arc::default(), turns: Semaphore::new(AT_ONCE) }
    }

    pub(crate) async fn run(&self, call: &Arc<Call>, input: &str, produced: &mut Produced) -> Result<(), Failure> {
        call.report(EventKind::CallStarted);
        let result = self.carry_out(call, input).await?;
        (produced.output, produced.format) = (result.to_string().into(), OutputFormat::Mcp);
        Ok(())
    }

    async fn carry_out(&self, call: &Arc<Call>, text: &str) -> Result<Value, Failure> {
        let input: Input = serde_json::from_str(text).map_err(|error| Failure::usage(Check::Input, error))?;
        let Some(&(tool, needed)) = file_tools::ALL.iter().find(|(name, _)| *name == call.tool) else {
            return Err(Failure::refused(Check::Tool, "there is no such tool for files"));
        };
        let names = Vec::from_iter(volumes_of(call, needed));
        let name = match (&input.volume, names.as_slice()) {
            (Some(name), _) if names.contains(&name.as_str()) => name.as_str(),
            (None, [only]) => only,
            (None, _) if tool == LIST && input.path.is_empty() => return Ok(describe(call, &names)),
            (asked, _) => return Err(no_such_volume(call, asked.as_deref(), &names, needed)),
        };
        let path = place::within(&input.path, mount_points(call, name))?;
        let place = Place { volume: self.volumes.open_for(call, text, name, needed == FileAccess::Write).await?, path };
        match tool {
            PUT => put::run(&self.uploads, call, place, input).await,
            DELETE => delete::run(place, input.recursive.unwrap_or(false)).await,
            _ => {
                let keyrings = revealed_in(call, name).await.map_err(cannot_mask)?;
                place.volume.confirm().await?;
                let outgoing = &call.session.outgoing;
                let _turn = loop {
                    let turn = self.turns.acquire().await;
                    if outgoing.max_capacity() - outgoing.capacity() < MAX_UNREAD {
                        break turn;
                    }
                    drop(turn);
                    tokio::time::sleep(UNREAD_POLL).await;
                };
                if tool == GET {
                    get::run(call, keyrings, place, &input).await
                } else {
                    list::run(call, keyrings, place, input).await
                }
            }
        }
    }
}

/// A volume goes with the last of the caller's tools that mount it.
fn volumes_of(call: &Call, needed: FileAccess) -> impl Iterator<Item = &str> {
    let (deployment, caller) = (&call.services.deployment, &call.actor.caller);
    let is_revoked = move |tool: &str| call.lacks(tool) || call.lacks(&deployment.tools[tool].program);
    let has_tool = move |name: &str| {
        let mut tools = deployment.mounts_of(deployment.caller(caller), name).peekable();
        tools.peek().is_none() || tools.any(|(tool, _)| !is_revoked(tool))
    };
    let granted = deployment.volumes.iter().filter(move |(_, volume)| {
        volume.files >= needed && volume.callers.contains(strongroom_protocol::deployment::table_of(caller))
    });
    granted.map(|(name, _)| name.as_str()).filter(move |name| has_tool(name))
}

fn mount_points<'a>(call: &'a Call, volume: &'a str) -> BTreeSet<&'a str> {
    let deployment = &call.services.deployment;
    deployment.mounts_of(deployment.caller(&call.actor.caller), volume).map(|(_, path)| path).collect()
}

/// One answer whether the volume exists or not, so that callers learn nothing of each other's.
fn no_such_volume(call: &Call, asked: Option<&str>, names: &[&str], needed: FileAccess) -> Failure {
    let caller = &call.actor.caller;
    let verb = if needed == FileAccess::Write { "write to" } else { "read" };
    let known = if names.is_empty() { "none".into() } else { format!("`{}`", names.join("`, `")) };
    match asked {
        None if !names.is_empty() => Failure::usage(Check::Volume, format!("name the `volume`: one of {known}")),
        asked => {
            let asked = asked.unwrap_or_default();
            Failure::refused(
                Check::Volume,
                format!("caller `{caller}` cannot {verb} a volume {asked:.64?}; it can {verb} {known}"),
            )
        }
    }
}

fn describe(call: &Call, names: &[&str]) -> Value {
    let describe = |name: &&str| {
        let volume = &call.services.deployment.volumes[*name];
        let (lifetime, size) = match volume.keeping {
            Keeping::Session => ("session", Some(volume.size)),
            Keeping::Lasting => ("lasting", Some(volume.size)),
            Keeping::Folder(_) => ("folder", None),
        };
        json!({ "name": name, "lifetime": lifetime, "size": size, "files": volume.files, "mounted_at": mount_points(call, name) })
    };
    structured(json!({ "volumes": Vec::from_iter(names.iter().map(describe)) }))
}

fn structured(facts: Value) -> Value {
    json!({ "content": [{ "type": "text", "text": facts.to_string() }], "structuredContent": facts })
}

/// The secrets of each program that mounts the volume and is given a real value, which it could write there.
async fn revealed_in(call: &Call, volume: &str) -> Result<Vec<Arc<Keyring>>, Failure> {
    let (Services { deployment, lease, .. }, mut keyrings) = (&*call.services, Vec::new());
    for (name, program) in &deployment.programs {
        if program.revealed().next().is_none() || program.volumes.values().all(|name| name != volume) {
            continue;
        }
        keyrings.push(lease.keyring_of_given(name, &call.actor.caller).await?);
    }
    Ok(keyrings)
}

fn cannot_mask(failure: Failure) -> Failure {
    Failure {
        message: format!("{failure}; a tool may have written it to this volume, and it could not be masked"),
        ..failure
    }
}
