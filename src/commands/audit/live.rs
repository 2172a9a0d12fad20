//! Reading the whole log from a broker.

use serde::Deserialize;
use strongroom_client::owner::{Client, Page};
use strongroom_protocol::{Check, Digest, Failure};

#[derive(Deserialize)]
struct Link {
    previous: Digest,
}

/// A place in the log. After entry 0 come the entries that the broker still has. After any other, it is an error if
/// the next one is archived.
pub(super) struct Cursor {
    pub(super) after: u64,
    /// Of entry `after`, once that has been read.
    digest: Option<Digest>,
    /// The entry whose checkpoint was last given.
    signed: Option<u64>,
    /// A follower outlasts brokers, so it checks that the log is still the one that it has been reading.
    follows: bool,
}

impl Cursor {
    pub(super) fn new(after: u64, follows: bool) -> Self {
        Self { after, digest: None, signed: None, follows }
    }

    /// Gives `sink` the entries up to the one that is newest now, and then that one's checkpoint unless it has had it.
    pub(super) async fn catch_up<E: From<Failure>>(
        &mut self,
        client: &mut Client,
        wait: bool,
        mut sink: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut page = self.next_page(client, wait).await?;
        let end = page.checkpoint.clone();
        while page.entries.first().is_some_and(|(sequence, _)| *sequence <= end.sequence) {
            let entries = &page.entries[..page.entries.partition_point(|(sequence, _)| *sequence <= end.sequence)];
            entries.iter().try_for_each(|(_, line)| sink(line))?;
            if let Some((sequence, line)) = entries.last() {
                (self.after, self.digest) = (*sequence, Some(Digest::of(line.as_bytes())));
            }
            if self.after == end.sequence {
                break;
            }
            page = self.next_page(client, false).await?;
        }
        if self.after == end.sequence {
            self.digest.get_or_insert(end.digest);
        }
        if self.signed.replace(end.sequence) == Some(end.sequence) { Ok(()) } else { sink(&end.to_line()) }
    }

    async fn next_page(&self, client: &mut Client, wait: bool) -> Result<Page, Failure> {
        let (page, first) = (client.log(self.after, wait).await?, self.after.saturating_add(1));
        // Any other gap is damage, which the verifier names.
        if let Some(last) = page.entries.first().map(|(next, _)| next - 1).filter(|last| (2..=*last).contains(&first))
            && client.archives().await?.iter().any(|archive| archive.last == last)
        {
            let remedy = format!("read them with --archives, and go on with `audit export --after {last}`");
            return Err(Failure::refused(Check::Archive, format!("entries {first} to {last} are archived; {remedy}")));
        }
        if self.follows { self.check_history(&page).map(|()| page) } else { Ok(page) }
    }

    fn check_history(&self, Page { entries, checkpoint }: &Page) -> Result<(), Failure> {
        let (after, newest) = (self.after, checkpoint.sequence);
        let remedy = "the store was restored or altered, so keep what you have and start a new export";
        if newest < after {
            let message = format!("the log ends at entry {newest}, before entry {after}; {remedy}");
            return Err(Failure::refused(Check::LogCut, message));
        }
        let now = match entries.first() {
            Some((_, line)) => serde_json::from_str(line).ok().map(|Link { previous }| previous),
            None => Some(checkpoint.digest),
        };
        if self.digest.is_some() && self.digest != now {
            let message = format!("entry {after} is no longer the one that was exported; {remedy}");
            return Err(Failure::refused(Check::LogRewritten, message));
        }
        Ok(())
    }
}
