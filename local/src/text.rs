//! Text for terminals and logs, where a stranger's bytes must stay text.

use std::io::{self, Write};

/// A line for the user on stderr. Unlike `eprintln!`, it escapes control characters and survives a closed pipe.
pub fn note(text: impl ToString) {
    // One write, so that another process on the same terminal cannot come between the line and its end.
    let _ = io::stderr().write_all((printable(&text.to_string()) + "\n").as_bytes());
}

/// Escapes what could steer a terminal or reorder a line, so that a stranger's text stays text. Keeps line breaks and tabs.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => safe.push(character),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => safe.extend(character.escape_unicode()),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

/// Letters and symbols that are drawn as nothing, as a blank, or as any other that could not be drawn.
const BLANKS: [char; 12] = [
    '\u{115f}',
    '\u{1160}',
    '\u{2800}',
    '\u{3164}',
    '\u{ffa0}',
    '\u{fffc}',
    '\u{fffd}',
    '\u{13441}',
    '\u{13442}',
    '\u{16fe4}',
    '\u{1d159}',
    '\u{303f}',
];
/// More spaces than this in a row could push what follows to the start of a terminal's next line.
const MAX_SPACES: usize = 16;

/// Whether a reader can tell that the character is there. Controls, formatting, marks that join the character before,
/// spaces other than U+0020 and unassigned code points are not.
fn is_visible(character: char) -> bool {
    matches!(character, ' '..='~') || (character.escape_debug().len() == 1 && !BLANKS.contains(&character))
}

/// One line on which every byte shows, and which no other bytes give. A backslash always begins an escape.
pub fn visible_line(bytes: &[u8]) -> String {
    let mut line = String::with_capacity(bytes.len());
    let mut spaces = 0;
    let end_spaces = |line: &mut String, spaces: &mut usize, most: usize| {
        *line += &if *spaces > most { r"\x20" } else { " " }.repeat(std::mem::take(spaces));
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == ' ' {
                spaces += 1;
                continue;
            }
            end_spaces(&mut line, &mut spaces, MAX_SPACES);
            match character == '\\' || !is_visible(character) {
                true => line.extend(character.escape_default()),
                false => line.push(character),
            }
        }
        if !chunk.invalid().is_empty() {
            end_spaces(&mut line, &mut spaces, MAX_SPACES);
            line.extend(chunk.invalid().escape_ascii().map(char::from));
        }
    }
    end_spaces(&mut line, &mut spaces, 0);
    line
}

/// The same compact JSON, with an escape for each character that could hide, steer a terminal or split a line.
pub fn visible_json(json: String) -> String {
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let mut visible = String::with_capacity(json.len());
    for character in json.chars() {
        if is_visible(character) {
            visible.push(character);
        } else {
            visible.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    visible
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_terminal_controls_and_keeps_other_scripts() {
        assert_eq!(printable("a\x1b[2J\r\u{202e}日本\n"), "a\\u{1b}[2J\\r\\u{202e}日本\n");
    }

    #[test]
    fn every_character_that_unicode_lets_a_display_ignore_is_escaped() {
        // Default_Ignorable_Code_Point, and then the spaces and separators.
        let ranges = [
            0xad..=0xad,
            0x34f..=0x34f,
            0x61c..=0x61c,
            0x115f..=0x1160,
            0x17b4..=0x17b5,
            0x180b..=0x180f,
            0x200b..=0x200f,
            0x202a..=0x202e,
            0x2060..=0x206f,
            0x3164..=0x3164,
            0xfe00..=0xfe0f,
            0xfeff..=0xfeff,
            0xffa0..=0xffa0,
            0xfff0..=0xfff8,
            0x1bca0..=0x1bca3,
            0x1d173..=0x1d17a,
            0xe0000..=0xe0fff,
            0x7f..=0xa0,
            0x1680..=0x1680,
            0x2000..=0x200a,
            0x2028..=0x202f,
            0x205f..=0x205f,
            0x3000..=0x3000,
        ];
        for code in ranges.into_iter().flatten() {
            let text = format!("é{}", char::from_u32(code).unwrap());
            assert_eq!(visible_line(text.as_bytes()), format!("é\\u{{{code:x}}}"));
            let json = visible_json(serde_json::to_string(&text).unwrap());
            assert!(json.starts_with("\"é\\u") && serde_json::from_str::<String>(&json).unwrap() == text, "{json}");
        }
    }

    #[test]
    fn a_line_cannot_pass_for_another() {
        assert_eq!(visible_line(br#"a \u{200b} "b""#), r#"a \\u{200b} "b""#);
        assert_eq!(visible_line(b"\xe6\x97\xa5 \xff\t\r\n  "), r"日 \xff\t\r\n\x20\x20");
        assert_eq!(visible_line(format!("a{:17}b", "").as_bytes()), format!("a{}b", r"\x20".repeat(17)));
    }
}
