use std::collections::BTreeMap;

use strongroom_protocol::admission::Lease;

/// The [`Lease::revocation_marks`] of every secret that has been leased so far.
#[derive(Default)]
pub(super) struct Marks(BTreeMap<String, Option<u64>>);

impl Marks {
    /// Returns the secrets whose mark has changed. A revocation that came and went unheard leaves nothing else.
    pub(super) fn update(&mut self, lease: &Lease) -> Vec<String> {
        let mut changed = Vec::new();
        for name in lease.secret_names() {
            let mark = lease.revocation_marks.get(name).copied();
            let known = self.0.insert(name.clone(), mark);
            if known.is_some_and(|known| known != mark) {
                changed.push(name.clone());
            }
        }
        changed
    }
}
