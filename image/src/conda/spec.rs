//! conda's versions, and what packages ask of them: `NAME [VERSIONS [BUILD]]`.

use std::cmp::Ordering;

pub(super) fn name_in(spec: &str) -> &str {
    spec.split(' ').next().unwrap_or_default()
}

pub(super) fn admits(spec: &str, version: &str, build: &str) -> bool {
    let mut words = spec.split_whitespace().skip(1);
    let holds = |versions: &str| versions.split('|').any(|all| all.split(',').all(|one| satisfies(version, one)));
    words.next().is_none_or(holds) && words.next().is_none_or(|pattern| is_like(build, pattern))
}

fn satisfies(version: &str, condition: &str) -> bool {
    let (operator, wanted) = condition.split_at(condition.find(|c| !"<>=!".contains(c)).unwrap_or_default());
    let stem = wanted.trim_end_matches(['*', '.']);
    let order = compare(version, stem);
    let is_within =
        stem.is_empty() || order.is_eq() || version.strip_prefix(stem).is_some_and(|rest| rest.starts_with('.'));
    let is_named = if wanted.ends_with('*') { is_within } else { order.is_eq() };
    match operator {
        ">=" => order.is_ge(),
        ">" => order.is_gt(),
        "<=" => order.is_le(),
        "<" => order.is_lt(),
        "=" => is_within,
        "!=" => !is_named,
        _ => is_named,
    }
}

/// Letters mark a release that comes before its number, so `2.0a0` is less than `2`.
pub(super) fn compare(a: &str, b: &str) -> Ordering {
    fn parts(version: &str, count: usize) -> impl Iterator<Item = (u64, bool, &str)> {
        version.split(['.', '_']).chain(std::iter::repeat("0")).take(count).map(|part| {
            let (number, rest) = part.split_at(part.find(|c: char| !c.is_ascii_digit()).unwrap_or(part.len()));
            (number.parse().unwrap_or(0), rest.is_empty(), rest)
        })
    }
    let count = a.split(['.', '_']).count().max(b.split(['.', '_']).count());
    parts(a, count).cmp(parts(b, count))
}

/// `*` stands for any text.
fn is_like(text: &str, pattern: &str) -> bool {
    let Some((start, others)) = pattern.split_once('*') else { return text == pattern };
    let (middle, end) = others.rsplit_once('*').unwrap_or(("", others));
    let between = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    between.and_then(|rest| middle.split('*').try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::{admits, compare};

    #[test]
    fn specs_are_read_as_conda_reads_them() {
        for (spec, admitted, refused) in [
            ("a >=1.3.2,<2.0a0", "1.10", "2.0rc1"),
            ("a 3.1.*", "3.1.4", "3.12"),
            ("a 3.1", "3.1.0", "3.1.4"),
            ("a <2|>=4,!=5.*", "4.1", "5.2"),
        ] {
            assert!(admits(spec, admitted, "") && !admits(spec, refused, ""), "{spec}");
        }
        assert!(admits("a * cxx17*_0", "1", "cxx17_h1_0") && !admits("a * *_cp314", "1", "h1_cp314t"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_version_is_below_another_or_not(a in "[0-9aé._]{0,30}", b in "[0-9][0-9aé._]{0,6}[0-9]") {
            prop_assert_eq!(compare(&a, &b), compare(&b, &a).reverse());
            prop_assert_ne!(admits(&format!("x <{b}"), &a, ""), admits(&format!("x >={b}"), &a, ""));
        }
    }
}
