//! The values in a request that rules can look at.
//!
//! Many servers merge the query with the body, and match names loosely. So a field counts only if it stands once, in
//! its own place, under exactly its name.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use super::json::{self, Items, Members};
use super::pairs::{ambiguous, is_same_name, pair, repeated};
use super::{Denied, Operation};

/// An HTTP request, without its credentials.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub host: &'a str,
    /// The service that it will be signed for. AWS refuses a signature for another.
    pub aws_service: Option<&'a str>,
    pub method: &'a str,
    /// The path and query exactly as they would be sent.
    pub target: &'a str,
    /// The names are in lower case.
    pub headers: &'a [(&'a str, &'a [u8])],
    /// `None` if it has one that has not been read.
    pub body: Option<&'a [u8]>,
}

/// How a server would read the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyKind {
    Form,
    Json,
    Graphql,
    /// Servers try a form, or JSON.
    Untyped,
    /// Such as an image, in which no server looks for fields.
    Opaque,
    /// It may have fields that the gateway cannot see, for this reason.
    Unreadable(&'static str),
}

impl<'a> Request<'a> {
    /// Servers that turn headers into variables read `_` as `-`.
    pub(super) fn header(&self, name: &str) -> Result<Option<Cow<'a, str>>, Denied> {
        let mut found = self.headers.iter().filter(|(other, _)| is_same_name(other, name));
        match (found.next(), found.next()) {
            (None, _) => Ok(None),
            (Some((exact, value)), None) if *exact == name => Ok(Some(String::from_utf8_lossy(value))),
            _ => Err(ambiguous(format!("the header `{name}` is repeated, or spelled in another way"))),
        }
    }

    pub fn body_kind(&self) -> BodyKind {
        let Ok(declared) = self.header("content-type") else { return BodyKind::Unreadable("it has two types") };
        let declared = declared.unwrap_or_default().to_ascii_lowercase();
        let (name, parameters) = declared.split_once(';').unwrap_or((&declared, ""));
        let kind = match name.trim() {
            "" => BodyKind::Untyped,
            "application/x-www-form-urlencoded" => BodyKind::Form,
            "application/graphql" => BodyKind::Graphql,
            "application/json" | "application/x-amz-json-1.0" | "application/x-amz-json-1.1" => BodyKind::Json,
            name if name.contains([',', ' ']) || !name.contains('/') => {
                return BodyKind::Unreadable("its type is malformed");
            }
            name if name.starts_with("application/") && name.ends_with("+json") => BodyKind::Json,
            _ if ["multipart", "json", "urlencoded"].iter().any(|word| declared.contains(word)) => {
                return BodyKind::Unreadable("it is neither a form nor JSON");
            }
            _ => return BodyKind::Opaque,
        };
        match (parameters.replace([' ', '"', '-'], "").as_str(), kind) {
            // Java's clients say this of their forms.
            ("" | "charset=utf8", _) | ("charset=iso88591", BodyKind::Form) => {}
            _ => return BodyKind::Unreadable("its type has another parameter than charset=utf-8"),
        }
        if self.header("content-encoding") != Ok(None) { BodyKind::Unreadable("it is compressed") } else { kind }
    }

    pub(super) fn query(&self) -> &'a [u8] {
        self.target.split_once('?').map_or("", |(_, query)| query).as_bytes()
    }
}

/// The value of an object's member.
pub(super) fn member<'a>(members: &Members<'a>, name: &str) -> Result<Option<&'a RawValue>, Denied> {
    let mut found = members.0.iter().filter(|(other, _)| is_same_name(other, name));
    match (found.next(), found.next()) {
        (None, _) => Ok(None),
        (Some((exact, value)), None) if exact == name => Ok(Some(value)),
        _ => Err(repeated(name)),
    }
}

/// A request, in which each thing is looked for once, however many rules ask for it.
pub(super) struct Fields<'a> {
    pub(super) request: Request<'a>,
    pub(super) kind: BodyKind,
    json: OnceCell<Result<&'a RawValue, Denied>>,
    top: OnceCell<Option<Members<'a>>>,
    by_name: RefCell<BTreeMap<String, Result<Option<String>, Denied>>>,
    by_pointer: RefCell<BTreeMap<String, Result<Option<&'a RawValue>, Denied>>>,
    pub(super) action: OnceCell<Result<Option<String>, Denied>>,
    pub(super) operations: OnceCell<Result<BTreeSet<Operation>, Denied>>,
}

impl<'a> Fields<'a> {
    pub(super) fn new(request: Request<'a>) -> Self {
        Self {
            kind: request.body_kind(),
            request,
            json: OnceCell::new(),
            top: OnceCell::new(),
            by_name: RefCell::default(),
            by_pointer: RefCell::default(),
            action: OnceCell::new(),
            operations: OnceCell::new(),
        }
    }

    pub(super) fn has_body(&self) -> bool {
        self.request.body != Some(&[])
    }

    pub(super) fn body(&self) -> Result<&'a [u8], Denied> {
        match (self.kind, self.request.body) {
            (BodyKind::Unreadable(why), _) => Err(ambiguous(format!("the body's fields cannot be read, as {why}"))),
            (_, body) => body.ok_or_else(|| ambiguous("the body is not read for a request of this kind")),
        }
    }

    pub(super) fn json(&self) -> Result<&'a RawValue, Denied> {
        let unsound = |error| ambiguous(format!("the body is not JSON with one reading: {error}"));
        self.json.get_or_init(|| json::unambiguous(self.body()?).map_err(unsound)).clone()
    }

    /// The members of a JSON body, if it is an object.
    fn top(&self) -> Result<Option<&Members<'a>>, Denied> {
        let document = self.json()?;
        Ok(self.top.get_or_init(|| Members::of(document)).as_ref())
    }

    pub(super) fn absent_from_query(&self, name: &str) -> Result<(), Denied> {
        match pair(self.request.query(), name)? {
            Some(_) => Err(ambiguous(format!("`{name}` is in the query, and the rule looks for it in the body"))),
            None => Ok(()),
        }
    }

    fn absent_from_body(&self, name: &str) -> Result<(), Denied> {
        if !self.has_body() || self.kind == BodyKind::Opaque {
            return Ok(());
        }
        let body = self.body()?;
        let in_form = self.kind != BodyKind::Json && pair(body, name)?.is_some();
        // Some servers read JSON whatever the type says.
        let may_be_json = self.kind == BodyKind::Json
            || (self.kind != BodyKind::Graphql && body.trim_ascii_start().starts_with(b"{"));
        let top = if may_be_json { self.top()? } else { None };
        if in_form || top.map_or(Ok(None), |top| member(top, name))?.is_some() {
            return Err(ambiguous(format!("`{name}` is in the body, and the rule looks for it elsewhere")));
        }
        Ok(())
    }

    pub(super) fn in_query(&self, name: &str) -> Result<Option<String>, Denied> {
        let find = || self.absent_from_body(name).and_then(|()| pair(self.request.query(), name));
        self.by_name.borrow_mut().entry(name.into()).or_insert_with(find).clone()
    }

    /// The value at a JSON pointer (RFC 6901).
    pub(super) fn in_json(&self, pointer: &str) -> Result<Option<&'a RawValue>, Denied> {
        self.by_pointer.borrow_mut().entry(pointer.into()).or_insert_with(|| self.follow(pointer)).clone()
    }

    fn follow(&self, pointer: &str) -> Result<Option<&'a RawValue>, Denied> {
        let steps = Vec::from_iter(pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")));
        let Some(first) = steps.first() else { return Ok(None) };
        self.absent_from_query(first)?;
        if !self.has_body() {
            return Ok(None);
        }
        if self.kind != BodyKind::Json {
            self.body()?;
            return Err(ambiguous("the rule looks at JSON, and the body's type is not application/json"));
        }
        let mut value = self.json()?;
        for (depth, step) in steps.iter().enumerate() {
            let next = match self.top()?.filter(|_| depth == 0) {
                Some(top) => member(top, step)?,
                None => inside(value, step)?,
            };
            let Some(next) = next else { return Ok(None) };
            value = next;
        }
        Ok(Some(value))
    }
}

fn inside<'a>(value: &'a RawValue, step: &str) -> Result<Option<&'a RawValue>, Denied> {
    if let Some(members) = Members::of(value) {
        return member(&members, step);
    }
    match (serde_json::from_str(value.get()), step.parse::<usize>()) {
        (Ok(Items(items)), Ok(index)) => Ok(items.get(index).copied()),
        _ if value.get() == "null" => Ok(None),
        // A batch, or an object written as a string, may hold the field where the rule does not look.
        _ => Err(ambiguous(format!("what should hold `{step}` is not an object"))),
    }
}
