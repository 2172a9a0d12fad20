//! JSON of any size and shape, handled without a tree in memory.

use std::io::Write;

/// Writes the same value compactly, with only the escapes that JSON requires. Refuses what `serde_json::Value` would.
pub(crate) fn rewrite(text: &[u8], output: impl Write) -> serde_json::Result<()> {
    let mut reader = serde_json::Deserializer::from_slice(text);
    serde_transcode::transcode(&mut reader, &mut serde_json::Serializer::new(output))?;
    reader.end()
}
