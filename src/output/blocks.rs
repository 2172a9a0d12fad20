//! The blocks of a server's result, for those who cannot take them as they are.

use rmcp::model::{ContentBlock, ProtocolVersion, ResourceContents};
use serde_json::Value;

/// A server's result for a terminal: text as it is, and any other block as JSON, with a newline between blocks.
pub(crate) fn as_lines(result: &Value) -> String {
    let blocks = result["content"].as_array().filter(|blocks| !blocks.is_empty()).map(Vec::as_slice);
    let blocks = blocks.or_else(|| result.get("structuredContent").map(std::slice::from_ref)).unwrap_or_default();
    let line = |block: &Value| {
        block["text"].as_str().filter(|_| block["type"] == "text").map_or_else(|| block.to_string(), String::from)
    };
    blocks.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A server may speak a newer revision than the agent, which would reject a whole result over one block.
pub(crate) fn fit_to(revision: &ProtocolVersion, block: &mut ContentBlock) {
    let is_before = |other: ProtocolVersion| revision.as_str() < other.as_str();
    match block {
        ContentBlock::Audio(audio) if is_before(ProtocolVersion::V_2025_03_26) => {
            let resource = ResourceContents::blob(std::mem::take(&mut audio.data), "strongroom://output/audio");
            *block = ContentBlock::resource(resource.with_mime_type(audio.mime_type.clone()));
        }
        ContentBlock::ResourceLink(link) if is_before(ProtocolVersion::V_2025_06_18) => {
            *block = ContentBlock::text(format!("{}: {}", link.name, link.uri));
        }
        _ => {}
    }
}
