use std::io;
use std::time::Duration;

/// For the disk and the network adapter to appear, and for DHCP to answer.
const DEVICE_TIME: Duration = Duration::from_secs(120);
pub(crate) const DEVICE_POLL: Duration = Duration::from_millis(20);

/// Drivers find their devices some time after they are loaded.
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> io::Result<T> {
    let deadline = std::time::Instant::now() + DEVICE_TIME;
    while std::time::Instant::now() < deadline {
        if let Some(found) = look() {
            return Ok(found);
        }
        std::thread::sleep(DEVICE_POLL);
    }
    Err(io::Error::other(format!("{what} did not come within {DEVICE_TIME:?}")))
}
