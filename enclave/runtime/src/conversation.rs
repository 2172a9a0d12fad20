//! A run of calls that share their labels and their `session` servers.

use std::sync::{Arc, Mutex, MutexGuard};

use strongroom_protocol::call::ToCaller;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::call::Session;
use crate::kinds::server::Sessions;
use crate::labels::Carrier;

const UNHEARD_MESSAGES: usize = 16;

/// Dropping it cancels its calls and ends its servers.
pub(crate) struct Conversation(Mutex<(Arc<Session>, Arc<Sessions>)>);

impl Conversation {
    pub(crate) fn new(
        caller: &str,
        agent: Option<&str>,
        labels: Arc<Carrier>,
        outgoing: mpsc::Sender<ToCaller>,
    ) -> Self {
        let (caller, agent, (closed, dialogue)) = (caller.into(), agent.map(String::from), Default::default());
        Self((Session { caller, agent, labels, outgoing, closed, dialogue }.into(), Arc::default()).into())
    }

    /// For a caller that hears only results. Servers' questions are refused.
    pub(crate) fn unheard(caller: &str, agent: Option<&str>, labels: Arc<Carrier>) -> Arc<Self> {
        let (outgoing, mut messages) = mpsc::channel(UNHEARD_MESSAGES);
        let this = Arc::new(Self::new(caller, agent, labels, outgoing));
        let conversation = Arc::downgrade(&this);
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                if let (ToCaller::Question { question, .. }, Some(this)) = (message, conversation.upgrade()) {
                    this.session().dialogue.answer(question, Err("this caller cannot be asked questions".into()));
                }
            }
        });
        this
    }

    fn current(&self) -> MutexGuard<'_, (Arc<Session>, Arc<Sessions>)> {
        self.0.lock().expect("no panic holds a conversation")
    }

    pub(crate) fn session(&self) -> Arc<Session> {
        self.current().0.clone()
    }

    /// What a new call takes part in, with a token that cancels it.
    pub(crate) fn enter(&self) -> (Arc<Session>, Arc<Sessions>, CancellationToken) {
        let (session, servers) = self.current().clone();
        let cancelled = session.closed.child_token();
        (session, servers, cancelled)
    }

    /// Cancels its calls and ends its servers. Its labels stay, as its caller still has what it read.
    pub(crate) fn reset(&self) {
        let mut current = self.current();
        let Session { caller, agent, labels, outgoing, closed, .. } = &*current.0;
        closed.cancel();
        let fresh = Self::new(caller, agent.as_deref(), labels.clone(), outgoing.clone());
        std::mem::swap(&mut *current, &mut *fresh.current());
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.session().closed.cancel();
    }
}
