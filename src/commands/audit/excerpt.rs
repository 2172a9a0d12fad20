//! Checking what `audit export` prints for a question.

use std::path::Path;

use strongroom_broker::audit::{Matcher, Verifier, time_ms};
use strongroom_broker::rfc3339;
use strongroom_client::owner::log::{Answer, Archive, Excerpt, Filter};
use strongroom_protocol::{Check, Digest, Failure, PublicKey, from_versioned_json};

use super::files::each_line;

/// An entry starts with its version.
const SIGNATURE_START: &str = r#"{"kind":"excerpt","#;

pub(super) fn is_one(path: &Path) -> bool {
    let mut is_excerpt = false;
    let look = |line: &str| {
        is_excerpt = line.starts_with(SIGNATURE_START);
        Ok::<_, Failure>(())
    };
    // A pipe cannot be read twice.
    path.is_file() && each_line(path, look).is_ok() && is_excerpt
}

/// Gives the broker's signature on all of the file's entries.
pub(super) fn check(path: &Path, brokers: &[PublicKey]) -> Result<Excerpt, Failure> {
    let (mut found, mut newest) = (Answer::empty(Filter::default(), 0), None);
    each_line(path, |line| {
        newest = None;
        if !line.starts_with(SIGNATURE_START) {
            found.add(line);
            return Ok(());
        }
        let malformed =
            |error| Failure::refused(Check::LogFormat, format!("the excerpt's signature is unreadable: {error}"));
        let excerpt: Excerpt = from_versioned_json(line.as_bytes(), Excerpt::VERSION).map_err(malformed)?;
        if !excerpt.is_from(brokers) {
            let message = "the excerpt is not signed by your broker; after a rotation, give its earlier keys too";
            return Err(Failure::refused(Check::LogSignature, message));
        }
        if (excerpt.answer.entries, excerpt.answer.digest) != (found.entries, found.digest) {
            let (signed, given) = (excerpt.answer.entries, found.entries);
            let message = format!("the excerpt's {given} entries are not the {signed} that the broker signed");
            return Err(Failure::refused(Check::LogEdited, message));
        }
        newest = Some(excerpt);
        Ok(())
    })?;
    newest.ok_or_else(|| {
        Failure::refused(
            Check::LogUnsigned,
            "the file does not end with an excerpt's signature; export it again, to its end",
        )
    })
}

/// Puts an excerpt's question to a whole log.
pub(super) struct Comparison<'a> {
    signed: &'a Answer,
    matcher: Matcher<'a>,
    found: Answer,
    /// The log has another entry where the excerpt ends.
    is_other_history: bool,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(signed: &'a Answer) -> Self {
        Self {
            signed,
            matcher: Matcher::new(&signed.filter),
            found: Answer::empty(Filter::default(), searched_after(signed)),
            is_other_history: false,
        }
    }

    pub(super) fn take(&mut self, sequence: u64, line: &str) {
        // A checkpoint has the number of the entry before it.
        let is_entry = sequence > self.found.through;
        self.found.through = sequence.max(self.found.through);
        if is_entry && sequence == self.signed.through {
            self.is_other_history = self.signed.through_digest != Some(Digest::of(line.as_bytes()));
        }
        if is_entry && sequence <= self.signed.through && self.matcher.matches(line) {
            self.found.add(line);
        }
    }

    /// `log` has taken the same lines.
    pub(super) fn finish(self, log: &Verifier) -> Result<(), Failure> {
        let (Self { signed, found, is_other_history, .. }, (end, _)) = (self, log.end());
        let is_before = |archive: &&Archive| time_ms(&archive.latest) < signed.filter.since_ms;
        let irrelevant = log.archives().iter().filter(is_before).map(|archive| archive.last).max().unwrap_or(0);
        let message = if log.start() > found.after.max(irrelevant) || end < signed.through {
            let (first, last, remedy) = (found.after + 1, signed.through, "give a newer export and its archives");
            format!("the excerpt covers entries {first} to {last}, and the log lacks some; {remedy}")
        } else if is_other_history {
            format!("the excerpt is of a log with another entry {}; the store was altered or restored", signed.through)
        } else if (found.entries, found.digest) != (signed.entries, signed.digest) {
            let (given, held) = (signed.entries, found.entries);
            let cause = "the store was altered or restored";
            format!("the excerpt's {given} entries are not the {held} that answer its question in the log; {cause}")
        } else {
            return Ok(());
        };
        Err(Failure::refused(Check::LogExcerpt, message))
    }
}

fn searched_after(answer: &Answer) -> u64 {
    answer.archived.as_ref().map_or(0, |archived| archived.last).max(answer.after)
}

pub(super) fn describe(Excerpt { answer, time, .. }: &Excerpt) -> String {
    let Filter {
        since_ms,
        until_ms,
        deployments,
        callers,
        tools,
        secrets,
        enclaves,
        kinds,
        except_kinds,
        outcome,
        text,
    } = &answer.filter;
    let lists = [
        ("deployment", deployments),
        ("caller", callers),
        ("tool", tools),
        ("secret", secrets),
        ("enclave", enclaves),
        ("kind", kinds),
        ("not kind", except_kinds),
    ];
    let mut question = Vec::new();
    question.extend(since_ms.map(|since| format!("since {}", rfc3339(since))));
    question.extend(until_ms.map(|until| format!("until {}", rfc3339(until))));
    for (label, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
        question.push(format!("{label} {}", Vec::from_iter(names.iter().map(|name| format!("{name:?}"))).join(" or ")));
    }
    question.extend(outcome.map(|outcome| format!("outcome {outcome:?}").to_lowercase()));
    question.extend(text.as_ref().map(|text| format!("text {text:?}")));
    let (question, first, last) = (question.join(", "), searched_after(answer).saturating_add(1), answer.through);
    let mut described = format!(
        "This is an excerpt, and not a whole log. Its {} entries are unchanged since the broker signed them at {time}.\n\
         They are its store's answer, among entries {first} to {last}, to: {question}.\n",
        answer.entries
    );
    if let Some(archived) = &answer.archived {
        described += &format!("Entries up to {} were archived, and were NOT searched.\n", archived.last);
    }
    described
}
