//! Platform `snp`: a guest whose only link is vsock to its launcher.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use strongroom_protocol::boot::{self, BootSettings, Mode, modules};
use strongroom_protocol::emulation::SignerRequest;
use strongroom_protocol::evidence::{Binding, Evidence, Quote, Report};
use strongroom_protocol::relay::{EMULATOR_PORT, GuestRequest, GuestStatus, HOST_PORT};
use strongroom_protocol::{Blob, Check, Failure, wire};
use strongroom_runtime::{Machine, Stream, ask_emulator, ask_host};
use tokio::io::AsyncReadExt;
use tokio::sync::OnceCell;

use crate::entry::LAST_WORDS_TIME;
use crate::shared_tpm::{SharedTpm, blocking};
use crate::tpm::Tpm;
use crate::vsock::Vsock;
use crate::{init, tsm};

/// Returns when the host has stopped the guest, or it has failed.
pub async fn run(cmdline: &str) -> Result<(), Failure> {
    let settings = cmdline.parse::<BootSettings>().map_err(|error| Failure::refused(Check::Cmdline, error));
    let (drivers, file_systems) = init::load_drivers(modules::VSOCK);
    let vsock = drivers.and_then(|()| Vsock::open());
    let vsock = vsock.map_err(|error| Failure::unavailable(Check::Vsock, format!("there is no vsock: {error}")))?;
    match file_systems.and(settings).and_then(|settings| Ok((settings, prepare(settings.mode)?))) {
        Ok((settings, cgroups)) => {
            let guest = Arc::new(Guest { settings, vsock, cgroups, tpm: OnceCell::new() });
            // The TPM makes its key while the runtime starts.
            tokio::spawn({
                let guest = guest.clone();
                async move { guest.attestation_key().await }
            });
            strongroom_runtime::run(settings, guest).await
        }
        Err(failure) => {
            let _ = tokio::time::timeout(10 * LAST_WORDS_TIME, tell_host(&vsock, &failure)).await;
            Err(failure)
        }
    }
}

fn prepare(mode: Mode) -> Result<PathBuf, Failure> {
    // The command line names the interpreter's initcall, and a kernel that calls it something else would ignore that.
    if Path::new("/sys/firmware/acpi").exists() {
        let message = "the kernel has started its ACPI interpreter, which runs the host's code; \
                       launch the kernel and command line that `build` wrote";
        return Err(Failure::refused(Check::Acpi, message));
    }
    if mode == Mode::Hardware {
        init::load_modules(modules::SNP).map_err(|error| {
            let remedy = "launch it on an SEV-SNP host, or build with `--mode vm`";
            Failure::unavailable(Check::Snp, format!("this is not an SEV-SNP guest ({error}); {remedy}"))
        })?;
        init::mount_kernel_fs("configfs", "/sys/kernel/config")?;
    }
    init::lock_down()
}

/// For a failure that comes before the runtime, which reports its own.
async fn tell_host(vsock: &Vsock, failure: &Failure) -> io::Result<()> {
    let mut host = ask_host(vsock.connect(HOST_PORT), &GuestRequest::Status).await?;
    wire::send(&mut host, &GuestStatus::Failed(failure.clone())).await.map_err(io::Error::other)?;
    let _ = tokio::time::timeout(LAST_WORDS_TIME, host.read_u8()).await;
    Ok(())
}

struct Guest {
    settings: BootSettings,
    vsock: Vsock,
    cgroups: PathBuf,
    tpm: OnceCell<SharedTpm>,
}

impl Guest {
    /// The TPM, unless the deployment does without.
    async fn tpm(&self) -> Result<Option<&SharedTpm>, Failure> {
        if self.settings.tpm == boot::Tpm::None {
            return Ok(None);
        }
        self.tpm.get_or_try_init(|| blocking(|| Tpm::open().map(SharedTpm::new))).await.map(Some)
    }

    async fn quote(&self, nonce: [u8; 32]) -> Result<Option<Quote>, Failure> {
        let Some(tpm) = self.tpm().await? else { return Ok(None) };
        tpm.quote(nonce).await.map(Some)
    }

    /// The measured command line alone decides where reports come from.
    async fn report(&self, binding: &Binding) -> Result<Report, Failure> {
        if self.settings.mode == Mode::Hardware {
            let data = binding.report_data();
            blocking(move || tsm::report(&data)).await
        } else {
            ask_emulator(self.vsock.connect(EMULATOR_PORT), SignerRequest::Report(binding.clone())).await
        }
    }
}

impl Machine for Guest {
    fn request<'a>(&'a self, request: &'a GuestRequest) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(ask_host(self.vsock.connect(HOST_PORT), request))
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move { Ok(Box::new(self.vsock.accept().await) as Stream) })
    }

    fn attestation_key(&self) -> BoxFuture<'_, Result<Blob, Failure>> {
        Box::pin(async move { Ok(self.tpm().await?.map(|tpm| tpm.attestation_key.clone()).unwrap_or_default()) })
    }

    fn evidence<'a>(&'a self, binding: &'a Binding) -> BoxFuture<'a, Result<Evidence, Failure>> {
        Box::pin(async move {
            let (report, quote) = tokio::try_join!(self.report(binding), self.quote(binding.quote_nonce()))?;
            Ok(Evidence { platform: boot::Platform::Snp, report, quote })
        })
    }

    fn cgroups(&self) -> Option<PathBuf> {
        Some(self.cgroups.clone())
    }

    fn set_time(&self, now_ms: u64) {
        init::set_clock(now_ms);
    }
}
