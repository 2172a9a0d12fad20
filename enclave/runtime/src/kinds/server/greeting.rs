//! What a server says of itself, in answer to `initialize` or `server/discover`.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// They are read into a tree, which can take a hundred times their size.
const MAX_CAPABILITIES_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Greeting {
    capabilities: Value,
    pub(super) instructions: Option<String>,
    pub(super) is_of_first_revision: bool,
}

impl Greeting {
    /// What cannot be read declares nothing.
    pub(super) fn read(result: &RawValue) -> Self {
        #[derive(Default, Deserialize)]
        struct Members<'a> {
            #[serde(borrow)]
            capabilities: Option<&'a RawValue>,
            #[serde(borrow)]
            instructions: Option<&'a RawValue>,
            #[serde(borrow, rename = "protocolVersion")]
            revision: Option<&'a RawValue>,
        }

        let Members { capabilities, instructions, revision } = serde_json::from_str(result.get()).unwrap_or_default();
        let capabilities = capabilities.filter(|text| text.get().len() <= MAX_CAPABILITIES_BYTES);
        Self {
            capabilities: capabilities.and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default(),
            instructions: instructions.and_then(|text| serde_json::from_str(text.get()).ok()),
            is_of_first_revision: revision.is_some_and(|revision| revision.get() == r#""2024-11-05""#),
        }
    }

    pub(super) fn declares(&self, capability: &str) -> bool {
        !matches!(self.capabilities[capability], Value::Null | Value::Bool(false))
    }

    pub(super) fn takes_subscriptions(&self) -> bool {
        self.capabilities["resources"]["subscribe"] == true
    }
}
