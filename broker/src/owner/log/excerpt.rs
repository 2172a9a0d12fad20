//! One page of an excerpt. The broker keeps nothing between pages: each goes on from what the last one signed.

use std::time::{Duration, Instant};

use strongroom_protocol::owner::log::{Answer, Archived, Excerpt, ExcerptPage};
use strongroom_protocol::{Check, Digest, Failure};

use crate::clock::{now_ms, rfc3339};
use crate::service::Service;
use crate::store::{Order, Search, Store};

const FOLLOW_TIMEOUT: Duration = Duration::from_secs(20);
/// A page is sent once it has taken this long or grown this large.
pub(super) const PAGE_TIME: Duration = Duration::from_secs(1);
pub(super) const PAGE_BYTES: usize = 2 << 20;

/// Only this broker, or another on its store, can have signed it.
pub(super) fn own_answer(service: &Service, so_far: Excerpt) -> Result<Answer, Failure> {
    match so_far.is_from(&service.tls().identity.public_keys()) {
        true => Ok(so_far.answer),
        false => Err(Failure::refused(Check::LogSignature, "this broker did not sign the excerpt so far; ask again")),
    }
}

pub(super) async fn page(service: &Service, mut answer: Answer, wait: bool) -> Result<ExcerptPage, Failure> {
    let (store, after) = (&service.store, answer.through);
    let mut head = store.head.clone();
    if wait {
        let changed = tokio::time::timeout(FOLLOW_TIMEOUT, head.wait_for(|head| head.sequence != after));
        service.stopping.run_until_cancelled(changed).await;
    }
    let newest = *head.borrow();
    check_history(store, after, answer.through_digest).await?;
    let mut search = Search::new(answer.filter.clone(), after + 1..=newest.sequence, Order::OldestFirst);
    let (mut entries, mut bytes, started) = (Vec::new(), 0, Instant::now());
    while !search.is_done() && bytes < PAGE_BYTES && started.elapsed() < PAGE_TIME {
        let first = *search.rest.start();
        for (_, line) in search.next_entries(store).await? {
            answer.add(&line);
            bytes += line.len();
            entries.push(line);
        }
        // An excerpt may begin after the archives, but it has no gap.
        match search.archived.take() {
            Some(Archived { last, .. }) if first > 1 => {
                let remedy = format!("ask the files with --archives, and go on with `audit export --after {last}`");
                let message = format!("entries {first} to {last} are archived; {remedy}");
                return Err(Failure::refused(Check::Archive, message));
            }
            archived => answer.archived = archived.or(answer.archived),
        }
    }
    let through = search.rest.start() - 1;
    (answer.through, answer.through_digest) = (through, store.read(move |all| all.digest_at(through)).await?);
    // The store may also have gone back during the search.
    check_history(store, newest.sequence, Some(newest.digest)).await?;
    let excerpt = Excerpt::sign(answer, rfc3339(now_ms()), &service.tls().identity.key);
    Ok(ExcerptPage { entries, excerpt, newest: newest.sequence })
}

/// After a restore the same numbers name other entries, and one signature must not cover parts of two histories.
async fn check_history(store: &Store, entry: u64, expected: Option<Digest>) -> Result<(), Failure> {
    let (newest, found) = store.read(move |all| Ok((all.head().sequence, all.digest_at(entry)?))).await?;
    let remedy = "the store was restored or altered, so keep what you have and start a new export";
    if newest < entry {
        let message = format!("the log ends at entry {newest}, before entry {entry}; {remedy}");
        return Err(Failure::refused(Check::LogCut, message));
    }
    if expected.zip(found).is_some_and(|(expected, found)| expected != found) {
        let message = format!("entry {entry} is no longer the one that was searched; {remedy}");
        return Err(Failure::refused(Check::LogRewritten, message));
    }
    Ok(())
}
