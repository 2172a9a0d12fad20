//! Takes one call from its input to its result and receipt.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use strongroom_protocol::admission::EventKind;
use strongroom_protocol::call::{CallReceipt, CallResult, OutputFormat};
use strongroom_protocol::deployment::Role;
use strongroom_protocol::receipt::{self, Activity, Receipt, SALT_BYTES, salted_digest};
use strongroom_protocol::{Check, Digest, Failure, FailureKind, random};
use strongroom_sandbox::Limit;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::asking;
use crate::broker::Ticket;
use crate::call::{Call, Record, Session};
use crate::kinds::server::Sessions;
use crate::kinds::{AnyPool, Produced};
use crate::lease::Dependant;
use crate::loader::Loader;
use crate::schema::Validation;
use crate::services::Services;
use crate::volumes::Volumes;

const KEPT_DIAGNOSTICS_BYTES: usize = 64 << 10;
const MAX_TOOL_NAME_BYTES: usize = 256;

pub(crate) struct Dispatcher {
    pub(crate) services: Arc<Services>,
    /// By program.
    pub(crate) pools: BTreeMap<String, Arc<AnyPool>>,
    pub(crate) loader: Arc<Loader>,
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

/// A name that was asked for, cut to fit a receipt.
pub(crate) fn recorded_name(tool: &str) -> &str {
    &tool[..tool.floor_char_boundary(MAX_TOOL_NAME_BYTES)]
}

/// A call's place in the enclave, which ends with its receipt.
pub(crate) struct Place<'a> {
    services: &'a Arc<Services>,
    session: &'a Arc<Session>,
    tool: String,
    ticket: Ticket<'a>,
    started: (Instant, u64),
    pub(crate) salt: [u8; SALT_BYTES],
    _running: TaskTrackerToken,
}

impl<'a> Place<'a> {
    pub(crate) fn take(services: &'a Arc<Services>, session: &'a Arc<Session>, tool: &str) -> Result<Self, Failure> {
        let ticket = services.outbox.begin_call(|| services.lease.check_held());
        let ticket = ticket.inspect_err(|failure| services.outbox.count_refusal(&session.caller, failure))?;
        let tool = recorded_name(tool).into();
        let (started, _running) = ((Instant::now(), services.clock.now_ms()), services.drain.calls.token());
        Ok(Self { services, session, tool, ticket, started, salt: random(), _running })
    }

    pub(crate) fn number(&self) -> u64 {
        self.ticket.number
    }

    /// `is_agent` says which of the two the caller takes it for.
    pub(crate) async fn begin(&self, id: u64, is_agent: bool) -> Result<Arc<Call>, Failure> {
        let Self { services, session, tool, .. } = self;
        let (what, key) = if is_agent { ("agent", "agents") } else { ("tool", "tools") };
        // One answer whether the tool exists or not, so that callers learn nothing of each other's tools.
        if !session.tools(&services.deployment).contains(tool) {
            let message = match &session.agent {
                Some(agent) => format!("agent `{agent}` has no {what} `{tool}`; see `{key}` under [agents]"),
                None => format!("caller `{}` has no {what} `{tool}`; see `{key}` under [callers]", session.caller),
            };
            return Err(Failure::refused(Check::Tool, message));
        }
        match (services.deployment.tools[tool].role == Role::Agent, is_agent) {
            (true, false) => Err(Failure::usage(Check::Tool, format!("`{tool}` is an agent; use `strongroom proxy`"))),
            (false, true) => Err(Failure::usage(Check::Tool, format!("`{tool}` is a tool, and no agent"))),
            _ => Call::begin(services, session, id, self.number(), tool).await,
        }
    }

    /// `digests` are of the input and the output, each after the salt.
    pub(crate) fn seal(self, digests: [Digest; 2], failure: Option<&Failure>, activity: Activity) -> CallReceipt {
        let Self { services, session, tool, ticket, started: (started, started_ms), salt, _running } = self;
        let ([input, output], call) = (digests, ticket.number);
        let receipt = Receipt {
            version: receipt::VERSION,
            mode: services.settings.mode,
            name: services.deployment.name.clone(),
            deployment: services.settings.deployment,
            sequence: 0,
            previous: Digest::ZERO,
            call: Some(call),
            started_ms,
            duration_ms: started.elapsed().as_millis() as u64,
            caller: session.caller.clone(),
            tool,
            input,
            output,
            failure: failure.map(|failure| failure.check.name().into()),
            activity: Activity { agent: session.agent.clone(), labels: session.labels.labels(), ..activity },
        };
        CallReceipt { call, signed: ticket.issue(receipt, &services.key), salt: salt[..].into() }
    }
}

impl Dispatcher {
    pub(crate) async fn call(&self, session: &Arc<Session>, request: Request) -> CallResult {
        let place = match Place::take(&self.services, session, &request.tool) {
            Ok(place) => place,
            Err(failure) => return failure.into(),
        };
        let (mut result, activity) = match place.begin(request.id, false).await {
            Ok(call) => self.run(&call, &request).await,
            Err(failure) => (failure.into(), Activity::default()),
        };
        result.denials.clone_from(&activity.denials);
        result.masked.clone_from(&activity.masked);
        let digests = [request.input.as_bytes(), &result.output].map(|data| salted_digest(&place.salt, data));
        result.receipt = Some(place.seal(digests, result.failure.as_ref(), activity));
        result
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
            asking::await_ask(call, &request.input).await?;
            self.loader.await_files(call).await?;
            let opened = self.volumes.mounted_for(call).await?;
            asking::await_clearance(call, &request.input, opened.declared()).await?;
            call.keep(opened.share_labels(&call.labels));
            call.labels.take_on(call.actor.grants().labels);
            let mounted = mounted.insert(opened);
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
pub(crate) fn account_for(call: &Call, mut failure: Failure, output: &mut Vec<u8>) -> Failure {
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
