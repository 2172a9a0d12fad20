//! A server's own account, for what it does for no caller: starting, and keeping up a remote session.
//! It grants only the upstreams' `startup` rules.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use strongroom_gateway::{Account, Actor, Entry, Note, Outgoing, no_call};
use strongroom_protocol::admission::{ApprovalRequest, Subject};
use strongroom_protocol::labels::{Label, Labels};
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::rules::AT_START;
use strongroom_protocol::{Check, Failure};
use tokio_util::sync::CancellationToken;

use super::calls::ActiveCalls;
use super::lines::Purpose;
use crate::account::{Author, log_write, recordable};

/// How many requests one instance may make on its own account in each period.
const MAX_REQUESTS: u32 = 1024;
const PERIOD: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct OwnRequests {
    /// When this period began, and the requests since.
    spent: Option<(Instant, u32)>,
    /// Cancelled when the secrets of the first request are retired.
    pub(super) first_keyring: Option<CancellationToken>,
}

impl OwnRequests {
    pub(super) fn count(&self) -> u32 {
        self.spent.map_or(0, |(_, count)| count)
    }

    fn charge(&mut self, actor: &Actor) -> Result<(), Failure> {
        self.spent.take_if(|(began, _)| began.elapsed() >= PERIOD);
        let (_, count) = self.spent.get_or_insert_with(|| (Instant::now(), 0));
        if *count == MAX_REQUESTS {
            let message = format!("a server may make {MAX_REQUESTS} requests an hour for no caller");
            return Err(Failure::refused(Check::NoCall, message));
        }
        *count += 1;
        self.first_keyring.get_or_insert_with(|| actor.keyring.retired.clone());
        Ok(())
    }
}

pub(super) struct OwnAccount {
    calls: Arc<ActiveCalls>,
    actor: Arc<Actor>,
    purpose: Purpose,
}

impl OwnAccount {
    /// `None` if the instance may do nothing by itself just now.
    pub(super) fn open(calls: &Arc<ActiveCalls>, purpose: Purpose) -> Option<Arc<dyn Account>> {
        let (services, program) = (&calls.services, &calls.program);
        let is_over = purpose == Purpose::Work && calls.started.is_cancelled();
        if is_over || !Self::stands(calls) || !services.lease.covers(program) {
            return None;
        }
        let keyring = calls.callers_keyring.clone().or_else(|| services.lease.keyring(program).ok())?;
        if keyring.retired.is_cancelled() {
            return None;
        }
        let actor = Actor {
            caller: Actor::NO_CALLER.into(),
            program: program.clone(),
            deployment: services.deployment.clone(),
            keyring,
        };
        Some(Arc::new(Self { calls: calls.clone(), actor: actor.into(), purpose }))
    }

    /// Whether the lease is held, and nothing that the instance depends on has been taken away since it was made.
    pub(super) fn stands(calls: &ActiveCalls) -> bool {
        let (lease, deployment) = (&calls.services.lease, &calls.services.deployment);
        let depends_on = |subject: &Subject| match subject {
            Subject::Secret(name) => deployment.secrets_of(calls.grants()).contains(name.as_str()),
            Subject::Tool(name) => *name == calls.program,
            Subject::Caller(_) | Subject::Grant { .. } => false,
            Subject::Enclave(_) | Subject::Deployment(_) => true,
        };
        lease.check_held().is_ok() && lease.check_not_withdrawn(calls.since, depends_on).is_ok()
    }

    async fn withdrawn(&self) {
        let mut standing = self.calls.services.lease.standing();
        while Self::stands(&self.calls) {
            let _ = standing.changed().await;
        }
    }

    async fn over(&self) {
        if self.purpose == Purpose::Work {
            return self.calls.started.cancelled().await;
        }
        self.actor.keyring.retired.cancelled().await;
        // Their answers may come on a stream that was opened with the earlier value.
        while let Some(account) = self.calls.current() {
            account.closed().await;
        }
    }
}

impl Account for OwnAccount {
    fn actor(&self) -> Option<Arc<Actor>> {
        Some(self.actor.clone())
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            tokio::select! {
                () = self.over() => {}
                () = self.withdrawn() => {}
            }
        })
    }

    fn take_on(&self, labels: Labels) {
        self.calls.fetched.take_on(labels);
    }

    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Result<(), Failure>> {
        let message = format!("\"{}\" in `ask` needs approval, which is given only during a call", request.rule);
        Box::pin(async { Err(Failure::refused(Check::ApprovalDenied, message)) })
    }

    fn record<'a>(&'a self, request: Outgoing<'a>) -> BoxFuture<'a, Result<Entry, Failure>> {
        Box::pin(async move {
            let ActiveCalls { services, program, started, .. } = &*self.calls;
            let is_outward = services.deployment.upstreams[request.upstream].all_labels().has(Label::Outward);
            if is_outward && self.calls.stored.labels().restrains() {
                let message = "its volumes hold private and untrusted data, so `startup` rules reach nothing `outward`";
                return Err(Failure::refused(Check::Labels, message));
            }
            self.calls.state().own.charge(&self.actor)?;
            services.lease.charge_request()?;
            if request.may_write {
                let author = Author { actor: &self.actor, tool: program, call: None, shared_with: Vec::new() };
                log_write(services, author, &request).await?;
            }
            if (self.purpose == Purpose::Work && started.is_cancelled()) || !Self::stands(&self.calls) {
                return Err(no_call());
            }
            Ok(Box::new(|_| {}) as Entry)
        })
    }

    fn note(&self, note: Note<'_>) {
        match note {
            Note::Denied { check, subject, message } if !self.calls.started.is_cancelled() => {
                let denial = Denial {
                    check: check.name().into(),
                    subject: recordable(&self.actor, subject),
                    message: recordable(&self.actor, &format!("{AT_START}{message}")),
                };
                self.calls.denied_at_start.add(&denial);
                self.calls.deny_without_call(denial);
            }
            Note::Denied { .. } | Note::Masked(_) => self.calls.note(note),
            // The request is refused, and that is reported. No call has made it.
            Note::Fatal(_) => {}
        }
    }
}
