//! Scrubs an upstream's response on its way to the tool.

use std::future::ready;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body as _, Frame};
use strongroom_protocol::Check;
use tokio_util::task::AbortOnDropHandle;

use super::compressed::{self, Coding, Screened};
use super::cookies::Jar;
use super::error::{CHECK_HEADER, HttpError};
use super::exchange::Exchange;
use super::grpc;
use super::head::remove_hop_by_hop;
use super::message::{Body, Chunks, streamed, whole};
use super::range::{self, Asked};
use crate::account::Requester;
use crate::scrub::{Scrubber, StreamScrubber};

/// These are not masked, or are handled only in a head.
const NO_TRAILERS: [&str; 4] = ["content-length", "transfer-encoding", "set-cookie", "set-cookie2"];

/// The status line's own words are left behind. So are the trailers, unless they are gRPC's.
pub(super) async fn cleanse(
    response: Response<Body>,
    exchange: &Arc<Exchange>,
    jar: Option<&Jar>,
    asked: Option<Asked>,
) -> Result<Response<Body>, HttpError> {
    let (mut head, body) = response.into_parts();
    let requester = &exchange.requester;
    jar.inspect(|jar| jar.keep(&mut head.headers));
    let scrubber = scrubber_for(requester, jar);
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    // The upstream may have given its length twice.
    if let Some(length @ 1..) = body.size_hint().exact() {
        head.headers.insert(header::CONTENT_LENGTH, length.into());
    }
    // A proxy in front of a gRPC server may answer in plain HTTP.
    let is_grpc = exchange.is_grpc && head.status == StatusCode::OK && grpc::has_messages(&head.headers);
    let body = if body.is_end_stream() {
        whole(Bytes::new())
    } else {
        let (mut chunks, trailers) = without_trailers(body);
        if !scrubber.is_idle() {
            chunks = scrub_body(&mut head, chunks, asked, is_grpc, &scrubber, requester).await?;
        }
        let chunks = while_its_call_lasts(chunks, exchange.clone());
        if is_grpc {
            head.headers.remove(header::CONTENT_LENGTH);
            ending_in_status(chunks, trailers, scrubber.clone(), requester.clone())
        } else {
            streamed(chunks)
        }
    };
    remove_hop_by_hop(&mut head.headers);
    head.headers.remove(header::TRANSFER_ENCODING);
    // Only the gateway may say that it answers in the upstream's place.
    head.headers.remove(CHECK_HEADER);
    let mut response = Response::new(body);
    *response.status_mut() = head.status;
    let has_metadata = exchange.is_grpc || grpc::has_status(&head.headers);
    let scrubber = if jar.is_some_and(|jar| jar.is_the_runtimes) { requester.scrubber() } else { &scrubber };
    *response.headers_mut() = scrub_headers(head.headers, has_metadata, scrubber, requester);
    Ok(response)
}

/// For the program's secrets, and the sessions that the upstream has given so far.
pub(super) fn scrubber_for(requester: &Requester, jar: Option<&Jar>) -> Scrubber {
    let mut scrubber = requester.scrubber().clone();
    scrubber.extend(jar.into_iter().flat_map(Jar::matchers));
    scrubber
}

/// Set when the last chunk has passed.
type Trailers = Arc<OnceLock<HeaderMap>>;

fn without_trailers(body: Body) -> (Chunks, Trailers) {
    let trailers = Trailers::default();
    let found = trailers.clone();
    let data = move |frame: Frame<Bytes>| {
        frame.into_data().unwrap_or_else(|frame| {
            let _ = found.set(frame.into_trailers().unwrap_or_default());
            Bytes::new()
        })
    };
    (BodyStream::new(body).map_ok(data).boxed(), trailers)
}

/// A gRPC response ends with the upstream's trailers, or with a status that says why the gateway ended it.
fn ending_in_status(chunks: Chunks, trailers: Trailers, scrubber: Scrubber, requester: Requester) -> Body {
    let chunks = chunks.try_filter(|chunk| ready(!chunk.is_empty()));
    let frames = stream::unfold(Some((chunks, trailers, scrubber, requester)), |state| async {
        let (mut chunks, trailers, scrubber, requester) = state?;
        let last = match chunks.next().await {
            Some(Ok(chunk)) => return Some((Ok(Frame::data(chunk)), Some((chunks, trailers, scrubber, requester)))),
            Some(Err(error)) => grpc::status(&error),
            None => {
                let mut trailers = trailers.get()?.clone();
                remove_hop_by_hop(&mut trailers);
                NO_TRAILERS.into_iter().for_each(|name| drop(trailers.remove(name)));
                scrub_headers(trailers, true, &scrubber, &requester)
            }
        };
        Some((Ok(Frame::trailers(last)), None))
    });
    StreamBody::new(frames).boxed_unsync()
}

async fn scrub_body(
    head: &mut http::response::Parts,
    chunks: Chunks,
    asked: Option<Asked>,
    is_grpc: bool,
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
        (None, None) if is_grpc => {
            let requester = requester.clone();
            Ok(grpc::mask(chunks, &head.headers, scrubber.clone(), move |masked| requester.record_masked(masked)))
        }
        _ if is_grpc => Err(unreadable("gRPC inside another encoding")),
        _ if grpc::has_compressed_messages(&head.headers) => Err(unreadable("made of compressed messages")),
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

/// A tool that has stopped reading polls nothing, and the upstream's connection must close all the same.
fn dropped_with_its_call(chunks: Chunks, requester: Requester) -> Chunks {
    let open = Arc::new(Mutex::new(Some(chunks)));
    let watched = Arc::downgrade(&open);
    let watcher = AbortOnDropHandle::new(tokio::spawn(async move {
        requester.account.closed().await;
        watched.upgrade().inspect(|open| drop(open.lock().expect("no panic holds the body").take()));
    }));
    let polled = stream::poll_fn(move |context| {
        let _ends_with_the_body = &watcher;
        match &mut *open.lock().expect("no panic holds the body") {
            Some(chunks) => chunks.poll_next_unpin(context),
            // Whoever polls is also waiting for the call's end, and reports that.
            None => Poll::Pending,
        }
    });
    polled.boxed()
}

/// A body that breaks off, or outlives its call, ends in an error, so that the tool cannot take it for whole.
fn while_its_call_lasts(chunks: Chunks, exchange: Arc<Exchange>) -> Chunks {
    let chunks = dropped_with_its_call(chunks, exchange.requester.clone());
    let passed = stream::try_unfold((chunks, exchange), |(mut chunks, exchange)| async move {
        let next = exchange.requester.until_over(chunks.try_next()).await;
        match next.unwrap_or_else(|| Err(exchange.outlived_its_call())) {
            Ok(chunk) => Ok(chunk.map(|chunk| (chunk, (chunks, exchange)))),
            Err(error) => Err(exchange.report(error)),
        }
    });
    passed.boxed()
}

fn scrub_headers(mut headers: HeaderMap, is_grpc: bool, scrubber: &Scrubber, requester: &Requester) -> HeaderMap {
    if scrubber.is_idle() {
        return headers;
    }
    if is_grpc {
        grpc::scrub_metadata(&mut headers, scrubber, |masked| requester.record_masked(masked));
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
