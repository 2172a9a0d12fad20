//! What the runtime needs from whatever it runs on.

use std::io;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use strongroom_gateway::{Duplex, Stream};
use strongroom_protocol::emulation::{self, SignerRequest};
use strongroom_protocol::evidence::{Binding, Evidence};
use strongroom_protocol::relay::{self, GuestRequest};
use strongroom_protocol::{Blob, Check, Failure, validation, wire};

pub trait Machine: Send + Sync {
    /// A file, or a connection to a peer.
    fn request<'a>(&'a self, request: &'a GuestRequest) -> BoxFuture<'a, io::Result<Stream>>;

    /// A connection to one of the hosts that a wildcard upstream stands for.
    fn dial_host<'a>(&'a self, upstream: &'a str, host: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(
            async move { relay::name_host(self.request(&GuestRequest::Upstream(upstream.into())).await?, host).await },
        )
    }

    /// The next caller's connection. An error means that no more will come.
    fn accept(&self) -> BoxFuture<'_, io::Result<Stream>>;

    /// The TPM's attestation key as a TPMT_PUBLIC, or nothing without a TPM.
    fn attestation_key(&self) -> BoxFuture<'_, Result<Blob, Failure>>;

    fn evidence<'a>(&'a self, binding: &'a Binding) -> BoxFuture<'a, Result<Evidence, Failure>>;

    /// A cgroup (version 2) with the cpu, memory and pids controllers enabled for its children.
    fn cgroups(&self) -> Option<PathBuf>;

    /// The program that checks schemas.
    fn validator(&self) -> &'static str {
        validation::PATH_IN_GUEST
    }

    /// Returns if the machine itself asks the runtime to stop.
    fn terminated(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }

    /// Called with the broker's time, in milliseconds since 1970, at each lease.
    fn set_time(&self, _now_ms: u64) {}
}

/// Makes a request on a new connection to the launcher's relay.
pub async fn ask_host(
    connecting: impl Future<Output = io::Result<impl Duplex + 'static>>,
    request: &GuestRequest,
) -> io::Result<Stream> {
    Ok(Box::new(relay::ask(connecting.await?, request).await?))
}

pub async fn ask_emulator<T: DeserializeOwned>(
    connecting: impl Future<Output = io::Result<impl Duplex>>,
    request: SignerRequest,
) -> Result<T, Failure> {
    let silent = |cause: &dyn ToString| {
        Failure::unavailable(Check::Evidence, format!("the emulator failed: {}", cause.to_string()))
    };
    let mut stream = connecting.await.map_err(|error| silent(&error))?;
    wire::send(&mut stream, &request).await.map_err(|error| silent(&error))?;
    wire::receive(&mut stream, emulation::MAX_MESSAGE_BYTES).await.map_err(|error| silent(&error))
}
