//! An enclave or a workload, which remembers what it was given.

use std::collections::{BTreeMap, BTreeSet};

use strongroom_protocol::FailureKind;
use strongroom_protocol::admission::{FromBroker, FromEnclave, Lease, Subject};

use super::rules::{Gets, Image};
use crate::guest::{Enclave, Guest};
use crate::rig::Rig;

pub(super) struct Holder {
    pub(super) image: Image,
    pub(super) is_debugged: bool,
    pub(super) is_cut_off: bool,
    /// The revocations that came before its latest verdict.
    pub(super) told: BTreeSet<Subject>,
    /// Its latest verdict ends any lease that it has.
    pub(super) was_refused: bool,
    link: Option<Enclave>,
    /// Set while there is no link.
    guest: Option<Guest>,
    /// Every value that something may still be running with.
    given: BTreeMap<String, BTreeSet<u8>>,
    marks: BTreeMap<String, u64>,
    /// The secrets of which a value in `given` has been revoked.
    must_end: BTreeSet<String>,
    /// Whether anything has happened since its last lease that may change a mark.
    marks_may_change: bool,
}

impl Holder {
    pub(super) fn new(image: Image, is_debugged: bool, guest: Guest) -> Self {
        Self {
            image,
            is_debugged,
            is_cut_off: false,
            told: BTreeSet::new(),
            was_refused: false,
            link: None,
            guest: Some(guest),
            given: BTreeMap::new(),
            marks: BTreeMap::new(),
            must_end: BTreeSet::new(),
            marks_may_change: true,
        }
    }

    pub(super) fn hang_up(&mut self) {
        if let Some(enclave) = self.link.take() {
            self.guest = Some(enclave.guest);
        }
    }

    pub(super) fn note_revoked(&mut self, values: &BTreeSet<u8>) {
        let hit = self.given.iter().filter(|(_, given)| !given.is_disjoint(values));
        self.must_end.extend(hit.map(|(name, _)| name.clone()));
        self.marks_may_change = true;
    }

    /// The owner who resumes a restored store answers for what it has lost.
    pub(super) fn note_restored(&mut self) {
        self.hang_up();
        (self.given, self.must_end, self.marks_may_change) = (BTreeMap::new(), BTreeSet::new(), true);
    }

    /// Also says how many of its secrets only a mark told it to give up.
    pub(super) async fn attest(&mut self, rig: &Rig) -> Option<(Gets, usize)> {
        let Some(lease) = self.verdict(rig).await else {
            self.hang_up();
            return None;
        };
        let number = |value: &[u8]| str::from_utf8(value).unwrap().trim().parse::<u8>().unwrap();
        let values =
            BTreeMap::from_iter(lease.secrets.iter().map(|(name, value)| (name.clone(), number(value.expose()))));
        let is_marked = |name: &String| lease.revocation_marks.get(name) != self.marks.get(name);
        let by_mark = Vec::from_iter(self.must_end.iter().filter(|name| values.contains_key(*name)));
        assert!(by_mark.iter().all(|name| is_marked(name)), "{:?} goes on with a revoked value", self.image);
        assert!(self.marks_may_change || lease.revocation_marks == self.marks, "a mark changed for no reason");
        let ended_by_mark = by_mark.len();

        self.given.retain(|name, _| values.contains_key(name) && !is_marked(name));
        for (name, value) in &values {
            self.given.entry(name.clone()).or_default().insert(*value);
        }
        (self.marks, self.must_end, self.marks_may_change) = (lease.revocation_marks, BTreeSet::new(), false);
        Some((Gets { values, revoked: lease.revoked }, ended_by_mark))
    }

    async fn verdict(&mut self, rig: &Rig) -> Option<Lease> {
        match self.guest.take() {
            Some(guest) => self.link = Some(rig.connect(guest).await),
            None => self.link.as_mut().unwrap().send(FromEnclave::Renew).await,
        }
        let enclave = self.link.as_mut().unwrap();
        (self.told, self.was_refused) = (BTreeSet::new(), false);
        loop {
            match enclave.next().await {
                FromBroker::Challenge { nonce } => {
                    let attestation = enclave.guest.attestation(nonce, enclave.channel.exporter);
                    enclave.send(FromEnclave::Attest(attestation.into())).await;
                }
                FromBroker::Lease(lease) => {
                    enclave.send(FromEnclave::Applied).await;
                    return Some(*lease);
                }
                FromBroker::Refused { kind, .. } => {
                    self.was_refused = kind == FailureKind::Refused;
                    return None;
                }
                FromBroker::Revoked(subject) => _ = self.told.insert(subject),
                _ => {}
            }
        }
    }
}
