//! A caller's link, once it is known: takes its calls, and shows it each new token.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::call::{FromCaller, MAX_FROM_CALLER_BYTES, ToCaller};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Check, Failure, Secret, personal, wire};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::greeting::Greeted;
use crate::budget::Share;
use crate::conversation::Conversation;
use crate::dispatch::Request;
use crate::labels::Carrier;
use crate::listings;
use crate::reception::Reception;
use crate::roster::{Admitted, Identity};

const OUTGOING_MESSAGES: usize = 256;
/// Callers ping far more often, so this much silence means that the link is dead.
const SILENCE: Duration = Duration::from_secs(120);
const CLOSING_TIME: Duration = Duration::from_secs(10);

pub(super) async fn converse(reception: Arc<Reception>, greeted: Greeted) {
    let Greeted { channel, identity, labels, mut standing, place: _place } = greeted;
    let (reader, writer) = tokio::io::split(channel.stream);
    let ((outgoing, queued), known) = (mpsc::channel(OUTGOING_MESSAGES), identity.known().clone());
    let carrier = Carrier::with(labels);
    let conversation = known.enrol(Conversation::new(&known.name, None, carrier.clone(), outgoing.clone()).into());
    let show_tokens = async {
        let deployment = &reception.services.deployment;
        let (tools, servers) = listings::of(deployment, &deployment.caller(&known.name).tools);
        if !servers.is_empty() {
            outgoing.send(ToCaller::Servers(servers)).await?;
        }
        outgoing.send(ToCaller::Tools(tools)).await?;
        while standing.changed().await.is_ok() {
            let renewed = standing.borrow_and_update().clone();
            if let Some(Ok(credentials)) = renewed {
                outgoing.send(ToCaller::Credentials(Box::new((*credentials).clone()))).await?;
            }
        }
        Ok::<_, mpsc::error::SendError<_>>(())
    };
    let link = Link {
        reception: &reception,
        conversation,
        identity: Ok(identity),
        running: HashMap::new(),
        is_described: false,
    };
    tokio::select! {
        biased;
        _ = show_tokens => {}
        () = link.take_messages(&known.name, &known.share, reader, &outgoing) => {}
        () = write_out(writer, queued, &carrier, labels) => {}
    }
}

struct Link<'a> {
    reception: &'a Arc<Reception>,
    conversation: Arc<Conversation>,
    /// By the newest token that the caller has shown.
    identity: Result<Identity, Failure>,
    running: HashMap<u64, CancellationToken>,
    is_described: bool,
}

impl Link<'_> {
    async fn take_messages(
        mut self,
        caller: &str,
        share: &Share,
        mut reader: impl AsyncRead + Unpin,
        outgoing: &mpsc::Sender<ToCaller>,
    ) {
        while let Some(message) = read_message(&mut reader, share).await {
            let reply = match message {
                FromCaller::Hello { .. } | FromCaller::Challenge { .. } => return,
                FromCaller::Ping => Some(ToCaller::Pong),
                // A caller that does not read must not pile up copies.
                FromCaller::Describe if std::mem::replace(&mut self.is_described, true) => return,
                FromCaller::Describe => Some(ToCaller::Deployment(self.reception.described.clone())),
                FromCaller::Call { id, tool, input } => {
                    let refusal = self.call(id, tool, input).err();
                    refusal.map(|failure| ToCaller::Finished { id, result: Box::new(failure.into()) })
                }
                FromCaller::Personal { id, request } => {
                    let refusal = self.personal(id, request, outgoing.clone()).err();
                    refusal.map(|failure| ToCaller::Personal { id, answer: Err(failure) })
                }
                FromCaller::IdToken(token) => {
                    self.identity = self.renew(caller, &token).await;
                    None
                }
                FromCaller::Labels(labels) => {
                    self.conversation.session().labels.take_on(labels);
                    None
                }
                FromCaller::Cancel { id } => {
                    self.running.get(&id).inspect(|cancelled| cancelled.cancel());
                    None
                }
                FromCaller::Answer { question, answer } => {
                    self.conversation.session().dialogue.answer(question, answer);
                    None
                }
            };
            if let Some(reply) = reply
                && outgoing.send(reply).await.is_err()
            {
                return;
            }
        }
    }

    fn identity(&self) -> Result<&Identity, Failure> {
        let identity = self.identity.as_ref().map_err(Failure::clone)?;
        identity.check_current(&self.reception.services).map(|()| identity)
    }

    async fn renew(&self, caller: &str, token: &Secret) -> Result<Identity, Failure> {
        let identity = self.reception.roster.person_with(&String::from_utf8_lossy(token.expose())).await?;
        let other = || Failure::refused(Check::Bearer, "the new token is another caller's; connect again with it");
        Some(identity).filter(|identity| identity.known().name == caller).ok_or_else(other)
    }

    /// Apart from the link, which must go on answering pings.
    fn personal(&self, id: u64, request: personal::Request, outgoing: mpsc::Sender<ToCaller>) -> Result<(), Failure> {
        let known = self.identity()?.known().clone();
        let (place, reception) = (known.quota.connect()?, self.reception.clone());
        tokio::spawn(async move {
            let _ = outgoing.send(ToCaller::Personal { id, answer: reception.personal(&known, request).await }).await;
            drop(place);
        });
        Ok(())
    }

    fn call(&mut self, id: u64, tool: String, input: String) -> Result<(), Failure> {
        let Admitted { memory, place } =
            self.identity()?.known().admit(&self.reception.services, &tool, input.len())?;
        let (session, servers, cancelled) = self.conversation.enter();
        self.running.retain(|_, cancelled| !cancelled.is_cancelled());
        self.running.insert(id, cancelled.clone());
        let (dispatcher, request) =
            (self.reception.dispatcher.clone(), Request { id, tool, input, cancelled, servers });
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
        Ok(())
    }
}

async fn read_message(reader: &mut (impl AsyncRead + Unpin), share: &Share) -> Option<FromCaller> {
    let size = timeout(SILENCE, wire::receive_size(reader, MAX_FROM_CALLER_BYTES)).await.ok()?.ok()?;
    let _turn = share.turn_to_read(size).await;
    timeout(SILENCE, wire::receive_sized(reader, size)).await.ok()?.ok()
}

/// The caller hears of a label before any message that could hold its data. It has been `told` some already.
async fn write_out(
    mut writer: impl AsyncWrite + Unpin,
    mut queued: mpsc::Receiver<ToCaller>,
    carrier: &Carrier,
    mut told: Labels,
) {
    'writing: while let Some(message) = queued.recv().await {
        let labels = carrier.labels();
        let is_greeting = matches!(message, ToCaller::Servers(_) | ToCaller::Tools(_));
        let news = (!is_greeting && std::mem::replace(&mut told, labels) != labels).then_some(ToCaller::Labels(labels));
        for message in news.into_iter().chain([message]) {
            if !matches!(timeout(SILENCE, wire::send(&mut writer, &message)).await, Ok(Ok(()))) {
                break 'writing;
            }
        }
    }
    let _ = timeout(CLOSING_TIME, writer.shutdown()).await;
}
