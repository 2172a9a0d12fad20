use strongroom_protocol::{Check, Failure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Cancelled at SIGINT, SIGTERM or SIGHUP, which from now on no longer end the process themselves.
pub fn stop_requested() -> Result<CancellationToken, Failure> {
    let stop = CancellationToken::new();
    let hangup = Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind));
    for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
        let mut signals = signal(kind).map_err(|error| Failure::unavailable(Check::Runtime, error))?;
        let on_signal = stop.clone().drop_guard();
        tokio::spawn(async move { (signals.recv().await, on_signal) });
    }
    Ok(stop)
}

/// As `nohup` leaves SIGHUP. A handler would undo that, so in doubt the signal counts as ignored.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_none_or(|mask| (mask >> (kind.as_raw_value() - 1)) & 1 == 1)
}
