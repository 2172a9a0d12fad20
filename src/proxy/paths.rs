//! Between the proxy's paths, where the agent is at the root, and the front door's.

use http::Uri;
use strongroom_protocol::{Check, Failure};

/// What is under this is the proxy's own, and never reaches the agent.
const RESERVED: &str = "/.strongroom";
const RECEIPTS: &str = "/receipts/";

/// Gives the front door's path and query.
pub(super) fn inward(agent: &str, uri: &Uri) -> Result<String, Failure> {
    let target = uri.path_and_query().map(|target| target.as_str());
    let Some(target) = target.filter(|target| target.starts_with('/') && uri.authority().is_none()) else {
        return Err(Failure::usage(Check::Request, "this is the agent's own address, and not a forward proxy"));
    };
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    match uri.path().strip_prefix(RESERVED).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        None => Ok(format!("/agents/{agent}{target}")),
        Some("/mcp" | "/mcp/") => Ok("/mcp".into()),
        Some("/sandbox") => Ok(format!("/sandboxes/{agent}")),
        Some(path) if path.strip_prefix(RECEIPTS).is_some_and(is_number) => Ok(target[RESERVED.len()..].into()),
        Some(_) => Err(Failure::usage(
            Check::Request,
            format!("under {RESERVED}/ there are only `mcp`, `sandbox` and `receipts/NUMBER`"),
        )),
    }
}

pub(super) fn receipt(inner: &str) -> String {
    format!("{RESERVED}{inner}")
}

/// `None` for a redirect that does not lead to this agent.
pub(super) fn location(agent: &str, inner: &str) -> Option<String> {
    let rest = inner.strip_prefix("/agents/")?.strip_prefix(agent)?;
    match rest.as_bytes() {
        // Alone, that would name a host.
        [b'/', b'/' | b'\\', ..] => Some(format!("/.{rest}")),
        [b'/', ..] => Some(rest.into()),
        [] | [b'?' | b'#', ..] => Some(format!("/{rest}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn target(outer: &str) -> Option<String> {
        inward("a", &outer.parse().ok()?).ok()
    }

    #[test]
    fn only_three_paths_lead_past_the_agent() {
        assert_eq!(target("/.strongroom/receipts/12?enclave=e").unwrap(), "/receipts/12?enclave=e");
        assert_eq!(target("/.strongroom/mcp").unwrap(), "/mcp");
        assert_eq!(target("/.strongroom/sandbox").unwrap(), "/sandboxes/a");
        assert_eq!(target("/.strongroomy?b=%2F").unwrap(), "/agents/a/.strongroomy?b=%2F");
        for outer in ["/.strongroom", "/.strongroom/caller", "/.strongroom/receipts/../caller", "*", "http://b.test/"] {
            assert_eq!(target(outer), None, "{outer}");
        }
    }

    #[test]
    fn a_redirect_stays_on_its_host() {
        for (inner, outer) in [("/b?c", "/b?c"), ("", "/"), ("?c", "/?c"), ("//b.test", "/.//b.test")] {
            assert_eq!(location("a", &format!("/agents/a{inner}")).unwrap(), outer);
        }
        assert_eq!((location("a", "/agents/ab/c"), location("a", "https://b.test/agents/a/")), (None, None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_agent_gets_any_other_target_as_it_is(outer in "/[a-c./%?=]{0,12}") {
            prop_assert_eq!(target(&outer), Some(format!("/agents/a{outer}")));
        }
    }
}
