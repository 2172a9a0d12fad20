//! The order of members in signed JSON, which programs that read and save it do not keep.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// The keys of each kind of object that does not have them sorted. Most results repeat a few kinds, so this is small.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KeyOrder(BTreeSet<Vec<String>>);

impl KeyOrder {
    /// Of as much as is JSON.
    pub(crate) fn of(json: &[u8]) -> Self {
        let mut order = Self::default();
        let _ = Noting(&mut order).deserialize(&mut serde_json::Deserializer::from_slice(json));
        order
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Compact JSON. An order applies only to an object with exactly its keys, so it cannot add or hide a member.
    pub(crate) fn spell(&self, value: &Value) -> Vec<u8> {
        let orders = self.0.iter().map(|keys| {
            let mut sorted = Vec::from_iter(keys);
            sorted.sort();
            (sorted, keys)
        });
        serde_json::to_vec(&Ordered { value, orders: &orders.collect() }).expect("JSON can be encoded")
    }
}

struct Ordered<'a> {
    value: &'a Value,
    /// By the same keys, sorted.
    orders: &'a BTreeMap<Vec<&'a String>, &'a Vec<String>>,
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inner = |value| Ordered { value, orders: self.orders };
        match self.value {
            Value::Array(items) => serializer.collect_seq(items.iter().map(inner)),
            Value::Object(members) => match self.orders.get(&Vec::from_iter(members.keys())) {
                Some(keys) => serializer.collect_map(keys.iter().map(|key| (key, inner(&members[key])))),
                None => serializer.collect_map(members.iter().map(|(key, value)| (key, inner(value)))),
            },
            plain => plain.serialize(serializer),
        }
    }
}

struct Noting<'a>(&'a mut KeyOrder);

impl<'de> DeserializeSeed<'de> for Noting<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for Noting<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    pass_over!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Noting(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut keys = Vec::<String>::new();
        while let Some(key) = members.next_key()? {
            keys.push(key);
            members.next_value_seed(Noting(self.0))?;
        }
        if !keys.is_sorted() {
            self.0.0.insert(keys);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn parsed_json_is_spelled_as_it_was() {
        let text = br#"{"z":[{"b":null,"a":-1},{"b":true,"a":{"c":"x","d":2}}],"y":1.5}"#;
        let order = KeyOrder::of(text);
        assert_eq!(json!(order), json!([["b", "a"], ["z", "y"]]));
        assert_eq!(order.spell(&serde_json::from_slice(text).unwrap()), text);
    }

    #[test]
    fn an_order_cannot_hide_or_repeat_a_member() {
        let order = KeyOrder::deserialize(json!([["b", "a"], ["c", "b", "a", "a"]])).unwrap();
        assert_eq!(order.spell(&json!({ "a": 1, "b": 2, "c": 3 })), br#"{"a":1,"b":2,"c":3}"#);
    }
}
