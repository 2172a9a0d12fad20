//! Finds the values of declared secrets.

use std::iter;
use std::os::unix::ffi::OsStringExt;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use strongroom_protocol::{Digest, Secret};
use zeroize::Zeroizing;

use crate::manifest::SecretSource;
use crate::{Manifest, disk};

/// What RFC 3986 does not leave as it is.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The secrets to look for, each as it is and in JSON, percent and base64 encoding.
pub struct Values {
    search: AhoCorasick,
    /// The secret's name, for each pattern of `search`.
    names: Vec<String>,
    pub(super) digest: Digest,
}

impl Values {
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a String, &'a Secret)>) -> Self {
        let (mut names, mut forms) = (Vec::new(), Vec::new());
        for (name, secret) in secrets {
            let value = disk::without_bom(secret.expose()).trim_ascii();
            if is_distinctive(value) {
                forms.extend(encodings(value));
                names.resize(forms.len(), name.clone());
            }
        }
        let digests = Vec::from_iter(forms.iter().map(|form| Digest::of(form)));
        let digest = Digest::of_parts(digests.iter().map(|digest| &digest.0[..]));
        let search = AhoCorasick::new(forms.iter().map(|form| &form[..])).expect("secrets have a limited size");
        Self { search, names, digest }
    }

    /// Those that can be had without a network. A build needs no secret, so one that is missing is passed over.
    pub(crate) fn at_hand(manifest: &Manifest) -> Self {
        let read = |source: &SecretSource| match source {
            SecretSource::Env(variable) => std::env::var_os(variable).map(OsStringExt::into_vec),
            // A pipe can be read only once, and that is for the push.
            SecretSource::File(path) if path.is_file() => disk::read(path, Secret::MAX_BYTES as u64).ok(),
            SecretSource::File(_)
            | SecretSource::Vault { .. }
            | SecretSource::Minted(_)
            | SecretSource::PerCaller(_) => None,
        };
        let places = manifest.secrets.iter().flat_map(|(name, source)| iter::repeat(name).zip(source.places()));
        let secrets = places.filter_map(|(name, source)| Some((name, Secret::new(read(source)?))));
        let secrets = Vec::from_iter(secrets);
        Self::new(secrets.iter().map(|(name, secret)| (*name, secret)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub(super) fn longest(&self) -> usize {
        if self.is_empty() { 0 } else { self.search.max_pattern_len() }
    }

    /// The first secret's offset and name.
    pub(super) fn find(&self, bytes: &[u8]) -> Option<(usize, &str)> {
        let found = (!self.is_empty()).then(|| self.search.find(bytes)).flatten()?;
        Some((found.start(), &self.names[found.pattern().as_usize()]))
    }
}

/// Whether finding the value means anything. A word such as `postgres` stands in many files by chance.
pub(crate) fn is_distinctive(value: &[u8]) -> bool {
    value.len() >= 12 || value.len() >= 8 && !value.iter().all(u8::is_ascii_lowercase)
}

fn encodings(value: &[u8]) -> Vec<Zeroizing<Vec<u8>>> {
    let mut forms = vec![value.to_vec().into(), percent_encode(value, RESERVED).to_string().into_bytes().into()];
    if let Ok(text) = str::from_utf8(value) {
        let quoted = Zeroizing::new(serde_json::to_vec(text).expect("text can be encoded"));
        forms.push(quoted[1..quoted.len() - 1].to_vec().into());
    }
    forms.extend(in_base64(value));
    forms
}

/// The part of its base64 that no neighbour changes, for each of the three offsets at which it may stand.
pub(super) fn in_base64(value: &[u8]) -> [Zeroizing<Vec<u8>>; 3] {
    [0, 1, 2].map(|offset| {
        let shifted = Zeroizing::new([&[0, 0][..offset], value].concat());
        let encoded = Zeroizing::new(STANDARD_NO_PAD.encode(&*shifted));
        encoded.as_bytes()[(offset * 8).div_ceil(6)..shifted.len() * 8 / 6].to_vec().into()
    })
}
