//! Where the archives end and the log goes on. An export from before the archiving repeats some of their entries.

use serde::Deserialize;
use strongroom_broker::audit::Verifier;
use strongroom_protocol::{Check, Digest, Failure};

use super::files::does_not_continue;

const AFTER_RESTORE: &str = "if the store was restored from an older backup, the archives hold entries that it lost";

#[derive(Deserialize)]
struct Heading {
    sequence: u64,
    kind: String,
}

pub(super) struct Joint {
    /// The archives' last entry, until the log has gone past it.
    end: Option<(u64, Digest)>,
    /// Follows the entries that the log repeats. If they lead to the same last one, they are the same.
    repeated: Verifier,
    reached: u64,
}

impl Joint {
    /// `archives` has taken them all, if there are any.
    pub(super) fn after(archives: &Verifier) -> Result<Self, Failure> {
        let end = Some(archives.end()).filter(|(sequence, _)| *sequence > 0);
        Ok(Self { end, repeated: Verifier::new(Vec::new(), None)?, reached: 0 })
    }

    /// Gives a line of the log to `verifier`, unless the archives have it. Says whether it did.
    pub(super) fn take(&mut self, verifier: &mut Verifier, line: &str) -> Result<bool, Failure> {
        let heading = self.end.and_then(|end| Some((end, serde_json::from_str::<Heading>(line).ok()?)));
        let Some((end @ (last, _), Heading { sequence, kind })) = heading else {
            return Ok(verifier.take(line).map(|()| true)?);
        };
        self.reached = sequence;
        let is_entry = kind != "checkpoint";
        if sequence < last && !is_entry {
            return Ok(false);
        }
        let is_repeating = (1..last).contains(&self.repeated.end().0);
        if is_entry && (sequence <= last || is_repeating) {
            self.repeated.take(line)?;
            if sequence == last && self.repeated.end() != end {
                let message = format!("the log and the archives differ at or before entry {last}; {AFTER_RESTORE}");
                return Err(Failure::refused(Check::Archive, message));
            }
            return Ok(false);
        }
        self.end = None;
        verifier.take(line).map(|()| true).map_err(|error| does_not_continue("the log", error))
    }

    pub(super) fn finish(self) -> Result<(), Failure> {
        let Some((last, _)) = self.end.filter(|(last, _)| self.reached < *last) else { return Ok(()) };
        let ends = format!("the log ends at entry {}, and the archives at entry {last}", self.reached);
        Err(Failure::refused(Check::Archive, format!("{ends}; give a newer export, or {AFTER_RESTORE}")))
    }
}
