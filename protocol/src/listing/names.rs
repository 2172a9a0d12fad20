//! The names that agents are offered. Models take only those that match `^[A-Za-z0-9_-]{1,64}$`.

use crate::Digest;

const MAX_OFFERED_NAME_BYTES: usize = 64;
const DIGEST_DIGITS: usize = 8;
/// The tool's own name says more, so the server's is shortened first, down to this.
const KEPT_OF_SERVER: usize = 12;

/// A name that fits stays. Any other is made to fit and ends in a digest of the whole, so it depends on no other name,
/// and a tool that is added later cannot take over what a user has allowed for this one.
pub fn offered_name(name: &str) -> String {
    let fits = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    if name.len() <= MAX_OFFERED_NAME_BYTES && name.chars().all(fits) {
        return name.into();
    }
    let mut offered: String = name.chars().map(|character| if fits(character) { character } else { '_' }).collect();
    let room = MAX_OFFERED_NAME_BYTES - DIGEST_DIGITS - 1;
    if let Some(end) = offered.find("__") {
        let kept = end.saturating_sub(offered.len().saturating_sub(room)).max(KEPT_OF_SERVER).min(end);
        let kept = offered[..kept].trim_end_matches('_').len();
        offered.replace_range(kept..end, "");
    }
    offered.truncate(room);
    let digest = Digest::of(name.as_bytes()).to_string();
    format!("{offered}_{}", &digest[digest.len() - DIGEST_DIGITS..])
}

/// Whether the name ends as [`offered_name`] ends those that it changes.
pub fn may_be_made_to_fit(name: &str) -> bool {
    let end = name.rsplit_once('_').map_or("", |(_, end)| end);
    end.len() == DIGEST_DIGITS && end.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_fits_and_near_ones_stay_apart() {
        let long = "x".repeat(60);
        let names = ["a__b.c", "a__b/c", "a__b_c", "a__é", &format!("{long}__get"), &format!("{long}y__get")];
        let offered = std::collections::BTreeSet::from(names.map(offered_name));
        assert_eq!(offered.len(), names.len());
        for name in &offered {
            assert!(name.len() <= 64 && name.contains("__") && offered_name(name) == *name, "{name}");
        }
        assert!(offered.contains("a__b_c") && offered_name(names[4]).contains("x__get_"));
    }
}
