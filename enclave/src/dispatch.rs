//! Takes one call from its input to its result and receipt.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use strongroom_protocol::admission::Happening;
use strongroom_protocol::call::{CallReceipt, CallResult};
use strongroom_protocol::receipt::{self, Activity, Receipt, salted_digest};
use strongroom_protocol::{Digest, Failure, FailureKind, random};
use tokio_util::sync::CancellationToken;

use crate::call::{Call, Session};
use crate::kinds::{self, Produced};
use crate::pool::Pool;
use crate::sandbox::Limit;
use crate::schema::Schemas;
use crate::services::Services;

const KEPT_DIAGNOSTICS_BYTES: usize = 64 << 10;
const MAX_TOOL_NAME_BYTES: usize = 256;

pub(crate) struct Dispatcher {
    pub(crate) services: Arc<Services>,
    /// By program.
    pub(crate) pools: BTreeMap<String, Arc<Pool>>,
    /// By tool.
    pub(crate) schemas: BTreeMap<String, Schemas>,
}

pub(crate) struct Request {
    pub(crate) id: u64,
    pub(crate) tool: String,
    pub(crate) input: String,
    pub(crate) cancelled: CancellationToken,
}

impl Dispatcher {
    pub(crate) async fn call(&self, session: &Arc<Session>, mut request: Request) -> CallResult {
        let services = &self.services;
        if let Err(failure) = services.outbox.check_room() {
            return failure.into();
        }
        request.tool.truncate(request.tool.floor_char_boundary(MAX_TOOL_NAME_BYTES));
        let (started, started_ms) = (Instant::now(), services.clock.now_ms());
        let (mut result, activity) = match self.begin(session, &request) {
            Ok(call) => self.run(&call, &request).await,
            Err(failure) => (failure.into(), Activity::default()),
        };
        let salt: [u8; 32] = random();
        result.denials.clone_from(&activity.denials);
        let receipt = Receipt {
            version: receipt::VERSION,
            mode: services.settings.mode,
            name: services.deployment.name.clone(),
            deployment: services.settings.deployment,
            sequence: 0,
            previous: Digest::ZERO,
            call: None,
            started_ms,
            duration_ms: started.elapsed().as_millis() as u64,
            caller: session.caller.clone(),
            tool: request.tool,
            input: salted_digest(&salt, request.input.as_bytes()),
            output: salted_digest(&salt, &result.output),
            failure: result.failure.as_ref().map(|failure| failure.check.clone()),
            activity,
        };
        result.receipt =
            Some(CallReceipt { signed: services.outbox.issue(receipt, &services.key), salt: salt[..].into() });
        result
    }

    fn begin(&self, session: &Arc<Session>, request: &Request) -> Result<Arc<Call>, Failure> {
        let Request { id, tool, input, .. } = request;
        // One answer whether the tool exists or not, so that callers learn nothing of each other's tools.
        if !self.services.deployment.callers[&session.caller].tools.contains(tool) {
            let message = format!("caller `{}` has no tool `{tool}`; see `tools` under [callers]", session.caller);
            return Err(Failure::refused("tool", message));
        }
        let call = Call::begin(&self.services, session, *id, tool)?;
        self.schemas[tool].check_input(input).map(|()| call)
    }

    async fn run(&self, call: &Arc<Call>, request: &Request) -> (CallResult, Activity) {
        let pool = &self.pools[&call.program];
        let limits = &pool.plan.program().limits;
        let mut produced = Produced::default();
        // Dropping the run kills its sandbox.
        let ran = tokio::select! {
            biased;
            failure = call.aborted() => Err(failure),
            () = request.cancelled.cancelled() => Err(Failure::tool("cancelled", "the caller cancelled the call")),
            ran = kinds::run(pool, call, &request.input, &mut produced) => ran,
            () = tokio::time::sleep(Duration::from_millis(limits.time_ms)) => Err(Limit::Time.failure(limits)),
        };
        call.over.cancel();
        pool.call_ended();

        let Produced { mut output, format, mut diagnostics } = produced;
        let scrubber = &call.keyring.scrubber;
        scrubber.scrub(&mut output);
        scrubber.scrub(&mut diagnostics);
        diagnostics.drain(..diagnostics.len().saturating_sub(KEPT_DIAGNOSTICS_BYTES));
        let mut failure = ran.and_then(|()| self.schemas[&call.tool].check_output(&output, format)).err();
        if let Some(failure) = &mut failure {
            failure.message = scrubber.scrub_text(&failure.message);
            let limit = Limit::ALL.into_iter().map(Limit::name).find(|name| *name == failure.check);
            if let Some(limit) = limit {
                call.activity().limits.insert(limit.into());
                call.report(Happening::LimitHit(limit.into()));
            }
            // Output that was cut off could end in half a secret, and output that was refused must not be used.
            if limit.is_some()
                || failure.kind != FailureKind::Tool
                || matches!(&*failure.check, "output_schema" | "cancelled")
            {
                output = Vec::new();
            }
        }
        let result = CallResult {
            output: output.into(),
            format,
            diagnostics: diagnostics.into(),
            failure,
            ..Default::default()
        };
        (result, std::mem::take(&mut *call.activity()))
    }
}
