//! Requests that wait for the owner. They are sealed: a body may be private, and a verdict must not be forged.

use strongroom_protocol::owner::{Approval, Settlement};

use super::sql::Row;
use super::{StoreError, Transaction};
use crate::audit::Event;

fn place(id: &str) -> String {
    format!("approval {id}")
}

impl Transaction<'_> {
    fn open_approvals(&self, rows: Vec<Row>) -> Result<Vec<Approval>, StoreError> {
        rows.into_iter().map(|mut row| self.keys.open(&place(&row.text()?), &row.bytes()?)).collect()
    }

    pub(crate) fn approval(&mut self, id: &str) -> Result<Option<Approval>, StoreError> {
        let rows = self.database.run("SELECT id, sealed FROM approvals WHERE id = $1", &[id.into()])?;
        let Some(mut approval) = self.open_approvals(rows)?.pop() else { return Ok(None) };
        approval.deadline_ms = approval.deadline_ms.min(self.end_of_enclave(&approval)?.unwrap_or(u64::MAX));
        Ok(Some(approval))
    }

    /// When the enclave that asked will stop, if that is known: its lease is not being renewed, or its build retires.
    fn end_of_enclave(&mut self, approval: &Approval) -> Result<Option<u64>, StoreError> {
        let Some(enclave) = self.enclave(approval.enclave)? else { return Ok(None) };
        if enclave.session.is_none() || enclave.lease_end_ms <= self.now_ms {
            return Ok(Some(enclave.lease_end_ms));
        }
        let catalog = self.catalog();
        let releases = catalog.get(&approval.deployment).into_iter().flat_map(|grants| &grants.releases);
        let admitting = releases.filter(|release| {
            release.build.as_ref().is_some_and(|build| build.reference.deployment_digest == enclave.digest)
        });
        Ok(admitting.map(|release| release.retires_ms.unwrap_or(u64::MAX)).max())
    }

    pub(crate) fn put_approval(&mut self, approval: &Approval) -> Result<(), StoreError> {
        let statement = "INSERT INTO approvals (id, deployment, waiting, deadline, sealed) VALUES ($1, $2, $3, $4, $5) \
                         ON CONFLICT (id) DO UPDATE SET waiting = $3, sealed = $5";
        let id = approval.id();
        let sealed = self.keys.seal(&place(&id), approval);
        let waiting = u64::from(approval.settlement.is_none());
        let deployment = approval.deployment.as_str();
        let values = [id.into(), deployment.into(), waiting.into(), approval.deadline_ms.into(), sealed.into()];
        self.database.run(statement, &values).map(drop)
    }

    pub(crate) fn settle(
        &mut self,
        approval: &mut Approval,
        settlement: Settlement,
        owner: Option<&str>,
    ) -> Result<(), StoreError> {
        approval.settlement = Some(settlement);
        self.put_approval(approval)?;
        self.view.head.settled += 1;
        let (id, enclave, owner) = (approval.id(), approval.enclave.id(), owner.map(Into::into));
        self.record(Some(&approval.deployment), Event::ApprovalSettled { id, enclave, settlement, owner })
    }

    /// The `limit` requests of a deployment that will time out first, and how many wait in all.
    pub(crate) fn waiting_approvals(
        &mut self,
        deployment: &str,
        limit: usize,
    ) -> Result<(Vec<Approval>, usize), StoreError> {
        let statement =
            "SELECT id FROM approvals WHERE deployment = $1 AND waiting = 1 AND deadline > $2 ORDER BY deadline";
        let rows = self.database.run(statement, &[deployment.into(), self.now_ms.into()])?;
        let (mut count, mut first) = (rows.len(), Vec::new());
        for mut row in rows {
            if first.len() == limit {
                break;
            }
            match self.approval(&row.text()?)? {
                Some(approval) if approval.deadline_ms > self.now_ms => first.push(approval),
                _ => count -= 1,
            }
        }
        Ok((first, count))
    }

    /// Removes requests whose deadline was before `before_ms`, and records the end of those that no broker saw out.
    pub(crate) fn forget_approvals(&mut self, before_ms: u64) -> Result<(), StoreError> {
        let statement = "SELECT id, sealed FROM approvals WHERE waiting = 1 AND deadline < $1";
        let rows = self.database.run(statement, &[before_ms.into()])?;
        for mut approval in self.open_approvals(rows)? {
            self.settle(&mut approval, Settlement::TimedOut, None)?;
        }
        self.database.run("DELETE FROM approvals WHERE deadline < $1", &[before_ms.into()]).map(drop)
    }

    pub(super) fn reseal_approvals(&mut self) -> Result<(), StoreError> {
        for mut row in self.database.run("SELECT id, sealed FROM approvals", &[])? {
            let (place, sealed) = (place(&row.text()?), row.bytes()?);
            if !self.keys.is_current(&place, &sealed) {
                self.put_approval(&self.keys.open(&place, &sealed)?)?;
            }
        }
        Ok(())
    }
}
