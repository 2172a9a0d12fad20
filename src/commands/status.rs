use serde_json::{Value, json};
use strongroom_broker::rfc3339;
use strongroom_client::owner::{
    Approval, EnclaveStatus, MintedStatus, ReleaseStatus, SecretStatus, Status, TimedRefusal,
};
use strongroom_local::visible_line;
use strongroom_protocol::admission::ApprovalRequest;

use super::audit::describe_unfinished;
use crate::broker_options::{self, BrokerOptions};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom status    # of the stack that `up` runs
  strongroom status --broker broker.internal:7441 --key keys/owner.key";

/// Show a deployment's pushes, enclaves, revocations and refusals, and the requests that wait for approval
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Which one [default: the manifest's, or without a manifest all of yours]
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(crate) async fn run(Args { deployment, broker }: Args, global: &Global) -> CommandResult {
    let mut client = broker.connect(global).await?;
    let (mut texts, mut objects) = (Vec::new(), Vec::new());
    for name in broker_options::deployments(deployment, global, &mut client).await? {
        let status = client.status(&name).await?;
        let mut object = json!(status);
        object["approvals"] = status.approvals.iter().map(approval_json).collect();
        objects.push(object);
        texts.push(describe(&status));
    }
    let text = if texts.is_empty() { "nothing has been pushed to this broker".into() } else { texts.join("\n") };
    Ok(Outcome::text(text).with_json(json!({ "deployments": objects })))
}

pub(crate) fn approval_json(approval: &Approval) -> Value {
    let ApprovalRequest { caller, tool, upstream, rule, method, url, headers, body, .. } = &approval.request;
    json!({
        "id": approval.id(), "enclave": approval.enclave.id(), "deadline": rfc3339(approval.deadline_ms),
        "caller": caller, "tool": tool, "upstream": upstream, "rule": rule,
        "method": method, "url": url, "headers": headers, "body": str::from_utf8(body).ok(), "body_base64": body,
        "shown": request_lines(&approval.request).join("\n"),
    })
}

fn describe(status: &Status) -> String {
    let Status { name, serial, pushed, .. } = status;
    let kind = if status.emulated { "an EMULATED" } else { "a production" };
    let owner = status.owner.as_ref().map(|owner| format!(" of `{owner}`")).unwrap_or_default();
    let state = match status.releases.first() {
        None => "not pushed yet".into(),
        Some(current) if current.serial == *serial => format!("serial {serial}, pushed {pushed}"),
        Some(current) => {
            format!("serial {serial}, pushed {pushed}, ROLLED BACK to the build of push {}", current.serial)
        }
    };
    let mut text = format!("deployment `{name}`{owner} on {kind} broker, {state}\n");
    let mut section = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            text += &format!("\n{title}\n");
            text.extend(lines.iter().flat_map(|item| item.lines()).map(|line| format!("  {line}\n")));
        }
    };
    let review = "nothing is released until you have reviewed this and run `strongroom resume`";
    section("RESTORED", Vec::from_iter(status.restored.then(|| review.into())));
    let doubted = format!("{} do not open; `strongroom volumes list` names them", status.volumes_in_doubt);
    section("VOLUMES IN DOUBT", Vec::from_iter((status.volumes_in_doubt > 0).then_some(doubted)));
    section("admitted", status.releases.iter().map(release).collect());
    section("secrets", status.secret_status.iter().map(|(name, own)| secret(name, own, status)).collect());
    section("REVOKED", status.revoked.iter().map(ToString::to_string).collect());
    let enclaves = Vec::from_iter(status.enclaves.iter().map(enclave));
    section("enclaves", if enclaves.is_empty() { vec!["none".into()] } else { enclaves });
    let more = (status.unlisted_unfinished > 0)
        .then(|| format!("and {} more, which `strongroom audit verify` names", status.unlisted_unfinished));
    section("RECORD NOT WHOLE", status.unfinished.iter().map(describe_unfinished).chain(more).collect());
    section("latest refusals", status.refusals.iter().map(refusal).collect());
    let more = (status.unlisted_approvals > 0).then(|| match status.approvals.is_empty() {
        true => format!("{}, which an owner with the role `approve` can see", status.unlisted_approvals),
        false => format!("and {} more", status.unlisted_approvals),
    });
    section("WAITING FOR APPROVAL", status.approvals.iter().map(approval).chain(more).collect());
    text
}

fn secret(name: &str, own: &SecretStatus, status: &Status) -> String {
    let mut words = Vec::from_iter(status.per_caller.get(name).map(|count| format!("per caller, given by {count}")));
    let mut trouble = String::new();
    if let Some(MintedStatus { kind, expires, failure, .. }) = status.minted.get(name) {
        words.push(format!("minted by `{kind}`"));
        words.extend(expires.iter().map(|time| format!("token until {time}")));
        trouble.extend(failure.iter().map(|it| format!("\n  NO NEW TOKEN, by check `{}`: {it}", it.check)));
    }
    if let Some((seconds, owner)) = own.age_seconds.zip(own.set_by.as_ref()) {
        words.push(format!("set {} ago by `{owner}`", age(seconds)));
    }
    words.push(own.last_used.as_ref().map_or("no use on record".into(), |time| format!("last used {time}")));
    words.extend(own.awaits_push.then(|| "a value waits for a push".into()));
    format!("{name}  {}{trouble}", words.join(", "))
}

/// In the largest unit of which it has two.
fn age(seconds: u64) -> String {
    let units = [(86_400, "days"), (3600, "h"), (60, "min")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{} {unit}", seconds / size)
}

fn release(release: &ReleaseStatus) -> String {
    let build = release.digest.zip(release.mode).map(|(digest, mode)| format!("{digest} ({mode} mode)"));
    let admitted =
        Vec::from_iter(build.into_iter().chain(release.workloads.iter().map(|name| format!("workload `{name}`"))));
    let until = release.retires.as_ref().map(|time| format!(", until {time}")).unwrap_or_default();
    format!("serial {}: {}{until}", release.serial, admitted.join(", "))
}

fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}

fn enclave(enclave: &EnclaveStatus) -> String {
    let EnclaveStatus { id, state, serial, lease_end, receipts, .. } = enclave;
    let runs = match &enclave.workload {
        Some(name) => format!("workload `{name}`"),
        None => format!("{:.12}, {receipts} receipts", enclave.digest),
    };
    let tools = Vec::from_iter(enclave.tools.iter().map(|(name, state)| format!("{name} {}", word(state))));
    let tools = if tools.is_empty() { String::new() } else { format!("\n  {}", tools.join(", ")) };
    let templates = String::from_iter(enclave.templates.iter().map(|(name, template)| match &template.reason {
        Some(reason) => format!("\n  {name} is started afresh each time: {}", visible_line(reason.as_bytes())),
        None => format!("\n  {name} starts from a template"),
    }));
    format!("{id}  {}, serial {serial}, {runs}, lease until {lease_end}{tools}{templates}", word(state))
}

fn refusal(TimedRefusal { time, refusal, .. }: &TimedRefusal) -> String {
    let reasons = String::from_iter(refusal.message.lines().map(|line| format!("\n  {line}")));
    format!("{time}  {} at {}, by check `{}`{reasons}", refusal.enclave, refusal.address, refusal.check)
}

/// A letter of another script can pass for a Latin one, so in a URL or a header only ASCII stands for itself.
fn ascii_line(text: &str) -> String {
    let escaped = |character: char| match character.is_ascii() {
        true => character.to_string(),
        false => character.escape_unicode().to_string(),
    };
    visible_line(text.as_bytes()).chars().map(escaped).collect()
}

pub(super) fn request_line(request: &ApprovalRequest) -> String {
    ascii_line(&format!("{} {}", request.method, request.url))
}

/// The request as it will be sent, with every byte of it visible.
pub(crate) fn request_lines(request: &ApprovalRequest) -> Vec<String> {
    let mut lines = vec![request_line(request)];
    lines.extend(request.headers.iter().map(|(name, value)| ascii_line(&format!("{name}: {value}"))));
    if !request.body.is_empty() {
        lines.push(String::new());
        lines.extend(request.body.split(|byte| *byte == b'\n').map(visible_line));
    }
    lines
}

/// Every line that the tool chose stands after a bar, so that none can pass for one of ours.
fn approval(approval: &Approval) -> String {
    let ApprovalRequest { caller, tool, rule, body, .. } = &approval.request;
    let (id, enclave, deadline) = (approval.id(), approval.enclave.id(), rfc3339(approval.deadline_ms));
    let request = String::from_iter(request_lines(&approval.request).iter().map(|line| format!("  | {line}\n")));
    format!(
        "{id}  caller `{caller}`, tool `{tool}`, enclave {enclave}\n  by rule \"{rule}\", with a body of {} bytes, \
         until {deadline}\n{request}  strongroom approve {id}\n  strongroom deny {id}",
        body.len()
    )
}
