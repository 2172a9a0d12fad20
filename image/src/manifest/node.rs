//! Reads TOML values so that every error carries its file, line and key.
//!
//! Errors never quote a line of the file, which may hold a credential pasted in by mistake.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Check, Failure, FailureKind};
use toml::Spanned;
use toml::de::DeValue;

use crate::{disk, unknown_name};

const MAX_NAME_BYTES: usize = 64;

pub(super) struct Source<'a> {
    path: &'a Path,
    line_starts: Vec<usize>,
    /// The paths that have been read from it.
    named: RefCell<BTreeSet<PathBuf>>,
}

impl<'a> Source<'a> {
    pub(super) fn new(path: &'a Path, text: &str) -> Self {
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path, line_starts, named: RefCell::default() }
    }

    pub(super) fn place(&self, offset: usize, key: &str) -> Place {
        let line = self.line_starts.partition_point(|start| *start <= offset);
        let separator = if key.is_empty() { "" } else { ": " };
        Place(format!("{}:{line}{separator}{key}", self.path.display()))
    }
}

/// Where something stands in the manifest, for errors that show only later.
#[derive(Clone, Debug)]
pub struct Place(String);

impl Place {
    pub fn error(&self, message: impl Display) -> Failure {
        Failure::usage(Check::Manifest, format!("{self}: {message}"))
    }

    /// Adds this place to a failure that comes of what is written here.
    pub(crate) fn blame(&self, failure: Failure) -> Failure {
        if failure.kind == FailureKind::Usage { self.error(failure) } else { failure }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone)]
pub(super) struct Node<'a> {
    source: &'a Source<'a>,
    key: String,
    value: &'a Spanned<DeValue<'a>>,
}

pub(super) type Read<T> = Result<T, Failure>;

impl<'a> Node<'a> {
    pub(super) fn root(source: &'a Source<'a>, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { source, key: String::new(), value }
    }

    pub(super) fn place(&self) -> Place {
        self.source.place(self.value.span().start, &self.key)
    }

    pub(super) fn error(&self, message: impl Display) -> Failure {
        self.place().error(message)
    }

    fn expected(&self, what: &str) -> Failure {
        self.error(format!("expected {what}, found a TOML {}", self.value.get_ref().type_str()))
    }

    pub(super) fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub(super) fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    pub(super) fn text(&self) -> Read<&'a str> {
        match self.value.get_ref().as_str() {
            Some(text) if text.contains('\0') => Err(self.error("a NUL character cannot stand here")),
            Some(text) => Ok(text),
            None => Err(self.expected("text in quotes")),
        }
    }

    pub(super) fn string(&self) -> Read<String> {
        self.text().map(String::from)
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&self) -> Read<T> {
        self.text()?.parse().map_err(|error| self.error(error))
    }

    /// The text, which must be one of the `known` names.
    pub(super) fn among(&self, what: &str, known: impl IntoIterator<Item = impl AsRef<str>> + Clone) -> Read<String> {
        let name = self.string()?;
        let is_known = known.clone().into_iter().any(|known| known.as_ref() == name);
        if is_known { Ok(name) } else { Err(self.error(unknown_name(what, &name, known))) }
    }

    pub(super) fn integer(&self, range: RangeInclusive<u32>) -> Read<u32> {
        let integer = self.value.get_ref().as_integer().ok_or_else(|| self.expected("a whole number"))?;
        let value = u32::from_str_radix(integer.as_str(), integer.radix()).ok().filter(|value| range.contains(value));
        value.ok_or_else(|| self.error(format!("must be from {} to {}", range.start(), range.end())))
    }

    pub(super) fn duration(&self, range: RangeInclusive<Duration>) -> Read<Duration> {
        let wanted = "a time with its unit, such as \"500ms\", \"30s\" or \"5m\"";
        let text = self.text().map_err(|_| self.expected(wanted))?;
        let value = humantime::parse_duration(text).map_err(|_| self.error(format!("expected {wanted}")))?;
        let [least, most] = [range.start(), range.end()].map(|end| humantime::format_duration(*end));
        if range.contains(&value) { Ok(value) } else { Err(self.error(format!("must be from {least} to {most}"))) }
    }

    pub(super) fn size(&self, range: RangeInclusive<u64>) -> Read<u64> {
        let wanted = "a size with its unit, such as \"64KiB\" or \"256MiB\"";
        let text = self.text().map_err(|_| self.expected(wanted))?;
        let value = text.parse::<ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
        let value = value.ok_or_else(|| self.error(format!("expected {wanted}")))?.as_u64();
        let [least, most] = [range.start(), range.end()].map(|end| ByteSize(*end));
        if range.contains(&value) { Ok(value) } else { Err(self.error(format!("must be from {least} to {most}"))) }
    }

    pub(super) fn relative(&self, path: &str) -> PathBuf {
        self.source.path.with_file_name("").join(path)
    }

    /// A path, taken from the manifest's folder.
    pub(super) fn path(&self) -> Read<PathBuf> {
        match self.text()? {
            "" => Err(self.error("the path is empty")),
            path => {
                self.source.named.borrow_mut().insert(self.relative(path));
                Ok(self.relative(path))
            }
        }
    }

    /// Every path that [`Self::path`] has given so far, anywhere in the document.
    pub(super) fn named_paths(&self) -> BTreeSet<PathBuf> {
        self.source.named.borrow().clone()
    }

    pub(super) fn file_bytes(&self, limit: u64) -> Read<Vec<u8>> {
        let path = self.path()?;
        disk::read(&path, limit).map_err(|error| self.error(disk::unreadable(&path, error)))
    }

    pub(super) fn each<T>(&self, read: impl Fn(&Self) -> Read<T>) -> Read<Vec<T>> {
        let items = self.value.get_ref().as_array().ok_or_else(|| self.expected("a list in brackets"))?;
        items.iter().map(|value| read(&Self { value, ..self.clone() })).collect()
    }

    /// A table's members, whatever their keys, in the file's order.
    pub(super) fn members(&self) -> Read<Vec<(&'a str, Self)>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        let mut members: Vec<_> = table.iter().collect();
        members.sort_by_key(|(key, _)| key.span().start);
        let separator = if self.key.is_empty() { "" } else { "." };
        let member = |(key, value): (&'a Spanned<std::borrow::Cow<'a, str>>, _)| {
            let name: &str = key.get_ref();
            (name, Self { source: self.source, key: format!("{}{separator}{name:.80}", self.key), value })
        };
        Ok(members.into_iter().map(member).collect())
    }

    /// A table that has no keys but these.
    pub(super) fn table(&self, keys: &[&str]) -> Read<Table<'a>> {
        let members = self.members()?;
        match members.iter().find(|(key, _)| !keys.contains(key)) {
            Some((key, node)) => Err(node.error(unknown_name("key", key, keys))),
            None => Ok(Table { node: self.clone(), members: members.into_iter().collect() }),
        }
    }

    /// Names end up in MCP tool names, file names and logs, so they are kept plain.
    pub(super) fn check_name(&self, name: &str) -> Read<()> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.'));
        if plain && name.len() <= MAX_NAME_BYTES && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            return Ok(());
        }
        Err(self.error(format!(
            "a name starts with a letter or digit, and has up to {MAX_NAME_BYTES} ASCII letters, digits, `_`, `-` and `.`"
        )))
    }

    /// For the parts whose schema another crate owns.
    pub(super) fn deserialize<T: DeserializeOwned>(&self) -> Read<T> {
        T::deserialize(self.value.clone().into_deserializer()).map_err(|error| {
            let offset = error.span().unwrap_or(self.value.span()).start;
            // serde words it as: unknown field `a`, expected one of `b`, `c`
            let mut quoted = error.message().split('`').skip(1).step_by(2);
            let message = match (error.message().split(" `").next(), quoted.next()) {
                (Some("unknown field"), Some(name)) => unknown_name("key", name, quoted),
                (Some("unknown variant"), Some(name)) => unknown_name("value", name, quoted),
                _ => error.message().into(),
            };
            self.source.place(offset, &self.key).error(message)
        })
    }
}

pub(super) struct Table<'a> {
    pub(super) node: Node<'a>,
    members: BTreeMap<&'a str, Node<'a>>,
}

impl<'a> Table<'a> {
    pub(super) fn get(&self, key: &str) -> Option<&Node<'a>> {
        self.members.get(key)
    }

    pub(super) fn labels(&self) -> Read<Labels> {
        Ok(self.list("labels", Node::deserialize)?.into())
    }

    pub(super) fn required(&self, key: &str) -> Read<&Node<'a>> {
        self.get(key).ok_or_else(|| self.node.error(format!("`{key}` is missing")))
    }

    pub(super) fn optional<T>(&self, key: &str, read: impl FnOnce(&Node<'a>) -> Read<T>) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// A list that may be left out.
    pub(super) fn list<T>(&self, key: &str, read: impl Fn(&Node<'a>) -> Read<T>) -> Read<Vec<T>> {
        Ok(self.optional(key, |list| list.each(read))?.unwrap_or_default())
    }

    /// Exactly one of these keys must be there.
    pub(super) fn one_of<'k>(&self, keys: &[&'k str]) -> Read<(&'k str, &Node<'a>)> {
        let mut present = keys.iter().filter_map(|key| Some((*key, self.get(key)?)));
        match (present.next(), present.next()) {
            (Some(only), None) => Ok(only),
            (Some((first, _)), Some((second, node))) => {
                Err(node.error(format!("`{first}` and `{second}` cannot stand together; keep one")))
            }
            (None, _) => Err(self.node.error(format!("`{}` is missing", keys.join("` or `")))),
        }
    }

    /// Refuses keys that the table knows, but that mean nothing beside its other keys.
    pub(super) fn without(&self, keys: &[&str], reason: &str) -> Read<()> {
        keys.iter().find_map(|key| self.get(key)).map_or(Ok(()), |node| Err(node.error(reason)))
    }

    /// A section of named things, such as `[tools.NAME]`.
    pub(super) fn named<T>(
        &self,
        key: &str,
        mut read: impl FnMut(&str, &Node<'a>) -> Read<T>,
    ) -> Read<BTreeMap<String, T>> {
        let members = self.optional(key, Node::members)?.unwrap_or_default();
        let named = members.into_iter().map(|(name, node)| {
            node.check_name(name)?;
            Ok((name.to_owned(), read(name, &node)?))
        });
        named.collect()
    }
}
