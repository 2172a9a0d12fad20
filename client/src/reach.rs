//! Finding an enclave at one of a connection file's addresses.

use std::io;
use std::time::{Duration, SystemTime};

use strongroom_protocol::{Check, Failure, FailureKind};
use tokio::net::TcpStream;
use tokio::time::timeout;

const CONNECT_TIME: Duration = Duration::from_secs(15);
/// A TPM may take seconds over a quote, and other callers' challenges may come first.
const PINNED_CONNECT_TIME: Duration = Duration::from_secs(60);

/// In seconds since 1970, by the clock that goes on while this machine sleeps.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Tries each address in turn. If none serves, a refusal is reported before an outage.
pub(crate) async fn first_of<'a, T, F: Future<Output = Result<T, Failure>>>(
    addresses: &'a [String],
    is_pinned: bool,
    connect: impl Fn(&'a str) -> F,
) -> Result<T, Failure> {
    let mut failures = Vec::new();
    for address in addresses {
        match timeout(if is_pinned { PINNED_CONNECT_TIME } else { CONNECT_TIME }, connect(address)).await {
            Ok(Ok(connected)) => return Ok(connected),
            Ok(Err(failure)) => failures.push(failure),
            Err(_) => failures.push(unreachable(address, "it does not answer")),
        }
    }
    let none = || Failure::usage(Check::Input, "the connection file has no address; give `push` the launcher's");
    Err(failures.into_iter().min_by_key(|failure| failure.kind as u8).unwrap_or_else(none))
}

pub(crate) async fn dial(address: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true).map(|()| stream)
}

pub(crate) fn unreachable(address: &str, cause: impl ToString) -> Failure {
    let message =
        format!("no enclave answers at {address}: {}; check that it is launched and ready", cause.to_string());
    Failure::unavailable(Check::Connection, message)
}

pub(crate) fn lost(cause: impl ToString) -> Failure {
    Failure::unavailable(Check::Connection, format!("the connection to the enclave was lost: {}", cause.to_string()))
}

/// Anyone could have written a refusal that comes before the check. It must not pass for a tool's or a user's fault.
pub(crate) fn unproven(failure: Failure) -> Failure {
    match failure.kind {
        FailureKind::Refused => failure,
        _ => Failure::unavailable(failure.check, failure.message),
    }
}
