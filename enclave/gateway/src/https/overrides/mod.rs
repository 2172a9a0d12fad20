//! Refuses a POST whose body names another method. Rails, Laravel, Spring and others would act on that one.

mod fields;
mod multipart;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt};
use http::request::Parts;
use http::{HeaderMap, Method, header};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use strongroom_protocol::Check;
use strongroom_protocol::rules::{Denied, is_method_parameter};
use tokio::time::{Instant, timeout_at};

use super::compressed::{Coding, Inflater, STEP_BYTES};
use super::error::HttpError;
use super::message::{Body, streamed};
use fields::{Form, Json};
use multipart::Multipart;

/// A body that ends within these is checked whole before anything is sent. A longer one is checked as it passes, and
/// is broken off before the field.
const PREVIEW_BYTES: usize = 64 << 10;
const PREVIEW_TIME: Duration = Duration::from_secs(1);

/// Reads the names of a body's fields, in one of the ways that an upstream might.
trait Reader: Send {
    fn push(&mut self, bytes: &[u8]) -> Result<(), HttpError>;

    fn finish(&mut self) -> Result<(), HttpError> {
        Ok(())
    }
}

fn check_name(name: &[u8]) -> Result<(), HttpError> {
    let name = String::from_utf8_lossy(name);
    if is_method_parameter(&name) { Err(Denied::Override(name.into()).into()) } else { Ok(()) }
}

fn unreadable(why: impl std::fmt::Display) -> HttpError {
    HttpError::forbidden(
        Check::RequestEncoding,
        format!("the body cannot be checked for a field such as `_method`: {why}"),
    )
}

pub(super) async fn screen(head: &Parts, body: Body) -> Result<Body, HttpError> {
    if head.method != Method::POST || body.is_end_stream() {
        return Ok(body);
    }
    let readers = readers(&head.headers)?;
    if readers.is_empty() {
        return Ok(body);
    }
    let coding =
        Coding::of(&head.headers).map_err(|coding| unreadable(format!("it is `{coding}`; use gzip or none")))?;
    let mut screen = Screen { body, inflater: coding.map(Inflater::new), readers, has_ended: false };
    let (mut preview, deadline) = (Vec::new(), Instant::now() + PREVIEW_TIME);
    while !screen.has_ended && preview.len() < PREVIEW_BYTES {
        let Ok(chunk) = timeout_at(deadline, screen.read()).await else { break };
        preview.extend_from_slice(&screen.check(chunk?).await?);
    }
    let rest = stream::try_unfold(screen, |mut screen| async {
        if screen.has_ended {
            return Ok(None);
        }
        let chunk = screen.read().await?;
        Ok(Some((screen.check(chunk).await?, screen)))
    });
    Ok(streamed(stream::iter([Ok(preview.into())]).chain(rest).boxed()))
}

/// For a body that has been read whole, so that nothing is sent of one that is refused.
pub(super) async fn screen_whole(head: &Parts, bytes: &Bytes) -> Result<(), HttpError> {
    if bytes.is_empty() {
        return Ok(());
    }
    let bytes = bytes.clone();
    let starts = stream::iter((0..bytes.len()).step_by(PREVIEW_BYTES));
    // Other calls get their turn between the pieces.
    let pieces = starts.then(move |start| {
        let piece = bytes.slice(start..bytes.len().min(start + PREVIEW_BYTES));
        tokio::task::yield_now().map(|()| Ok(piece))
    });
    let mut screened = screen(head, streamed(pieces.boxed())).await?;
    while screened.frame().await.transpose()?.is_some() {}
    Ok(())
}

/// Servers differ in which `Content-Type` they take and how strictly, so any mention counts.
fn readers(headers: &HeaderMap) -> Result<Vec<Box<dyn Reader>>, HttpError> {
    // Servers that turn headers into variables read `_` as `-`.
    let declared = headers.get_all(header::CONTENT_TYPE).iter().chain(headers.get_all("content_type"));
    let declared = Vec::from_iter(declared.map(|value| String::from_utf8_lossy(value.as_bytes()))).join(";");
    let kinds = declared.to_ascii_lowercase();
    let mut readers: Vec<Box<dyn Reader>> = Vec::new();
    // Rack takes a POST without a type for a form.
    let is_untyped = headers.get(header::CONTENT_TYPE).is_none_or(|value| !value.as_bytes().contains(&b'/'));
    if is_untyped
        || kinds.contains("x-www-form-urlencoded")
        || (kinds.contains("multipart/") && !kinds.contains("boundary"))
    {
        readers.push(Box::new(Form::default()));
    }
    if kinds.contains("/json") || kinds.contains("+json") {
        readers.push(Box::new(Json::default()));
    }
    if kinds.contains("multipart/") && kinds.contains("boundary") {
        readers.push(Box::new(Multipart::new(&declared)?));
    }
    match kinds.split("charset").skip(1).find(|charset| hides_ascii(charset)) {
        Some(_) if !readers.is_empty() => Err(unreadable("its charset spells names in other bytes; send UTF-8")),
        _ => Ok(readers),
    }
}

fn hides_ascii(charset: &str) -> bool {
    let name = charset.split(';').next().unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    ["utf16", "utf32", "utf7", "ucs", "unicode", "ebcdic", "ibm", "cp0", "cp500"].iter().any(|wide| name.contains(wide))
}

struct Screen {
    body: Body,
    inflater: Option<Inflater>,
    readers: Vec<Box<dyn Reader>>,
    has_ended: bool,
}

impl Screen {
    /// Trailers are left behind.
    async fn read(&mut self) -> Result<Bytes, HttpError> {
        let frame = self.body.frame().await.transpose()?;
        self.has_ended = frame.is_none() || self.body.is_end_stream();
        Ok(frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default())
    }

    /// The last chunk is let go only when all is checked, so an upstream never has the whole of a refused body.
    async fn check(&mut self, chunk: Bytes) -> Result<Bytes, HttpError> {
        let mut push = |bytes: &[u8]| self.readers.iter_mut().try_for_each(|reader| reader.push(bytes));
        match &mut self.inflater {
            None => push(&chunk)?,
            Some(inflater) => {
                for step in chunk.chunks(STEP_BYTES) {
                    push(&inflater.step(step).await.map_err(unreadable)?)?;
                }
            }
        }
        if self.has_ended {
            self.readers.iter_mut().try_for_each(|reader| reader.finish())?;
        }
        Ok(chunk)
    }
}
