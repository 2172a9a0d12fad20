//! What lasts between one caller's connection and the servers behind it: open questions, and subscriptions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

use tokio::sync::oneshot;

/// For each server.
pub(crate) const MAX_SUBSCRIPTIONS: usize = 256;

/// MCP's result as JSON text, or why there is none.
pub(crate) type Answer = Result<String, String>;

#[derive(Default)]
pub(crate) struct Dialogue(Mutex<State>);

#[derive(Default)]
struct State {
    last_question: u64,
    open: BTreeMap<u64, oneshot::Sender<Answer>>,
    /// URIs, by server. They outlive its sandboxes, each of which is told them.
    subscriptions: BTreeMap<String, BTreeSet<String>>,
}

impl Dialogue {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic holds a dialogue")
    }

    /// Gives a new question's number.
    pub(crate) fn open(&self) -> (u64, oneshot::Receiver<Answer>) {
        let (state, (sender, answer)) = (&mut *self.state(), oneshot::channel());
        state.last_question += 1;
        state.open.insert(state.last_question, sender);
        (state.last_question, answer)
    }

    pub(crate) fn answer(&self, question: u64, answer: Answer) {
        self.state().open.remove(&question).map(|sender| sender.send(answer));
    }

    /// False if it has been answered.
    pub(crate) fn withdraw(&self, question: u64) -> bool {
        self.state().open.remove(&question).is_some()
    }

    /// False if there is no room.
    pub(crate) fn subscribe(&self, server: &str, uri: &str) -> bool {
        let mut state = self.state();
        let uris = state.subscriptions.entry(server.into()).or_default();
        uris.contains(uri) || (uris.len() < MAX_SUBSCRIPTIONS && uris.insert(uri.into()))
    }

    pub(crate) fn unsubscribe(&self, server: &str, uri: &str) {
        self.state().subscriptions.get_mut(server).map(|uris| uris.remove(uri));
    }

    pub(crate) fn subscriptions(&self, server: &str) -> BTreeSet<String> {
        self.state().subscriptions.get(server).cloned().unwrap_or_default()
    }

    /// An update may name a part of the resource that was subscribed to.
    pub(crate) fn follows(&self, server: &str, uri: &str) -> bool {
        self.state().subscriptions.get(server).is_some_and(|uris| uris.iter().any(|start| uri.starts_with(start)))
    }
}
