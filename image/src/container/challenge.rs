//! How a registry asks to be authenticated to (RFC 9110, 11.6.1).

#[derive(Debug, PartialEq)]
pub(super) enum Challenge {
    Basic,
    /// With a token from the service at `realm`.
    Bearer {
        realm: String,
        service: Option<String>,
    },
}

impl Challenge {
    pub(super) fn parse(header: &str) -> Option<Self> {
        let (scheme, rest) = header.trim().split_once(' ').unwrap_or((header.trim(), ""));
        let value =
            |name: &str| parameters(rest).find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        match scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => Some(Self::Bearer { realm: value("realm")?.into(), service: value("service").map(Into::into) }),
            _ => None,
        }
    }
}

/// A quoted value may hold commas.
fn parameters(mut rest: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (name, after) = rest.split_once('=')?;
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        Some((name.trim_matches([' ', ',']), value.trim()))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Challenge;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn quoted_values_are_read_whole(realm in "[a-z:/=,é]{1,20}", scope in "[a-z:,=]{0,20}", service in "[a-z.]{1,9}") {
            let header = format!("bearer scope=\"{scope}\", Service={service},realm=\"{realm}\"");
            prop_assert_eq!(Challenge::parse(&header), Some(Challenge::Bearer { realm, service: Some(service) }));
        }
    }
}
