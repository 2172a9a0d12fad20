//! Checking a log, line by line, with nothing but the brokers' public keys.

use serde::Deserialize;
use strongroom_protocol::checkpoint::Checkpoint;
use strongroom_protocol::owner::log::Archive;
use strongroom_protocol::{Check, Digest, Failure, PublicKey};

use super::VERSION;
use super::completeness::{Completeness, Omissions};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("the line after entry {0} is not an entry or a checkpoint as `audit export` prints them")]
    Malformed(u64),
    #[error("the line after entry {after} has version {found}, and this release reads {VERSION}; use a newer release")]
    Version { after: u64, found: u32 },
    #[error("entry {found} stands where entry {expected} belongs, so entries were removed or reordered")]
    Order { expected: u64, found: u64 },
    #[error("entry {0} does not have the digest that the next line gives it, so one of the two was edited")]
    Edited(u64),
    #[error("the checkpoint of entry {0} is not signed by your broker; after a rotation, give its earlier keys too")]
    Signature(u64),
    #[error("the log ends at entry {end}, and a checkpoint shows that it reached entry {reached}, so its tail was cut")]
    Cut { end: u64, reached: u64 },
    #[error(
        "entry {0} is not the one that the saved checkpoint signs, so the log was rewritten or is another broker's"
    )]
    Rewritten(u64),
    #[error("no checkpoint signs the log after entry {0}; export it again, to its end")]
    Unsigned(u64),
    #[error("the saved checkpoint is of entry {0}, which is archived; give the archives too, with --archives")]
    Archived(u64),
}

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Malformed(_) => Self::refused(Check::LogFormat, error),
            LogError::Version { .. } => Self::usage(Check::LogVersion, error),
            LogError::Order { .. } => Self::refused(Check::LogOrder, error),
            LogError::Edited(_) => Self::refused(Check::LogEdited, error),
            LogError::Signature(_) => Self::refused(Check::LogSignature, error),
            LogError::Cut { .. } => Self::refused(Check::LogCut, error),
            LogError::Rewritten(_) => Self::refused(Check::LogRewritten, error),
            LogError::Unsigned(_) => Self::refused(Check::LogUnsigned, error),
            LogError::Archived(_) => Self::refused(Check::Archive, error),
        }
    }
}

#[derive(Deserialize)]
struct Link {
    version: u32,
    sequence: u64,
    kind: String,
    previous: Option<Digest>,
}

/// The end of the entries that have been followed so far.
pub(crate) struct Chain {
    pub(crate) sequence: u64,
    pub(crate) digest: Digest,
    /// The entry that it started after, and that entry's digest, until an `archived` entry explains why.
    unexplained_start: Option<(u64, Digest)>,
}

impl Default for Chain {
    fn default() -> Self {
        Self { sequence: 0, digest: Digest::ZERO, unexplained_start: None }
    }
}

impl Chain {
    /// For a log whose entries up to this one are said to be archived. See [`Self::check_start`].
    pub(crate) fn after_archived(sequence: u64, digest: Digest) -> Self {
        Self { sequence, digest, unexplained_start: Some((sequence, digest)) }
    }

    /// Anyone can cut the start off a log. Only the log itself can say that those entries were archived.
    pub(crate) fn check_start(&self) -> Result<(), LogError> {
        self.unexplained_start.map_or(Ok(()), |(last, _)| Err(LogError::Order { expected: 1, found: last + 1 }))
    }

    /// Returns the entry's kind.
    pub(crate) fn follow(&mut self, line: &str) -> Result<String, LogError> {
        let link = self.parse(line)?;
        self.extend(&link, line).map(|_| link.kind)
    }

    fn parse(&self, line: &str) -> Result<Link, LogError> {
        match serde_json::from_str::<Link>(line).map_err(|_| LogError::Malformed(self.sequence))? {
            link if link.version == VERSION => Ok(link),
            link => Err(LogError::Version { after: self.sequence, found: link.version }),
        }
    }

    /// Gives the archive that the entry tells of, if it is of that kind.
    fn extend(&mut self, link: &Link, line: &str) -> Result<Option<Archive>, LogError> {
        if Some(link.sequence) != self.sequence.checked_add(1) {
            return Err(LogError::Order { expected: self.sequence.saturating_add(1), found: link.sequence });
        }
        if link.previous != Some(self.digest) {
            return Err(LogError::Edited(self.sequence));
        }
        (self.sequence, self.digest) = (link.sequence, Digest::of(line.as_bytes()));
        if link.kind != "archived" {
            return Ok(None);
        }
        let archive: Archive = serde_json::from_str(line).map_err(|_| LogError::Malformed(link.sequence - 1))?;
        self.unexplained_start.take_if(|start| *start == (archive.last, archive.last_digest));
        Ok(Some(archive))
    }
}

pub struct Verifier {
    brokers: Vec<PublicKey>,
    saved: Option<Checkpoint>,
    chain: Chain,
    newest: Option<Checkpoint>,
    completeness: Completeness,
    start: u64,
    archives: Vec<Archive>,
}

impl Verifier {
    /// The log must start at entry 1, right after `saved`, or right after an archive that it tells of.
    pub fn new(brokers: Vec<PublicKey>, saved: Option<Checkpoint>) -> Result<Self, LogError> {
        match saved {
            Some(saved) if !saved.is_from(&brokers) => Err(LogError::Signature(saved.sequence)),
            saved => {
                let (chain, completeness) = Default::default();
                Ok(Self { brokers, saved, chain, newest: None, completeness, start: 0, archives: Vec::new() })
            }
        }
    }

    /// The entries up to this one were not given.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The number and the digest of the last entry so far.
    pub fn end(&self) -> (u64, Digest) {
        (self.chain.sequence, self.chain.digest)
    }

    /// Those that the entries so far tell of.
    pub fn archives(&self) -> &[Archive] {
        &self.archives
    }

    pub fn take(&mut self, line: &str) -> Result<(), LogError> {
        let link = self.chain.parse(line)?;
        let is_checkpoint = link.kind == "checkpoint";
        if let Some(saved) = &self.saved
            && self.chain.sequence == 0
            && Some(link.sequence) == saved.sequence.checked_add((!is_checkpoint).into())
        {
            self.chain = Chain { sequence: saved.sequence, digest: saved.digest, unexplained_start: None };
            self.start = saved.sequence;
        } else if let (0, 2.., Some(previous)) = (self.chain.sequence, link.sequence, link.previous) {
            self.start = link.sequence - 1;
            self.chain = Chain::after_archived(self.start, previous);
        }
        if is_checkpoint {
            return self
                .take_checkpoint(serde_json::from_str(line).map_err(|_| LogError::Malformed(self.chain.sequence))?);
        }
        self.archives.extend(self.chain.extend(&link, line)?);
        self.completeness.take(&link.kind, line);
        match &self.saved {
            Some(saved) if saved.sequence == self.chain.sequence && saved.digest != self.chain.digest => {
                Err(LogError::Rewritten(saved.sequence))
            }
            _ => Ok(()),
        }
    }

    fn take_checkpoint(&mut self, checkpoint: Checkpoint) -> Result<(), LogError> {
        let (end, reached) = (self.chain.sequence, checkpoint.sequence);
        if !checkpoint.is_from(&self.brokers) {
            Err(LogError::Signature(reached))
        } else if reached > end {
            Err(LogError::Cut { end, reached })
        } else if reached < end {
            Err(LogError::Order { expected: reached, found: end })
        } else if checkpoint.digest != self.chain.digest {
            Err(LogError::Edited(end))
        } else {
            self.newest = Some(checkpoint);
            Ok(())
        }
    }

    /// Returns the checkpoint that signs the last entry, and what enclaves owed the log at that time.
    pub fn finish(self) -> Result<(Checkpoint, Omissions), LogError> {
        self.chain.check_start()?;
        let end = self.chain.sequence;
        let last = match (self.saved, self.newest) {
            (Some(saved), _) if saved.sequence < self.start => Err(LogError::Archived(saved.sequence)),
            (Some(saved), _) if saved.sequence > end => Err(LogError::Cut { end, reached: saved.sequence }),
            (_, Some(newest)) if newest.sequence == end => Ok(newest),
            (Some(saved), _) if saved.sequence == end => Ok(saved),
            (_, newest) => Err(LogError::Unsigned(newest.map_or(0, |newest| newest.sequence))),
        }?;
        let omissions = self.completeness.omissions(&last.time);
        Ok((last, omissions))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use strongroom_protocol::SigningKey;

    use super::*;

    /// `count` entries and their checkpoint.
    fn log(count: u64, note: &str, key: &SigningKey) -> (Vec<String>, Checkpoint) {
        let (mut lines, mut previous) = (Vec::new(), Digest::ZERO);
        for sequence in 1..=count {
            let line = format!(r#"{{"version":1,"sequence":{sequence},"previous":"{previous}","kind":"{note}"}}"#);
            previous = Digest::of(line.as_bytes());
            lines.push(line);
        }
        let checkpoint = Checkpoint::sign(count, previous, crate::clock::rfc3339(crate::clock::now_ms()), key);
        lines.push(checkpoint.to_line());
        (lines, checkpoint)
    }

    fn verify(lines: &[String], key: &SigningKey, saved: Option<&Checkpoint>) -> Result<u64, LogError> {
        let mut verifier = Verifier::new(vec![key.public()], saved.cloned())?;
        lines.iter().try_for_each(|line| verifier.take(line))?;
        verifier.finish().map(|(checkpoint, _)| checkpoint.sequence)
    }

    #[test]
    fn a_saved_checkpoint_finds_what_the_holder_of_the_key_could_hide() {
        let key = SigningKey::generate();
        let (_, saved) = log(5, "push", &key);
        assert_eq!(verify(&log(7, "push", &key).0, &key, Some(&saved)), Ok(7));
        assert_eq!(verify(&log(4, "push", &key).0, &key, None), Ok(4));
        assert_eq!(verify(&log(4, "push", &key).0, &key, Some(&saved)), Err(LogError::Cut { end: 4, reached: 5 }));
        assert_eq!(verify(&log(7, "other", &key).0, &key, Some(&saved)), Err(LogError::Rewritten(5)));
    }

    #[test]
    fn a_log_may_start_only_after_a_saved_checkpoint() {
        let key = SigningKey::generate();
        let ((_, saved), (lines, _)) = (log(5, "push", &key), log(7, "push", &key));
        assert_eq!(verify(&lines[5..], &key, Some(&saved)), Ok(7));
        assert_eq!(verify(&lines[5..], &key, None), Err(LogError::Order { expected: 1, found: 6 }));
        assert_eq!(verify(&lines[6..], &key, Some(&saved)), Err(LogError::Order { expected: 1, found: 7 }));
    }

    #[test]
    fn a_log_needs_its_own_brokers_signature_on_its_end() {
        let key = SigningKey::generate();
        let (lines, _) = log(3, "push", &key);
        assert_eq!(verify(&lines, &SigningKey::generate(), None), Err(LogError::Signature(3)));
        assert_eq!(verify(&lines[..3], &key, None), Err(LogError::Unsigned(0)));
        assert_eq!(verify(&[], &key, None), Err(LogError::Unsigned(0)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_changed_byte_of_an_entry_is_found(entry in 0..4usize, place: prop::sample::Index, byte in 0x20..0x7fu8) {
            let key = SigningKey::generate();
            let (mut lines, _) = log(4, "push", &key);
            let mut bytes = lines[entry].clone().into_bytes();
            prop_assume!(std::mem::replace(place.get_mut(&mut bytes), byte) != byte);
            lines[entry] = String::from_utf8(bytes).unwrap();
            prop_assert!(verify(&lines, &key, None).is_err());
        }
    }
}
