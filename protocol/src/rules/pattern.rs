use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use super::target::{Path, decode_segment, without_parameters};
use super::{Conditions, Operation};

const MAX_RULE_BYTES: usize = 1024;

/// A method and a path pattern, such as `GET /repos/*/issues/**`, and any conditions on the rest of the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Rule {
    method: String,
    path: String,
    segments: Vec<Segment>,
    conditions: Conditions,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Written {
    Plain(String),
    Conditional { request: String, conditions: Conditions },
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    Exactly(Vec<u8>),
    AnyOne,
    AnyNumber,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("a rule is a method and a path, such as \"GET /repos/acme/**\", in at most {MAX_RULE_BYTES} bytes")]
    Shape,
    #[error("`{0}` is not a method that a rule can grant; write one in upper case, such as GET, or * for any")]
    Method(String),
    #[error("`{0}` mixes * with text; * stands for one whole segment and ** for any number")]
    PartialWildcard(String),
    #[error(
        "leave the query out of the path; to match it, write {{ request = \"GET /a\", query = {{ name = [\"value\"] }} }}"
    )]
    Query,
    #[error("the path has {0}, so the gateway would refuse every request that matches it")]
    Unmatchable(&'static str),
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let mut words = text.split_ascii_whitespace();
        let (Some(method), Some(path), None) = (words.next(), words.next(), words.next()) else {
            return Err(RuleError::Shape);
        };
        let segments = path.strip_prefix('/').filter(|_| text.len() <= MAX_RULE_BYTES).ok_or(RuleError::Shape)?;
        let well_formed = method == "*" || method.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
        if !well_formed || matches!(method, "CONNECT" | "TRACE") {
            return Err(RuleError::Method(method.into()));
        }
        if path.contains(['?', '#']) {
            return Err(RuleError::Query);
        }
        if path.contains("//") {
            return Err(RuleError::Unmatchable("an empty segment"));
        }
        let segments = segments.split('/').map(|segment| match segment {
            "*" => Ok(Segment::AnyOne),
            "**" => Ok(Segment::AnyNumber),
            _ if segment.contains('*') => Err(RuleError::PartialWildcard(segment.into())),
            _ => decode_segment(segment, true).map(Segment::Exactly).map_err(RuleError::Unmatchable),
        });
        let segments = segments.collect::<Result<_, _>>()?;
        Ok(Self { method: method.into(), path: path.into(), segments, conditions: Conditions::default() })
    }
}

impl Rule {
    /// Whether all that it allows is GraphQL queries, which read though they travel by `POST`.
    pub fn is_for_queries(&self) -> bool {
        self.conditions.graphql == Some(Operation::Query)
    }

    pub fn with(self, conditions: Conditions) -> Self {
        Self { conditions, ..self }
    }

    pub(super) fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    /// Whether it can match only where the upstream has `encoded_slashes`.
    pub fn has_encoded_slash(&self) -> bool {
        self.path.split('/').any(|segment| decode_segment(segment, false).is_err())
    }

    /// Whether it allows a WebSocket, on which a tool can write. A `GET` of a whole tree is written to mean "read only",
    /// unless another rule lets the tool post there.
    pub fn opens_sockets(&self, beside: &[Self]) -> bool {
        let names_a_part = self.segments.iter().any(|segment| matches!(segment, Segment::Exactly(_)));
        let posts_there =
            |other: &Self| other.method == "POST" && other.path == self.path && other.conditions.is_empty();
        self.method == "*"
            || (names_a_part && !self.segments.contains(&Segment::AnyNumber))
            || beside.iter().any(posts_there)
    }

    /// By method and path alone.
    pub(super) fn matches(&self, method: &str, path: &Path) -> bool {
        (self.method == "*" || self.method == method) && glob(&self.segments, &path.0, |a, b| a == b)
    }

    /// Whether a lenient server could take the request for one that this rule matches.
    pub(super) fn resembles(&self, method: &str, path: &Path) -> bool {
        let plain = path.0.iter().map(|segment| percent_decode(without_parameters(segment)).collect::<Vec<u8>>());
        let whole: Vec<_> = plain.filter(|segment| !segment.is_empty()).collect();
        let pattern = self.segments.strip_suffix(&[Segment::Exactly(Vec::new())]).unwrap_or(&self.segments);
        let matches = |path: &[Vec<u8>]| glob(pattern, path, <[u8]>::eq_ignore_ascii_case);
        let at_encoded_slashes = || {
            let parts = whole.iter().flat_map(|segment| segment.split(|byte| *byte == b'/'));
            Vec::from_iter(parts.filter(|part| !part.is_empty()).map(Vec::from))
        };
        // Most frameworks answer a HEAD by running the handler for GET.
        let is_head_of_get = self.method == "GET" && method.eq_ignore_ascii_case("HEAD");
        (self.method == "*" || self.method.eq_ignore_ascii_case(method) || is_head_of_get)
            && (matches(&whole)
                || (whole.iter().any(|segment| segment.contains(&b'/')) && matches(&at_encoded_slashes())))
    }
}

/// Takes time in proportion to the product of the two lengths, however many `**` there are.
fn glob(pattern: &[Segment], path: &[Vec<u8>], same: impl Fn(&[u8], &[u8]) -> bool) -> bool {
    // `reached[n]`: the pattern so far can match exactly the first n segments.
    let mut reached = vec![false; path.len() + 1];
    reached[0] = true;
    for part in pattern {
        if *part == Segment::AnyNumber {
            (0..path.len()).for_each(|n| reached[n + 1] |= reached[n]);
            continue;
        }
        for (n, segment) in path.iter().enumerate().rev() {
            reached[n + 1] = reached[n]
                && match part {
                    Segment::Exactly(text) => same(text, segment),
                    _ => !segment.is_empty(),
                };
        }
        reached[0] = false;
    }
    reached[path.len()]
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.path, self.conditions)
    }
}

impl TryFrom<Written> for Rule {
    type Error = RuleError;

    fn try_from(written: Written) -> Result<Self, RuleError> {
        match written {
            Written::Plain(request) => request.parse(),
            Written::Conditional { request, conditions } => Ok(request.parse::<Self>()?.with(conditions)),
        }
    }
}

impl From<Rule> for Written {
    fn from(Rule { method, path, conditions, .. }: Rule) -> Self {
        let request = format!("{method} {path}");
        if conditions.is_empty() { Self::Plain(request) } else { Self::Conditional { request, conditions } }
    }
}
