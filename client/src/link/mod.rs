//! A caller's connection to an enclave. Nothing of the caller's is sent on it until the enclave has been checked, and a
//! call is never sent twice.

mod greeting;
mod question;
mod state;
mod told;
mod traffic;
mod trust;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use strongroom_protocol::boot::Mode;
use strongroom_protocol::call::{
    FromCaller, MAX_INPUT_BYTES, News, Notice, Outlook, Placement, ServerListing, ToolListing,
};
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::listing::offered_name;
use strongroom_protocol::token::Appraisal;
use strongroom_protocol::{Check, Digest, Failure, SigningKey, personal};
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::greeting::Greeting;
use self::greeting::{Greeted, WAKING_TIME};
pub use self::question::Question;
pub use self::state::Answer;
pub(crate) use self::state::QUEUED_NEWS;
use self::state::{Shared, State, Waiting};
pub(crate) use self::trust::Trust;
use self::trust::is_only_expired;
use crate::reach::now;
use crate::roster::{Errand, Roster, Target, Way};
use crate::{Caller, Connection};

const WAKING_POLL: Duration = Duration::from_millis(20);

/// A connection to an enclave that has been checked.
pub struct Client {
    pub tools: BTreeMap<String, ToolListing>,
    /// What this caller may use of each MCP server beside its tools.
    pub servers: BTreeMap<String, ServerListing>,
    shared: Arc<Shared>,
    outgoing: mpsc::UnboundedSender<FromCaller>,
    _traffic: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub(crate) struct Call<'a> {
    tool: &'a str,
    input: String,
    notices: Option<mpsc::Sender<Notice>>,
    questions: Option<mpsc::Sender<Question>>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        tool: &'a str,
        input: String,
        notices: Option<mpsc::Sender<Notice>>,
        questions: Option<mpsc::Sender<Question>>,
    ) -> Result<Self, Failure> {
        if input.len() > MAX_INPUT_BYTES {
            let message = format!("the input is larger than the limit of {MAX_INPUT_BYTES} bytes");
            return Err(Failure::usage(Check::Input, message));
        }
        Ok(Self { tool, input, notices, questions })
    }
}

pub(crate) enum Undelivered {
    Unsent(Failure),
    MayHaveRun(Failure),
}

/// A new connection each time.
#[derive(Default)]
struct Afresh;

impl Way for Afresh {
    type Line = Client;

    async fn open(&self, target: Target<'_>) -> Result<Client, Failure> {
        let client = Client::connect_to(target).await?;
        if client.outlook() >= Outlook::Declining {
            return Err(Failure::unavailable(
                Check::Stopping,
                format!("the enclave at {} is stopping", target.address),
            ));
        }
        Ok(client)
    }
}

impl Client {
    /// As [`Self::connect_as`], for a new conversation of the caller with this key.
    pub async fn connect(expected: &Connection, key: &SigningKey) -> Result<Self, Failure> {
        let key = SigningKey::from_file_bytes(key.expose_pem().as_bytes()).expect("a key reads its own file");
        Self::connect_as(expected, &Caller::with_key(key)).await
    }

    /// Connects to the caller's home, or if that does not serve to another of the addresses. If none serves, a refusal
    /// is reported before an outage. To use them all, take a [`crate::Fleet`].
    pub async fn connect_as(expected: &Connection, caller: &Caller) -> Result<Self, Failure> {
        let roster = Roster::<Afresh>::new(expected.clone(), caller.clone());
        Ok(roster.search(Errand::AtHome).next().await?.line)
    }

    pub(crate) async fn connect_to(Target { address, expected, caller, .. }: Target<'_>) -> Result<Self, Failure> {
        let Greeted { channel, trust, credentials, told, outlook, tools, servers } =
            Greeting::begin(address, caller).await?.finish(expected, caller).await?;
        let state = State::new(expected.clone(), trust, credentials, outlook);
        let shared = Shared::new(caller.clone(), channel.peer, state);
        let (shared, (outgoing, queued)) = (Arc::new(shared), mpsc::unbounded_channel());
        let traffic = tokio::spawn(traffic::carry(shared.clone(), channel.stream, told, outgoing.clone(), queued));
        Ok(Self { tools, servers, shared, outgoing, _traffic: AbortOnDropHandle::new(traffic) })
    }

    pub fn mode(&self) -> Mode {
        self.shared.state().trust.appraisal().ear_verifier_claims.mode
    }

    /// What the broker found when it last checked the enclave, or under a [`crate::Pin`] what this client found.
    pub fn appraisal(&self) -> Appraisal {
        self.shared.state().trust.appraisal().clone()
    }

    /// False means that a call would not be sent or not arrive, so it is safe to connect afresh and make it there.
    /// Waits a moment after a sleep, since a connection that is still good keeps its `session` servers.
    pub async fn becomes_usable(&self) -> bool {
        let is_silent =
            || now().saturating_sub(self.shared.moved_at.load(Ordering::Relaxed)) > traffic::STALL_TIME.as_secs();
        if is_silent() {
            let _ = self.outgoing.send(FromCaller::Ping);
        }
        let waking = async {
            loop {
                let usable = self.shared.state().check_usable();
                match usable {
                    Ok(()) if !is_silent() => return true,
                    Err(failure) if !is_only_expired(&failure) => return false,
                    _ => tokio::time::sleep(WAKING_POLL).await,
                }
            }
        };
        timeout(WAKING_TIME, waking).await.unwrap_or(false)
    }

    pub(crate) fn is_believed_by(&self, newer: &Connection) -> bool {
        self.shared.follow(newer)
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.shared.state().check_usable().is_ok()
    }

    pub(crate) fn outlook(&self) -> Outlook {
        self.shared.state().outlook
    }

    /// Waits until the enclave is heard from, or the connection ends.
    pub(crate) async fn answers(&self) -> bool {
        let moved = self.shared.moved.notified();
        if self.is_usable() && self.outgoing.send(FromCaller::Ping).is_ok() {
            moved.await;
        }
        self.is_usable()
    }

    pub(crate) fn pass_news_to(&self, listeners: &broadcast::Sender<(String, News)>) {
        self.shared.fleets_news.get_or_init(|| listeners.clone());
    }

    /// Servers' news from now on, each with the server's name.
    pub fn news(&self) -> broadcast::Receiver<(String, News)> {
        self.shared.news.subscribe()
    }

    /// `input` is JSON text. Dropping the future cancels the call. Notices that do not fit in the channel are dropped,
    /// and a server's questions are refused. A tool may also be called by the name that agents are offered.
    pub async fn call(
        &self,
        tool: &str,
        input: String,
        notices: Option<mpsc::Sender<Notice>>,
    ) -> Result<Answer, Failure> {
        self.call_answering(tool, input, notices, None).await
    }

    /// As [`Self::call`], and passes on what a server asks meanwhile. Both channels close when the call ends.
    pub async fn call_answering(
        &self,
        tool: &str,
        input: String,
        notices: Option<mpsc::Sender<Notice>>,
        questions: Option<mpsc::Sender<Question>>,
    ) -> Result<Answer, Failure> {
        let delivered = self.deliver(Call::new(tool, input, notices, questions)?, None).await;
        delivered.map_err(|(Undelivered::Unsent(failure) | Undelivered::MayHaveRun(failure))| failure)
    }

    pub(crate) async fn deliver(&self, call: Call<'_>, placement: Option<Placement>) -> Result<Answer, Undelivered> {
        let (Call { tool, input, notices, questions }, (answer, answered)) = (call, oneshot::channel());
        let begun = self.begin(|state, id| {
            state.waiting.insert(id, Waiting { answer, notices, questions, asked: HashMap::new() });
            let tool = self.own_name(tool).into();
            match placement {
                Some(placement) => FromCaller::Offer { id, tool, input, placement },
                None => FromCaller::Call { id, tool, input },
            }
        });
        let _cancels = CancelIfUnanswered(self, begun.map_err(Undelivered::Unsent)?);
        answered.await.map_err(|_| {
            // Whatever broke the connection, this call was not refused.
            let message = self.shared.state().why_ended().message + "; the call may have run, and was not sent again";
            Undelivered::MayHaveRun(Failure::unavailable(Check::Connection, message))
        })
    }

    /// Asks about what is held for this caller alone.
    pub async fn personal(&self, request: personal::Request) -> Result<personal::Answer, Failure> {
        let (answer, answered) = oneshot::channel();
        self.begin(|state, id| {
            state.asking.insert(id, answer);
            FromCaller::Personal { id, request }
        })?;
        answered.await.map_err(|_| self.shared.state().why_ended())?
    }

    /// The deployment whose digest the enclave was admitted with.
    pub async fn describe(&self) -> Result<Deployment, Failure> {
        let (answer, answered) = oneshot::channel();
        self.begin(|state, _| {
            state.describing.push_back(answer);
            FromCaller::Describe
        })?;
        let bytes = answered.await.map_err(|_| self.shared.state().why_ended())?;
        let (shown, measured) = (Digest::of(&bytes), self.appraisal().ear_verifier_claims.deployment);
        if shown != measured {
            let message = format!("the enclave shows deployment {shown}, and {measured} was measured; do not use it");
            return Err(Failure::refused(Check::DeploymentDigest, message));
        }
        Deployment::parse(&bytes).map_err(|error| Failure::usage(Check::Input, error))
    }

    /// Sends what `prepare` makes under a new id, which it returns.
    fn begin(&self, prepare: impl FnOnce(&mut State, u64) -> FromCaller) -> Result<u64, Failure> {
        let mut state = self.shared.state();
        let id = state.next_id()?;
        let _ = self.outgoing.send(prepare(&mut state, id));
        Ok(id)
    }

    fn own_name<'a>(&'a self, tool: &'a str) -> &'a str {
        if self.tools.contains_key(tool) {
            return tool;
        }
        self.tools.keys().find(|name| offered_name(name) == tool).map_or(tool, String::as_str)
    }
}

struct CancelIfUnanswered<'a>(&'a Client, u64);

impl Drop for CancelIfUnanswered<'_> {
    fn drop(&mut self) {
        if self.0.shared.state().waiting.remove(&self.1).is_some() {
            let _ = self.0.outgoing.send(FromCaller::Cancel { id: self.1 });
        }
    }
}
