//! What a protected resource says in `WWW-Authenticate` (RFC 9110, 11.6.1; RFC 6750, 3; RFC 9728, 5.1).

const MAX_SCOPES: usize = 256;
const MAX_SCOPE_BYTES: usize = 256;

/// The parameters of its `Bearer` challenge.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Challenge {
    pub error: Option<String>,
    /// Each is one by [`is_scope`].
    pub scopes: Vec<String>,
    pub resource_metadata: Option<String>,
}

/// RFC 6749, 3.3.
pub fn is_scope(text: &str) -> bool {
    (1..=MAX_SCOPE_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\'))
}

impl Challenge {
    /// From the values of all such headers. What cannot be read is left out.
    pub fn read<'a>(headers: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut this = Self::default();
        for header in headers {
            let (header, mut is_bearer) = (String::from_utf8_lossy(header), false);
            let mut rest = &*header;
            while !rest.is_empty() {
                let (word, after) = split_word(rest.trim_start_matches([' ', '\t', ',']), "=");
                rest = after.trim_start_matches([' ', '\t']);
                let Some(written) = rest.strip_prefix('=') else {
                    is_bearer = word.eq_ignore_ascii_case("bearer");
                    continue;
                };
                let (value, after) = split_value(written.trim_start_matches([' ', '\t']));
                rest = after;
                if is_bearer {
                    this.take(word, value);
                }
            }
        }
        this
    }

    fn take(&mut self, name: &str, value: String) {
        match name.to_ascii_lowercase().as_str() {
            "error" => self.error = Some(value),
            "resource_metadata" => self.resource_metadata = Some(value),
            "scope" => {
                let scopes = value.split(' ').filter(|scope| is_scope(scope));
                self.scopes = scopes.take(MAX_SCOPES).map(String::from).collect();
            }
            _ => {}
        }
    }
}

fn split_word<'a>(text: &'a str, other_ends: &str) -> (&'a str, &'a str) {
    text.split_at(text.find(|next| " \t,".contains(next) || other_ends.contains(next)).unwrap_or(text.len()))
}

fn split_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = split_word(text, "");
        return (value.into(), rest);
    };
    let (mut value, mut rest) = (String::new(), quoted.chars());
    while let Some(next) = rest.next().filter(|next| *next != '"') {
        value.extend(if next == '\\' { rest.next() } else { Some(next) });
    }
    (value, rest.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn only_the_bearer_challenge_counts() {
        let header =
            r#"Basic realm="a, scope=\"x\"", bearer Scope = "a:b c", resource_metadata=https://h/m?a=b, DPoP scope=y"#;
        let read = Challenge::read([header.as_bytes(), b"Negotiate YQ==, error=other"]);
        let (scopes, resource_metadata) = (vec!["a:b".into(), "c".into()], Some("https://h/m?a=b".into()));
        assert_eq!(read, Challenge { error: None, scopes, resource_metadata });
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_header_is_read_to_its_end_and_gives_only_scopes(header in r#"(Bearer |scope|[=", \\\t\x1b]|a|é){0,24}"#) {
            prop_assert!(Challenge::read([header.as_bytes()]).scopes.iter().all(|scope| is_scope(scope)));
        }

        #[test]
        fn a_quoted_value_comes_back_whole(value in "[ -~]{0,24}") {
            let header = format!("Bearer error=\"{}\", scope=a", value.replace('\\', "\\\\").replace('"', "\\\""));
            let read = Challenge::read([header.as_bytes()]);
            prop_assert_eq!((read.error, read.scopes), (Some(value), vec!["a".to_owned()]));
        }
    }
}
