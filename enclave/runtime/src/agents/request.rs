//! Takes one request to an agent from its head to its receipt.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Request, Response, Uri};
use hyper::body::Incoming;
use strongroom_protocol::call::{Credentials, MAX_INPUT_BYTES};
use strongroom_protocol::front_door::header;
use strongroom_protocol::receipt::{Activity, Branch};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::Limit;
use tokio::sync::oneshot;

use super::Agents;
use super::exchange::{Exchange, Tally};
use super::family::{Family, Parents};
use super::process::settings;
use super::residents::Guest;
use crate::call::Call;
use crate::conversation::Conversation;
use crate::dispatch::{Place, account_for, recorded_name};
use crate::lease::Dependant;
use crate::roster::{Admitted, Known};
use crate::web::{self, Body, Reply};

pub(crate) struct Asker {
    pub(crate) known: Arc<Known>,
    pub(crate) conversation: Arc<Conversation>,
    pub(crate) upward: Upward,
}

/// Where a request's receipt goes.
pub(crate) enum Upward {
    /// It is kept for the caller to fetch, with these.
    Kept(Arc<Credentials>),
    /// Another agent asks.
    To(Parents),
}

impl Upward {
    fn parents(&self) -> Option<&Parents> {
        if let Self::To(parents) = self { Some(parents) } else { None }
    }
}

impl Agents {
    /// `target` is the path and query that the agent gets.
    pub(crate) async fn ask(
        self: &Arc<Self>,
        asker: Asker,
        name: String,
        target: Uri,
        request: Request<Incoming>,
    ) -> Reply {
        let (mut head, body) = request.into_parts();
        let body = web::read_body(body, MAX_INPUT_BYTES, Some(&asker.known.share)).await?;
        let admitted = asker.known.admit(&self.dispatcher.services, &name, body.len())?;
        head.uri = target;
        let (respond, response) = oneshot::channel();
        // A task of its own, so that a request whose caller has gone still leaves its receipt.
        tokio::spawn(self.clone().answer(asker, admitted, name, Request::from_parts(head, body.into()), respond));
        response.await.map_err(|_| Failure::unavailable(Check::Stopping, "the enclave is stopping"))
    }

    async fn answer(
        self: Arc<Self>,
        asker: Asker,
        admitted: Admitted,
        name: String,
        request: Request<Bytes>,
        respond: oneshot::Sender<Response<Body>>,
    ) {
        let (session, _, cancelled) = asker.conversation.enter();
        let place = match Place::take(&self.dispatcher.services, &session, &name) {
            Ok(place) => place,
            Err(failure) => return drop(respond.send(web::refusal(failure))),
        };
        let (number, is_kept, labels) = (place.number(), asker.upward.parents().is_none(), session.labels.clone());
        if is_kept {
            self.receipts.expect(&session.caller, number);
        }
        let enclave = self.dispatcher.services.key.public().id();
        let at_most = crate::labels::at_most(&self.dispatcher.services.deployment);
        let own_headers = move || {
            let at_most = (is_kept && !at_most.is_empty()).then(|| (header::LABELS_AT_MOST, at_most.to_string()));
            let receipt = is_kept.then(|| (header::RECEIPT, format!("/receipts/{number}?enclave={enclave}")));
            let all = receipt.into_iter().chain(at_most).chain([(header::LABELS, labels.labels().to_string())]);
            HeaderMap::from_iter(all.filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))))
        };
        let line = format!("{} {}\n", request.method(), request.uri());
        let tallies = [Tally::new([&place.salt, line.as_bytes(), request.body()]), Tally::new([&place.salt[..]])];
        let mut exchange = Exchange::new(tallies, respond, own_headers);

        let (failure, running) = match place.begin(0, true).await {
            Ok(call) => {
                let family = Family::new(settings(call.actor.grants()), call.over.clone(), asker.upward.parents());
                let unwanted = async {
                    let gone = asker.upward.parents().map(Parents::gone);
                    let gone = gone.map_or_else(|| std::future::pending().boxed(), FutureExt::boxed);
                    cancelled.run_until_cancelled(gone).await;
                };
                let failure = self.run(&asker.known, (&call, &family), request, &mut exchange, unwanted).await.err();
                (failure.map(|failure| account_for(&call, failure, &mut Vec::new())), Some((call, family)))
            }
            Err(failure) => (Some(failure), None),
        };
        drop(admitted);
        let digests = exchange.finish(failure.as_ref());

        let (mut activity, mut children) = (Activity::default(), Vec::new());
        if let Some((call, family)) = &running {
            let listed;
            (listed, children) = family.children().await;
            activity = Activity { children: listed, ..std::mem::take(&mut call.record().activity) };
        }
        let issued = place.seal(digests, failure.as_ref(), activity);
        let branch = Branch { signed: issued.signed, salt: issued.salt, children };
        match asker.upward {
            Upward::Kept(credentials) => self.receipts.keep(number, branch, credentials),
            Upward::To(parents) => parents.adopt(number, recorded_name(&name), &branch),
        }
    }

    async fn run(
        self: &Arc<Self>,
        known: &Arc<Known>,
        (call, family): (&Arc<Call>, &Arc<Family>),
        request: Request<Bytes>,
        exchange: &mut Exchange,
        unwanted: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        let (residents, limits, mut mounted) = (&self.hosted[&call.tool], &call.actor.grants().limits, None);
        let work = async {
            self.dispatcher.loader.await_files(call).await?;
            call.services.lease.await_tokens(&call.tool).await?;
            let mounted = mounted.insert(self.dispatcher.volumes.mounted_for(call).await?);
            let starting = call.stop_clock();
            let (stay, connection) = residents.receive(Guest { agents: self, known, call, mounted, family }).await?;
            drop(starting);
            exchange.run(call, (&stay.residence.process, connection), request).await
        };
        let cut_short = |failure: Failure| {
            call.abort(failure.clone());
            Err(failure)
        };
        let ran = tokio::select! {
            biased;
            failure = call.aborted() => Err(failure),
            ran = work => match ran {
                Err(failure) if failure.check == Check::Cancelled => cut_short(failure),
                ran => ran,
            },
            () = unwanted => cut_short(Failure::tool(Check::Cancelled, "the request is no longer wanted")),
            () = call.out_of_time(Duration::from_millis(limits.time_ms)) => cut_short(Limit::Time.failure(limits)),
        };
        call.over.cancel();
        residents.pool.call_ended();
        mounted.unwrap_or_default().conclude(ran).await
    }
}
