//! A tool's name, or the beginning of several with `*` after it.

use std::collections::BTreeSet;

use strongroom_protocol::Failure;

use super::Place;
use super::node::{Node, Read};
use crate::unknown_name;

pub(crate) struct Pattern {
    text: String,
    place: Place,
}

impl Pattern {
    pub(super) fn read(node: &Node) -> Read<Self> {
        let text = node.string()?;
        if text.strip_suffix('*').unwrap_or(&text).contains('*') {
            return Err(node.error("`*` can only end a name, as in \"time__*\""));
        }
        Ok(Self { text, place: node.place() })
    }

    /// Among the names given to [`Self::select`], this stands for tools that are not known.
    pub(crate) fn all_of(server: &str) -> String {
        format!("{server}__*")
    }

    /// The tools that any of the patterns matches. A pattern that matches none is taken for a misspelling, unless it
    /// is for all that a server offers, which may be nothing.
    pub(crate) fn select(patterns: &[Self], tools: &BTreeSet<String>) -> Result<BTreeSet<String>, Failure> {
        let mut selected = BTreeSet::new();
        for Self { text, place } in patterns {
            let matches =
                |tool: &&String| text.strip_suffix('*').map_or(text == *tool, |start| tool.starts_with(start));
            let mut matching = tools.iter().filter(matches).peekable();
            let all_of_its_server = text.split_once("__").map(|(server, _)| Self::all_of(server));
            let may_match_none =
                text == "*" || all_of_its_server.is_some_and(|all| all == *text || tools.contains(&all));
            if matching.peek().is_none() && !may_match_none {
                return Err(place.error(unknown_name("tool", text, tools)));
            }
            selected.extend(matching.filter(|tool| !tool.ends_with("__*")).cloned());
        }
        Ok(selected)
    }
}
