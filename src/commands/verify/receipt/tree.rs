//! A receipt and those below it, in words and as JSON.

use serde_json::{Value, json};
use strongroom_broker::rfc3339;
use strongroom_client::receipt::Call;
use strongroom_local::visible_line;
use strongroom_protocol::PublicKey;
use strongroom_protocol::labels::Verdict;
use strongroom_protocol::receipt::Receipt;

use crate::commands::verify::verdict::row;

pub(super) fn describe(root: &Call, enclave: PublicKey) -> String {
    let Receipt { sequence, name, deployment, mode, caller, tool, duration_ms, started_ms, call, .. } = root.receipt();
    let mut rows = vec![
        ("deployment", format!("`{name}` {deployment} ({mode} mode)")),
        ("call", format!("`{tool}` by `{caller}` at {}, for {duration_ms} ms", rfc3339(*started_ms))),
    ];
    rows.extend(call.map(|call| ("call number", call.to_string())));
    rows.extend(root.receipt().activity.agent.iter().map(|agent| ("made by", format!("agent `{agent}`"))));
    format!("Receipt {sequence}, signed by attested enclave {}\n{}{}", enclave.id(), lines(rows, 0), activity(root, 0))
}

/// The receipts below this one.
pub(super) fn children(call: &Call) -> Value {
    call.children().iter().map(|child| json!({ "receipt": child.receipt(), "children": children(child) })).collect()
}

/// A tool chooses much of this text, and must not begin a line that looks like another call's.
fn lines(rows: impl IntoIterator<Item = (&'static str, String)>, depth: usize) -> String {
    let line = |(label, value): (_, String)| "    ".repeat(depth) + &row(label, visible_line(value.as_bytes()));
    rows.into_iter().map(line).collect()
}

fn activity(call: &Call, depth: usize) -> String {
    let mut text = lines(rows(call.receipt()), depth);
    for child in call.children() {
        let Receipt { tool, call, duration_ms, .. } = child.receipt();
        let heading = format!("`{tool}`, as call {}, for {duration_ms} ms", call.unwrap_or_default());
        text += &(lines([("called", heading)], depth) + &activity(child, depth + 1));
    }
    text
}

fn rows(Receipt { failure, activity, .. }: &Receipt) -> Vec<(&'static str, String)> {
    let mut rows = vec![("result", failure.as_ref().map_or("done".into(), |check| format!("failed by `{check}`")))];
    rows.extend(activity.status.map(|status| ("status", status.to_string())));
    for request in &activity.requests {
        let status = request.status.map_or("no response".into(), |status| status.to_string());
        rows.push(("request", format!("{} {}{}: {status}", request.method, request.host, request.path)));
    }
    rows.extend(activity.secrets.iter().map(|name| ("secret", name.clone())));
    let denials = activity.denials.iter();
    rows.extend(denials.map(|denial| ("denied", format!("\"{}\" by `{}`", denial.subject, denial.check))));
    rows.extend(activity.masked.iter().map(|(name, count)| ("masked", format!("secret `{name}`, {count} times"))));
    rows.extend(activity.limits.iter().map(|name| ("limit hit", name.clone())));
    rows.extend(activity.other_hosts.iter().map(|host| ("other host", format!("\"{host}\""))));
    if activity.unlisted_requests > 0 || activity.unlisted_denials > 0 {
        rows.push((
            "not listed",
            format!("{} requests, {} denials", activity.unlisted_requests, activity.unlisted_denials),
        ));
    }
    rows.extend((!activity.labels.is_empty()).then(|| ("labels", activity.labels.to_string())));
    rows.extend(activity.verdict.map(|verdict| match verdict {
        Verdict::Approved => ("verdict", "approved: the labels held a request back, and the owner let it go".into()),
        Verdict::Refused => ("verdict", "refused: the labels held a request back, and it was not approved".into()),
    }));
    rows
}
