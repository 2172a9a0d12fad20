//! Ranges. Two of them could cut a secret in halves that match nothing, so the gateway fetches a margin on each side,
//! masks, and passes on only what was asked for.

use std::ops::Range;

use bytes::Bytes;
use futures_util::stream::{StreamExt, TryStreamExt};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};
use strongroom_protocol::Check;

use super::error::HttpError;
use super::message::Chunks;

/// Azure Storage prefers this to `Range`. On a write it says where to write.
const AZURE_RANGE: HeaderName = HeaderName::from_static("x-ms-range");
/// These describe the bytes that the upstream sent.
const DIGESTS: [&str; 3] = ["content-md5", "content-digest", "x-ms-content-crc64"];

/// What the tool asked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Asked {
    span: Span,
    margin: u64,
}

#[derive(Clone, Copy, Debug)]
enum Span {
    From { first: u64, last: Option<u64> },
    Last(u64),
}

impl Span {
    fn parse(text: &str) -> Option<Self> {
        match text.trim().split_once('-')? {
            ("", count) => Some(Self::Last(count.parse().ok()?)),
            (first, "") => Some(Self::From { first: first.parse().ok()?, last: None }),
            (first, last) => {
                let (first, last) = (first.parse().ok()?, last.parse().ok()?);
                (first <= last).then_some(Self::From { first, last: Some(last) })
            }
        }
    }

    fn with_margin(self, margin: u64) -> String {
        match self {
            Self::Last(count) => format!("bytes=-{}", count.saturating_add(margin)),
            Self::From { first, last } => {
                let last = last.map(|last| last.saturating_add(margin).min(i64::MAX as u64).to_string());
                format!("bytes={}-{}", first.saturating_sub(margin), last.unwrap_or_default())
            }
        }
    }
}

/// A request for several ranges becomes one for the whole, which a server may always send in their place.
pub(super) fn widen(head: &mut Parts, margin: usize) -> Option<Asked> {
    let names: &[HeaderName] = match head.method {
        _ if margin == 0 => &[],
        Method::GET => &[header::RANGE, AZURE_RANGE],
        Method::POST => &[header::RANGE],
        _ => &[],
    };
    let mut asked = None;
    for name in names {
        let text = head.headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_ascii_lowercase);
        let Some(spans) = text.as_ref().and_then(|text| text.strip_prefix("bytes=")) else { continue };
        head.headers.remove(name);
        if let Some(span) = Span::parse(spans) {
            head.headers.insert(name, digits(span.with_margin(margin as u64)));
            asked = Some(Asked { span, margin: margin as u64 });
        }
    }
    asked
}

fn digits(text: String) -> HeaderValue {
    text.try_into().expect("numbers fit in a header")
}

/// The bytes that a partial response holds, and the length of the whole if it is known.
fn content_range(headers: &HeaderMap) -> Option<(Range<u64>, Option<u64>)> {
    let text = headers.get(header::CONTENT_RANGE)?.to_str().ok()?.to_ascii_lowercase();
    let (span, total) = text.strip_prefix("bytes")?.trim_start_matches([' ', '=']).split_once('/')?;
    let Span::From { first, last: Some(last) } = Span::parse(span)? else { return None };
    Some((first..last.checked_add(1)?, total.trim().parse().ok()))
}

/// Makes a response's head fit what was asked for. If its body is a part, returns which bytes of that to pass on.
pub(super) fn narrow(
    status: &mut StatusCode,
    headers: &mut HeaderMap,
    asked: Option<Asked>,
) -> Result<Option<Range<u64>>, HttpError> {
    let unchecked = || {
        let message = "the response is a part that could begin or end inside a secret; \
                       ask for the whole, or for one range with `Range: bytes=FIRST-LAST`";
        HttpError::withheld(Check::ResponseRange, message)
    };
    let mut types = headers.get_all(header::CONTENT_TYPE).iter();
    if types.any(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"multipart/byteranges")) {
        return Err(unchecked());
    }
    let Some((got, total)) = content_range(headers).filter(|_| status.is_success()) else { return Ok(None) };
    let Some(Asked { span, margin }) = asked else {
        return if total.is_some_and(|total| got == (0..total)) { Ok(None) } else { Err(unchecked()) };
    };
    let wanted = match span {
        Span::From { first, last } => first..last.map_or(u64::MAX, |last| last.saturating_add(1)),
        Span::Last(count) => total.unwrap_or(got.end).saturating_sub(count)..u64::MAX,
    };
    let is_at_end = total.map_or(got.end < wanted.end.saturating_add(margin), |total| got.end >= total);
    let kept = wanted.start..wanted.end.min(if is_at_end { got.end } else { got.end.saturating_sub(margin) });
    if got.start > wanted.start.saturating_sub(margin) || (kept.is_empty() && !is_at_end) {
        return Err(unchecked());
    }
    if kept == got {
        return Ok(total.is_none_or(|total| got != (0..total)).then_some(0..got.end - got.start));
    }
    DIGESTS.iter().for_each(|name| drop(headers.remove(*name)));
    if kept.is_empty() {
        *status = StatusCode::RANGE_NOT_SATISFIABLE;
        headers.insert(header::CONTENT_RANGE, digits(format!("bytes */{}", got.end)));
        headers.insert(header::CONTENT_LENGTH, 0.into());
        return Ok(Some(0..0));
    }
    let total = total.map_or("*".into(), |total| total.to_string());
    headers.insert(header::CONTENT_RANGE, digits(format!("bytes {}-{}/{total}", kept.start, kept.end - 1)));
    headers.insert(header::CONTENT_LENGTH, (kept.end - kept.start).into());
    Ok(Some(kept.start - got.start..kept.end - got.start))
}

pub(super) fn trim(chunks: Chunks, kept: Range<u64>) -> Chunks {
    let mut offset = 0;
    let cut = move |chunk: Bytes| {
        let within = |position: u64| position.saturating_sub(offset).min(chunk.len() as u64) as usize;
        let part = chunk.slice(within(kept.start)..within(kept.end));
        offset += chunk.len() as u64;
        part
    };
    chunks.map_ok(cut).boxed()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What a server sends of a file of this length, by RFC 9110.
    fn served(range: &str, length: u64) -> Option<Range<u64>> {
        let part = match range.strip_prefix("bytes=").unwrap().split_once('-').unwrap() {
            ("", count) => length.saturating_sub(count.parse().unwrap())..length,
            (first, last) => first.parse().unwrap()..last.parse().map_or(length, |last: u64| length.min(last + 1)),
        };
        (!part.is_empty()).then_some(part)
    }

    fn request(method: &str, name: &str, range: &str) -> Parts {
        http::Request::builder().method(method).header(name, range).body(()).unwrap().into_parts().0
    }

    fn partial(content_range: &str) -> HeaderMap {
        HeaderMap::from_iter([(header::CONTENT_RANGE, content_range.parse().unwrap())])
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_tool_gets_what_it_asked_for_from_within_a_margin(
            length in 1..90u64, first in 0..99u64, count in 1..99u64, margin in 1..30u64, form in 0..3,
        ) {
            let range = match form {
                0 => format!("bytes={first}-{}", first + count - 1),
                1 => format!("bytes={first}-"),
                _ => format!("bytes=-{count}"),
            };
            let mut head = request("GET", "range", &range);
            let asked = widen(&mut head, margin as usize);
            let Some(got) = served(head.headers["range"].to_str().unwrap(), length) else {
                prop_assert_eq!(served(&range, length), None);
                return Ok(());
            };
            let mut status = StatusCode::PARTIAL_CONTENT;
            let mut headers = partial(&format!("bytes {}-{}/{length}", got.start, got.end - 1));
            let kept = narrow(&mut status, &mut headers, asked).unwrap().unwrap_or(0..length);
            match served(&range, length) {
                None => prop_assert_eq!(status, StatusCode::RANGE_NOT_SATISFIABLE),
                Some(wanted) => {
                    prop_assert_eq!(got.start + kept.start..got.start + kept.end, wanted.clone());
                    prop_assert_eq!(content_range(&headers), Some((wanted.clone(), Some(length))));
                    prop_assert_eq!(got, wanted.start.saturating_sub(margin)..length.min(wanted.end + margin));
                }
            }
        }

        #[test]
        fn no_header_causes_a_panic(range in "bytes=[-0-9, ]{0,44}", answer in "bytes [-0-9]{1,42}/[0-9*]{1,20}") {
            let asked = widen(&mut request("GET", "range", &range), 50);
            let kept = narrow(&mut StatusCode::PARTIAL_CONTENT.clone(), &mut partial(&answer), asked);
            prop_assert!(kept.ok().flatten().is_none_or(|kept| kept.start <= kept.end));
        }
    }

    #[test]
    fn other_units_and_the_place_of_a_write_are_left_alone() {
        for (method, name, range) in [("GET", "range", "0-9"), ("PUT", "x-ms-range", "bytes=512-1023")] {
            let mut head = request(method, name, range);
            assert!(widen(&mut head, 50).is_none());
            assert_eq!(head.headers[name], range);
        }
    }

    #[test]
    fn a_part_without_its_margin_is_withheld() {
        let asked = widen(&mut request("GET", "x-ms-range", "bytes=100-119"), 50);
        for asked in [asked, None] {
            let refusal = narrow(&mut StatusCode::PARTIAL_CONTENT.clone(), &mut partial("bytes 100-119/900"), asked);
            assert_eq!(refusal.unwrap_err().check.name(), "response_range");
        }
    }
}
