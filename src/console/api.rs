//! What the page may ask. `web/types.mjs` has the same shapes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use strongroom_broker::rfc3339;
use strongroom_client::owner::log::Filter;
use strongroom_client::owner::{Action, Approval, Granted};
use strongroom_protocol::admission::{ApprovalRequest, Subject};
use strongroom_protocol::{Check, Digest, Failure};
use tokio::time::timeout;

use super::answer::{Answer, Asked};
use super::broker::{Broker, Session};
use crate::commands::status::request_lines;

/// The broker holds its answer back for up to 20 s. After this long, the page must not go on saying that it is live.
const WATCH_TIME: Duration = Duration::from_secs(30);
/// Waiting requests are listed for further deployments until there are this many. The others are counted.
const ENOUGH_WAITING: usize = 64;
const CALLS_A_PAGE: usize = 50;

type Shared = State<Arc<Broker>>;

pub(super) fn routes() -> Router<Arc<Broker>> {
    Router::new()
        .route("/state", post(state))
        .route("/status", post(status))
        .route("/grants", post(grants))
        .route("/calls", post(calls))
        .route("/counts", post(counts))
        .route("/call", post(call))
        .route("/settle", post(settle))
        .route("/revoke", post(revoke))
}

fn done(session: Session, answer: Value) -> Answer {
    session.finish();
    Ok(Json(answer))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Since {
    /// The `mark` of the last answer. With it, this one waits for a change.
    seen: Option<Digest>,
    /// The ids of the requests that the page has. Each may be megabytes long, so its text is not sent again.
    #[serde(default)]
    known: BTreeSet<String>,
}

async fn state(State(broker): Shared, asked: Asked<Since>) -> Answer {
    let Json(Since { seen, known }) = asked?;
    let mut session = broker.session().await?;
    let silent = |_| Failure::unavailable(Check::Broker, "the broker has stopped answering");
    let watched = timeout(WATCH_TIME, session.client.watch(seen)).await.map_err(silent)??;
    // Roles and deployments may have changed meanwhile.
    let owner = if seen.is_some() { session.client.whoami().await? } else { session.owner.clone() };
    let (mut deployments, mut waiting, mut unlisted) = (Vec::new(), Vec::new(), 0);
    for (name, activity) in &watched.deployments {
        let may = |action| owner.may(action, name);
        if may(Action::Settle) && activity.waiting > 0 && waiting.len() < ENOUGH_WAITING {
            let status = session.client.status(name).await?;
            waiting.extend(status.approvals.iter().map(|approval| describe(approval, &known)));
            unlisted += status.unlisted_approvals;
        } else if may(Action::Settle) {
            unlisted += activity.waiting;
        }
        deployments.push(json!({
            "name": name, "mark": activity.mark, "waiting": activity.waiting, "roles": owner.roles.get(name),
            "may": {
                "settle": may(Action::Settle), "read_log": may(Action::ReadLog), "undo": may(Action::Undo),
                "revoke": may(Action::Revoke), "revoke_secret": may(Action::RevokeSecret),
            },
        }));
    }
    let answer = json!({
        "mark": watched.mark, "owner": owner.name, "emulated": owner.emulated, "broker": session.client.broker_key().id(),
        "deployments": deployments, "waiting": waiting, "unlisted": unlisted,
    });
    done(session, answer)
}

fn describe(approval: &Approval, known: &BTreeSet<String>) -> Value {
    let (id, ApprovalRequest { caller, tool, rule, body, .. }) = (approval.id(), &approval.request);
    // A push or a lease can move the deadline. The id pins all the rest.
    let deadline = rfc3339(approval.deadline_ms);
    if known.contains(&id) {
        return json!({ "id": id, "deadline": deadline });
    }
    json!({
        "id": id, "deployment": approval.deployment, "enclave": approval.enclave.id(),
        "deadline": deadline, "caller": caller, "tool": tool, "rule": rule,
        "body_bytes": body.len(), "shown": request_lines(&approval.request).join("\n"),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct About {
    deployment: String,
}

async fn status(State(broker): Shared, asked: Asked<About>) -> Answer {
    let Json(About { deployment }) = asked?;
    let mut session = broker.session().await?;
    let mut status = session.client.status(&deployment).await?;
    status.approvals.clear();
    done(session, json!(status))
}

async fn grants(State(broker): Shared, asked: Asked<About>) -> Answer {
    let Json(About { deployment }) = asked?;
    let mut session = broker.session().await?;
    let granted = session.client.granted(&deployment).await?;
    let section =
        |all: &[Granted]| json!({ "section": all[0].section, "title": all[0].section.title(), "entries": all });
    let sections = Vec::from_iter(granted.chunk_by(|one, next| one.section == next.section).map(section));
    let pushes = session.client.pushes(&deployment).await?;
    done(session, json!({ "sections": sections, "pushes": pushes }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    filter: Filter,
    before: Option<u64>,
}

async fn calls(State(broker): Shared, asked: Asked<Search>) -> Answer {
    let Json(Search { filter, before }) = asked?;
    let mut session = broker.session().await?;
    let found = session.client.calls(filter, before, CALLS_A_PAGE).await?;
    done(session, json!(found))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Steps {
    filter: Filter,
    step_ms: u64,
}

async fn counts(State(broker): Shared, asked: Asked<Steps>) -> Answer {
    let Json(Steps { filter, step_ms }) = asked?;
    let mut session = broker.session().await?;
    let counts = session.client.call_counts(filter, step_ms).await?;
    done(session, json!(counts))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    entry: u64,
}

async fn call(State(broker): Shared, asked: Asked<Entry>) -> Answer {
    let Json(Entry { entry }) = asked?;
    let mut session = broker.session().await?;
    let tree = session.client.call(entry).await?;
    done(session, json!(tree))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settling {
    id: String,
    approve: bool,
}

async fn settle(State(broker): Shared, asked: Asked<Settling>) -> Answer {
    let Json(Settling { id, approve }) = asked?;
    let mut session = broker.session().await?;
    let settled = session.client.settle(&id, approve).await?;
    done(session, json!({ "settlement": settled.settlement }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Revoking {
    deployment: String,
    subject: Subject,
    undo: bool,
}

async fn revoke(State(broker): Shared, asked: Asked<Revoking>) -> Answer {
    let Json(Revoking { deployment, subject, undo }) = asked?;
    let mut session = broker.session().await?;
    let changed = session.client.revoke(&deployment, subject, undo).await?;
    done(session, json!({ "changed": changed }))
}
