//! Questions about the log, each held to the deployments that the owner may audit, and archiving.

mod excerpt;
mod tree;

use std::time::{Duration, Instant};

use strongroom_protocol::owner::log::{
    Answer, Archive, Bucket, Counts, Filter, Latest, MAX_BUCKETS, MAX_LATEST, MAX_NAME_BYTES, MAX_NAMES, Request,
    Response,
};
use strongroom_protocol::{Check, Failure};

use self::excerpt::{PAGE_BYTES, PAGE_TIME};
use super::{Authority, unknown_deployment};
use crate::audit::{as_asked, time_ms};
use crate::clock::rfc3339;
use crate::service::Service;
use crate::store::{Catalog, Order, Search};

/// For an answer that has no pages. A client waits twice as long.
const ANSWER_TIME: Duration = Duration::from_secs(30);

pub(super) async fn answer(service: &Service, authority: &Authority, request: Request) -> Result<Response, Failure> {
    let store = &service.store;
    let (catalog, newest) = store.read(|transaction| Ok((transaction.catalog(), transaction.head().sequence))).await?;
    let permitted = |filter| permitted(authority, &catalog, filter);
    match request {
        Request::Excerpt { filter, after, so_far, wait } => {
            let answer = match so_far {
                None => Answer::empty(permitted(filter)?, after),
                Some(so_far) => {
                    permitted(so_far.answer.filter.clone())?;
                    excerpt::own_answer(service, *so_far)?
                }
            };
            excerpt::page(service, answer, wait).await.map(|page| Response::Excerpt(Box::new(page)))
        }
        Request::Latest { filter, before, limit } => {
            let last = before.map_or(newest, |before| newest.min(before.saturating_sub(1)));
            let search = Search::new(permitted(filter)?, 1..=last, Order::NewestFirst);
            latest(service, search, limit).await.map(Response::Latest)
        }
        Request::Counts { filter, step_ms } => {
            counts(service, permitted(filter)?, newest, step_ms).await.map(Response::Counts)
        }
        Request::Call { entry } => {
            tree::of(store, permitted(Filter::default())?, entry, newest).await.map(Response::Call)
        }
        Request::Archives => {
            authority.log_scope()?;
            Ok(Response::Archives(store.read(|transaction| transaction.archives()).await?))
        }
        Request::Archive(archive) => {
            authority.may_archive()?;
            take_archive(service, authority.name.clone(), archive).await.map(Response::Archived)
        }
    }
}

/// The filter, narrowed to what the owner may read.
fn permitted(authority: &Authority, catalog: &Catalog, mut filter: Filter) -> Result<Filter, Failure> {
    if let Some(scope) = authority.log_scope()? {
        // A filter that names no deployment takes them all, so an empty scope must not become one.
        if scope.is_empty() || !filter.deployments.is_subset(&scope) {
            let (owner, names) = (&authority.name, Vec::from_iter(scope).join(", "));
            let message = format!("owner `{owner}` may read the entries of only these deployments: {names}");
            return Err(Failure::refused(Check::OwnerScope, message));
        }
        if filter.deployments.is_empty() {
            filter.deployments = scope;
        }
    } else if let Some(name) = filter.deployments.iter().find(|name| catalog.get(name).is_none()) {
        return Err(unknown_deployment(&String::from_iter(name.escape_debug().take(MAX_NAME_BYTES))));
    }
    let lists =
        [&filter.callers, &filter.tools, &filter.secrets, &filter.enclaves, &filter.kinds, &filter.except_kinds];
    let is_long = lists.iter().copied().flatten().chain(&filter.text).any(|name| name.len() > MAX_NAME_BYTES);
    if is_long || lists.iter().any(|list| list.len() > MAX_NAMES) {
        let message = format!("a question takes up to {MAX_NAMES} names of each sort, of up to {MAX_NAME_BYTES} bytes");
        return Err(Failure::usage(Check::Input, message));
    }
    as_asked(filter)
}

async fn latest(service: &Service, mut search: Search, limit: usize) -> Result<Latest<String>, Failure> {
    if !(1..=MAX_LATEST).contains(&limit) {
        return Err(Failure::usage(Check::Input, format!("a page has from 1 to {MAX_LATEST} entries")));
    }
    let (mut found, mut bytes, started) = (Vec::new(), 0, Instant::now());
    // One more than is asked for shows that there is a next page.
    while !search.is_done() && found.len() <= limit && bytes < PAGE_BYTES && started.elapsed() < PAGE_TIME {
        let entries = search.next_entries(&service.store).await?;
        bytes += entries.iter().map(|(_, line)| line.len()).sum::<usize>();
        found.extend(entries);
    }
    let next = match found.get(limit) {
        Some((sequence, _)) => Some(sequence + 1),
        None => (!search.is_done()).then(|| search.rest.end() + 1),
    };
    let items = found.into_iter().take(limit).map(|(_, line)| line).collect();
    Ok(Latest { items, next, archived: search.archived })
}

async fn counts(service: &Service, filter: Filter, newest: u64, step_ms: u64) -> Result<Counts, Failure> {
    let (since, count) = match (filter.since_ms, filter.until_ms, &filter.text) {
        (Some(since), Some(until), None) if step_ms > 0 => (since, until.saturating_sub(since).div_ceil(step_ms)),
        _ => return Err(Failure::usage(Check::Input, "counting calls needs two times and a step, and takes no text")),
    };
    if count > MAX_BUCKETS {
        return Err(Failure::usage(Check::Input, format!("calls are counted in up to {MAX_BUCKETS} steps of time")));
    }
    let empty = |step| Bucket { start_ms: since + step * step_ms, calls: 0, failures: 0 };
    let mut buckets = Vec::from_iter((0..count).map(empty));
    let mut search = Search::new(Filter { kinds: ["receipt".into()].into(), ..filter }, 1..=newest, Order::OldestFirst);
    let started = Instant::now();
    while !search.is_done() {
        if started.elapsed() > ANSWER_TIME {
            return Err(Failure::unavailable(Check::Store, "there are too many calls to count; choose a shorter time"));
        }
        for (time, has_failed) in search.next_calls(&service.store).await? {
            let bucket = &mut buckets[((time - since) / step_ms) as usize];
            bucket.calls += 1;
            bucket.failures += u64::from(has_failed);
        }
    }
    Ok(Counts { buckets, archived: search.archived })
}

async fn take_archive(service: &Service, owner: String, archive: Archive) -> Result<Archive, Failure> {
    if [&archive.earliest, &archive.latest].iter().any(|time| time_ms(time).map(rfc3339).as_ref() != Some(*time)) {
        return Err(Failure::usage(Check::Archive, "an archive's times must be written as the log writes them"));
    }
    let (name, taken) = (owner.clone(), archive.clone());
    service.store.write(move |transaction| transaction.take_archive(name, taken)).await??;
    tracing::info!(owner, file = archive.file_name(), "archived");
    // The store deletes whatever is left by itself.
    let started = Instant::now();
    while started.elapsed() < ANSWER_TIME && !service.stopping.is_cancelled() {
        if !matches!(service.store.write(|transaction| transaction.upkeep()).await, Ok(0)) {
            break;
        }
    }
    Ok(archive)
}
