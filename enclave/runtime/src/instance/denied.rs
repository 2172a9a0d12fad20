//! What a program's servers were denied while they started. It is the likely cause if one then fails.

use std::sync::{Mutex, MutexGuard};

use strongroom_protocol::deployment::{Deployment, Program};
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::rules::{AT_START, Wanted, table_header};
use strongroom_protocol::{Check, Failure};

use crate::call::Call;

const MAX_KEPT: usize = 8;

/// Since one of them last started well.
#[derive(Default)]
pub(crate) struct DeniedAtStart(Mutex<Vec<Denial>>);

impl DeniedAtStart {
    fn denials(&self) -> MutexGuard<'_, Vec<Denial>> {
        self.0.lock().expect("no panic holds a program's denials")
    }

    pub(super) fn add(&self, denial: &Denial) {
        let mut denials = self.denials();
        if !denials.contains(denial) {
            // A server stops at the denial that it cannot do without.
            if denials.len() == MAX_KEPT {
                denials.remove(0);
            }
            denials.push(denial.clone());
        }
    }

    pub(super) fn take(&self) -> Vec<Denial> {
        std::mem::take(&mut self.denials())
    }

    /// For a call that got no server.
    pub(crate) fn tell(&self, call: &Call) {
        for Denial { check, subject, message } in self.denials().iter() {
            call.record_denial(Check::named(check), subject, message);
        }
    }

    /// Adds to the failure of a start each denial, and the line that would grant it.
    pub(crate) fn explain(&self, mut failure: Failure, deployment: &Deployment, program: &Program) -> Failure {
        let upstreams = Vec::from_iter(deployment.upstreams_of(program));
        for denial in self.denials().iter() {
            let remedy = match Wanted::of(denial, &upstreams) {
                Some(Wanted::Request { upstream, rule, .. }) => {
                    format!("to grant that, add to {}: startup = [\"{rule}\"]", table_header("upstreams", upstream))
                }
                Some(Wanted::Login { upstream }) => {
                    format!("to grant that, add to {}: startup = true", table_header("upstreams", upstream))
                }
                Some(Wanted::Host { .. }) => {
                    "to grant that, give the host an upstream with `startup` rules, and name it in `uses`".into()
                }
                None => denial.message.trim_start_matches(AT_START).into(),
            };
            let subject = denial.subject.escape_debug();
            failure.message += &format!("\nwhile it started, it was denied {subject} [{}]; {remedy}", denial.check);
        }
        failure
    }
}
