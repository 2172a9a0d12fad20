//! As much of a JSON-RPC message as HTTP needs to know. The rest stays text.

use std::fmt;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::instance::Purpose;
use crate::kinds::server::message::number;

/// These carry nothing of a caller's, and may have to go between calls.
const UPKEEP: [&str; 7] = [
    "ping",
    "logging/setLevel",
    "resources/unsubscribe",
    "notifications/initialized",
    "notifications/cancelled",
    "notifications/roots/list_changed",
    "server/discover",
];

#[derive(Deserialize)]
pub(super) struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    pub(super) method: Option<String>,
    #[serde(borrow)]
    pub(super) params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(super) result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(super) error: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    pub(super) fn of(text: &'a [u8]) -> Option<Self> {
        // A list would be read as the members in their order.
        serde_json::from_slice(text).ok().filter(|_| text.trim_ascii_start().starts_with(b"{"))
    }

    fn number(&self) -> Option<u64> {
        number(self.id?.get())
    }

    /// Its error, made into the answer to our request.
    pub(super) fn error_for(&self, number: u64) -> Option<Vec<u8>> {
        let error = self.error.filter(|error| error.get().starts_with('{'))?;
        Some(format!(r#"{{"jsonrpc":"2.0","id":{number},"error":{error}}}"#).into())
    }

    /// The number of our request, if this is its answer.
    pub(super) fn answers(&self) -> Option<u64> {
        self.number().filter(|_| self.method.is_none())
    }
}

/// One line from our client.
#[derive(Clone)]
pub(super) struct Outgoing {
    pub(super) body: Bytes,
    /// Empty for a reply to the server.
    pub(super) method: String,
    /// Set for a request.
    pub(super) number: Option<u64>,
    /// Set from revision 2026-07-28 on, where each request names its own.
    pub(super) revision: Option<String>,
    pub(super) purpose: Purpose,
}

impl Outgoing {
    pub(super) fn read(body: Bytes) -> Option<Self> {
        let envelope = Envelope::of(&body)?;
        let meta = envelope.params.and_then(|params| member(params, "_meta"));
        let revision = meta.and_then(|meta| text(meta, "io.modelcontextprotocol/protocolVersion"));
        let is_upkeep = match &envelope.method {
            Some(method) => UPKEEP.contains(&method.as_str()),
            None => envelope.result.is_none_or(|result| result.get() == "{}"),
        };
        let number = envelope.number().filter(|_| envelope.method.is_some());
        let purpose = if is_upkeep { Purpose::Upkeep } else { Purpose::Work };
        Some(Self { method: envelope.method.unwrap_or_default(), number, revision, purpose, body })
    }

    pub(super) fn params(&self) -> Option<&RawValue> {
        Envelope::of(&self.body)?.params
    }

    /// The number of the request that this gives up.
    pub(super) fn cancels(&self) -> Option<u64> {
        let params = (self.method == "notifications/cancelled").then(|| self.params())??;
        member(params, "requestId")?.get().parse().ok()
    }
}

/// One member of an object, without the memory that its other members would take.
pub(super) fn member<'a>(object: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    struct Named<'n>(&'n str);

    impl<'a> Visitor<'a> for Named<'_> {
        type Value = Option<&'a RawValue>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut members: M) -> Result<Self::Value, M::Error> {
            let mut found = None;
            while let Some(key) = members.next_key::<String>()? {
                if key == self.0 {
                    found = Some(members.next_value()?);
                } else {
                    members.next_value::<IgnoredAny>()?;
                }
            }
            Ok(found)
        }
    }

    serde_json::Deserializer::from_str(object.get()).deserialize_map(Named(name)).ok()?
}

pub(super) fn text(object: &RawValue, name: &str) -> Option<String> {
    serde_json::from_str(member(object, name)?.get()).ok()
}

/// In JSON a line break can only be white space.
pub(super) fn as_line(mut json: Vec<u8>) -> Bytes {
    json.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    json.reserve_exact(1);
    json.push(b'\n');
    json.into()
}
