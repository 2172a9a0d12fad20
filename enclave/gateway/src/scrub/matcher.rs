//! Finds one secret, in any of its common spellings.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind, packed};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use zeroize::Zeroizing;

use crate::encoding::{RESERVED, RESERVED_IN_PATH};

/// A shorter encoding would match ordinary text by chance.
const MIN_ENCODED_BYTES: usize = 6;
/// For the X of `Token X`, and for the X of `id:X` or `key=X`, which is less sure to be the secret part.
const MIN_BYTES_AFTER_SCHEME: usize = 8;
const MIN_BYTES_AFTER_LABEL: usize = 12;

/// Every program that uses the secret shares its matcher.
pub(crate) struct Matcher {
    /// What its matches are reported as.
    pub(super) name: String,
    search: Search,
    pub(super) longest_match: usize,
    pub(super) spans_lines: bool,
}

impl Matcher {
    pub(crate) fn new(name: &str, secret: &[u8]) -> Self {
        let patterns = patterns(secret);
        Self {
            name: name.into(),
            search: Search::packed(&patterns).unwrap_or_else(|| Search::automaton(&patterns)),
            longest_match: patterns.iter().map(Vec::len).max().unwrap_or(0),
            spans_lines: patterns.iter().any(|pattern| pattern.contains(&b'\n')),
        }
    }

    pub(super) fn find<'a>(&'a self, bytes: &'a [u8], from: usize) -> impl Iterator<Item = Range<usize>> + 'a {
        std::iter::successors(self.search.first(bytes, from), |last| self.search.first(bytes, last.end))
    }
}

/// Left to choose, the library searches for some secrets by single letters, which is a hundred times slower.
enum Search {
    Packed(packed::Searcher),
    Automaton(AhoCorasick),
}

impl Search {
    /// Needs a processor with SSSE3 or NEON.
    fn packed(patterns: &[Vec<u8>]) -> Option<Self> {
        let mut builder = packed::Config::new().match_kind(packed::MatchKind::LeftmostLongest).builder();
        builder.extend(patterns).build().map(Self::Packed)
    }

    fn automaton(patterns: &[Vec<u8>]) -> Self {
        // The default, a DFA, takes about 10 KiB for each byte of the secret.
        let built = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .match_kind(MatchKind::LeftmostLongest)
            .build(patterns);
        Self::Automaton(built.expect("secrets are far smaller than an automaton's limits"))
    }

    fn first(&self, bytes: &[u8], from: usize) -> Option<Range<usize>> {
        let found = match self {
            Self::Packed(searcher) => searcher.find_in(bytes, (from..bytes.len()).into()),
            Self::Automaton(automaton) => automaton.find(Input::new(bytes).range(from..)),
        };
        found.map(|found| found.range())
    }
}

fn patterns(secret: &[u8]) -> Zeroizing<Vec<Vec<u8>>> {
    let mut patterns = Zeroizing::new(Vec::from_iter(secret_parts(secret).into_iter().flat_map(spellings)));
    patterns.sort();
    patterns.dedup();
    patterns
}

/// The whole value, and the parts that an API would quote alone: it drops the `Token` of `Token X`.
fn secret_parts(secret: &[u8]) -> Vec<&[u8]> {
    let mut parts = vec![secret];
    let Some(line) = str::from_utf8(secret).ok().map(str::trim).filter(|text| !text.contains('\n')) else {
        return parts;
    };
    // Federated keys for AWS are several secrets in one value.
    parts.extend(line.split('\t').filter(|part| part.len() >= MIN_BYTES_AFTER_LABEL).map(str::as_bytes));
    let after_scheme = line.split_once(' ').map(|(_, rest)| rest.trim_start());
    parts.extend(after_scheme.filter(|rest| rest.len() >= MIN_BYTES_AFTER_SCHEME).map(str::as_bytes));
    let after_label = line.trim_end_matches(['"', '=']).rsplit([' ', ':', '=', '"']).next();
    parts.extend(after_label.filter(|last| last.len() >= MIN_BYTES_AFTER_LABEL).map(str::as_bytes));
    parts.dedup();
    parts
}

fn spellings(secret: &[u8]) -> Vec<Vec<u8>> {
    let mut encoded = vec![
        hex::encode(secret),
        hex::encode_upper(secret),
        percent_encode(secret, NON_ALPHANUMERIC).to_string(),
        percent_encode(secret, RESERVED).to_string(),
        percent_encode(secret, RESERVED_IN_PATH).to_string(),
        percent_encode(secret, RESERVED)
            .map(|part| if part.starts_with('%') { part.to_lowercase() } else { part.into() })
            .collect(),
        form_urlencoded::byte_serialize(secret).collect(),
    ];
    if let Ok(text) = str::from_utf8(secret) {
        let quoted = Zeroizing::new(serde_json::Value::from(text).to_string());
        let escaped = &quoted[1..quoted.len() - 1];
        encoded.extend([escaped.to_owned(), escaped.replace('/', "\\/")]);
    }
    for engine in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
        encoded.push(engine.encode(secret));
        // Inside a longer text the secret can begin at any of three offsets. These characters depend on it alone.
        for offset in 0..3 {
            let shifted = Zeroizing::new(engine.encode(&*Zeroizing::new([&[0; 2][..offset], secret].concat())));
            let own = (offset * 8usize).div_ceil(6)..(offset + secret.len()) * 8 / 6;
            encoded.extend(shifted.get(own).map(str::to_owned));
        }
    }
    let encoded = encoded.into_iter().map(String::into_bytes).filter(|spelling| spelling.len() >= MIN_ENCODED_BYTES);
    encoded.chain((!secret.is_empty()).then(|| secret.to_vec())).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_secret_gets_the_fast_search_and_it_finds_what_the_slow_one_does(
            secret in "(Token )?(id:)?[a-f0-9+/ü]{1,60}",
            before in "[a-f0-9 ]{0,80}",
            after in "[a-f0-9 ]{0,80}",
        ) {
            let (matcher, patterns) = (Matcher::new("key", secret.as_bytes()), patterns(secret.as_bytes()));
            prop_assert!(matches!(matcher.search, Search::Packed(_)));
            let slow = Search::automaton(&patterns);
            for pattern in patterns.iter() {
                let text = [before.as_bytes(), pattern, after.as_bytes()].concat();
                prop_assert!(slow.first(&text, before.len()).is_some());
                for from in [0, before.len(), before.len() + 1, text.len()] {
                    prop_assert_eq!(matcher.search.first(&text, from), slow.first(&text, from));
                }
            }
        }
    }
}
