//! A caller's link, once it is known: takes its calls, and shows it each new token.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::call::{CallResult, FromCaller, MAX_FROM_CALLER_BYTES, Outlook, Placement, ToCaller};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Check, Failure, Secret, personal, wire};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::greeting::Greeted;
use crate::budget::Share;
use crate::conversation::Conversation;
use crate::dispatch::Request;
use crate::labels::Carrier;
use crate::needs::Needs;
use crate::placement::Decline;
use crate::reception::Reception;
use crate::roster::{Admitted, Identity};
use crate::services::Services;
use crate::{drain, listings};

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
    let services @ Services { deployment, drain, .. } = &*reception.services;
    let show_tokens = async {
        let (tools, servers) = listings::of(deployment, &deployment.caller(&known.name).tools);
        if !servers.is_empty() {
            outgoing.send(ToCaller::Servers(servers)).await?;
        }
        let mut told = outlook(services);
        if told != Outlook::Serving {
            outgoing.send(ToCaller::Outlook(told)).await?;
        }
        outgoing.send(ToCaller::Tools(tools)).await?;
        loop {
            let (has_begun, now) = (drain.begun.is_cancelled(), outlook(services));
            if std::mem::replace(&mut told, now) != now {
                outgoing.send(ToCaller::Outlook(now)).await?;
            }
            tokio::select! {
                changed = standing.changed() => if changed.is_err() { break },
                () = drain.begun.cancelled(), if !has_begun => continue,
                () = drain.closing.cancelled(), if now != Outlook::Closing => continue,
            }
            let renewed = standing.borrow_and_update().clone();
            if let Some(Ok(credentials)) = renewed {
                outgoing.send(ToCaller::Credentials(Box::new((*credentials).clone()))).await?;
            }
        }
        Ok::<_, mpsc::error::SendError<_>>(())
    };
    let owed = drain::counter();
    let is_spent = async {
        drain.closed.cancelled().await;
        owed.wait().await;
    };
    let link = Link {
        reception: &reception,
        conversation,
        identity: Ok(identity),
        running: HashMap::new(),
        is_described: false,
        owed: &owed,
    };
    tokio::select! {
        biased;
        // It fails when the queue has closed, and what is in that must still be written.
        Ok(()) = show_tokens => {}
        () = link.take_messages(&known.name, &known.share, reader, &outgoing) => {}
        () = write_out(writer, queued, &carrier, labels, is_spent) => {}
    }
}

fn outlook(Services { drain, lease, .. }: &Services) -> Outlook {
    if drain.closing.is_cancelled() {
        Outlook::Closing
    } else if drain.begun.is_cancelled() || lease.check_held().is_err() {
        Outlook::Declining
    } else {
        lease.retires_ms().map_or(Outlook::Serving, |_| Outlook::Retiring)
    }
}

struct Link<'a> {
    reception: &'a Arc<Reception>,
    conversation: Arc<Conversation>,
    /// By the newest token that the caller has shown.
    identity: Result<Identity, Failure>,
    running: HashMap<u64, CancellationToken>,
    is_described: bool,
    /// The tasks that have yet to queue an answer.
    owed: &'a TaskTracker,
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
                FromCaller::Call { id, tool, input } => self.consider(id, tool, input, None),
                FromCaller::Offer { id, tool, input, placement } => self.consider(id, tool, input, Some(placement)),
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
            if let Some(reply) = reply {
                let _ = outgoing.send(reply).await;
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
        self.owed.spawn(async move {
            let _ = outgoing.send(ToCaller::Personal { id, answer: reception.personal(&known, request).await }).await;
            drop(place);
        });
        Ok(())
    }

    /// Returns the answer if there is one at once.
    fn consider(&mut self, id: u64, tool: String, input: String, placement: Option<Placement>) -> Option<ToCaller> {
        let services = &self.reception.services;
        let decline = self.identity().ok().map(Identity::known).and_then(|known| {
            Decline::of(services, known, Needs::of_granted(&services.deployment, &known.name, &tool), placement)
        });
        let result: CallResult = match decline {
            Some(decline) if decline.must_wait() => self.decline_later(id, decline).err()?.into(),
            Some(decline) => decline.into(),
            None => self.call(id, tool, input).err()?.into(),
        };
        Some(ToCaller::Finished { id, result: result.into() })
    }

    /// It takes a place, so that no caller has more of these than it could have calls.
    fn decline_later(&self, id: u64, decline: Decline) -> Result<(), Failure> {
        let (place, outgoing) = (self.identity()?.known().quota.call()?, self.conversation.session().outgoing.clone());
        self.owed.spawn(async move {
            decline.wait().await;
            let _ = outgoing.send(ToCaller::Finished { id, result: Box::new(decline.into()) }).await;
            drop(place);
        });
        Ok(())
    }

    fn call(&mut self, id: u64, tool: String, input: String) -> Result<(), Failure> {
        let Admitted { held, place } = self.identity()?.known().admit(&self.reception.services, &tool, input.len())?;
        let (session, servers, cancelled) = self.conversation.enter();
        self.running.retain(|_, cancelled| !cancelled.is_cancelled());
        self.running.insert(id, cancelled.clone());
        let (dispatcher, request) =
            (self.reception.dispatcher.clone(), Request { id, tool, input, cancelled, servers });
        // A task of its own, so that a call whose caller has gone still leaves its receipt.
        self.owed.spawn(async move {
            let _forgotten = request.cancelled.clone().drop_guard();
            let result = dispatcher.call(&session, request).await.into();
            drop(held);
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
    is_spent: impl Future<Output = ()>,
) {
    let mut is_spent = std::pin::pin!(is_spent);
    'writing: loop {
        let message = tokio::select! {
            message = queued.recv() => message,
            () = &mut is_spent, if !queued.is_closed() => {
                queued.close();
                continue;
            }
        };
        let Some(message) = message else { break };
        let labels = carrier.labels();
        let is_greeting = matches!(message, ToCaller::Servers(_) | ToCaller::Outlook(_) | ToCaller::Tools(_));
        let news = (!is_greeting && std::mem::replace(&mut told, labels) != labels).then_some(ToCaller::Labels(labels));
        for message in news.into_iter().chain([message]) {
            if !matches!(timeout(SILENCE, wire::send(&mut writer, &message)).await, Ok(Ok(()))) {
                break 'writing;
            }
        }
    }
    let _ = timeout(CLOSING_TIME, writer.shutdown()).await;
}
