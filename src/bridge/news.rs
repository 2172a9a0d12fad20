//! Passes progress, log messages and changes to the agent, as far as it asked for them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rmcp::model::{
    CustomNotification, LoggingLevel, LoggingMessageNotificationParam, ProgressNotificationParam, ProgressToken,
    ResourceUpdatedNotificationParam, ServerNotification,
};
use rmcp::{Peer, RoleServer};
use serde_json::{Value, json};
use strongroom_protocol::call::{News, Notice};
use tokio::sync::broadcast::{self, error::RecvError};

use super::link::Event;
use super::{State, locked, questions};

pub(super) struct Audience<'a> {
    pub(super) peer: &'a Peer<RoleServer>,
    pub(super) progress: Option<ProgressToken>,
    /// The least severe that is wanted.
    pub(super) log_level: Option<LoggingLevel>,
}

impl Audience<'_> {
    /// `None` if the notice was not wanted, or the agent has gone.
    pub(super) async fn tell(&self, notice: Notice) -> Option<()> {
        match notice {
            Notice::Progress { progress, total, message } => {
                let mut params = ProgressNotificationParam::new(self.progress.clone()?, progress);
                (params.total, params.message) = (total, message);
                self.peer.notify_progress(params).await.ok()
            }
            Notice::Log { level, logger, data } => {
                let level: LoggingLevel = serde_json::from_value(level.into()).ok()?;
                if (level as u8) < self.log_level? as u8 {
                    return None;
                }
                // Scrubbing may have masked a part of the JSON's syntax.
                let data = serde_json::from_str(&data).unwrap_or(Value::String(data));
                let mut params = LoggingMessageNotificationParam::new(level, data);
                params.logger = logger;
                self.peer.notify_logging_message(params).await.ok()
            }
        }
    }
}

/// What a slow reader has missed is lost.
pub(super) async fn next<T: Clone>(receiver: &mut broadcast::Receiver<T>) -> Option<T> {
    loop {
        match receiver.recv().await {
            Err(RecvError::Lagged(_)) => {}
            received => return received.ok(),
        }
    }
}

/// Tells a session what happens outside its requests.
pub(super) async fn tell_session(
    mut events: broadcast::Receiver<Event>,
    peer: Peer<RoleServer>,
    state: Arc<Mutex<State>>,
) {
    while let Some(event) = next(&mut events).await {
        match event {
            Event::ToolsChanged => _ = peer.notify_tool_list_changed().await,
            Event::PromptsChanged => _ = peer.notify_prompt_list_changed().await,
            Event::News(_, News::ResourcesChanged) => _ = peer.notify_resource_list_changed().await,
            Event::News(server, News::Updated(uri)) => {
                let shown: BTreeSet<_> = {
                    let state = locked(&state);
                    let covering =
                        state.subscriptions.values().filter(|subscription| subscription.covers(&server, &uri));
                    covering.map(|subscription| subscription.address.alike(&uri)).collect()
                };
                for uri in shown {
                    let _ = peer.notify_resource_updated(ResourceUpdatedNotificationParam::new(uri)).await;
                }
            }
            Event::News(server, News::ElicitationComplete(id)) => {
                let modes = peer.peer_info().and_then(|agent| agent.capabilities.elicitation.clone());
                if modes.is_some_and(|modes| modes.url.is_some()) {
                    let params = json!({ "elicitationId": questions::elicitation_id(&server, &id) });
                    let complete = CustomNotification::new("notifications/elicitation/complete", Some(params));
                    let _ = peer.send_notification(ServerNotification::CustomNotification(complete)).await;
                }
            }
            Event::News(_, News::Notice(notice)) => {
                let log_level = Some(locked(&state).log_level);
                Audience { peer: &peer, progress: None, log_level }.tell(notice).await;
            }
        }
    }
}
