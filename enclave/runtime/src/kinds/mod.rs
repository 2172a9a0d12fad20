//! The kinds of program. Each has a step that can be done ahead of a call, and a step that is the call.

pub(crate) mod command;
mod produced;
mod runner;
pub(crate) mod server;

use std::sync::Arc;

use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{self, Kind, Lifetime, Program};
use strongroom_sandbox::{Blueprint, Network};
use tokio::sync::Semaphore;

use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::pool::Pool;
use crate::templates::Recipe;
use crate::volumes::{Files, Mounted, Volumes};
use command::Command;
pub(crate) use produced::Produced;
use runner::Runner;
use runner::Start::{Fresh, Template};
use server::{Server, Sessions};

/// What the program's sandboxes execute.
fn argv(program: &Program, can_read_secrets: bool) -> Vec<String> {
    match &program.kind {
        Kind::Command { argv, .. } => argv.clone(),
        Kind::Server(server) if server.notebook => runner::notebook(program, &server.argv, can_read_secrets, Fresh),
        Kind::Server(server) => server.argv.clone(),
        Kind::Agent(agent) => agent.argv.clone(),
        Kind::Files => Vec::new(),
        Kind::Python { interpreter, deny_imports } => runner::python(program, interpreter, deny_imports, Fresh),
        Kind::Postgres { origin, user, database, max_rows } => runner::postgres(origin, user, database, *max_rows),
        Kind::Wasm { args } => runner::wasm(program, args),
    }
}

/// What a program's sandboxes have in common.
pub(crate) fn blueprint(program: &Program, can_read_secrets: bool, network: &Network) -> Blueprint {
    let mut blueprint = Blueprint::new(program, argv(program, can_read_secrets), network);
    blueprint.etc.extend(server::node::script(program));
    blueprint
}

/// `None` for a program that is to have no template. An error says why it cannot.
pub(crate) fn recipe(program: &Program, can_read_secrets: bool) -> Option<Result<Recipe, &'static str>> {
    let preload = program.preload.as_ref()?;
    let image = |argv| Ok(Recipe::Image(argv));
    Some(match &program.kind {
        Kind::Server(server) if server.trial => return None,
        _ if let Some(argv) = server::node::argv(program) => Ok(Recipe::Cache { argv, file: server::node::CACHE_FILE }),
        _ if program.revealed().next().is_some() => Err("it starts with a secret, by `reveal`"),
        Kind::Python { interpreter, deny_imports } => {
            image(runner::python(program, interpreter, deny_imports, Template))
        }
        Kind::Server(server) if server.notebook => {
            image(runner::notebook(program, &server.argv, can_read_secrets, Template))
        }
        Kind::Server(_) if !program.volumes.is_empty() => Err("it may read its volumes as it starts"),
        Kind::Server(server) => {
            runner::python_server(&server.argv, preload).map_or(Err("its program is neither Python nor Node"), image)
        }
        _ => return None,
    })
}

/// The pool of a program of any kind.
pub(crate) enum AnyPool {
    Command(Pool<Command>),
    Runner(Pool<Runner>),
    Server(Pool<Server>, Lifetime),
    Files(Files),
}

macro_rules! with_pool {
    ($any:expr, |$pool:ident| $body:expr) => {
        match $any {
            AnyPool::Command($pool) => $body,
            AnyPool::Runner($pool) => $body,
            AnyPool::Server($pool, _) => $body,
            AnyPool::Files(_) => {}
        }
    };
}

impl AnyPool {
    pub(crate) fn new(factory: InstanceFactory, volumes: &Arc<Volumes>, budget: Arc<Semaphore>) -> Self {
        match &factory.program().kind {
            Kind::Files => Self::Files(Files::new(volumes.clone())),
            Kind::Agent(_) => unreachable!("an agent takes no calls"),
            Kind::Command { .. } => Self::Command(Pool::new(factory, budget)),
            Kind::Python { .. } | Kind::Postgres { .. } | Kind::Wasm { .. } => Self::Runner(Pool::new(factory, budget)),
            &Kind::Server(deployment::Server { lifetime, .. }) => Self::Server(Pool::new(factory, budget), lifetime),
        }
    }

    /// Runs a call whose input has been validated. The time limit, aborts and scrubbing are the dispatcher's.
    pub(crate) async fn run(
        &self,
        call: &Arc<Call>,
        mounted: &Mounted,
        sessions: &Sessions,
        input: &str,
        produced: &mut Produced,
    ) -> Result<(), Failure> {
        call.services.lease.await_tokens(&call.actor.program).await?;
        match self {
            Self::Files(files) => files.run(call, input, produced).await,
            Self::Command(pool) => pool.take(call, mounted).await?.run(call, input, produced).await,
            Self::Runner(pool) => pool.take(call, mounted).await?.run(call, input, produced).await,
            Self::Server(pool, lifetime) => {
                let server = match lifetime {
                    Lifetime::Call => pool.take(call, mounted).await?.into(),
                    Lifetime::Session => sessions.join(pool, call, mounted).await?,
                };
                server.run(call, *lifetime, input, produced).await
            }
        }
    }

    pub(crate) async fn maintain(self: Arc<Self>) {
        with_pool!(&*self, |pool| pool.maintain().await);
    }

    pub(crate) fn call_ended(&self) {
        with_pool!(self, |pool| pool.call_ended());
    }

    pub(crate) fn forget_retired(&self) {
        with_pool!(self, |pool| pool.forget_retired());
    }
}
