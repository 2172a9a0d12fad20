//! What a placeholder looks like, for clients that check a credential before they send it.

use std::str::FromStr;

use serde::Deserialize;
use strongroom_protocol::deployment::placeholder;

const MAX_BYTES: usize = 256;
const MAX_RUN: usize = 512;
/// Not zeros or `deadbeef`: a dummy value of a secret could be those, and a build would then take this for a leak.
const LETTERS: &str = "strongroomplaceholder";
const HEX: &str = "0facade0";

/// Text in which `*` stands for the plain placeholder, `{30}` for 30 letters and `{32 hex}` for 32 hex digits.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Shape(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Fixed(char),
    Plain,
    Run { filler: &'static str, length: usize },
}

impl Shape {
    /// It depends on the secret's name, and on nothing else.
    pub fn fill(&self, secret: &str) -> String {
        let mut text = String::new();
        for part in &self.0 {
            match part {
                Part::Fixed(character) => text.push(*character),
                Part::Plain => text += &placeholder(secret),
                Part::Run { filler, length } => text.extend(filler.chars().cycle().take(*length)),
            }
        }
        text
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES || text.contains(char::is_control) {
            return Err(format!("a shape is one line of up to {MAX_BYTES} bytes"));
        }
        let (mut parts, mut rest) = (Vec::new(), text.chars());
        while let Some(character) = rest.next() {
            parts.push(match character {
                '*' => Part::Plain,
                // Any other brace is text, so that a shape can be JSON.
                '{' if rest.as_str().starts_with(|next: char| next.is_ascii_digit()) => {
                    let (part, after) = run(rest.as_str()).ok_or_else(|| {
                        format!("write a length from 1 to {MAX_RUN} in braces, such as {{30}} or {{32 hex}}")
                    })?;
                    rest = after.chars();
                    part
                }
                other => Part::Fixed(other),
            });
        }
        if parts.iter().all(|part| matches!(part, Part::Fixed(_))) {
            return Err("mark where the placeholder goes with `*` or a length, as in \"xoxb-*\" or \"key_{30}\"".into());
        }
        Ok(Self(parts))
    }
}

/// Reads `30}` or `32 hex}`, and returns what follows too.
fn run(text: &str) -> Option<(Part, &str)> {
    let (inside, after) = text.split_once('}')?;
    let (number, filler) = inside.strip_suffix(" hex").map_or((inside, LETTERS), |number| (number, HEX));
    let length = number.parse().ok().filter(|length| (1..=MAX_RUN).contains(length))?;
    Some((Part::Run { filler, length }, after))
}

impl TryFrom<String> for Shape {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn any_text_is_refused_or_gives_a_bounded_line(text in "([*{}é\n ]|[0-9]{1,4}|hex|[a-z]){0,40}") {
            if let Ok(shape) = text.parse::<Shape>() {
                let filled = shape.fill("s");
                prop_assert!(!filled.contains(['\n', '*']) && filled.len() <= text.len() * MAX_RUN);
            }
        }

        #[test]
        fn a_run_has_its_length_between_the_fixed_text(before in "[a-z_:é]{0,9}", length in 1..=MAX_RUN, after in "[a-z}]{0,9}") {
            let filled = format!("{before}{{{length} hex}}{after}").parse::<Shape>().unwrap().fill("s");
            let run = filled.strip_prefix(&before).unwrap().strip_suffix(&after).unwrap();
            prop_assert!(run.len() == length && run.bytes().all(|byte| byte.is_ascii_hexdigit()));
        }
    }
}
