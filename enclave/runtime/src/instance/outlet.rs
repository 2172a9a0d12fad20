//! A sandbox that can copy from one volume to another that leaves the enclave. It can do that at any time, between calls
//! too, and nothing sees it. So it ends when its volumes come to have both labels.

use std::sync::Arc;

use strongroom_gateway::{Account, Note};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{Ending, Sandbox};

use super::calls::ActiveCalls;
use crate::asking::leaves_the_enclave;

fn is_outlet(calls: &ActiveCalls) -> bool {
    let (program, declared) = (calls.grants(), &calls.services.deployment.volumes);
    program.agent().is_none()
        && program.volumes.len() > 1
        && program.volumes.values().any(|name| leaves_the_enclave(&declared[name]))
}

/// For a sandbox whose program has started.
pub(super) fn guard(calls: &Arc<ActiveCalls>, sandbox: &Arc<Sandbox>) {
    if !is_outlet(calls) {
        return;
    }
    let weak = (Arc::downgrade(calls), Arc::downgrade(sandbox));
    calls.stored.when_restrained(move || {
        if let (Some(calls), Some(sandbox)) = (weak.0.upgrade(), weak.1.upgrade())
            && !calls.current().is_some_and(|account| account.is_cleared())
        {
            end(&calls, &sandbox);
        }
    });
    check(calls, sandbox);
}

/// The labels may have come after a call was let through, and before it got its sandbox.
pub(super) fn check(calls: &ActiveCalls, sandbox: &Sandbox) {
    if is_outlet(calls) && calls.stored.labels().restrains() && calls.current().is_some_and(|it| !it.is_cleared()) {
        end(calls, sandbox);
    }
}

fn end(calls: &ActiveCalls, sandbox: &Sandbox) {
    let message =
        "its volumes have come to hold private and untrusted data, and one of them leaves the enclave; call again";
    calls.note(Note::Fatal(&Failure::refused(Check::Labels, message)));
    sandbox.end(Ending::Killed);
}
