//! An instance of a program: one sandbox together with the gateway that serves it, and the calls that it is working on.
//! A remote server's instance has no sandbox.

mod calls;
mod denied;
mod lines;
mod outlet;
mod own;
mod remote;

use std::sync::Arc;
use std::time::Duration;

use strongroom_gateway::{Account, Keyring, Note, Routes, Tenant};
use strongroom_protocol::Failure;
use strongroom_sandbox::{Ending, Sandbox, Stdio};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::peer::Peer;
use crate::templates::Form;
use calls::ActiveCalls;
pub(crate) use denied::DeniedAtStart;
pub(crate) use lines::{Line, Port, Purpose};
pub(crate) use remote::HangUp;
use remote::Remote;

/// How long the requests that a server has under way when it has started may take to finish.
const FINISHING_TIME: Duration = Duration::from_secs(3);
/// A server that begins no request for this long has finished them.
const QUIET_TIME: Duration = Duration::from_millis(50);

pub(crate) struct Instance {
    place: Place,
    calls: Arc<ActiveCalls>,
    routes: Arc<Routes>,
    tenant: Arc<Tenant>,
    /// Set if the program was given real values. Cancelled when they are out of date.
    revealed: Option<CancellationToken>,
    /// What it is to start from.
    template: Option<Arc<Form>>,
}

/// Where the program runs.
enum Place {
    Sandbox { sandbox: Arc<Sandbox>, gateway: AbortOnDropHandle<()>, tools: Option<TcpListener> },
    Remote(Remote),
}

impl Instance {
    pub(crate) async fn open(factory: &InstanceFactory) -> Result<Self, Failure> {
        let calls = ActiveCalls::new(factory);
        let template = factory.templates.for_copy();
        let image = template.as_deref().and_then(Form::image);
        let (sandbox, mut sockets) = factory.spawn(calls.clone(), &calls.stored, image).await?;
        let tools = factory.program().agent().and_then(|_| sockets.listeners.pop());
        let (routes, tenant) = (factory.routes.clone(), calls.tenant());
        let serving = routes.clone().serve(sockets.names, sockets.listeners, tenant.clone());
        let place =
            Place::Sandbox { sandbox: sandbox.into(), gateway: AbortOnDropHandle::new(tokio::spawn(serving)), tools };
        Ok(Self { place, calls, routes, tenant, revealed: None, template })
    }

    /// For a server that runs elsewhere. The runtime reaches it over a [`Line`].
    pub(crate) fn remote(factory: &InstanceFactory) -> Self {
        let (calls, place) = (ActiveCalls::new(factory), Place::Remote(Remote::new(factory.program().limits)));
        Self { place, tenant: calls.tenant(), calls, routes: factory.routes.clone(), revealed: None, template: None }
    }

    fn local(&self) -> Option<&Arc<Sandbox>> {
        if let Place::Sandbox { sandbox, .. } = &self.place { Some(sandbox) } else { None }
    }

    pub(crate) fn sandbox(&self) -> &Arc<Sandbox> {
        self.local().expect("only a remote server has no sandbox")
    }

    /// Where an agent looks for its tools.
    pub(crate) fn take_tools_listener(&mut self) -> TcpListener {
        let listener = if let Place::Sandbox { tools, .. } = &mut self.place { tools.take() } else { None };
        listener.expect("an agent's sandbox has one")
    }

    pub(crate) fn peer(&self) -> &dyn Peer {
        match &self.place {
            Place::Sandbox { sandbox, .. } => &**sandbox,
            Place::Remote(remote) => remote,
        }
    }

    pub(crate) fn hang_up(&self) -> HangUp {
        let Place::Remote(remote) = &self.place else { unreachable!("only a remote server's transport hangs up") };
        remote.hang_up()
    }

    /// See [`Sandbox::rest`].
    pub(crate) fn rest(&self) -> u64 {
        self.calls.end_start();
        self.local().map_or(0, |sandbox| sandbox.rest())
    }

    pub(crate) fn wake(&self) {
        self.local().inspect(|sandbox| sandbox.wake());
    }

    /// Executes the program.
    pub(crate) async fn start(&mut self, keyring: &Keyring) -> Result<Stdio, Failure> {
        let revealed = keyring.revealed(self.calls.grants())?;
        self.revealed = (!revealed.is_empty()).then(|| keyring.retired.clone());
        let Place::Sandbox { sandbox, .. } = &mut self.place else { unreachable!("a remote server is not started") };
        let unshared = Arc::get_mut(sandbox).expect("a sandbox is shared only once it has started");
        let template = self.template.take();
        let (argv, input) = match template.as_deref() {
            Some(Form::Cache { argv, input }) => (Some(argv.clone()), &input[..]),
            _ => (None, &[][..]),
        };
        let mut stdio = unshared.start_as(argv, revealed).await?;
        outlet::guard(&self.calls, sandbox);
        // A program that has ended is heard of soon enough.
        let _ = stdio.stdin.write_all(input).await;
        Ok(stdio)
    }

    /// Takes a server's `startup` rules away. Many servers answer before their first login is through, so the requests
    /// that are under way may finish first.
    pub(crate) async fn finish_starting(&self) {
        let quiet = async {
            let mut seen = 0;
            loop {
                self.tenant.without_requests().await;
                let made = self.calls.own_requests();
                if std::mem::replace(&mut seen, made) == made {
                    return;
                }
                sleep(QUIET_TIME).await;
            }
        };
        if self.local().is_some() {
            let _ = timeout(FINISHING_TIME, quiet).await;
        }
        self.calls.end_start();
        self.calls.forgive_denials();
    }

    /// Opens the gateway to the sandbox, on this call's account, until the call is over.
    pub(crate) fn admit(&self, call: &Arc<Call>) {
        self.wake();
        self.calls.admit(call);
        self.local().inspect(|sandbox| outlet::check(&self.calls, sandbox));
        self.tenant.note_work();
    }

    /// Ends the sandbox, and with this failure the calls that it is working on.
    pub(crate) fn end(&self, failure: &Failure) {
        self.calls.note(Note::Fatal(failure));
        self.calls.end_start();
        match &self.place {
            Place::Sandbox { sandbox, gateway, .. } => {
                sandbox.end(Ending::Killed);
                gateway.abort();
            }
            Place::Remote(remote) => remote.hang_up().with(failure.clone()),
        }
    }

    /// For a program that was given real values: cancelled when they are out of date.
    pub(crate) fn outdated(&self) -> Option<CancellationToken> {
        self.revealed.clone()
    }

    /// False once it has ended, or if it holds, or has only just logged in with, a secret that is no longer leased.
    pub(crate) fn is_usable(&self) -> bool {
        let has_ended = match &self.place {
            Place::Sandbox { sandbox, .. } => sandbox.has_ended(),
            Place::Remote(remote) => remote.has_ended(),
        };
        !has_ended
            && !self.revealed.as_ref().is_some_and(CancellationToken::is_cancelled)
            && !self.calls.has_stale_start()
    }
}

impl Drop for Instance {
    /// A [`Line`] or a [`Port`] may outlive it.
    fn drop(&mut self) {
        self.calls.end_start();
        self.peer().end(Ending::Killed);
    }
}
