//! Keeps in the gateway the cookies that an upstream gives for a credential. The tool gets stand-ins.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use strongroom_protocol::{Secret, random};
use zeroize::Zeroizing;

use crate::scrub::Matcher;

const STAND_IN: &str = "strongroom-cookie-";
/// Past these a cookie is forgotten, so one that is no longer searched for is never sent again.
const MAX_COOKIES: usize = 256;
const MAX_MASKED: usize = 16;
/// As in browsers.
const MAX_COOKIE_BYTES: usize = 4 << 10;
/// A shorter value could turn up in a response by chance.
const MIN_MASKED_BYTES: usize = 12;
/// A session is of no use without its end, and a long pattern would hold up streams.
const MAX_MASKED_BYTES: usize = 64;
/// With `HttpOnly`, what marks a cookie as a login.
const SESSION_WORDS: [&str; 4] = ["sess", "sid", "token", "jwt"];
/// A client has to read these and send them back in a header. They log nobody in.
const FORGERY_WORDS: [&str; 2] = ["csrf", "xsrf"];

/// One sandbox's cookies from one upstream.
pub(super) struct Jar {
    /// What masking one of them is reported as.
    label: String,
    cookies: Mutex<VecDeque<Cookie>>,
    /// No tool sees its responses' headers, and a remote server may use one value as cookie and as its session's id.
    pub(super) is_the_runtimes: bool,
}

struct Cookie {
    name: Vec<u8>,
    value: Secret,
    stand_in: String,
    matcher: Option<Arc<Matcher>>,
}

fn name_and_value(pair: &[u8]) -> (&[u8], &[u8]) {
    match pair.iter().position(|byte| *byte == b'=') {
        Some(at) => (pair[..at].trim_ascii(), pair[at + 1..].trim_ascii()),
        None => (&[], pair.trim_ascii()),
    }
}

fn pair(name: &[u8], value: &[u8]) -> Vec<u8> {
    if name.is_empty() { value.into() } else { [name, b"=", value].concat() }
}

fn has_any(text: &[u8], words: &[&str]) -> bool {
    let text = String::from_utf8_lossy(text).to_ascii_lowercase();
    words.iter().any(|word| text.contains(word))
}

fn each_value(headers: &mut HeaderMap, name: HeaderName, mut change: impl FnMut(&HeaderValue) -> Option<Bytes>) {
    let header::Entry::Occupied(mut values) = headers.entry(name) else { return };
    for value in values.iter_mut() {
        if let Some(changed) = change(value) {
            *value = HeaderValue::from_maybe_shared(changed).expect("it is made of headers' own bytes");
        }
    }
}

/// Forgets the oldest cookie that has been replaced, or else the oldest: one that changes often must not end a login.
fn make_room(cookies: &mut VecDeque<Cookie>, limit: usize, counts: fn(&Cookie) -> bool) {
    let counted = Vec::from_iter((0..cookies.len()).filter(|at| counts(&cookies[*at])));
    if counted.len() > limit {
        let newest = HashMap::<_, _>::from_iter(cookies.iter().enumerate().map(|(at, cookie)| (&cookie.name, at)));
        let replaced = counted.iter().find(|at| newest[&cookies[**at].name] != **at);
        cookies.remove(*replaced.unwrap_or(&counted[0]));
    }
}

impl Jar {
    pub(super) fn new(upstream: &str) -> Self {
        Self { label: format!("cookie of {upstream}"), cookies: Mutex::default(), is_the_runtimes: false }
    }

    fn cookies(&self) -> MutexGuard<'_, VecDeque<Cookie>> {
        self.cookies.lock().expect("no panic holds the cookies")
    }

    /// Takes the values out of a response. Names and attributes stay, so the tool's client sends what it would have.
    pub(super) fn keep(&self, headers: &mut HeaderMap) {
        headers.remove("set-cookie2");
        let mut may_mask = MAX_MASKED;
        each_value(headers, header::SET_COOKIE, |line| {
            let end = line.as_bytes().iter().position(|byte| *byte == b';').unwrap_or(line.len());
            let (cookie, attributes) = line.as_bytes().split_at(end);
            let (name, value) = name_and_value(cookie);
            let is_http_only = has_any(attributes, &["httponly"]);
            if value.is_empty() || (has_any(name, &FORGERY_WORDS) && !is_http_only) {
                return None;
            }
            let is_login = is_http_only || has_any(name, &SESSION_WORDS);
            let kept = self.store(name, value, is_login, &mut may_mask);
            Some([&pair(name, kept.as_deref().unwrap_or(STAND_IN).as_bytes()), attributes].concat().into())
        });
    }

    /// Returns the stand-in, unless the cookie is past a limit.
    fn store(&self, name: &[u8], value: &[u8], is_login: bool, may_mask: &mut usize) -> Option<String> {
        if name.len() + value.len() > MAX_COOKIE_BYTES {
            return None;
        }
        let mut cookies = self.cookies();
        let cookie = match cookies.iter().position(|cookie| cookie.name == name && cookie.value.expose() == value) {
            Some(known) => cookies.remove(known)?,
            None => {
                let bare = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value);
                let is_masked = is_login && bare.len() >= MIN_MASKED_BYTES;
                *may_mask = may_mask.checked_sub(is_masked.into())?;
                let end = &bare[bare.len().saturating_sub(MAX_MASKED_BYTES)..];
                Cookie {
                    name: name.into(),
                    value: Secret::new(value.to_vec()),
                    stand_in: format!("{STAND_IN}{}", hex::encode(random::<8>())),
                    matcher: is_masked.then(|| Matcher::new(&self.label, end).into()),
                }
            }
        };
        let stand_in = cookie.stand_in.clone();
        cookies.push_back(cookie);
        make_room(&mut cookies, MAX_MASKED, |cookie| cookie.matcher.is_some());
        make_room(&mut cookies, MAX_COOKIES, |_| true);
        Some(stand_in)
    }

    /// Puts values back into a request, each only under its own name: an upstream may echo another cookie.
    pub(super) fn restore(&self, headers: &mut HeaderMap) {
        each_value(headers, header::COOKIE, |line| {
            let cookies = self.cookies();
            let mut unused = Vec::from_iter(cookies.iter());
            let restore = |sent: &[u8]| {
                let (name, value) = name_and_value(sent);
                let found = unused.iter().position(|cookie| cookie.stand_in.as_bytes() == value && cookie.name == name);
                found.map_or_else(|| sent.trim_ascii().into(), |at| pair(name, unused.swap_remove(at).value.expose()))
            };
            let pairs = Zeroizing::new(Vec::from_iter(line.as_bytes().split(|byte| *byte == b';').map(restore)));
            (unused.len() < cookies.len()).then(|| Bytes::from_owner(Zeroizing::new(pairs.join(&b"; "[..]))))
        });
    }

    /// For the sessions that a response may quote.
    pub(super) fn matchers(&self) -> Vec<Arc<Matcher>> {
        self.cookies().iter().filter_map(|cookie| cookie.matcher.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn set(jar: &Jar, line: &str) -> String {
        let mut headers = HeaderMap::from_iter([(header::SET_COOKIE, line.parse().unwrap())]);
        jar.keep(&mut headers);
        headers[header::SET_COOKIE].to_str().unwrap().into()
    }

    fn send(jar: &Jar, line: &str) -> String {
        let mut headers = HeaderMap::from_iter([(header::COOKIE, line.parse().unwrap())]);
        jar.restore(&mut headers);
        headers[header::COOKIE].to_str().unwrap().into()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_value_is_hidden_and_comes_back(name in "[A-Q_]{1,9}", value in "[!-:<-~]{20,90}") {
            let jar = Jar::new("api");
            let shown = set(&jar, &format!("{name}={value}; Path=/; HttpOnly"));
            let stand_in = shown.strip_suffix("; Path=/; HttpOnly").unwrap();
            prop_assert!(!shown.contains(&value));
            prop_assert_eq!(send(&jar, &format!("own=1; {stand_in}")), format!("own=1; {name}={value}"));
        }

        #[test]
        fn any_line_is_taken(line in "[ -~]{0,40}") {
            let jar = Jar::new("api");
            prop_assert!(!send(&jar, &set(&jar, &line)).contains(STAND_IN));
        }
    }

    #[test]
    fn a_stand_in_works_only_under_its_own_name_and_in_its_own_jar() {
        let jar = Jar::new("api");
        let shown = set(&jar, "session=live-session-123");
        let renamed = shown.replace("session=", "echoed=");
        assert_eq!(send(&jar, &renamed), renamed);
        assert_eq!(send(&Jar::new("api"), &shown), shown);
    }

    #[test]
    fn a_deletion_and_a_token_against_forgery_pass() {
        let jar = Jar::new("api");
        for line in ["session=; Max-Age=0", "XSRF-TOKEN=0123456789abcdef; Path=/"] {
            assert_eq!(set(&jar, line), line);
        }
        assert!(set(&jar, "_csrf=0123456789abcdef; HttpOnly").contains(STAND_IN));
    }

    #[test]
    fn cookies_that_change_neither_fill_the_jar_nor_push_a_login_out() {
        let jar = Jar::new("api");
        let [login, first] = ["login=0123456789abcdef", "trace=fedcba9876543210"]
            .map(|cookie| set(&jar, &format!("{cookie}; HttpOnly")).replace("; HttpOnly", ""));
        for number in 0..MAX_COOKIES {
            set(&jar, &format!("page={number}"));
            if number < 2 * MAX_MASKED {
                set(&jar, &format!("trace={number:016}; HttpOnly"));
            }
        }
        assert_eq!(jar.cookies().len(), MAX_COOKIES);
        assert_eq!([send(&jar, &login), send(&jar, &first)], ["login=0123456789abcdef", &first]);
        assert!(jar.matchers().len() <= MAX_MASKED);
    }

    #[test]
    fn only_what_may_be_a_login_is_searched_for() {
        for (line, matchers) in [("last_author=ada@example.com", 0), ("remember=0123456789ab; HttpOnly", 1)] {
            let jar = Jar::new("api");
            set(&jar, line);
            assert_eq!(jar.matchers().len(), matchers, "{line}");
        }
    }
}
