use strongroom_protocol::{Check, Failure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Cancelled at SIGINT, SIGTERM or SIGHUP, which from now on no longer end the process themselves.
pub fn stop_requested() -> Result<CancellationToken, Failure> {
    stop_requested_twice().map(|[first, _]| first)
}

/// As [`stop_requested`], with another token for the second signal.
pub fn stop_requested_twice() -> Result<[CancellationToken; 2], Failure> {
    let tokens = <[CancellationToken; 2]>::default();
    let hangup = Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind));
    for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
        let mut signals = signal(kind).map_err(|error| Failure::unavailable(Check::Runtime, error))?;
        let tokens = tokens.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                tokens.iter().find(|token| !token.is_cancelled()).inspect(|token| token.cancel());
            }
        });
    }
    Ok(tokens)
}

/// As `nohup` leaves SIGHUP. A handler would undo that, so in doubt the signal counts as ignored.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_none_or(|mask| (mask >> (kind.as_raw_value() - 1)) & 1 == 1)
}
