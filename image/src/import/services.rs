//! The APIs that a token is known to be for, and the requests to each that only read.

pub(super) struct Service {
    /// The first word of the name of its token's variable.
    words: &'static [&'static str],
    pub(super) url: &'static str,
    /// Where the token goes, if it is not a bearer token.
    pub(super) header: Option<&'static str>,
    /// The paths at which a GET changes nothing.
    pub(super) reads: &'static [&'static str],
}

/// Slack takes every method by GET, `chat.postMessage` too, so those that read are listed one by one.
const SLACK_READS: &[&str] = &[
    "/api/auth.test",
    "/api/conversations.history",
    "/api/conversations.info",
    "/api/conversations.list",
    "/api/conversations.members",
    "/api/conversations.replies",
    "/api/search.messages",
    "/api/team.info",
    "/api/users.conversations",
    "/api/users.info",
    "/api/users.list",
    "/api/users.profile.get",
];

const SERVICES: &[Service] = &[
    Service { words: &["ANTHROPIC"], url: "https://api.anthropic.com", header: Some("x-api-key"), reads: &["/v1/**"] },
    Service {
        words: &["BRAVE"],
        url: "https://api.search.brave.com",
        header: Some("X-Subscription-Token"),
        reads: &["/res/v1/**"],
    },
    Service { words: &["GH", "GITHUB"], url: "https://api.github.com", header: None, reads: &["/**"] },
    // The same host serves the web site, where a link can sign out or unsubscribe.
    Service { words: &["GITLAB"], url: "https://gitlab.com", header: None, reads: &["/api/v4/**"] },
    Service { words: &["NOTION"], url: "https://api.notion.com", header: None, reads: &["/v1/**"] },
    Service { words: &["OPENAI"], url: "https://api.openai.com", header: None, reads: &["/v1/**"] },
    Service { words: &["SLACK"], url: "https://slack.com", header: None, reads: SLACK_READS },
    Service { words: &["STRIPE"], url: "https://api.stripe.com", header: None, reads: &["/v1/**", "/v2/**"] },
];

pub(super) fn for_variable(name: &str) -> Option<&'static Service> {
    let first = super::spotting::words(name).into_iter().next()?;
    SERVICES.iter().find(|service| service.words.contains(&first.as_str()))
}
