//! Callers' own secrets. The head vouches for every row, so the database cannot bring back one that was deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use strongroom_protocol::Digest;

use super::own::HOLDER_BYTES;
use super::{Content, Own, StoreError, Transaction};
use crate::grants::Identity;

/// The table, which every broker also keeps in memory.
#[derive(Clone, Default)]
pub(crate) struct Personal {
    /// By the first byte of the key, so that a change copies and hashes only a few of the rows.
    drawers: BTreeMap<u8, Arc<Drawer>>,
    /// By deployment.
    usage: BTreeMap<String, Usage>,
    /// The newest of its rows' marks.
    pub(crate) mark: u64,
}

#[derive(Clone, Default)]
struct Drawer {
    rows: BTreeMap<Digest, Row>,
    digest: Option<Digest>,
    mark: u64,
}

#[derive(Clone)]
struct Row {
    own: Arc<Own>,
    /// Of the sealed row, as is the size.
    digest: Digest,
    size: usize,
}

/// Of the rows that hold something.
#[derive(Clone, Default)]
pub(crate) struct Usage {
    pub(crate) bytes: usize,
    /// By secret, and for a login by the table that it was made for.
    pub(crate) callers: BTreeMap<(String, Option<Digest>), usize>,
}

impl Personal {
    pub(crate) fn get(&self, key: &Digest) -> Option<&Own> {
        self.drawers.get(&key.0[0])?.rows.get(key).map(|row| &*row.own)
    }

    pub(crate) fn of(&self, deployment: &str, holder: &Identity) -> impl Iterator<Item = &Own> + use<'_> {
        let [first, last] = [0, u8::MAX].map(|rest| {
            let mut key = Own::key_of(deployment, holder, None);
            key.0[HOLDER_BYTES..].fill(rest);
            key
        });
        self.drawers.get(&first.0[0]).into_iter().flat_map(move |it| it.rows.range(first..=last)).map(|row| &*row.1.own)
    }

    pub(crate) fn changed_after(&self, mark: u64) -> impl Iterator<Item = &Own> {
        let drawers = self.drawers.values().filter(move |drawer| drawer.mark > mark);
        drawers.flat_map(|drawer| drawer.rows.values()).map(|row| &*row.own).filter(move |own| own.mark > mark)
    }

    pub(crate) fn usage(&self, deployment: &str) -> Usage {
        self.usage.get(deployment).cloned().unwrap_or_default()
    }

    fn drawer(&mut self, key: &Digest) -> &mut Drawer {
        let drawer = Arc::make_mut(self.drawers.entry(key.0[0]).or_default());
        drawer.digest = None;
        drawer
    }

    fn insert(&mut self, own: Own, sealed: &[u8]) {
        let (key, row) = (own.key(), Row { own: own.into(), digest: Digest::of(sealed), size: sealed.len() });
        self.mark = self.mark.max(row.own.mark);
        self.count(&row, 1);
        let drawer = self.drawer(&key);
        drawer.mark = drawer.mark.max(row.own.mark);
        if let Some(earlier) = drawer.rows.insert(key, row) {
            self.count(&earlier, -1);
        }
    }

    fn count(&mut self, Row { own, size, .. }: &Row, sign: isize) {
        let Own { deployment, secret: Some(secret), content: Some(content), .. } = &**own else { return };
        let usage = self.usage.entry(deployment.clone()).or_default();
        usage.bytes = usage.bytes.saturating_add_signed(sign * size.cast_signed());
        let table = if let Content::Login(table, _) = content { Some(*table) } else { None };
        let callers = usage.callers.entry((secret.clone(), table)).or_default();
        *callers = callers.saturating_add_signed(sign);
    }

    fn digest(&mut self) -> Option<Digest> {
        self.drawers.retain(|_, drawer| !drawer.rows.is_empty());
        for drawer in self.drawers.values_mut().filter(|drawer| drawer.digest.is_none()) {
            let digest = Digest::of_parts(drawer.rows.values().map(|row| &row.digest.0[..]));
            Arc::make_mut(drawer).digest = Some(digest);
        }
        let drawers = self.drawers.values().filter_map(|drawer| Some(&drawer.digest.as_ref()?.0[..]));
        (!self.drawers.is_empty()).then(|| Digest::of_parts(drawers))
    }
}

fn place(row: &str) -> String {
    format!("caller's secret {row}")
}

impl Transaction<'_> {
    pub(crate) fn personal(&self) -> Arc<Personal> {
        self.view.personal.clone()
    }

    /// A time, so that a restored store does not give out a mark that an enclave has seen.
    fn next_edition(&self) -> u64 {
        self.now_ms.max(self.view.head.personal_edition + 1)
    }

    /// Gives it a new mark, so that enclaves are told.
    pub(crate) fn change_own(&mut self, own: Own) -> Result<(), StoreError> {
        self.put_own(Own { mark: self.next_edition(), ..own })
    }

    pub(super) fn put_own(&mut self, own: Own) -> Result<(), StoreError> {
        let row = own.key().to_string();
        let sealed = self.keys.seal(&place(&row), &own);
        self.view.head.personal_edition = self.next_edition();
        let personal = Arc::make_mut(&mut self.view.personal);
        personal.insert(own, &sealed);
        self.view.head.personal = personal.digest();
        self.put_sealed_own(&row, sealed)
    }

    /// Removes the rows that were emptied before then.
    pub(crate) fn forget_emptied(&mut self, before_ms: u64) -> Result<(), StoreError> {
        let all = self.personal();
        for key in all.changed_after(0).filter(|own| own.content.is_none() && own.mark < before_ms).map(Own::key) {
            let personal = Arc::make_mut(&mut self.view.personal);
            personal.drawer(&key).rows.remove(&key);
            self.view.head.personal = personal.digest();
            self.database.run("DELETE FROM personal WHERE id = $1", &[key.to_string().into()])?;
        }
        Ok(())
    }

    pub(super) fn put_sealed_own(&mut self, row: &str, sealed: Vec<u8>) -> Result<(), StoreError> {
        let statement = "INSERT INTO personal (id, edition, sealed) VALUES ($1, $2, $3) \
                         ON CONFLICT (id) DO UPDATE SET edition = $2, sealed = $3";
        self.database.run(statement, &[row.into(), self.view.head.personal_edition.into(), sealed.into()]).map(drop)
    }

    /// Those that were written at this edition or later.
    pub(super) fn sealed_personal(&mut self, since: u64) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let rows = self.database.run("SELECT id, sealed FROM personal WHERE edition >= $1", &[since.into()])?;
        rows.into_iter().map(|mut row| Ok((row.text()?, row.bytes()?))).collect()
    }

    /// Reads only what another broker has written since the `known` edition, unless it has removed a row too.
    pub(super) fn load_personal(&mut self, known: u64) -> Result<(), StoreError> {
        for (mut personal, since) in [(Personal::clone(&self.view.personal), known + 1), (Personal::default(), 0)] {
            for (row, sealed) in self.sealed_personal(since)? {
                personal.insert(self.keys.open(&place(&row), &sealed)?, &sealed);
            }
            if personal.digest() == self.view.head.personal {
                self.view.personal = Arc::new(personal);
                return Ok(());
            }
        }
        Err(StoreError::Altered("its callers' secrets are not those that a broker last wrote".into()))
    }

    pub(super) fn reseal_personal(&mut self) -> Result<(), StoreError> {
        for (row, sealed) in self.sealed_personal(0)? {
            if !self.keys.is_current(&place(&row), &sealed) {
                self.put_own(self.keys.open(&place(&row), &sealed)?)?;
            }
        }
        Ok(())
    }
}
