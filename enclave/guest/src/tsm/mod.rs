//! Reports from the security processor, through Linux's Documentation/ABI/testing/configfs-tsm-report.

#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use strongroom_protocol::evidence::Report;
use strongroom_protocol::{Check, Failure, random};

const REPORTS: &str = "/sys/kernel/config/tsm/report";
const PROVIDER: &str = "sev_guest";
/// The kernel's own limit on a blob.
const MAX_BLOB_BYTES: u64 = 32 << 10;
const ATTEMPTS: u32 = 5;
/// Hosts are known to allow two requests in two seconds.
const THROTTLE_PAUSE: Duration = Duration::from_secs(2);

/// What is asked of the kernel, so that tests can stand in for it.
trait Kernel {
    fn make(&self, entry: &Path) -> io::Result<()>;
    fn remove(&self, entry: &Path) -> io::Result<()>;
    fn read(&self, attribute: &Path) -> io::Result<Vec<u8>>;
    fn write(&self, attribute: &Path, bytes: &[u8]) -> io::Result<()>;
    fn pause(&self, time: Duration);
}

struct Linux;

impl Kernel for Linux {
    fn make(&self, entry: &Path) -> io::Result<()> {
        fs::create_dir(entry)
    }

    fn remove(&self, entry: &Path) -> io::Result<()> {
        fs::remove_dir(entry)
    }

    fn read(&self, attribute: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(attribute)?.take(MAX_BLOB_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// configfs takes a blob when the file is closed, and reports no error then. `generation` shows whether it did.
    fn write(&self, attribute: &Path, bytes: &[u8]) -> io::Result<()> {
        File::options().write(true).open(attribute)?.write_all(bytes)
    }

    fn pause(&self, time: Duration) {
        std::thread::sleep(time);
    }
}

#[derive(Debug, thiserror::Error)]
enum TsmError {
    #[error("reports here come from `{0}`, not from SEV-SNP")]
    Provider(String),
    #[error("the request kept being changed while it was answered")]
    Raced,
    #[error("the host is throttling report requests; raise its limit, or lengthen the lease")]
    Throttled,
    #[error("the kernel has shut its channel to the security processor after an error; launch the guest again")]
    Disabled,
    #[error(transparent)]
    Other(io::Error),
}

impl From<io::Error> for TsmError {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::TIMEDOUT | Errno::AGAIN | Errno::BUSY) => Self::Throttled,
            Some(Errno::NOTTY) => Self::Disabled,
            _ => Self::Other(error),
        }
    }
}

/// Blocks, for minutes if the host throttles.
pub(crate) fn report(data: &[u8; 64]) -> Result<Report, Failure> {
    request(&Linux, data)
        .map_err(|error| Failure::unavailable(Check::Snp, format!("cannot get an SNP report: {error}")))
}

fn request(kernel: &impl Kernel, data: &[u8; 64]) -> Result<Report, TsmError> {
    for attempt in 1..ATTEMPTS {
        match request_once(kernel, data) {
            Err(TsmError::Raced) => {}
            Err(TsmError::Throttled) => kernel.pause(THROTTLE_PAUSE * attempt),
            settled => return settled,
        }
    }
    request_once(kernel, data)
}

fn request_once(kernel: &impl Kernel, data: &[u8; 64]) -> Result<Report, TsmError> {
    let entry = Entry::new(kernel)?;
    let provider = entry.text("provider")?;
    if provider != PROVIDER {
        return Err(TsmError::Provider(provider));
    }
    let before = entry.generation()?;
    kernel.write(&entry.path.join("inblob"), data)?;
    let report = Report { bytes: entry.blob("outblob")?.into(), certificates: entry.blob("auxblob")?.into() };
    if entry.generation()? == before + 1 { Ok(report) } else { Err(TsmError::Raced) }
}

/// A folder that no other request uses.
struct Entry<'a, K: Kernel> {
    kernel: &'a K,
    path: PathBuf,
}

impl<'a, K: Kernel> Entry<'a, K> {
    fn new(kernel: &'a K) -> io::Result<Self> {
        let path = Path::new(REPORTS).join(hex::encode(random::<16>()));
        kernel.make(&path).map(|()| Self { kernel, path })
    }

    fn blob(&self, name: &str) -> io::Result<Vec<u8>> {
        self.kernel.read(&self.path.join(name))
    }

    fn text(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.blob(name)?).trim_end().into())
    }

    fn generation(&self) -> io::Result<u64> {
        self.text("generation")?.parse().map_err(io::Error::other)
    }
}

impl<K: Kernel> Drop for Entry<'_, K> {
    fn drop(&mut self) {
        if let Err(error) = self.kernel.remove(&self.path) {
            tracing::warn!(%error, "a report's folder could not be removed");
        }
    }
}
