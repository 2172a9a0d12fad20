//! Takes one call from its input to its result and receipt.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use strongroom_protocol::admission::EventKind;
use strongroom_protocol::call::{CallReceipt, CallResult, OutputFormat};
use strongroom_protocol::receipt::{self, Activity, Receipt, salted_digest};
use strongroom_protocol::{Check, Digest, Failure, FailureKind, random};
use strongroom_sandbox::Limit;
use tokio_util::sync::CancellationToken;

use crate::asking;
use crate::call::{Call, Record, Session};
use crate::kinds::server::Sessions;
use crate::kinds::{AnyPool, Produced};
use crate::lease::Dependant;
use crate::schema::Validation;
use crate::services::Services;
use crate::volumes::Volumes;

const KEPT_DIAGNOSTICS_BYTES: usize = 64 << 10;
const MAX_TOOL_NAME_BYTES: usize = 256;

pub(crate) struct Dispatcher {
    pub(crate) services: Arc<Services>,
    /// By program.
    pub(crate) pools: BTreeMap<String, Arc<AnyPool>>,
    pub(crate) volumes: Arc<Volumes>,
    pub(crate) validation: Validation,
}

pub(crate) struct Request {
    pub(crate) id: u64,
    pub(crate) tool: String,
    pub(crate) input: String,
    pub(crate) cancelled: CancellationToken,
    /// The `session` servers of its connection.
    pub(crate) servers: Arc<Sessions>,
}

impl Dispatcher {
    pub(crate) async fn call(&self, session: &Arc<Session>, mut request: Request) -> CallResult {
        let services = &self.services;
        let ticket = match services.outbox.begin_call(|| services.lease.check_held()) {
            Ok(ticket) => ticket,
            Err(failure) => {
                services.outbox.count_refusal(&session.caller, &failure);
                return failure.into();
            }
        };
        request.tool.truncate(request.tool.floor_char_boundary(MAX_TOOL_NAME_BYTES));
        let (started, started_ms) = (Instant::now(), services.clock.now_ms());
        let (mut result, activity) = match self.begin(session, &request, ticket.number) {
            Ok(call) => self.run(&call, &request).await,
            Err(failure) => (failure.into(), Activity::default()),
        };
        let salt: [u8; 32] = random();
        result.denials.clone_from(&activity.denials);
        result.masked.clone_from(&activity.masked);
        let receipt = Receipt {
            version: receipt::VERSION,
            mode: services.settings.mode,
            name: services.deployment.name.clone(),
            deployment: services.settings.deployment,
            sequence: 0,
            previous: Digest::ZERO,
            call: Some(ticket.number),
            started_ms,
            duration_ms: started.elapsed().as_millis() as u64,
            caller: session.caller.clone(),
            tool: request.tool,
            input: salted_digest(&salt, request.input.as_bytes()),
            output: salted_digest(&salt, &result.output),
            failure: result.failure.as_ref().map(|failure| failure.check.name().into()),
            activity,
        };
        result.receipt = Some(CallReceipt { signed: ticket.issue(receipt, &services.key), salt: salt[..].into() });
        result
    }

    fn begin(&self, session: &Arc<Session>, request: &Request, number: u64) -> Result<Arc<Call>, Failure> {
        let Request { id, tool, .. } = request;
        // One answer whether the tool exists or not, so that callers learn nothing of each other's tools.
        if !self.services.deployment.callers[&session.caller].tools.contains(tool) {
            let message = format!("caller `{}` has no tool `{tool}`; see `tools` under [callers]", session.caller);
            return Err(Failure::refused(Check::Tool, message));
        }
        Call::begin(&self.services, session, *id, number, tool)
    }

    async fn run(&self, call: &Arc<Call>, request: &Request) -> (CallResult, Activity) {
        let pool = &self.pools[&call.actor.program];
        let (caller, limits) = (&call.actor.caller, &call.actor.grants().limits);
        let mut interrupted = pin!(async {
            tokio::select! {
                () = request.cancelled.cancelled() => Failure::tool(Check::Cancelled, "the caller cancelled the call"),
                () = call.out_of_time(Duration::from_millis(limits.time_ms)) => Limit::Time.failure(limits),
            }
        });
        let (mut produced, mut mounted) = (Produced::default(), None);
        let work = async {
            self.validation.check_input(caller, &call.tool, &request.input).await?;
            asking::await_approval(call, &request.input).await?;
            let mounted = mounted.insert(self.volumes.mounted_for(call).await?);
            pool.run(call, mounted, &request.servers, &request.input, &mut produced).await
        };
        // Dropping the work kills its sandbox.
        let mut ran = tokio::select! {
            biased;
            failure = call.aborted() => Err(failure),
            ran = work => ran,
            failure = &mut interrupted => {
                call.abort(failure.clone());
                Err(failure)
            }
        };
        call.over.cancel();
        pool.call_ended();

        let Produced { mut output, format, mut diagnostics } = produced;
        let (has_started, mounted) = (mounted.is_some(), mounted.unwrap_or_default());
        call.scrub(&mut output);
        call.scrub(&mut diagnostics);
        diagnostics.drain(..diagnostics.len().saturating_sub(KEPT_DIAGNOSTICS_BYTES));
        if ran.is_ok() {
            ran = tokio::select! {
                biased;
                checked = self.validation.check_output(caller, &call.tool, &output, format) => checked,
                failure = interrupted => Err(failure),
            };
        }
        let failure = mounted.conclude(ran).await.err().map(|failure| account_for(call, failure, &mut output));
        let result = CallResult {
            output: output.into(),
            format,
            diagnostics: diagnostics.into(),
            failure,
            ..Default::default()
        };
        let Record { mut activity, .. } = std::mem::take(&mut *call.record());
        activity.has_blocks = format == OutputFormat::Mcp && !call.tool.contains("__");
        if !has_started {
            activity.secrets.clear();
        }
        (result, activity)
    }
}

/// Records a limit that was hit, drops output that must not be used, and returns what the caller is told.
fn account_for(call: &Call, mut failure: Failure, output: &mut Vec<u8>) -> Failure {
    call.scrub_text(&mut failure.message);
    let limit = Limit::behind(&failure).map(Limit::check);
    if let Some(limit) = limit {
        call.record().activity.limits.insert(limit.name().into());
        call.report(EventKind::LimitHit(limit));
    }
    let is_unfit = matches!(failure.check, Check::OutputSchema | Check::Cancelled);
    // Output that was cut off could end in half a secret, and output that was refused must not be used.
    if limit.is_some() || failure.kind != FailureKind::Tool || is_unfit {
        *output = Vec::new();
        // The caller gets nothing from the tool, and must not take that to mean that nothing happened.
        if let writes @ 1.. = call.record().writes {
            failure.message += &format!("; {writes} of its requests may already have changed something");
        }
    }
    failure
}
