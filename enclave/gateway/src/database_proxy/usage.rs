//! A connection outlasts a call, as servers keep pools. It carries nothing between calls, and each call that uses it
//! has it on its record first.

use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::pending;
use strongroom_protocol::{Check, Failure};
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use super::refusal::Refusal;
use crate::account::{Requester, restrained};

/// How long a statement may go on after the last call has answered, as a `ROLLBACK` that nobody waits for does.
const FINISHING_TIME: Duration = Duration::from_secs(2);

/// What the record shows of one connection.
pub(crate) struct Usage {
    /// Cancelled when the secrets that it logged in with are no longer leased.
    retired: CancellationToken,
    marks: Mutex<Marks>,
}

struct Marks {
    /// The newest turns for which the connection is in the log, and on the receipts.
    logged: u64,
    listed: u64,
    /// The server has sent nothing since the last statement.
    is_unanswered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToServer,
    ToTool,
}

impl Usage {
    /// For a login that is on this requester's record.
    pub(super) fn new(requester: &Requester) -> Self {
        let turn = requester.account.turn();
        let marks = Marks { logged: turn, listed: turn, is_unanswered: false }.into();
        Self { retired: requester.actor.keyring.retired.clone(), marks }
    }

    fn marks(&self) -> MutexGuard<'_, Marks> {
        self.marks.lock().expect("no panic holds a connection's marks")
    }

    pub(super) fn note_answer(&self) {
        self.marks().is_unanswered = false;
    }

    pub(crate) fn is_unanswered(&self) -> bool {
        self.marks().is_unanswered
    }
}

impl Ledger<'_> {
    /// Passes a connection's messages until it must close. `is_busy` says whether a statement may be running.
    pub(crate) async fn while_open(self, usage: &Usage, is_busy: impl Fn() -> bool, passing: impl Future) {
        let closing = async {
            loop {
                let was_cut_short = self.tenant.idle().await;
                if was_cut_short && is_busy() {
                    return;
                }
                let left_running = async {
                    tokio::time::sleep(FINISHING_TIME).await;
                    if !is_busy() {
                        pending().await
                    }
                };
                tokio::select! {
                    biased;
                    () = usage.retired.cancelled() => return,
                    _ = self.tenant.next() => {}
                    () = left_running => return,
                }
            }
        };
        tokio::select! {
            biased;
            () = closing => {}
            _ = passing => {}
        }
    }

    /// Returns whether bytes may pass now, and `statement` is on the record. False if the work ends first.
    pub(super) async fn clear(
        self,
        usage: &Usage,
        requester: &Requester,
        direction: Direction,
        statement: Option<&str>,
    ) -> io::Result<bool> {
        let turn = requester.account.turn();
        let (account, upstream) = (&requester.account, &requester.actor.deployment.upstreams[&self.endpoint.name]);
        let recording = async {
            match direction {
                Direction::ToTool => account.take_on(upstream.all_labels()),
                _ if upstream.is_way_out(true) && account.is_restrained() && !account.is_cleared() => {
                    return Err(restrained("only a call that was approved may use a database"));
                }
                Direction::ToServer => {}
            }
            let Marks { logged, listed, .. } = *usage.marks();
            if direction == Direction::ToServer && logged < turn {
                // The gateway does not know which statements write, so any use may.
                self.record(requester, "REUSE", true).await?;
                let mut marks = usage.marks();
                (marks.logged, marks.listed) = (turn, turn);
            } else if listed < turn {
                self.record(requester, "RECEIVE", false).await?;
                usage.marks().listed = turn;
            }
            if let Some(statement) = statement {
                self.record(requester, statement, false).await?;
                usage.marks().is_unanswered = true;
            }
            Ok::<_, Failure>(())
        };
        match requester.until_over(recording).await {
            Some(Ok(())) => Ok(true),
            Some(Err(failure)) if requester.account.closed().now_or_never().is_none() => Err(self.end(failure.into())),
            _ if direction == Direction::ToServer && requester.account.was_cut_short() => Err(self.end_for_cut_call()),
            _ => Ok(false),
        }
    }

    /// Nobody who cancels a call expects its statement to be sent during the next.
    pub(super) fn end_for_cut_call(self) -> io::Error {
        self.end(Refusal::new(Check::NoCall, "a call that the statement may belong to was cut short"))
    }

    fn end(self, refusal: Refusal) -> io::Error {
        io::Error::other(self.deny_connection(refusal).message)
    }
}
