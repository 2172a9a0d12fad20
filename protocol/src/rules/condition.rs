//! What a rule asks of a request besides its method and path.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::{BodyKind, Fields, member};
use super::json::{Items, Members};
use super::pairs::{ambiguous, is_same_name, pair, readings};
use super::{Denied, aws, graphql};

/// Servers run a stored operation under these names, whatever document comes with it.
const STORED_OPERATION: [&str; 5] = ["id", "documentId", "doc_id", "queryId", "operationId"];
const MAX_VALUE_BYTES: usize = 4096;

/// All of them must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditions {
    /// The values that each query parameter may have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub query: BTreeMap<String, Vec<String>>,
    /// The same for the body, by JSON pointer. No value is a list or an object.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub json: BTreeMap<String, Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graphql: Option<Operation>,
    /// AWS's actions. A final `*` stands for any ending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Query,
    Mutation,
    Subscription,
}

/// How sure a match must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// Every server would read the request so. This is what grants.
    Strict,
    /// Some server might. This is what asks for approval.
    Lenient,
}

impl Reading {
    fn is_same(self, listed: &str, given: &str) -> bool {
        if listed == given || self == Self::Strict {
            return listed == given;
        }
        let (listed, given) = (listed.trim().to_lowercase(), given.trim().to_lowercase());
        let is_false = matches!(given.as_str(), "" | "0" | "f" | "false" | "n" | "no" | "null" | "off");
        match listed.as_str() {
            // Rails, for one, reads every other text as true.
            "true" => !is_false,
            "false" => is_false,
            _ => listed == given || listed.parse::<f64>().is_ok_and(|number| given.parse() == Ok(number)),
        }
    }

    fn is_same_json(self, listed: &Value, given: &RawValue) -> bool {
        if given.get().starts_with(['[', '{']) {
            return self == Self::Lenient;
        }
        // No rule lists a value this long, and reading it for each listed one would take long.
        if given.get().len() > MAX_VALUE_BYTES {
            return self == Self::Lenient;
        }
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let given: Value = serde_json::from_str(given.get()).unwrap_or_default();
        *listed == given || (self == Self::Lenient && self.is_same(&text(listed), &text(&given)))
    }
}

impl Conditions {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `routed` is the action that the request's path stands for, in a REST API.
    pub(super) fn hold(&self, fields: &Fields<'_>, reading: Reading, routed: Option<&str>) -> Result<bool, Denied> {
        for (name, listed) in &self.query {
            let given = fields.in_query(name)?;
            if !given.is_some_and(|given| listed.iter().any(|listed| reading.is_same(listed, &given))) {
                return Ok(false);
            }
        }
        for (pointer, listed) in &self.json {
            let given = fields.in_json(pointer)?;
            if !given.is_some_and(|given| listed.iter().any(|listed| reading.is_same_json(listed, given))) {
                return Ok(false);
            }
        }
        if let Some(listed) = &self.action {
            let given = fields.action.get_or_init(|| aws::action(fields)).clone()?.or(routed.map(String::from));
            if !given.is_some_and(|given| listed.iter().any(|listed| aws::matches(listed, &given, reading))) {
                return Ok(false);
            }
        }
        let Some(listed) = self.graphql else { return Ok(true) };
        let given = fields.operations.get_or_init(|| operations(fields)).clone()?;
        Ok(given.contains(&listed) && (given.len() == 1 || reading == Reading::Lenient))
    }
}

/// The types of all operations in a GraphQL request, which may be a batch.
fn operations(fields: &Fields<'_>) -> Result<BTreeSet<Operation>, Denied> {
    let parse =
        |text: &str| graphql::operations(text).map_err(|why| ambiguous(format!("the GraphQL is unclear: {why}")));
    let query = fields.request.query();
    for name in STORED_OPERATION.into_iter().chain(["extensions"]) {
        pair(query, name)?.map_or(Ok(()), |_| Err(stored()))?;
    }
    if !fields.has_body() {
        return parse(&pair(query, "query")?.unwrap_or_default());
    }
    fields.absent_from_query("query")?;
    let body = fields.body()?;
    let documents = match fields.kind {
        BodyKind::Graphql if readings(body, "query").next().is_some() => {
            return Err(ambiguous("the GraphQL is also a form"));
        }
        BodyKind::Graphql => return parse(str::from_utf8(body).map_err(|_| ambiguous("the GraphQL is not UTF-8"))?),
        BodyKind::Json => {
            let json = fields.json()?;
            serde_json::from_str(json.get()).map_or(vec![json], |Items(batch)| batch)
        }
        _ => return Err(ambiguous("the rule looks at GraphQL, and the body's type is not application/json")),
    };
    let mut all = BTreeSet::new();
    for request in documents {
        all.extend(parse(&document_of(request)?)?);
    }
    Ok(all)
}

fn document_of(request: &RawValue) -> Result<String, Denied> {
    let members = Members::of(request).ok_or_else(|| ambiguous("a GraphQL request is an object, or a list of them"))?;
    let extensions = member(&members, "extensions")?.and_then(Members::of).map_or(Vec::new(), |members| members.0);
    let names_one = |name: &str| STORED_OPERATION.iter().any(|stored| is_same_name(name, stored));
    if members.0.iter().any(|(name, _)| names_one(name))
        || extensions.iter().any(|(name, _)| is_same_name(name, "persistedQuery"))
    {
        return Err(stored());
    }
    let document = member(&members, "query")?.and_then(|text| serde_json::from_str(text.get()).ok());
    document.ok_or_else(|| ambiguous("the GraphQL request has no `query` text"))
}

fn stored() -> Denied {
    ambiguous("it names a stored GraphQL operation, whose type the gateway cannot see")
}

impl fmt::Display for Conditions {
    /// Each condition follows a space.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, values) in &self.query {
            write!(f, " ?{name}={}", values.join("|"))?;
        }
        for (pointer, values) in &self.json {
            let values = values.iter().map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
            write!(f, " json{pointer}={}", Vec::from_iter(values).join("|"))?;
        }
        if let Some(actions) = &self.action {
            write!(f, " action={}", actions.join("|"))?;
        }
        self.graphql.map_or(Ok(()), |operation| write!(f, " graphql={}", format!("{operation:?}").to_lowercase()))
    }
}
