//! The names of the kinds of entry. They come from [`Event`]'s own definition, so the list cannot go stale.

use serde::Deserialize;
use serde::de::value::MapDeserializer;

use super::Event;

/// Keeps the list that serde gives when it meets a kind that it does not know.
#[derive(Debug, thiserror::Error)]
#[error("no such kind")]
struct Known(&'static [&'static str]);

impl serde::de::Error for Known {
    fn custom<T>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(expected)
    }
}

pub(super) fn all() -> &'static [&'static str] {
    let nameless = MapDeserializer::<_, Known>::new([("kind", "")].into_iter());
    Event::deserialize(nameless).err().map_or(&[], |known| known.0)
}
