//! The parts of a request.

use std::time::Duration;

use http::Uri;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use percent_encoding::percent_decode_str;
use strongroom_protocol::{Check, Failure};

use crate::budget::Share;

const READING_TIME: Duration = Duration::from_secs(120);

/// It is charged to the caller's `share` as it arrives, so that a stalled one keeps nobody waiting.
pub(crate) async fn read_body(mut body: Incoming, limit: usize, share: Option<&Share>) -> Result<Vec<u8>, Failure> {
    let too_large =
        || Failure::usage(Check::RequestSize, format!("the body is larger than the limit of {limit} bytes"));
    let broken = |cause: &dyn ToString| {
        Failure::usage(Check::Request, format!("the request's body broke off: {}", cause.to_string()))
    };
    let stated = usize::try_from(body.size_hint().lower()).ok().filter(|size| *size <= limit).ok_or_else(too_large)?;
    let reading = async {
        let (mut bytes, mut held) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|error| broken(&error))?.into_data() else { continue };
            let size = bytes.len() + data.len();
            if size > limit {
                return Err(too_large());
            }
            if size > bytes.capacity() {
                let room = size.next_power_of_two().min(if stated >= size { stated } else { limit });
                held.take();
                held = share.map(|share| share.hold(room)).transpose()?;
                bytes.reserve_exact(room - bytes.len());
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    };
    tokio::time::timeout(READING_TIME, reading).await.map_err(|late| broken(&late))?
}

/// The name that follows `prefix` in a path.
pub(crate) fn name_in(path: &str, prefix: &str) -> Option<String> {
    let name = path.strip_prefix(prefix).filter(|name| !name.is_empty())?;
    Some(percent_decode_str(name).decode_utf8_lossy().into_owned())
}

/// For `/agents/NAME/PATH`: the name, and what the agent is asked for.
pub(crate) fn agent_in(uri: &Uri) -> Option<(String, Uri)> {
    let rest = uri.path().strip_prefix("/agents/")?;
    let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Some((name.into(), Uri::builder().path_and_query(format!("/{path}{query}")).build().ok()?))
}
