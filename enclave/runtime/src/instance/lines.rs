//! The connections that the runtime itself opens for an instance: into the gateway, and into the sandbox.

use std::io;
use std::sync::Arc;

use strongroom_gateway::{Handler, Stream, Tenant};
use strongroom_protocol::Failure;
use strongroom_sandbox::{Sandbox, Spawner};
use tokio::net::TcpStream;

use super::Instance;
use super::own::OwnAccount;
use crate::factory::InstanceFactory;

const BUFFER_BYTES: usize = 64 << 10;

/// Whose account a line's requests are on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// As for a sandbox: the instance's own while it starts, and then that of its calls.
    Work,
    /// Always the instance's own, even once it is dropped. No caller's input may go this way, as no receipt shows it.
    Upkeep,
}

/// A way into the gateway, for one upstream.
#[derive(Clone)]
pub(crate) struct Line(Arc<Handler>);

impl Line {
    /// A connection in memory, which takes HTTP without TLS. Dropping it ends its request.
    pub(crate) fn connect(&self) -> Stream {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        tokio::spawn(self.0(Box::new(far)));
        Box::new(near)
    }
}

/// A port that the sandbox's program listens on.
#[derive(Clone)]
pub(crate) struct Port {
    spawner: Arc<Spawner>,
    sandbox: Arc<Sandbox>,
    number: u16,
}

impl Port {
    pub(crate) fn has_ended(&self) -> bool {
        self.sandbox.has_ended()
    }

    pub(crate) async fn connect(&self) -> io::Result<TcpStream> {
        self.spawner.connect(&self.sandbox, self.number).await
    }
}

impl Instance {
    pub(crate) fn line(&self, upstream: &str, purpose: Purpose) -> Result<Line, Failure> {
        let calls = self.calls.clone();
        let tenant = match purpose {
            Purpose::Work => self.tenant.clone(),
            Purpose::Upkeep => Tenant::new(move || OwnAccount::open(&calls, purpose).unwrap_or_else(|| calls.clone())),
        };
        self.routes.handler_without_tls(upstream, tenant).map(|handler| Line(handler.into()))
    }

    /// For an instance that has been started.
    pub(crate) fn port(&self, factory: &InstanceFactory, number: u16) -> Port {
        Port { spawner: factory.spawner.clone(), sandbox: self.sandbox().clone(), number }
    }
}
