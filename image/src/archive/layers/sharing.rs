//! Decides which files go in which layer.
//!
//! Files share a layer only if the very same archives have them, with the same path, bytes and mode. So no tool sees a
//! file that is not its own, or waits for one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use strongroom_protocol::deployment::MAX_LAYERS;

use super::listing::{Item, Listing};

/// One layer's entries, with every folder above them.
pub(super) struct Part<'a> {
    /// By their places among the listings, in order. The entries' positions are those in the first.
    pub(super) archives: Vec<usize>,
    pub(super) entries: BTreeMap<&'a Path, &'a Item>,
}

/// First each archive's own part, with all its folders and links. Then those that are shared, none under `min_bytes`.
pub(super) fn divide(listings: &[Listing], min_bytes: u64) -> Vec<Part<'_>> {
    let mut holders = BTreeMap::<_, Vec<usize>>::new();
    for (archive, listing) in listings.iter().enumerate() {
        for (path, item) in &listing.entries {
            if let Item::File(file) = item {
                holders.entry((path.as_path(), file.digest, file.executable, file.size)).or_default().push(archive);
            }
        }
    }
    let mut groups = BTreeMap::<Vec<usize>, (u64, Vec<&Path>)>::new();
    for ((path, .., size), archives) in holders.into_iter().filter(|(_, archives)| archives.len() > 1) {
        let (bytes, paths) = groups.entry(archives).or_default();
        *bytes += size;
        paths.push(path);
    }
    let mut groups = Vec::from_iter(groups.into_iter().filter(|(_, (bytes, _))| *bytes >= min_bytes));
    groups.sort_by_key(|(archives, (bytes, _))| Reverse(bytes * (archives.len() as u64 - 1)));

    let mut parts = Vec::from_iter(listings.iter().enumerate().map(|(archive, listing)| Part {
        archives: vec![archive],
        entries: listing.entries.iter().map(|(path, item)| (path.as_path(), item)).collect(),
    }));
    let mut layers = vec![1; listings.len()];
    for (archives, (_, paths)) in groups {
        if archives.iter().any(|&archive| layers[archive] == MAX_LAYERS) {
            continue;
        }
        let first = &listings[archives[0]].entries;
        let with_folders = paths.iter().flat_map(|path| path.ancestors());
        let entries = with_folders.filter_map(|path| Some((path, first.get(path)?))).collect();
        for &archive in &archives {
            layers[archive] += 1;
            paths.iter().for_each(|path| _ = parts[archive].entries.remove(path));
        }
        parts.push(Part { archives, entries });
    }
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use strongroom_protocol::Digest;

    use super::*;
    use crate::archive::layers::listing::Contents;

    /// Each file is a name in the folder `d`, a byte that it is filled with, a size and whether it is executable.
    fn listing(files: impl IntoIterator<Item = (u8, u8, u64, bool)>) -> Listing {
        let file = |(name, fill, size, executable)| {
            let contents = Contents { digest: Digest::of(&vec![fill; size as usize]), size, executable, start: 0 };
            (format!("d/{name}").into(), Item::File(contents))
        };
        let entries = files.into_iter().map(file).chain([("d".into(), Item::Folder)]).collect();
        Listing { entries, bundles: Vec::new() }
    }

    fn shared(listings: &[Listing]) -> Vec<String> {
        let describe = |part: &Part<'_>| format!("{:?} {:?}", part.archives, part.entries.keys());
        divide(listings, 10)[listings.len()..].iter().map(describe).collect()
    }

    #[test]
    fn a_file_is_shared_only_with_the_same_path_bytes_and_mode_and_if_that_saves_enough() {
        let beside = |other| shared(&[listing([(1, 1, 10, false)]), listing([other])]);
        assert_eq!(beside((1, 1, 10, false)), [r#"[0, 1] ["d", "d/1"]"#]);
        for other in [(2, 1, 10, false), (1, 2, 10, false), (1, 1, 10, true)] {
            assert_eq!(beside(other), [""; 0], "{other:?}");
        }
        assert_eq!(shared(&[listing([(1, 1, 9, false)]), listing([(1, 1, 9, false)])]), [""; 0]);
    }

    #[test]
    fn an_archive_that_has_too_much_in_common_shares_what_saves_most() {
        let files = Vec::from_iter((0..40).map(|name| (name, 0, 10 + u64::from(name), false)));
        let listings =
            Vec::from_iter([listing(files.clone())].into_iter().chain(files.iter().map(|file| listing([*file]))));
        let shared = shared(&listings);
        assert_eq!(shared.len(), MAX_LAYERS - 1);
        assert_eq!(shared[0], r#"[0, 40] ["d", "d/39"]"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_archives_layers_hold_each_of_its_files_once_and_no_other(
            archives in prop::collection::vec(prop::collection::vec((0..4u8, 0..2u8, 5..7u64, any::<bool>()), 0..12), 1..6),
        ) {
            let listings = Vec::from_iter(archives.into_iter().map(listing));
            let parts = divide(&listings, 6);
            for (archive, listing) in listings.iter().enumerate() {
                let own = parts.iter().filter(|part| part.archives.contains(&archive)).flat_map(|part| &part.entries);
                let files = own.filter(|(_, item)| matches!(item, Item::File(_)));
                let mut found = Vec::from_iter(files.map(|entry| format!("{entry:?}")));
                found.sort();
                prop_assert_eq!(found, Vec::from_iter(listing.entries.iter().skip(1).map(|entry| format!("{entry:?}"))));
            }
        }
    }
}
