//! One enclave's requests about volumes, and what it must hear when another enclave or an owner changes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use strongroom_protocol::admission::FromBroker;
use strongroom_protocol::sealed::VolumeId;
use strongroom_protocol::sealed::broker::{Answer, MAX_WAITING, News, Request, Turn};
use strongroom_protocol::{Check, Failure, PublicKey};
use tokio::sync::watch;

use super::holding::Holding;
use crate::clock;
use crate::store::{self, StoreError};
use crate::volumes::{Registry, Stop, check_turn};

pub(super) struct Volumes<'a> {
    registry: &'a Registry,
    enclave: PublicKey,
    deployment: String,
    table: Option<watch::Receiver<Arc<store::Volumes>>>,
    /// Of the deployment's shelf, when it was last looked over.
    seen_mark: Option<u64>,
    /// By claim.
    turns: BTreeMap<u64, Turn>,
    told_deleted: BTreeSet<VolumeId>,
    told_exporters: BTreeSet<PublicKey>,
    answers: FuturesUnordered<BoxFuture<'a, Answered>>,
}

struct Answered {
    id: u64,
    /// Of an opening.
    claim: Option<u64>,
    answer: Result<Answer, Stop>,
}

impl<'a> Volumes<'a> {
    pub(super) fn new(registry: &'a Registry, enclave: PublicKey, deployment: &str) -> Self {
        let (turns, told_deleted, told_exporters, answers) = Default::default();
        let deployment = deployment.into();
        Self {
            registry,
            enclave,
            deployment,
            table: None,
            seen_mark: None,
            turns,
            told_deleted,
            told_exporters,
            answers,
        }
    }

    /// A workload has no host that stores volumes, and hears nothing.
    pub(super) async fn follow(&mut self, holding: &Holding) {
        if let Some(build) = holding.entitlement.build() {
            self.table = self.registry.watch(!build.volumes.is_empty()).await;
            self.watch([]);
        }
    }

    /// The enclave is to be told when one of these ends.
    pub(super) fn watch(&mut self, turns: impl IntoIterator<Item = Turn>) {
        let Some(table) = &mut self.table else { return };
        let room = store::Volume::MAX_COUNT.saturating_sub(self.turns.len());
        self.turns.extend(turns.into_iter().take(room).map(|turn| (turn.claim, turn)));
        self.seen_mark = None;
        table.mark_changed();
    }

    /// Gives an answer only if too many wait already.
    pub(super) fn ask(&mut self, holding: &Holding, id: u64, request: Request) -> Option<FromBroker> {
        if self.answers.len() >= MAX_WAITING {
            let busy =
                Failure::unavailable(Check::VolumeCommit, "too many requests wait for the broker's store; call again");
            return Some(FromBroker::Volume { id, answer: Err(busy) });
        }
        let claim = if let Request::Open { claim, .. } = request { Some(claim) } else { None };
        let (registry, asker) = (self.registry, holding.asker(self.enclave));
        self.answers.push(Box::pin(async move { Answered { id, claim, answer: asker.ask(registry, request).await } }));
        None
    }

    /// Cancel-safe. An error leaves a request unanswered, for another broker to take.
    pub(super) async fn next_messages(&mut self) -> Result<Vec<FromBroker>, StoreError> {
        let changed = async { self.table.as_mut()?.changed().await.ok() };
        tokio::select! {
            biased;
            Some(()) = changed => Ok(self.news().into_iter().map(FromBroker::VolumeNews).collect()),
            Some(answered) = self.answers.next() => self.pass_on(answered).map(|message| vec![message]),
            else => std::future::pending().await,
        }
    }

    fn pass_on(&mut self, Answered { id, claim, answer }: Answered) -> Result<FromBroker, StoreError> {
        if let (Some(claim), Ok(Answer::Opened(opened))) = (claim, &answer) {
            self.watch([Turn { id: opened.id, epoch: opened.epoch, claim }]);
        }
        match answer {
            Err(Stop::Store(error)) if !self.registry.is_local() => Err(error),
            answer => Ok(FromBroker::Volume { id, answer: answer.map_err(Failure::from) }),
        }
    }

    fn news(&mut self) -> Vec<News> {
        let mut news = Vec::new();
        let Some(shelf) = self.table.as_mut().map(|table| table.borrow_and_update().of(&self.deployment)) else {
            return news;
        };
        if self.seen_mark.replace(shelf.mark) == Some(shelf.mark) {
            return news;
        }
        self.turns.retain(|&claim, turn| {
            check_turn(&shelf, self.enclave, *turn).map_err(|failure| news.push(News::Lost { claim, failure })).is_ok()
        });
        let deleted = BTreeSet::from_iter(shelf.iter().filter(|volume| volume.is_deleted()).map(|volume| volume.id));
        news.extend(deleted.difference(&self.told_deleted).copied().map(News::Deleted));
        self.told_deleted = deleted;
        let permits = shelf.living().filter_map(|volume| volume.permit.as_ref());
        let exporters =
            BTreeSet::from_iter(permits.filter(|permit| permit.until_ms > clock::now_ms()).map(|permit| permit.key));
        if exporters != self.told_exporters {
            self.told_exporters = exporters.clone();
            news.push(News::Exporters(exporters));
        }
        news
    }
}
