//! The wait of a restored deployment for its owner. Nothing is released meanwhile, and trust can still be taken away.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strongroom_protocol::admission::Subject;

use super::{Entitlement, Grants};

/// What the owner has done since the wait began.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Review {
    pub(super) has_begun: bool,
    /// By name, as an enclave may hold a value that the store has lost, and no lease brings it a mark.
    revoked_secrets: BTreeSet<String>,
}

impl Grants {
    pub(crate) fn resume(&mut self) {
        (self.restored, self.review) = (false, Review::default());
    }

    /// Whether evidence that matches nothing may be of a push that the store has lost, and so keeps its lease.
    ///
    /// The owner's first push or revocation ends that doubt: nobody can say what it takes from an unknown build.
    pub(crate) fn withholds_verdicts(&self) -> bool {
        self.restored && !self.review.has_begun
    }

    /// Returns whether that is news. It can be even if the store had the revocation, which may have been lifted since.
    pub(super) fn note_for_review(&mut self, subject: &Subject, is_new: bool) -> bool {
        if !self.restored {
            return false;
        }
        let mut is_news = !std::mem::replace(&mut self.review.has_begun, true);
        if let Subject::Secret(name) = subject {
            is_news |= self.review.revoked_secrets.insert(name.clone());
            self.review.revoked_secrets.extend(self.values.last_marked().filter(|_| is_new).cloned());
        }
        is_news
    }

    /// What the holder of an earlier lease must give up during the wait.
    pub(crate) fn denied_during_review(&self, entitlement: &Entitlement) -> BTreeSet<Subject> {
        let secrets = entitlement.values.keys().filter(|name| self.review.revoked_secrets.contains(*name));
        secrets.cloned().map(Subject::Secret).chain(self.denied_to(entitlement)).collect()
    }
}
