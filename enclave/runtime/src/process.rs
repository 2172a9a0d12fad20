//! `process` mode: the runtime as an ordinary process, whose link to the host is its standard input.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use strongroom_gateway::Stream;
use strongroom_protocol::boot::{BootSettings, Mode, Platform, Tpm};
use strongroom_protocol::emulation::SignerRequest;
use strongroom_protocol::evidence::{Binding, Evidence};
use strongroom_protocol::relay::{EMULATOR_PORT, GuestRequest, HOST_PORT, ProcessLink};
use strongroom_protocol::{Blob, Check, Failure};
use tokio::signal::unix::{SignalKind, signal};

use crate::machine::{Machine, ask_emulator, ask_host};

/// Runs the enclave until the host stops it or goes away.
pub async fn run_as_process(cmdline: &str) -> Result<(), Failure> {
    let settings: BootSettings = cmdline.parse().map_err(|error| Failure::usage(Check::Cmdline, error))?;
    if settings.mode != Mode::Process {
        return Err(Failure::usage(Check::Mode, format!("this build is for `{}` mode, not `process`", settings.mode)));
    }
    let link = io::stdin().as_fd().try_clone_to_owned().and_then(ProcessLink::new);
    let link =
        link.map_err(|error| Failure::usage(Check::HostLink, format!("there is no link to a launcher: {error}")))?;
    crate::runtime::run(settings, Arc::new(Process { link, platform: settings.platform, tpm: settings.tpm })).await
}

struct Process {
    link: ProcessLink,
    platform: Platform,
    tpm: Tpm,
}

impl Machine for Process {
    fn request<'a>(&'a self, request: &'a GuestRequest) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(ask_host(self.link.connect(HOST_PORT), request))
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move { Ok(Box::new(self.link.accept().await?.1) as Stream) })
    }

    fn attestation_key(&self) -> BoxFuture<'_, Result<Blob, Failure>> {
        Box::pin(async move {
            match self.tpm {
                Tpm::Required => ask_emulator(self.link.connect(EMULATOR_PORT), SignerRequest::AttestationKey).await,
                Tpm::None => Ok(Blob::default()),
            }
        })
    }

    fn evidence<'a>(&'a self, binding: &'a Binding) -> BoxFuture<'a, Result<Evidence, Failure>> {
        Box::pin(async move {
            let report = ask_emulator(self.link.connect(EMULATOR_PORT), SignerRequest::Report(binding.clone())).await?;
            let quote = match self.tpm {
                Tpm::Required => {
                    Some(ask_emulator(self.link.connect(EMULATOR_PORT), SignerRequest::Quote(binding.clone())).await?)
                }
                Tpm::None => None,
            };
            Ok(Evidence { platform: self.platform, report, quote })
        })
    }

    /// A shutdown signals every process, and not only the launcher.
    fn terminated(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            match signal(SignalKind::terminate()) {
                Ok(mut signals) => drop(signals.recv().await),
                Err(_) => std::future::pending().await,
            }
        })
    }

    fn validator(&self) -> &'static str {
        "/proc/self/exe"
    }

    fn cgroups(&self) -> Option<PathBuf> {
        None
    }
}
