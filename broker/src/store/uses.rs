//! When each secret was last used. It has a table of its own, so that it outlasts the entries that show it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::index::BLOCK;
use super::{StoreError, Transaction};
use crate::audit::Summary;

/// The table is as new as the index, and this many entries past that are read as well.
const MAX_UNINDEXED: u64 = 8 * BLOCK;
const MAX_NAME_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub(super) struct Use {
    pub(super) deployment: String,
    pub(super) secret: String,
    pub(super) time_ms: u64,
}

/// The latest time, by deployment and secret.
#[derive(Default)]
pub(super) struct Uses(BTreeMap<(String, String), u64>);

impl Uses {
    pub(super) fn take(&mut self, entry: &Summary) {
        for (deployment, secret) in entry.uses() {
            let latest = self.0.entry((deployment.into(), secret.into())).or_default();
            *latest = entry.time_ms().max(*latest);
        }
    }
}

impl Transaction<'_> {
    /// When a call last used each of a deployment's secrets, or a workload last had its lease on it renewed.
    pub(crate) fn last_uses(&mut self, deployment: &str) -> Result<BTreeMap<String, u64>, StoreError> {
        let mut uses = Uses::default();
        let statement = "SELECT secret, used FROM secret_uses WHERE deployment = $1";
        for mut row in self.database.run(statement, &[deployment.into()])? {
            uses.0.insert((deployment.into(), row.text()?), row.integer()?);
        }
        let newest = self.view.head.sequence;
        let first = (self.first_unindexed_block()? * BLOCK).max(newest.saturating_sub(MAX_UNINDEXED));
        self.each_row(first..=newest, |_, line| uses.take(&Summary::of(line)))?;
        let own = uses.0.into_iter().filter(|((owner, _), _)| owner == deployment);
        Ok(own.map(|((_, secret), time)| (secret, time)).collect())
    }

    pub(super) fn stored_uses(&mut self) -> Result<Vec<Use>, StoreError> {
        let rows = self.database.run("SELECT deployment, secret, used FROM secret_uses", &[])?.into_iter();
        rows.map(|mut row| Ok(Use { deployment: row.text()?, secret: row.text()?, time_ms: row.integer()? })).collect()
    }

    pub(super) fn put_uses(&mut self, uses: Uses) -> Result<(), StoreError> {
        let mut all = uses.0.into_iter().map(|((deployment, secret), time_ms)| Use { deployment, secret, time_ms });
        all.try_for_each(|used| self.put_use(used))
    }

    pub(super) fn put_use(&mut self, Use { deployment, secret, time_ms }: Use) -> Result<(), StoreError> {
        // No push has such a name, and PostgreSQL would refuse it, which would stop the index for good.
        if [&deployment, &secret].iter().any(|name| name.len() > MAX_NAME_BYTES || name.contains('\0')) {
            return Ok(());
        }
        let statement = "INSERT INTO secret_uses (deployment, secret, used) VALUES ($1, $2, $3) \
                         ON CONFLICT (deployment, secret) DO UPDATE SET used = $3 WHERE secret_uses.used < $3";
        self.database.run(statement, &[deployment.into(), secret.into(), time_ms.into()]).map(drop)
    }
}
