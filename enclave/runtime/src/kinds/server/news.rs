//! Passes a server's notifications to the caller whom it serves.

use std::sync::{Arc, Weak};

use serde_json::Value;
use strongroom_gateway::Keyring;
use strongroom_protocol::call::{News, Notice, ToCaller};
use strongroom_protocol::deployment::Role;
use tokio_util::sync::CancellationToken;

use super::connection::Shared;
use super::message;
use crate::call::{Call, Session};
use crate::services::Services;

const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// The connection that a server has served. It hears the news that belongs to no call.
pub(super) struct Audience {
    session: Arc<Session>,
    services: Arc<Services>,
    server: String,
    /// Cancelled once the server holds a value that the scrubber no longer knows.
    outdated: Option<CancellationToken>,
    /// Set if the server uses a caller's own values.
    own: Option<Weak<Keyring>>,
}

/// `None` if the notification is not passed on.
pub(super) fn pass_on(connection: &Shared, method: &str, params: &Value) -> Option<()> {
    let text = |key| params.get(key).and_then(Value::as_str).map(String::from);
    let news = match method {
        "notifications/progress" => {
            let call = connection.state().call_of(message::number(&params["progressToken"].to_string())?)?;
            let (progress, total) = (params["progress"].as_f64()?, params["total"].as_f64());
            call.notify(Notice::Progress { progress, total, message: text("message") });
            return Some(());
        }
        "notifications/message" => {
            let level = text("level").filter(|level| LOG_LEVELS.contains(&level.as_str()))?;
            let notice = Notice::Log { level, logger: text("logger"), data: params.get("data")?.to_string() };
            // A log message names no request, so any will do.
            let newest = connection.state().calls().pop();
            if let Some(call) = newest {
                call.notify(notice);
                return Some(());
            }
            News::Notice(notice)
        }
        "notifications/resources/updated" => News::Updated(text("uri")?),
        "notifications/resources/list_changed" => News::ResourcesChanged,
        "notifications/elicitation/complete" => News::ElicitationComplete(text("elicitationId")?),
        _ => return None,
    };
    let audience = connection.state().audience.clone()?;
    audience.tell(news)
}

impl Audience {
    pub(super) fn of(call: &Call, outdated: Option<CancellationToken>) -> Self {
        let server = call.actor.program.clone();
        let own =
            (!call.services.lease.own_secrets_of(&server).is_empty()).then(|| Arc::downgrade(&call.actor.keyring));
        Self { session: call.session.clone(), services: call.services.clone(), server, outdated, own }
    }

    fn tell(&self, news: News) -> Option<()> {
        let Self { session, services, server, outdated, own } = self;
        let (is_wanted, texts) = match &news {
            News::Updated(uri) => (session.dialogue.follows(server, uri), [Some(uri), None]),
            News::ResourcesChanged => {
                (session.tools(&services.deployment).contains(&Role::List.name(server, "")), [None; 2])
            }
            News::ElicitationComplete(id) => (true, [Some(id), None]),
            News::Notice(Notice::Log { logger, data, .. }) => (true, [logger.as_ref(), Some(data)]),
            News::Notice(Notice::Progress { .. }) => return None,
        };
        // No receipt could report that a secret was masked here, so news that holds one is dropped whole.
        let keyring = own.as_ref().map_or_else(|| services.lease.keyring(server).ok(), Weak::upgrade)?;
        let is_clean = texts.into_iter().flatten().all(|text| keyring.scrubber.scrub_text(text) == *text);
        if !is_wanted || !is_clean || outdated.as_ref().is_some_and(CancellationToken::is_cancelled) {
            return None;
        }
        session.outgoing.try_send(ToCaller::News { server: server.clone(), news }).ok()
    }
}
