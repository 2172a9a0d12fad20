//! What an agent finds at `$STRONGROOM_URL`. Only its own sandbox reaches that, so the connection says who asks.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Request;
use hyper::body::Incoming;
use strongroom_protocol::Failure;
use strongroom_protocol::call::CallResult;
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::receipt::Branch;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::family::{Family, Parents, no_request};
use super::process::settings;
use super::{Agents, Asker, Upward};
use crate::budget::Share;
use crate::conversation::Conversation;
use crate::dispatch::recorded_name;
use crate::factory::InstanceFactory;
use crate::roster::Known;
use crate::web::tools::{Called, Requester, Running};
use crate::web::{self, Reply};

/// A further one waits.
const MAX_CONNECTIONS: usize = 128;

pub(super) struct Endpoint {
    deployment: Arc<Deployment>,
    agent: String,
    /// Set once, when the sandbox gets its caller.
    pub(super) tenancy: OnceLock<Tenancy>,
    running: Mutex<Vec<Arc<Family>>>,
}

pub(super) struct Tenancy {
    pub(super) agents: Arc<Agents>,
    pub(super) known: Arc<Known>,
    pub(super) conversation: Arc<Conversation>,
}

impl Endpoint {
    pub(super) fn new(factory: &InstanceFactory) -> Arc<Self> {
        let (deployment, agent) = (factory.services.deployment.clone(), factory.name.clone());
        Arc::new(Self { deployment, agent, tenancy: OnceLock::new(), running: Mutex::default() })
    }

    /// The requests that the sandbox is serving.
    pub(super) fn running(&self) -> MutexGuard<'_, Vec<Arc<Family>>> {
        self.running.lock().expect("no panic holds an agent's requests")
    }

    /// Boxed, as an agent's request can start another agent. Dropping it cancels the calls.
    pub(super) fn serve(self: Arc<Self>, listener: TcpListener) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut connections = JoinSet::new();
            loop {
                let accepted = tokio::select! {
                    accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
                    Some(_) = connections.join_next() => continue,
                };
                let Ok((stream, _)) = accepted else {
                    // Out of descriptors, most likely, until some connection ends.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let this = self.clone();
                let answer = move |request| this.clone().route(request).map(|it| it.unwrap_or_else(web::refusal));
                connections.spawn(web::serve(Box::new(stream), answer, std::future::pending()));
            }
        })
    }

    async fn route(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        if request.uri().path() == "/mcp" {
            return web::mcp::serve(&*self, request).await;
        }
        if let Some(tool) = web::name_in(request.uri().path(), "/tools/") {
            return web::tools::serve(&*self, tool, request).await;
        }
        let (name, target) = web::agent_in(request.uri()).ok_or_else(web::no_such_path)?;
        let (Tenancy { agents, known, conversation }, parents) = self.begin(true)?;
        let asker = Asker { known: known.clone(), conversation: conversation.clone(), upward: Upward::To(parents) };
        agents.ask(asker, name, target, request).await
    }

    fn begin(&self, is_agent: bool) -> Result<(&Tenancy, Parents), Failure> {
        let tenancy = self.tenancy.get().ok_or_else(no_request)?;
        let outbox = &tenancy.agents.dispatcher.services.outbox;
        let parents = Parents::among(&self.running(), is_agent);
        Ok((tenancy, parents.inspect_err(|failure| outbox.count_refusal(&tenancy.known.name, failure))?))
    }
}

impl Requester for Endpoint {
    fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    fn tools(&self) -> &BTreeSet<String> {
        &settings(&self.deployment.programs[&self.agent]).tools
    }

    fn share(&self) -> Option<&Share> {
        self.tenancy.get().map(|tenancy| &tenancy.known.share)
    }

    async fn call(&self, tool: String, input: String) -> Result<Called, Failure> {
        let (Tenancy { agents, known, conversation }, parents) = self.begin(false)?;
        let (gone, name) = (parents.gone(), recorded_name(&tool).to_owned());
        let adopt = move |result: &CallResult| {
            if let Some(receipt) = result.receipt.clone() {
                let branch = Branch { signed: receipt.signed, salt: receipt.salt, children: Vec::new() };
                parents.adopt(receipt.call, &name, &branch);
            }
        };
        let running = Running::start(&agents.dispatcher, known, conversation.clone(), (tool, input), adopt)?;
        let cancelled = running.cancelled.clone();
        let abandoned = gone.map(|()| cancelled.cancel()).then(|()| std::future::pending());
        tokio::select! {
            called = running.finish(None) => called,
            never = abandoned => never,
        }
    }
}
