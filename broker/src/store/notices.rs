//! Which webhook has been told of which waiting request.
//!
//! There is no queue: what is still to be sent follows from the requests that wait. So a restart loses nothing, and a
//! request that is settled leaves nothing to send. A row says when a notice may next be tried.

use strongroom_protocol::owner::Approval;

use super::{StoreError, Transaction};

/// In place of a request's id, for the row that says when a webhook may next be sent anything.
const PACE: &str = "";
const NEVER: u64 = i64::MAX as u64;
/// For a request whose enclave has lost its lease, and may get another.
const LOOK_AGAIN_MS: u64 = 10_000;
/// A request may be large, so the count of a deployment checks only so many against their enclaves.
const CHECKED_IN_COUNT: usize = 4;

/// A notice that this broker alone is to send.
pub(crate) struct Claimed {
    pub(crate) approval: Approval,
    /// With this one.
    pub(crate) tries: u64,
}

impl Transaction<'_> {
    /// The deployments of which `webhook` may be sent a notice now.
    pub(crate) fn deployments_with_notices(&mut self, webhook: &str) -> Result<Vec<String>, StoreError> {
        if self.is_pausing(webhook)? {
            return Ok(Vec::new());
        }
        let statement = "SELECT DISTINCT deployment FROM approvals \
                         LEFT JOIN notices ON notices.approval = approvals.id AND notices.webhook = $1 \
                         WHERE waiting = 1 AND deadline > $2 AND COALESCE(due, 0) <= $2";
        let rows = self.database.run(statement, &[webhook.into(), self.now_ms.into()])?;
        rows.into_iter().map(|mut row| row.text()).collect()
    }

    /// Takes a deployment's next notice for `claim_ms`. No broker sends the webhook another for `pause_ms`.
    pub(crate) fn claim_notice(
        &mut self,
        webhook: &str,
        deployment: &str,
        claim_ms: u64,
        pause_ms: u64,
    ) -> Result<Option<Claimed>, StoreError> {
        if self.is_pausing(webhook)? {
            return Ok(None);
        }
        self.forget_notices()?;
        // A notice that keeps failing goes behind those that have not been tried.
        let statement = "SELECT id, COALESCE(tries, 0) FROM approvals \
                         LEFT JOIN notices ON notices.approval = approvals.id AND notices.webhook = $1 \
                         WHERE waiting = 1 AND deadline > $2 AND COALESCE(due, 0) <= $2 AND deployment = $3 \
                         ORDER BY COALESCE(tries, 0), deadline LIMIT 16";
        for mut row in self.database.run(statement, &[webhook.into(), self.now_ms.into(), deployment.into()])? {
            let (id, tries) = (row.text()?, row.integer()?);
            match self.approval(&id)? {
                Some(approval) if approval.settlement.is_none() && approval.deadline_ms > self.now_ms => {
                    self.put_notice(webhook, &id, tries + 1, self.now_ms + claim_ms)?;
                    self.pause_webhook(webhook, pause_ms)?;
                    return Ok(Some(Claimed { approval, tries: tries + 1 }));
                }
                _ => self.put_notice(webhook, &id, tries, self.now_ms + LOOK_AGAIN_MS)?,
            }
        }
        Ok(None)
    }

    /// Without `again_in_ms`, the notice has arrived, and no later failure of another broker's try undoes that.
    pub(crate) fn end_try(&mut self, webhook: &str, id: &str, again_in_ms: Option<u64>) -> Result<(), StoreError> {
        let due = again_in_ms.map_or(NEVER, |wait_ms| self.now_ms + wait_ms);
        let statement = "UPDATE notices SET due = $3 WHERE webhook = $1 AND approval = $2 AND due < $4";
        self.database.run(statement, &[webhook.into(), id.into(), due.into(), NEVER.into()]).map(drop)
    }

    pub(crate) fn pause_webhook(&mut self, webhook: &str, pause_ms: u64) -> Result<(), StoreError> {
        self.put_notice(webhook, PACE, 0, self.now_ms + pause_ms)
    }

    /// Of all deployments.
    pub(crate) fn count_waiting_approvals(&mut self) -> Result<usize, StoreError> {
        let statement = "SELECT DISTINCT deployment FROM approvals WHERE waiting = 1 AND deadline > $1";
        let rows = self.database.run(statement, &[self.now_ms.into()])?;
        rows.into_iter().map(|mut row| Ok(self.waiting_approvals(&row.text()?, CHECKED_IN_COUNT)?.1)).sum()
    }

    fn is_pausing(&mut self, webhook: &str) -> Result<bool, StoreError> {
        let statement = "SELECT due FROM notices WHERE webhook = $1 AND approval = $2 AND due > $3";
        Ok(!self.database.run(statement, &[webhook.into(), PACE.into(), self.now_ms.into()])?.is_empty())
    }

    fn put_notice(&mut self, webhook: &str, id: &str, tries: u64, due_ms: u64) -> Result<(), StoreError> {
        let statement = "INSERT INTO notices (webhook, approval, tries, due) VALUES ($1, $2, $3, $4) \
                         ON CONFLICT (webhook, approval) DO UPDATE SET tries = $3, due = $4";
        self.database.run(statement, &[webhook.into(), id.into(), tries.into(), due_ms.into()]).map(drop)
    }

    fn forget_notices(&mut self) -> Result<(), StoreError> {
        let statement = "DELETE FROM notices WHERE (approval <> $1 OR due <= $2) \
                         AND approval NOT IN (SELECT id FROM approvals WHERE waiting = 1)";
        self.database.run(statement, &[PACE.into(), self.now_ms.into()]).map(drop)
    }
}
