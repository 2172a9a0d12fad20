//! Calls to all the enclaves of a connection file, as `docs/fleets.md` has it.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use strongroom_protocol::Failure;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::call::{Declined, News, Notice, Outlook};
use tokio::sync::{broadcast, mpsc};
use tokio::time::timeout;

use crate::link::{Call, QUEUED_NEWS, Undelivered};
use crate::roster::{Errand, Found, Roster, Target, Way, locked};
use crate::{Answer, Caller, Client, Connection, Question};

/// How long [`Fleet::clients`] waits for each enclave.
const SURVEY_TIME: Duration = Duration::from_secs(1);

/// One conversation with several enclaves, each of which is checked before anything is sent to it.
///
/// Calls take turns among them, but those that use a session or a volume stay at one, the caller's home. A call moves to
/// another only if it was never sent, or if the enclave says that it has not run.
pub struct Fleet {
    roster: Roster<Link>,
    news: broadcast::Sender<(String, News)>,
    /// What [`Self::client`] last gave.
    speaker: Mutex<Weak<Client>>,
}

/// The connection to one address.
#[derive(Default)]
struct Link {
    /// Held while connecting, so that calls that come together share one connection.
    connecting: tokio::sync::Mutex<()>,
    client: Mutex<Option<Arc<Client>>>,
}

impl Link {
    fn current(&self) -> Option<Arc<Client>> {
        locked(&self.client).clone()
    }

    /// Its calls in flight keep it open.
    fn forget(&self, client: &Arc<Client>) {
        locked(&self.client).take_if(|own| Arc::ptr_eq(own, client));
    }
}

impl Way for Link {
    type Line = Arc<Client>;

    async fn open(&self, target: Target<'_>) -> Result<Arc<Client>, Failure> {
        if let Some(client) = self.current() {
            let is_usable = client.is_believed_by(target.expected) && client.becomes_usable().await;
            if is_usable && (!target.must_answer || client.answers().await) {
                return Ok(client);
            }
            self.forget(&client);
        }
        let _turn = self.connecting.lock().await;
        if let Some(client) = self.current().filter(|client| client.is_believed_by(target.expected)) {
            return Ok(client);
        }
        let client = Arc::new(Client::connect_to(target).await?);
        Ok(locked(&self.client).insert(client).clone())
    }
}

impl Fleet {
    /// Contacts nobody yet.
    pub fn new(expected: Connection, caller: Caller) -> Self {
        let news = broadcast::Sender::new(QUEUED_NEWS);
        Self { roster: Roster::new(expected, caller), news, speaker: Mutex::default() }
    }

    /// Goes on with a newer connection file. Connections to the addresses that stay are kept, with their sessions,
    /// if one of its brokers has signed their tokens.
    pub fn follow(&self, expected: Connection) {
        for member in self.roster.members() {
            locked(&member.way.client).take_if(|client| !client.is_believed_by(&expected));
        }
        self.roster.follow(expected);
    }

    /// That of any enclave which it accepts.
    pub fn mode(&self) -> Mode {
        self.roster.caller.pin().map_or(self.roster.expected().mode, |pin| pin.reference().mode)
    }

    /// Servers' news from now on, from every enclave.
    pub fn news(&self) -> broadcast::Receiver<(String, News)> {
        self.news.subscribe()
    }

    /// The connection whose tools stand for the fleet's. It stays the same until it ends, or until its build retires
    /// and another is found that does not.
    pub async fn client(&self) -> Result<Arc<Client>, Failure> {
        let speaker = locked(&self.speaker).upgrade();
        let is_speaker = |client: &Arc<Client>| speaker.as_ref().is_some_and(|speaker| Arc::ptr_eq(speaker, client));
        let connected = self.roster.members().into_iter().filter_map(|member| member.way.current());
        let usable = connected.filter(|client| client.is_usable());
        let client = match usable.min_by_key(|client| (client.outlook(), !is_speaker(client))) {
            Some(client) => client,
            None => self.roster.search(Errand::Anywhere).next().await?.line,
        };
        if client.outlook() != Outlook::Serving {
            self.roster.revisit(true);
        }
        *locked(&self.speaker) = Arc::downgrade(&client);
        Ok(client)
    }

    /// Connections to all the enclaves that answer within a second. During an upgrade their tools may differ.
    pub async fn clients(&self) -> Vec<Arc<Client>> {
        let reaching = self.roster.members().into_iter().map(|member| timeout(SURVEY_TIME, self.roster.reach(member)));
        join_all(Vec::from_iter(reaching)).await.into_iter().flatten().flatten().collect()
    }

    /// The connection that has this conversation's sessions and subscriptions, while that lasts.
    pub fn home(&self) -> Option<Arc<Client>> {
        self.roster.home()?.way.current().filter(|client| client.is_usable() && client.outlook() < Outlook::Declining)
    }

    /// As [`Client::call`].
    pub async fn call(
        &self,
        tool: &str,
        input: String,
        notices: Option<mpsc::Sender<Notice>>,
    ) -> Result<Answer, Failure> {
        self.call_answering(tool, input, notices, None).await
    }

    /// As [`Client::call_answering`]. If every enclave declines, the answer is the last one's.
    pub async fn call_answering(
        &self,
        tool: &str,
        input: String,
        notices: Option<mpsc::Sender<Notice>>,
        questions: Option<mpsc::Sender<Question>>,
    ) -> Result<Answer, Failure> {
        let (call, mut declined) = (Call::new(tool, input, notices, questions)?, None);
        let mut search = self.roster.search(Errand::Call(tool));
        loop {
            let Found { member, line: client, placement } = match search.next().await {
                Ok(found) => found,
                Err(failure) => return declined.ok_or(failure),
            };
            client.pass_news_to(&self.news);
            let answer = match client.deliver(call.clone(), placement).await {
                Ok(answer) => answer,
                Err(Undelivered::MayHaveRun(failure)) => return Err(failure),
                Err(Undelivered::Unsent(failure)) => {
                    search.unsent(member, failure);
                    continue;
                }
            };
            let Some(why) = answer.result.declined else {
                search.taken(&member);
                return Ok(answer);
            };
            if why == Declined::Stopping {
                member.way.forget(&client);
            }
            search.declined(member, why);
            if why != Declined::Stateful {
                declined = Some(answer);
            }
        }
    }
}
