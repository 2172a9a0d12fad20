//! Resolves requirements to wheels, and to source distributions where a release has no wheel at all.

use std::collections::BTreeMap;

use strongroom_protocol::{Check, Failure};

use super::pip::{self, Answer, Question};
use super::source::Source;
use super::{Python, Target};
use crate::lock::Pin;
use crate::progress;

const MAX_SOURCES: usize = 32;

pub(crate) struct Unresolved {
    pub(crate) failure: Failure,
    /// Those of [`Target::other_pythons`] that might do better.
    pub(crate) pythons: Vec<String>,
}

impl From<Failure> for Unresolved {
    fn from(failure: Failure) -> Self {
        Self { failure, pythons: Vec::new() }
    }
}

pub(super) fn resolve(target: &Target, requirements: &[String], preferred: &[Pin]) -> Result<Vec<Pin>, Unresolved> {
    let Python { version, .. } = target.python;
    let _progress = progress::begin(format!("resolving {} for Python {version}", requirements.join(", ")), 0);
    let mut question = Question {
        requirements,
        preferred: preferred.iter().filter(|pin| !super::is_tool(pin)).collect(),
        takes_sources: true,
        newest: target.server,
        other_pythons: target.other_pythons,
        ..Question::default()
    };
    // The pins that stand for each wheel of our own making, by that wheel's name.
    let mut built = BTreeMap::<String, Vec<Pin>>::new();
    let mut unbuilt = String::new();
    while built.len() + question.passed_over.len() <= MAX_SOURCES {
        match pip::ask(target.python, &question)? {
            Answer::Wheels(wheels) => {
                return Ok(wheels.into_iter().flat_map(|pin| built.remove(&pin.file).unwrap_or(vec![pin])).collect());
            }
            Answer::Source(pin) => {
                let ground = (target.ground)()?;
                let source = Source { pin: &pin, python: target.python, sandboxes: target.sandboxes, ground: &ground };
                match source.resolve_tools().and_then(|tools| Ok((source.build(&tools)?, tools))) {
                    Ok((wheel, tools)) => {
                        let name = format!("{}-{}-py3-none-any.whl", pin.name.replace('-', "_"), pin.version);
                        let tools =
                            tools.into_iter().map(|tool| Pin { file: format!("{}/{}", pin.file, tool.file), ..tool });
                        built.insert(name.clone(), tools.chain([pin.clone()]).collect());
                        question.own_wheels.push((name, wheel));
                    }
                    // pip may yet find a way round it.
                    Err(failure) => {
                        let remedy = "if it needs a compiler, install it in an image yourself";
                        unbuilt += &format!("\n{} has no wheel, and does not build; {remedy}: {failure}", pin.file);
                        question.passed_over.push(pin.name);
                    }
                }
            }
            Answer::Failed { is_certain: false, .. } if !question.preferred.is_empty() => question.preferred.clear(),
            Answer::Failed { failure, pythons, .. } => {
                return Err(Unresolved {
                    failure: Failure { message: failure.message + &unbuilt, ..failure },
                    pythons,
                });
            }
        }
    }
    Err(Failure::usage(Check::Package, format!("more packages lack a wheel than the limit of {MAX_SOURCES}")).into())
}
