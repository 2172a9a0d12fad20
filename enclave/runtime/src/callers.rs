//! Serves callers' connections: knows each by its key, shows it the token, and takes its calls.

mod export;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use strongroom_gateway::Stream;
use strongroom_protocol::call::{FromCaller, MAX_FROM_CALLER_BYTES, ServerListing, ToCaller, ToolListing};
use strongroom_protocol::deployment::{Deployment, Kind, Role};
use strongroom_protocol::listing::{PROMPTS, TEMPLATES};
use strongroom_protocol::tls::{self, Channel, Purpose};
use strongroom_protocol::{Check, Failure, PublicKey, wire};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::budget::{Budget, Share};
use crate::call::Session;
use crate::dispatch::{Dispatcher, Request};
use crate::kinds::server::Sessions;
use crate::quota::Quota;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A new handshake pushes out the oldest, so idle strangers cannot keep a caller out.
const MAX_HANDSHAKES: usize = 256;
const OUTGOING_MESSAGES: usize = 256;
/// Callers ping far more often, so this much silence means that the link is dead.
const SILENCE: Duration = Duration::from_secs(120);

struct Known {
    name: String,
    quota: Quota,
    share: Share,
}

/// Returns when no more connections can come.
pub(crate) async fn serve(dispatcher: Arc<Dispatcher>) {
    let services = &dispatcher.services;
    let server = tls::Server::new(Purpose::Call, &services.key);
    let budget = Budget::new();
    let known = |(name, caller): (&String, &strongroom_protocol::deployment::Caller)| {
        (caller.key, Arc::new(Known { name: name.clone(), quota: Quota::new(caller), share: budget.share() }))
    };
    let known: HashMap<PublicKey, Arc<Known>> = services.deployment.callers.iter().map(known).collect();
    let (mut handshakes, mut oldest_first) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    let mut accepting = services.machine.accept();
    loop {
        tokio::select! {
            accepted = &mut accepting => {
                let Ok(stream) = accepted else { return };
                accepting = services.machine.accept();
                oldest_first.retain(|handshake| !handshake.is_finished());
                if oldest_first.len() == MAX_HANDSHAKES {
                    oldest_first.pop_front().inspect(AbortHandle::abort);
                }
                let server = server.clone();
                oldest_first.push_back(handshakes.spawn(async move { timeout(HANDSHAKE_TIME, server.accept(stream)).await? }));
            }
            Some(shaken) = handshakes.join_next() => if let Ok(Ok(channel)) = shaken {
                let caller = known.get(&channel.peer).cloned();
                tokio::spawn(converse(dispatcher.clone(), channel, caller));
            },
        }
    }
}

async fn converse(dispatcher: Arc<Dispatcher>, mut channel: Channel<Stream>, caller: Option<Arc<Known>>) {
    if caller.is_none() && dispatcher.services.volumes.expects_exporter(channel.peer) {
        return Box::pin(export::serve(&dispatcher.services, channel)).await;
    }
    let stranger = || {
        let message = format!("key {} is no caller of this deployment; add it under [callers]", channel.peer);
        Failure::refused(Check::Caller, message)
    };
    let mut standing = dispatcher.services.lease.standing();
    let admitted = async {
        let caller = caller.ok_or_else(stranger)?;
        let count = |failure: &Failure| dispatcher.services.outbox.count_refusal(&caller.name, failure);
        let place = caller.quota.connect().inspect_err(count)?;
        let first = standing.wait_for(Option::is_some).await.ok().and_then(|standing| standing.clone());
        Ok((
            caller,
            place,
            first.unwrap_or_else(|| Err(Failure::unavailable(Check::Lease, "the enclave is stopping")))?,
        ))
    };
    let (caller, _place, credentials) = match admitted.await {
        Ok(admitted) => admitted,
        Err(failure) => {
            let _ = timeout(HANDSHAKE_TIME, wire::send(&mut channel.stream, &ToCaller::Refused(failure))).await;
            return;
        }
    };

    let (reader, writer) = tokio::io::split(channel.stream);
    let (outgoing, queued) = mpsc::channel(OUTGOING_MESSAGES);
    let (closed, dialogue) = Default::default();
    let session = Arc::new(Session { caller: caller.name.clone(), outgoing, closed, dialogue });
    let _closes = session.closed.drop_guard_ref();
    let show_tokens = async {
        session.outgoing.send(ToCaller::Credentials(Box::new((*credentials).clone()))).await?;
        let (tools, servers) = listings(&dispatcher.services.deployment, &caller.name);
        if !servers.is_empty() {
            session.outgoing.send(ToCaller::Servers(servers)).await?;
        }
        session.outgoing.send(ToCaller::Tools(tools)).await?;
        while standing.changed().await.is_ok() {
            let renewed = standing.borrow_and_update().clone();
            if let Some(Ok(credentials)) = renewed {
                session.outgoing.send(ToCaller::Credentials(Box::new((*credentials).clone()))).await?;
            }
        }
        Ok::<_, mpsc::error::SendError<_>>(())
    };
    tokio::select! {
        biased;
        _ = show_tokens => {}
        () = take_calls(&dispatcher, &session, &caller, reader) => {}
        () = write_out(writer, queued) => {}
    }
}

/// All that the caller is granted.
fn listings(deployment: &Deployment, caller: &str) -> (BTreeMap<String, ToolListing>, BTreeMap<String, ServerListing>) {
    let (mut tools, mut servers) = (BTreeMap::new(), BTreeMap::<_, ServerListing>::new());
    for name in &deployment.callers[caller].tools {
        let tool = &deployment.tools[name];
        let (listing, mut definition) = (servers.entry(tool.program.clone()).or_default(), tool.definition.clone());
        if let Kind::Server(server) = &deployment.programs[&tool.program].kind {
            listing.instructions = listing.instructions.take().or_else(|| server.instructions.clone());
        }
        listing.roles.extend((tool.role != Role::Tool).then_some(tool.role));
        match tool.role {
            Role::Tool => {
                definition.insert("name".into(), name.as_str().into());
                tools.insert(name.clone(), ToolListing { definition: Value::Object(definition).to_string() });
            }
            Role::Prompt => {
                let prompt = PROMPTS.name_of(&definition).unwrap_or_default().to_owned();
                listing.prompts.insert(prompt, Value::Object(definition).to_string());
            }
            _ => {
                let templates = definition.get(TEMPLATES.member).and_then(Value::as_array).into_iter().flatten();
                listing.templates.extend(templates.map(Value::to_string));
            }
        }
    }
    servers.retain(|_, listing| *listing != ServerListing::default());
    (tools, servers)
}

async fn take_calls(
    dispatcher: &Arc<Dispatcher>,
    session: &Arc<Session>,
    caller: &Known,
    mut reader: impl AsyncRead + Unpin,
) {
    let servers = Arc::new(Sessions::default());
    let mut running: HashMap<u64, CancellationToken> = HashMap::new();
    let admit = |tool: &str, input: &str| {
        let admitted = (caller.share.hold(input)?, caller.quota.call()?);
        let left_out =
            tool.split_once("__").and_then(|(server, _)| dispatcher.services.deployment.left_out.get(server));
        left_out.cloned().map_or(Ok(admitted), Err::<_, Failure>)
    };
    while let Some(message) = read_message(&mut reader, &caller.share).await {
        let reply = match message {
            FromCaller::Ping => ToCaller::Pong,
            FromCaller::Cancel { id } => {
                running.get(&id).inspect(|cancelled| cancelled.cancel());
                continue;
            }
            FromCaller::Answer { question, answer } => {
                session.dialogue.answer(question, answer);
                continue;
            }
            FromCaller::Call { id, tool, input } => match admit(&tool, &input) {
                Err(failure) => {
                    dispatcher.services.outbox.count_refusal(&caller.name, &failure);
                    ToCaller::Finished { id, result: Box::new(failure.into()) }
                }
                Ok((memory, place)) => {
                    let cancelled = session.closed.child_token();
                    running.retain(|_, cancelled| !cancelled.is_cancelled());
                    running.insert(id, cancelled.clone());
                    let request = Request { id, tool, input, cancelled, servers: servers.clone() };
                    let (dispatcher, session) = (dispatcher.clone(), session.clone());
                    // A task of its own, so that a call whose caller has gone still leaves its receipt.
                    tokio::spawn(async move {
                        let _forgotten = request.cancelled.clone().drop_guard();
                        let result = dispatcher.call(&session, request).await.into();
                        drop(memory);
                        // The place is kept until there is room, so a caller that does not read cannot pile up results.
                        let room = session.outgoing.reserve().await;
                        drop(place);
                        room.map(|room| room.send(ToCaller::Finished { id, result })).ok();
                    });
                    continue;
                }
            },
        };
        if session.outgoing.send(reply).await.is_err() {
            return;
        }
    }
}

async fn read_message(reader: &mut (impl AsyncRead + Unpin), share: &Share) -> Option<FromCaller> {
    let size = timeout(SILENCE, wire::receive_size(reader, MAX_FROM_CALLER_BYTES)).await.ok()?.ok()?;
    let _turn = share.turn_to_read(size).await;
    timeout(SILENCE, wire::receive_sized(reader, size)).await.ok()?.ok()
}

async fn write_out(mut writer: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<ToCaller>) {
    while let Some(message) = queued.recv().await {
        if !matches!(timeout(SILENCE, wire::send(&mut writer, &message)).await, Ok(Ok(()))) {
            break;
        }
    }
    let _ = timeout(HANDSHAKE_TIME, writer.shutdown()).await;
}
