//! npm's ranges of versions, as `engines.node` has them.

/// A range that cannot be read admits everything, as npm only warns of `engines` too.
pub(super) fn admits(range: &str, version: [u64; 3]) -> bool {
    range.split("||").any(|all| conditions(all).iter().all(|condition| holds(condition, version)))
}

/// Each with its operator, which may stand apart from its version.
fn conditions(text: &str) -> Vec<String> {
    let words = Vec::from_iter(text.split([' ', ',']).filter(|word| !word.is_empty()));
    if let [least, "-", most] = words[..] {
        return vec![format!(">={least}"), format!("<={most}")];
    }
    let is_operator = |word: &&str| word.chars().all(|character| "<>=^~".contains(character));
    words.split_inclusive(|word| !is_operator(word)).map(<[_]>::concat).collect()
}

fn holds(condition: &str, version: [u64; 3]) -> bool {
    let (operator, wanted) = condition.split_at(condition.find(|c| !"<>=^~".contains(c)).unwrap_or_default());
    let numbers = wanted.trim_start_matches('v').split(['.', '-', '+']).take(3);
    let wanted = Vec::from_iter(numbers.map_while(|number| number.parse::<u64>().ok()));
    let order = version[..wanted.len()].cmp(&wanted);
    let shares = |count: usize| version.iter().zip(&wanted).take(count).all(|(ours, theirs)| ours == theirs);
    match operator {
        _ if wanted.is_empty() => true,
        ">=" => order.is_ge(),
        ">" => order.is_gt(),
        "<=" => order.is_le(),
        "<" => order.is_lt(),
        "^" => order.is_ge() && shares(1),
        "~" | "~>" => order.is_ge() && shares(2),
        _ => order.is_eq(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::admits;

    #[test]
    fn ranges_are_read_as_npm_reads_them() {
        for range in ["", "*", ">= 18", ">=20.19 <21", "^18 || ^20.1.0", "20.x", "~20.19.1", "18 - 20", "<=20", ">=v20"]
        {
            assert!(admits(range, [20, 19, 2]), "{range}");
        }
        for range in [">=22.0.0", ">= 20.20", "^20.20.0 || >=22.12", ">20", "~20.18", "16 - 18", "18.x"] {
            assert!(!admits(range, [20, 19, 2]), "{range}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn an_alternative_only_adds(range in "[0-9<>=^~|xé. -]{0,30}", version in [0..30u64, 0..30, 0..30]) {
            let [major, minor, _] = version;
            prop_assert_eq!(admits(&format!("{range} || >{major}"), version), admits(&range, version));
            let is_admitted = admits(&format!("{range} || ^{major}.{minor}"), version);
            prop_assert!(is_admitted);
        }
    }
}
