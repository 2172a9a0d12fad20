//! A person's token, from a file that they or a program of theirs may rewrite at any time.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::Deserialize;
use strongroom_local::files;
use strongroom_protocol::front_door::MAX_BEARER_BYTES;
use strongroom_protocol::{Failure, Secret};
use zeroize::Zeroizing;

/// A token endpoint's whole answer has other tokens too.
const MAX_FILE_BYTES: usize = 8 * MAX_BEARER_BYTES;

pub(super) struct IdTokenFile {
    path: PathBuf,
    /// A pipe can be read only once.
    is_regular: bool,
    last: Mutex<Secret>,
}

impl IdTokenFile {
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        Ok(Self { is_regular: path.is_file(), last: read(path)?.into(), path: path.into() })
    }

    /// While the file is missing or half written, the last good token stands.
    pub(super) fn newest(&self) -> Secret {
        let mut last = self.last.lock().expect("no panic holds the token");
        if let Some(Ok(token)) = self.is_regular.then(|| read(&self.path)) {
            *last = token;
        }
        Secret::new(last.expose().into())
    }
}

fn read(path: &Path) -> Result<Secret, Failure> {
    let bytes = Zeroizing::new(files::read(path, MAX_FILE_BYTES)?);
    token_in(&bytes).ok_or_else(|| {
        let cause = format!("it does not hold a JWT of up to {MAX_BEARER_BYTES} bytes; `strongroom sign-in` gets one");
        files::unreadable(path, cause)
    })
}

/// Takes the token alone, in quotes, after `Bearer`, or as `id_token` in JSON, and on any number of lines.
fn token_in(bytes: &[u8]) -> Option<Secret> {
    #[derive(Deserialize)]
    struct Answer<'a> {
        id_token: &'a str,
    }

    // Windows PowerShell saves UTF-16, in which ASCII has a zero beside each byte.
    let bytes = Zeroizing::new(match bytes {
        [0xff, 0xfe, rest @ ..] | [0xfe, 0xff, rest @ ..] => rest.iter().copied().filter(|byte| *byte != 0).collect(),
        _ => files::without_bom(bytes).to_vec(),
    });
    let text = str::from_utf8(&bytes).ok()?.trim();
    let text = serde_json::from_str(text).map_or(text.trim_matches(['"', '\'']), |Answer { id_token }| id_token);
    let words = text.split_ascii_whitespace().skip_while(|word| word.eq_ignore_ascii_case("bearer"));
    let token = Secret::new(words.flat_map(str::bytes).collect());
    let is_part = |part: &[u8]| !part.is_empty() && part.iter().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(c));
    let parts = Vec::from_iter(token.expose().split(|byte| *byte == b'.').map(is_part));
    (parts == [true; 3] && token.expose().len() <= MAX_BEARER_BYTES).then_some(token)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn found(bytes: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        token_in(bytes.as_ref()).map(|token| token.expose().into())
    }

    #[test]
    fn a_file_as_people_save_it_works() {
        let as_utf16 = Vec::from_iter("\u{feff}a-1.b_2.c\r\n".encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(found(as_utf16).unwrap(), b"a-1.b_2.c");
        let json = r#"{"access_token": "x.y.z", "id_token": "a-1.b_2.c"}"#;
        for saved in ["a-1.b_2.c", "\u{feff}a-1.b_2.c\r\n", "\"a-1.b_2.c\"\n", "Bearer a-1.b_2.c", "a-1.\nb_2.c", json]
        {
            assert_eq!(found(saved).unwrap(), b"a-1.b_2.c", "{saved}");
        }
        for saved in ["", "opaque", "a.b.", "a.b.c\nd.e.f", "a.b.c\0", &format!("a.b.{}", "c".repeat(32 << 10))] {
            assert_eq!(found(saved), None, "{saved:.20}");
        }
    }

    #[test]
    fn the_last_good_token_stands_while_the_file_is_rewritten() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a.b.c").unwrap();
        let token = IdTokenFile::open(file.path()).unwrap();
        for (written, expected) in [("", "a.b.c"), ("d.e", "a.b.c"), ("d.e.f", "d.e.f")] {
            std::fs::write(&file, written).unwrap();
            assert_eq!(token.newest().expose(), expected.as_bytes());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_found_fits_a_header(text in "(Bearer )?[a-c \"\r\n\0é]{0,4}(\\.[a-c \"\r\n]{0,4}){0,3}") {
            prop_assert!(found(text).is_none_or(|token| token.iter().all(u8::is_ascii_graphic)));
        }
    }
}
