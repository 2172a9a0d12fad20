//! Dialling an enclave, and the words for when that fails.

use std::io;
use std::time::SystemTime;

use strongroom_protocol::{Check, Failure, FailureKind};
use tokio::net::TcpStream;

/// In seconds since 1970, by the clock that goes on while this machine sleeps.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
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
