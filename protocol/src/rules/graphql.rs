//! Finds the types of the operations in a GraphQL document. The lexical rules are those of the specification's section 2.1.

use std::collections::BTreeSet;

use super::Operation;

/// The types of all its operations, whichever of them the request names.
pub(super) fn operations(document: &str) -> Result<BTreeSet<Operation>, &'static str> {
    let (mut found, mut rest) = (BTreeSet::new(), document);
    let (mut open, mut is_between_definitions) = (Vec::new(), true);
    while let Some(token) = next_token(&mut rest)? {
        if is_between_definitions {
            match token {
                "query" | "{" => found.insert(Operation::Query),
                "mutation" => found.insert(Operation::Mutation),
                "subscription" => found.insert(Operation::Subscription),
                "fragment" => false,
                _ => return Err("it has a definition that is neither an operation nor a fragment"),
            };
        }
        match token {
            // Some servers read JSON whatever the type says, and would find another document in this one.
            "{" if next_token(&mut &*rest)?.is_some_and(|next| next.starts_with('"')) => return Err("it is JSON"),
            "{" => open.push(b'}'),
            "(" => open.push(b')'),
            "[" => open.push(b']'),
            "}" | ")" | "]" if open.pop() != token.bytes().next() => return Err("its brackets do not match"),
            _ => {}
        }
        is_between_definitions = token == "}" && open.is_empty();
    }
    match (is_between_definitions, found.is_empty()) {
        (false, _) => Err("it ends inside a definition"),
        (true, true) => Err("it has no operation"),
        (true, false) => Ok(found),
    }
}

/// A word, a string or one punctuator.
fn next_token<'a>(rest: &mut &'a str) -> Result<Option<&'a str>, &'static str> {
    loop {
        *rest = rest.trim_start_matches([' ', '\t', '\n', '\r', ',', '\u{feff}']);
        let Some(comment) = rest.strip_prefix('#') else { break };
        let end = comment.find(may_end_a_line).unwrap_or(comment.len());
        *rest = &comment[end..];
        if !(rest.is_empty() || rest.starts_with('\n') || rest.starts_with("\r\n")) {
            return Err("servers differ on where one of its comments ends");
        }
    }
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let length = match rest.chars().next() {
        None => return Ok(None),
        Some('"') => string_length(rest)?,
        Some(first) if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
        Some(first) if "{}()[]!$&.:=@|+-".contains(first) => 1,
        Some(_) => return Err("it has a character that GraphQL does not"),
    };
    let token;
    (token, *rest) = rest.split_at(length);
    Ok(Some(token))
}

fn may_end_a_line(character: char) -> bool {
    (character.is_control() && character != '\t') || matches!(character, '\u{2028}' | '\u{2029}')
}

fn string_length(text: &str) -> Result<usize, &'static str> {
    if let Some(block) = text.strip_prefix(r#"""""#) {
        // Servers differ on escapes in a block string, and older ones read it as three strings.
        let end = block.find('"').filter(|end| block[*end..].starts_with(r#"""""#) && !block[..*end].ends_with('\\'));
        return end.map(|end| end + 6).ok_or("a block string has a quote in it; pass the text as a variable");
    }
    let mut is_escaped = false;
    for (at, character) in text.char_indices().skip(1) {
        match character {
            '\n' | '\r' => break,
            '"' if !is_escaped => return Ok(at + 1),
            _ => is_escaped = character == '\\' && !is_escaped,
        }
    }
    Err("a string is not closed on its line")
}
