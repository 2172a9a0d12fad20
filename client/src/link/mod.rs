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
use strongroom_protocol::call::{FromCaller, MAX_INPUT_BYTES, News, Notice, ServerListing, ToolListing};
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
use self::state::{Shared, State, Waiting};
pub(crate) use self::trust::Trust;
use self::trust::is_only_expired;
use crate::reach::{first_of, now};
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

impl Client {
    /// As [`Self::connect_as`], for a new conversation of the caller with this key.
    pub async fn connect(expected: &Connection, key: &SigningKey) -> Result<Self, Failure> {
        let key = SigningKey::from_file_bytes(key.expose_pem().as_bytes()).expect("a key reads its own file");
        Self::connect_as(expected, &Caller::with_key(key)).await
    }

    /// Tries each address in turn. If none serves, a refusal is reported before an outage.
    pub async fn connect_as(expected: &Connection, caller: &Caller) -> Result<Self, Failure> {
        let greet = |address| async move { Greeting::begin(address, caller).await?.finish(expected, caller).await };
        let Greeted { channel, trust, credentials, told, tools, servers } =
            first_of(&expected.addresses, caller.pin.is_some(), greet).await?;
        let shared = Shared::new(expected.clone(), caller.clone(), channel.peer, State::new(trust, credentials));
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
        if input.len() > MAX_INPUT_BYTES {
            let message = format!("the input is larger than the limit of {MAX_INPUT_BYTES} bytes");
            return Err(Failure::usage(Check::Input, message));
        }
        let (answer, answered) = oneshot::channel();
        let id = self.begin(|state, id| {
            state.waiting.insert(id, Waiting { answer, notices, questions, asked: HashMap::new() });
            FromCaller::Call { id, tool: self.own_name(tool).into(), input }
        })?;
        let _cancels = CancelIfUnanswered(self, id);
        answered.await.map_err(|_| {
            // Whatever broke the connection, this call was not refused.
            let Failure { message, .. } = self.shared.state().why_ended();
            Failure::unavailable(Check::Connection, message + "; the call may have run, and was not sent again")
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
