//! Scrubs an upstream's response on its way to the tool.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::Response;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use strongroom_protocol::Check;

use super::compressed::{self, Coding, Screened};
use super::cookies::Jar;
use super::error::{Fate, HttpError};
use super::exchange::Exchange;
use super::head::remove_hop_by_hop;
use super::message::{Body, Chunks, streamed, whole};
use super::range::{self, Asked};
use crate::account::Requester;
use crate::scrub::{Scrubber, StreamScrubber};

/// The status line's own words and any trailers are left behind.
pub(super) async fn cleanse(
    response: Response<Incoming>,
    exchange: &Arc<Exchange>,
    jar: Option<&Jar>,
    asked: Option<Asked>,
) -> Result<Response<Body>, HttpError> {
    let (mut head, body) = response.into_parts();
    let requester = &exchange.requester;
    let mut scrubber = requester.scrubber().clone();
    if let Some(jar) = jar {
        jar.keep(&mut head.headers);
        scrubber.extend(jar.matchers());
    }
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    // The upstream may have given its length twice.
    if let Some(length @ 1..) = body.size_hint().exact() {
        head.headers.insert(header::CONTENT_LENGTH, length.into());
    }
    let body = if body.is_end_stream() {
        whole(Bytes::new())
    } else {
        let broken = |error| HttpError::bad_gateway(Fate::Unanswered, Check::UpstreamFailed, error);
        let mut chunks = body.into_data_stream().map_err(broken).boxed();
        if !scrubber.is_idle() {
            chunks = scrub_body(&mut head, chunks, asked, &scrubber, requester).await?;
        }
        streamed(while_its_call_lasts(chunks, exchange.clone()))
    };
    remove_hop_by_hop(&mut head.headers);
    head.headers.remove(header::TRANSFER_ENCODING);
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) =
        (head.status, scrub_headers(head.headers, &scrubber, requester));
    Ok(response)
}

async fn scrub_body(
    head: &mut http::response::Parts,
    chunks: Chunks,
    asked: Option<Asked>,
    scrubber: &Scrubber,
    requester: &Requester,
) -> Result<Chunks, HttpError> {
    let unreadable = |what: &str| {
        HttpError::withheld(
            Check::ResponseEncoding,
            format!("the response is {what}, which cannot be checked for secrets"),
        )
    };
    let part = range::narrow(&mut head.status, &mut head.headers, asked)?;
    // The gateway asks for no compression, but a file may be stored with it.
    let coding = Coding::of(&head.headers).map_err(|coding| unreadable(&format!("encoded as `{coding}`")))?;
    let mask = |chunks| mask(chunks, scrubber.clone(), requester.clone());
    match (coding, part) {
        (None, None) => Ok(mask(chunks)),
        (None, Some(part)) => Ok(range::trim(mask(chunks), part)),
        (Some(_), Some(_)) => Err(unreadable("a part of a compressed file")),
        // Compression for this one connection is no part of the file.
        (Some(coding), None) if !head.headers.contains_key(header::CONTENT_ENCODING) => {
            Ok(mask(compressed::unpack(chunks, coding)))
        }
        (Some(coding), None) => match compressed::screen(chunks, coding, scrubber).await? {
            Screened::AsStored(chunks) => Ok(chunks),
            Screened::Unpacked(chunks) => {
                head.headers.remove(header::CONTENT_ENCODING);
                head.headers.remove(header::CONTENT_LENGTH);
                Ok(mask(chunks))
            }
        },
    }
}

fn mask(chunks: Chunks, scrubber: Scrubber, requester: Requester) -> Chunks {
    let masked = stream::try_unfold(Some((chunks, StreamScrubber::new(scrubber), requester)), |state| async move {
        let Some((mut chunks, mut scrubber, requester)) = state else { return Ok(None) };
        let chunk = chunks.try_next().await?;
        let (passed, masked) = match &chunk {
            Some(chunk) => scrubber.push(chunk),
            None => scrubber.finish(),
        };
        requester.record_masked(&masked);
        Ok(Some((passed, chunk.map(|_| (chunks, scrubber, requester)))))
    });
    masked.boxed()
}

/// A body that breaks off, or outlives its call, ends in an error, so that the tool cannot take it for whole.
fn while_its_call_lasts(chunks: Chunks, exchange: Arc<Exchange>) -> Chunks {
    let passed = stream::try_unfold((chunks, exchange), |(mut chunks, exchange)| async move {
        let next = exchange.requester.until_over(chunks.try_next()).await;
        match next.unwrap_or_else(|| Err(exchange.outlived_its_call())) {
            Ok(chunk) => Ok(chunk.map(|chunk| (chunk, (chunks, exchange)))),
            Err(error) => Err(exchange.report(error)),
        }
    });
    passed.boxed()
}

fn scrub_headers(headers: HeaderMap, scrubber: &Scrubber, requester: &Requester) -> HeaderMap {
    if scrubber.is_idle() {
        return headers;
    }
    let scrubbed = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        requester.record_masked(&scrubber.scrub(&mut bytes));
        bytes
    };
    let scrub = |(name, value): (&HeaderName, &HeaderValue)| {
        let value =
            if name == header::CONTENT_LENGTH { value.clone() } else { scrubbed(value.as_bytes()).try_into().ok()? };
        Some((HeaderName::from_bytes(&scrubbed(name.as_ref())).ok()?, value))
    };
    headers.iter().filter_map(scrub).collect()
}
