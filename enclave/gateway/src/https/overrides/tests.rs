use std::io::Write;

use futures_util::TryStreamExt;
use proptest::prelude::*;

use super::*;

const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "application/json";
const MULTIPART: &str = "multipart/form-data; boundary=XBoundaryX";

/// What would reach the upstream, and the check that stopped the rest.
fn screened(headers: &[(&str, &str)], body: &[u8], chunk_bytes: usize) -> (Vec<u8>, Option<String>) {
    let head = headers.iter().fold(http::Request::post("/"), |head, (name, value)| head.header(*name, *value));
    let head = head.body(()).unwrap().into_parts().0;
    let chunks = Vec::from_iter(body.chunks(chunk_bytes).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
    let mut passed = Vec::new();
    let passing = async {
        let mut body = screen(&head, streamed(stream::iter(chunks).boxed())).await?.into_data_stream();
        while let Some(chunk) = body.try_next().await? {
            passed.extend_from_slice(&chunk);
        }
        Ok::<_, HttpError>(())
    };
    let ended = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(passing);
    (passed, ended.err().map(|error| error.check.to_string()))
}

#[track_caller]
fn verdict(kind: &str, body: &str) -> Option<String> {
    let [bytewise, at_once] = [1, 1 << 20].map(|size| screened(&[("content-type", kind)], body.as_bytes(), size));
    assert_eq!(bytewise, at_once, "{body}");
    assert_eq!(at_once.0, if at_once.1.is_some() { b"" } else { body.as_bytes() });
    at_once.1
}

fn part(head: &str, content: &str) -> String {
    format!("--XBoundaryX\r\n{head}\r\n\r\n{content}\r\n--XBoundaryX--\r\n")
}

#[test]
fn each_spelling_of_an_override_is_refused() {
    let padded = format!("{}_method=PUT", "%20".repeat(999));
    for (kind, body) in [
        (FORM, "a=1&_method=DELETE"),
        (FORM, "a=1;%5fMETHOD=DELETE"),
        (FORM, ".method=DELETE"),
        (FORM, "[_method]=DELETE"),
        (FORM, "_method%00x=DELETE"),
        (FORM, &padded),
        ("", "_method=DELETE"),
        ("Application/X-WWW-Form-Urlencoded; charset=utf-8", "_method=DELETE"),
        (JSON, r#"{"a":{"b":["}"]},"_method" : "DELETE"}"#),
        (JSON, "{/*\"**/ //\"\n\"_method\"/**/:\"DELETE\"}"),
        ("application/vnd.api+json", r#"{"a\"":1,"\u005fmeth\u006Fd":"DELETE"}"#),
        (MULTIPART, &part("Content-Disposition: form-data; name=\"_method\"", "DELETE")),
        (MULTIPART, &part("content-disposition: form-data;\r\n NAME = _method", "DELETE")),
        (MULTIPART, &part("Content-Disposition: form-data; name*=utf-8''%5Fmethod", "DELETE")),
        (MULTIPART, &part("Content-Disposition: form-data; name=\"\\_method\"", "DELETE")),
        (MULTIPART, &part("Content-ID: _method", "DELETE")),
        (MULTIPART, "--XBoundaryX\nContent-Disposition: form-data; name='_method'\n\nDELETE\n--XBoundaryX--"),
    ] {
        assert_eq!(verdict(kind, body).as_deref(), Some("override"), "{body}");
    }
}

#[test]
fn the_word_elsewhere_passes() {
    let upload =
        format!("--XBoundaryX\nContent-Type: text/plain\n\n{}\n--XBoundaryX--\n", "name=_method ".repeat(2000));
    for (kind, body) in [
        (MULTIPART, &*upload),
        (FORM, "payment_method=card&note=_method%3DDELETE&order[_method]=x"),
        (JSON, r#"{"note":"_method","inner":{"_method":"DELETE"},"text":"\"_method\":"}"#),
        (JSON, r#"[{"_method":"DELETE"}]"#),
        ("text/plain", "_method=DELETE"),
        (MULTIPART, &part("Content-Disposition: form-data; name=f; filename=\"_method\"", "name=\"_method\"")),
    ] {
        assert_eq!(verdict(kind, body), None, "{body}");
    }
}

#[test]
fn a_body_that_cannot_be_read_one_way_is_refused() {
    let endless_head = part(&"a".repeat(17 << 10), "");
    for (kind, body) in [
        ("application/json; charset=UTF-16LE", "{}"),
        (JSON, "{\0}\0"),
        ("multipart/form-data; boundary=a; boundary=b", "--a"),
        (MULTIPART, &endless_head),
    ] {
        assert_eq!(verdict(kind, body).as_deref(), Some("request_encoding"), "{kind}");
    }
    let brotli = screened(&[("content-type", JSON), ("content-encoding", "br")], b"x", 1);
    assert_eq!(brotli.1.as_deref(), Some("request_encoding"));
}

#[test]
fn a_compressed_body_is_read_and_passes_unchanged() {
    for (text, check) in [("a=1&_method=DELETE", Some("override")), ("a=1", None)] {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(text.as_bytes()).unwrap();
        let body = encoder.finish().unwrap();
        let (passed, refusal) = screened(&[("content-type", FORM), ("content-encoding", "gzip")], &body, 3);
        assert_eq!((passed == body, refusal.as_deref()), (check.is_none(), check));
    }
}

#[test]
fn a_long_body_is_broken_off_before_the_method() {
    let body = format!("a={}&_method=DELETE", "x".repeat(3 * PREVIEW_BYTES));
    let (passed, check) = screened(&[("content-type", FORM)], body.as_bytes(), 1000);
    assert_eq!(check.as_deref(), Some("override"));
    assert!(passed.len() > PREVIEW_BYTES && !passed.ends_with(b"DELETE"));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_form_is_read_as_a_whole_parser_reads_it(body in "(_method|%5[fF]|method|%|a|=|&|\\+){0,12}") {
        let mut pairs = body.split('&').filter(|pair| pair.contains('=')).flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
        let has_override = pairs.any(|(name, _)| is_method_parameter(&name));
        prop_assert_eq!(verdict(FORM, &body).is_some(), has_override);
    }

    #[test]
    fn json_is_read_as_a_whole_parser_reads_it(
        object in prop::collection::btree_map("_method|[\"\\\\:{a_]{0,4}", "_method|[\"\\\\:{}\\[a]{0,6}", 0..4),
    ) {
        let flat = serde_json::json!(object);
        prop_assert_eq!(verdict(JSON, &flat.to_string()).is_some(), object.contains_key("_method"));
        prop_assert_eq!(verdict(JSON, &serde_json::json!({ "inner": flat }).to_string()), None);
    }

    #[test]
    fn a_multipart_verdict_does_not_depend_on_chunks(body in "(--XBoundaryX|\r\n|name|=|\"|\\*|_method|-| ){0,24}") {
        prop_assert!(verdict(MULTIPART, &body).is_none() || body.contains("name"));
    }
}
