//! Platform `azure`: a guest with a disk and a network in place of a launcher, under a paravisor that hosts its TPM.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::BoxFuture;
use strongroom_guest::{SharedTpm, Tpm, blocking, init};
use strongroom_protocol::azure::{CALLER_PORT, Endpoints, emulated};
use strongroom_protocol::boot::{BootSettings, Mode, Platform, files, modules};
use strongroom_protocol::deployment::{Deployment, Upstream};
use strongroom_protocol::evidence::{Binding, Evidence, Report};
use strongroom_protocol::relay::{self, GuestRequest};
use strongroom_protocol::{Blob, Check, Digest, Failure};
use strongroom_runtime::{Machine, Stream};
use tokio::io::{AsyncRead, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OnceCell;

use crate::devices::DEVICE_POLL;
use crate::disk::Disk;
use crate::names::Resolver;
use crate::{dhcp, platform};

pub(crate) async fn run(cmdline: &str) -> Result<(), Failure> {
    let settings: BootSettings = cmdline.parse().map_err(|error| Failure::refused(Check::Cmdline, error))?;
    let endpoints: Endpoints = cmdline.parse().map_err(|error| Failure::refused(Check::Cmdline, error))?;
    let drivers = if settings.mode == Mode::Hardware { modules::HYPER_V } else { modules::VIRTIO };
    let (drivers, file_systems) = init::load_drivers(drivers);
    drivers.map_err(init::failed("loading drivers")).and(file_systems)?;
    let cgroups = init::lock_down()?;
    let (name_server, disk, (tpm, hcl_report)) = tokio::try_join!(
        blocking(|| dhcp::configure().map_err(init::failed("taking an address by DHCP"))),
        blocking(|| Disk::find().map_err(init::failed("reading its disk"))),
        blocking(Tpm::of_paravisor),
    )?;
    let callers = TcpListener::bind((Ipv4Addr::UNSPECIFIED, CALLER_PORT)).await.map_err(init::failed("listening"))?;
    tokio::spawn(platform::report_ready(endpoints.wire_server));
    let deployment = disk.deployment().await.map_err(init::failed("reading its deployment"))?;
    let guest = Guest {
        peers: Peers::of(settings, &deployment),
        names: Resolver::new(name_server.map_or(endpoints.dns, |server| SocketAddrV4::new(server, 53))),
        tpm: SharedTpm::new(tpm),
        certificates: OnceCell::new(),
        metadata: endpoints.metadata,
        deployment,
        disk,
        callers,
        hcl_report,
        cgroups,
    };
    strongroom_runtime::run(settings, Arc::new(guest)).await
}

/// Whom the guest dials, each as `HOST:PORT`.
#[derive(Default)]
struct Peers {
    brokers: Vec<String>,
    next_broker: AtomicUsize,
    upstreams: BTreeMap<String, String>,
    /// On hardware, where the guest looks their hosts up itself.
    wildcards: BTreeMap<String, Upstream>,
    launcher: Option<String>,
}

impl Peers {
    /// Bytes that the command line does not name are not parsed. The runtime refuses them.
    fn of(settings: BootSettings, bytes: &[u8]) -> Self {
        let deployment = (Digest::of(bytes) == settings.deployment).then(|| Deployment::parse(bytes).ok()).flatten();
        let (brokers, upstreams) = deployment.map(|d| (d.broker_addresses, d.upstreams)).unwrap_or_default();
        if settings.mode == Mode::Hardware {
            let (wildcards, named): (BTreeMap<_, _>, _) =
                upstreams.into_iter().partition(|(_, upstream)| upstream.origin.is_wildcard());
            let address =
                |(name, upstream): (String, Upstream)| Some((name, upstream.address_of(&upstream.origin.host)?));
            return Self {
                brokers,
                upstreams: named.into_iter().filter_map(address).collect(),
                wildcards,
                ..Self::default()
            };
        }
        let relayed = |port| format!("{}:{port}", emulated::RELAY_NAME);
        Self {
            brokers: vec![relayed(emulated::BROKER_PORT)],
            upstreams: emulated::upstream_ports(upstreams.into_keys())
                .map(|(name, port)| (name, relayed(port)))
                .collect(),
            launcher: Some(relayed(emulated::STATUS_PORT)),
            ..Self::default()
        }
    }

    /// The runtime asks again when a broker has failed it, so each time gets the next one.
    fn broker(&self) -> Option<&String> {
        self.brokers.get(self.next_broker.fetch_add(1, Ordering::Relaxed).checked_rem(self.brokers.len())?)
    }
}

struct Guest {
    deployment: Vec<u8>,
    disk: Disk,
    peers: Peers,
    names: Resolver,
    callers: TcpListener,
    tpm: SharedTpm,
    hcl_report: Blob,
    metadata: SocketAddrV4,
    certificates: OnceCell<Blob>,
    cgroups: PathBuf,
}

impl Guest {
    async fn dial(&self, address: Option<&String>) -> io::Result<Stream> {
        self.dial_checked(address, false).await
    }

    async fn dial_checked(&self, address: Option<&String>, only_public: bool) -> io::Result<Stream> {
        let address = address.ok_or_else(|| io::Error::other("the deployment has no address for it"))?;
        let dialled = async {
            let found = self.names.resolve(address).await?;
            if only_public {
                relay::check_public(&found)?;
            }
            TcpStream::connect(&found[..]).await
        };
        let stream = dialled.await.map_err(|error| io::Error::other(format!("{address}: {error}")))?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }

    /// Without them, the broker asks AMD.
    async fn certificates(&self) -> Blob {
        let fetched = self.certificates.get_or_try_init(|| platform::certificates(self.metadata)).await;
        fetched
            .inspect_err(|error| tracing::warn!(%error, "the platform gave no certificates"))
            .cloned()
            .unwrap_or_default()
    }
}

fn read_only(reader: impl AsyncRead + Unpin + Send + 'static) -> Stream {
    Box::new(tokio::io::join(reader, sink()))
}

impl Machine for Guest {
    fn request<'a>(&'a self, request: &'a GuestRequest) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            match request {
                GuestRequest::Deployment => Ok(read_only(io::Cursor::new(self.deployment.clone()))),
                GuestRequest::Archive(digest) => self.disk.open(&files::archive(digest)).await.map(read_only),
                GuestRequest::Layer(digest) => self.disk.open(&files::layer(digest)).await.map(read_only),
                GuestRequest::Broker => self.dial(self.peers.broker()).await,
                GuestRequest::Upstream(name) => self.dial(self.peers.upstreams.get(name)).await,
                GuestRequest::Storage => Err(io::Error::other("platform `azure` has no launcher to store volumes")),
                GuestRequest::Status if self.peers.launcher.is_some() => self.dial(self.peers.launcher.as_ref()).await,
                // On Azure nobody listens to the status, and nobody asks the guest to stop.
                GuestRequest::Status => {
                    let silence = futures_util::stream::pending::<io::Result<&[u8]>>();
                    Ok(read_only(tokio_util::io::StreamReader::new(silence)))
                }
            }
        })
    }

    fn dial_host<'a>(&'a self, upstream: &'a str, host: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            match self.peers.wildcards.get(upstream) {
                Some(wildcard) => {
                    self.dial_checked(wildcard.address_of(host).as_ref(), wildcard.needs_public_address()).await
                }
                None => relay::name_host(self.dial(self.peers.upstreams.get(upstream)).await?, host).await,
            }
        })
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            loop {
                // An error here means a lack of descriptors or memory, or a caller that has gone.
                match self.callers.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                    Ok(stream) => return Ok(Box::new(stream) as Stream),
                    Err(_) => tokio::time::sleep(DEVICE_POLL).await,
                }
            }
        })
    }

    fn attestation_key(&self) -> BoxFuture<'_, Result<Blob, Failure>> {
        Box::pin(async move { Ok(self.tpm.attestation_key.clone()) })
    }

    fn evidence<'a>(&'a self, binding: &'a Binding) -> BoxFuture<'a, Result<Evidence, Failure>> {
        Box::pin(async move {
            let (certificates, quote) = tokio::join!(self.certificates(), self.tpm.quote(binding.quote_nonce()));
            Ok(Evidence {
                platform: Platform::Azure,
                report: Report { bytes: self.hcl_report.clone(), certificates },
                quote: Some(quote?),
            })
        })
    }

    fn cgroups(&self) -> Option<PathBuf> {
        Some(self.cgroups.clone())
    }

    fn set_time(&self, now_ms: u64) {
        init::set_clock(now_ms);
    }
}
