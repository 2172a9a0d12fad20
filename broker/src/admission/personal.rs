//! One enclave's requests about its callers' own secrets, and what it must hear when a caller changes those anywhere.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use strongroom_protocol::admission::FromBroker;
use strongroom_protocol::personal::broker::{Change, Changed, MAX_WAITING, News, Request};
use strongroom_protocol::{Check, Failure, PublicKey};
use tokio::sync::watch;

use super::holding::Holding;
use crate::personal;
use crate::service::Service;
use crate::store::{Own, Personal};

const CHANGES_PER_MESSAGE: usize = 1000;

#[derive(Default)]
pub(super) struct Callers<'a> {
    table: Option<watch::Receiver<Arc<Personal>>>,
    /// The enclave has heard of all changes up to this one.
    told: u64,
    answers: FuturesUnordered<BoxFuture<'a, FromBroker>>,
}

impl<'a> Callers<'a> {
    /// A workload has no callers, and hears nothing.
    pub(super) async fn follow(&mut self, service: &Service, holding: &Holding, after: Option<u64>) -> Option<News> {
        let mut table = personal::place(service, holding.entitlement.build()?).await.ok()?.personal.clone();
        self.told = after.unwrap_or_else(|| table.borrow().mark);
        table.mark_changed();
        self.table = Some(table);
        Some(News { changes: Vec::new(), mark: self.told })
    }

    /// Gives an answer only if too many wait already.
    pub(super) fn ask(
        &mut self,
        service: &'a Service,
        (holding, enclave): (&Holding, PublicKey),
        id: u64,
        request: Arc<Request>,
    ) -> Option<FromBroker> {
        if self.answers.len() >= MAX_WAITING {
            let busy = Failure::unavailable(Check::Busy, "too many requests wait for the broker; try again");
            return Some(FromBroker::Personal { id, answer: Err(busy) });
        }
        let asker = holding.asker(enclave);
        self.answers.push(Box::pin(async move {
            FromBroker::Personal { id, answer: personal::answer(service, asker, &request).await }
        }));
        None
    }

    /// Cancel-safe. An answer comes after the news of what it has changed.
    pub(super) async fn next_messages(&mut self, holding: &Holding) -> Vec<FromBroker> {
        let changed = async { self.table.as_mut()?.changed().await.ok() };
        let answer = tokio::select! {
            Some(()) = changed => None,
            Some(answer) = self.answers.next() => Some(answer),
            else => std::future::pending().await,
        };
        self.news(holding).into_iter().map(FromBroker::PersonalNews).chain(answer).collect()
    }

    fn news(&mut self, holding: &Holding) -> Vec<News> {
        let Some((table, build)) = self.table.as_mut().zip(holding.entitlement.build()) else { return Vec::new() };
        let table = table.borrow_and_update().clone();
        let changed = table.changed_after(self.told).filter(|own| own.deployment == holding.claim.deployment);
        let mut changed = Vec::from_iter(changed);
        changed.sort_by_key(|own| own.mark);
        self.told = self.told.max(table.mark);
        let changes = |own: &&Own| {
            let (mark, secret, is_set) = (own.mark, own.secret.clone(), own.content.is_some());
            let what =
                move || secret.clone().map_or(Changed::Forgotten, if is_set { Changed::Set } else { Changed::Unset });
            own.holder.names_in(build).into_iter().map(move |caller| Change { caller, mark, what: what() })
        };
        let news =
            |some: &[&Own]| News { changes: some.iter().flat_map(changes).collect(), mark: some[some.len() - 1].mark };
        changed.chunks(CHANGES_PER_MESSAGE).map(news).collect()
    }
}
