//! Keeps web pages out. One can make a browser send a request to loopback, or have its own name resolve there.

use std::net::{IpAddr, SocketAddr};

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};
use strongroom_protocol::{Check, Failure};

use crate::local_server::LOOPBACK;

pub(super) fn check(headers: &HeaderMap, own: SocketAddr) -> Result<(), Failure> {
    let is_local = |authority: &str| {
        let Ok(authority) = authority.parse::<Authority>() else { return false };
        let is_own = authority.host().parse::<IpAddr>().is_ok_and(|ip| ip == own.ip());
        let is_named = LOOPBACK.iter().any(|name| name.eq_ignore_ascii_case(authority.host()));
        (is_own || is_named) && !authority.as_str().contains('@')
    };
    let is_from_here = |origin: &HeaderValue| {
        origin.to_str().ok().and_then(|origin| origin.strip_prefix("http://")).is_some_and(is_local)
    };
    let refused = |message: &str| Err(Failure::refused(Check::Request, message));
    match Vec::from_iter(headers.get_all(HOST))[..] {
        [host] if host.to_str().is_ok_and(is_local) => {}
        _ => return refused("the proxy takes only loopback's names as Host; use the URL that it printed"),
    }
    match headers.get_all(ORIGIN).iter().all(is_from_here) {
        true => Ok(()),
        false => refused("the proxy takes no request from a web page that is not served on loopback"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: &str, origin: Option<&str>) -> bool {
        let headers = [(HOST, host)].into_iter().chain(origin.map(|origin| (ORIGIN, origin)));
        let headers = headers.map(|(name, value)| (name, value.parse().unwrap())).collect();
        check(&headers, "127.0.0.9:7879".parse().unwrap()).is_ok()
    }

    #[test]
    fn only_loopbacks_own_names_pass() {
        for name in ["localhost", "LOCALHOST:1", "127.0.0.1:7879", "127.0.0.9:7879", "[::1]:7879"] {
            assert!(passes(name, None) && passes("localhost", Some(&format!("http://{name}"))), "{name}");
        }
        for name in ["", "a.test", "localhost.a.test", "127.0.0.1.a.test", "a.test@localhost", "localhost@a.test"] {
            assert!(!passes(name, None) && !passes("localhost", Some(&format!("http://{name}"))), "{name}");
        }
        assert!(!passes("localhost", Some("null")));
        assert!(check(&HeaderMap::new(), "127.0.0.1:1".parse().unwrap()).is_err());
    }
}
