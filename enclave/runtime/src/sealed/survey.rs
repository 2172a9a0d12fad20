//! What the host has, when that is not what the broker knows, and the refusal that says so with its way out.

use std::fmt;

use strongroom_protocol::sealed::BlockId;
use strongroom_protocol::{Check, Failure};

use super::cipher::Fault;

const PUT_BACK: &str = "have the host put the latest copy back, in the place that `launch --volumes` names";

#[derive(Default)]
pub(super) struct Survey {
    /// Those that the volume's key opens, newest first.
    pub(super) roots: Vec<BlockId>,
    pub(super) has_foreign: bool,
}

impl Survey {
    fn has(&self, root: Option<BlockId>) -> bool {
        root.is_some_and(|root| self.roots.contains(&root))
    }

    pub(super) fn has_moved_past(&self, root: Option<BlockId>) -> bool {
        !self.has(root) && self.roots.first().copied() > root
    }

    fn offer(&self) -> String {
        self.roots.first().map_or("none".into(), |root| format!("version {} (root {root})", root.version()))
    }
}

pub(super) struct Name {
    pub(super) volume: String,
    pub(super) caller: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "volume `{}` of caller `{}`", self.volume, self.caller)
    }
}

impl Name {
    fn command(&self, verb: &str, version: Option<u64>) -> String {
        let version = version.map(|version| format!(" --version {version}")).unwrap_or_default();
        format!("`strongroom volumes {verb} {} --caller {}{version}`", self.volume, self.caller)
    }

    fn beyond_repair(&self, check: Check, cause: String) -> Failure {
        let delete = self.command("delete", None);
        Failure::refused(check, format!("{cause}; {PUT_BACK}, or have its owner start afresh with {delete}"))
    }

    pub(super) fn spoiled(&self, fault: Fault, known: u64) -> Failure {
        match fault {
            Fault::Altered => {
                self.beyond_repair(Check::VolumeAltered, format!("the host has changed a block of {self}"))
            }
            Fault::Foreign => {
                self.beyond_repair(Check::VolumeForeign, format!("the host gave another volume's blocks for {self}"))
            }
            Fault::EarlierRoot(root) => {
                let cause = format!("the host gave version {} of {self} for version {known}", root.version());
                self.beyond_repair(Check::VolumeRolledBack, cause)
            }
            Fault::NewerFormat => {
                let message = format!(
                    "a block of {self} says that a newer release wrote it; build with that release, or {PUT_BACK}"
                );
                Failure::refused(Check::VolumeAltered, message)
            }
        }
    }

    /// The host lacks the broker's version, or a part of it.
    pub(super) fn absent(&self, survey: &Survey, known: Option<BlockId>) -> Failure {
        let version = known.map_or(0, BlockId::version);
        let offered = match survey.roots.first() {
            _ if survey.has(known) => {
                return self.beyond_repair(Check::VolumeStorage, format!("the host has lost a block of {self}"));
            }
            None if survey.has_foreign => return self.spoiled(Fault::Foreign, version),
            None => {
                return self.beyond_repair(
                    Check::VolumeStorage,
                    format!("the host does not have {self}, at version {version}"),
                );
            }
            Some(root) => *root,
        };
        let (offer, accept) = (survey.offer(), self.command("accept", Some(offered.version())));
        let remedy = match Some(offered) < known {
            true => format!("{PUT_BACK}, or have its owner give up the later changes with {accept}"),
            false => format!("if the broker's store was put back, its owner can go on with {accept}"),
        };
        let which = if offered.version() == version { ", which is of a commit that was cut short" } else { "" };
        let message =
            format!("the broker knows version {version} of {self}, and the host has {offer}{which}; {remedy}");
        Failure::refused(Check::VolumeRolledBack, message)
    }

    pub(super) fn in_doubt(&self, survey: &Survey, known: Option<BlockId>) -> Failure {
        let (version, offer) = (known.map_or(0, BlockId::version), survey.offer());
        let accept = self.command("accept", survey.roots.first().map(|root| root.version()));
        let message = format!(
            "the broker's store was restored, so it cannot tell whether the host has turned {self} back: \
             it knows version {version}, and the host has {offer}; if that is the latest, its owner can go on with {accept}"
        );
        Failure::refused(Check::VolumeRolledBack, message)
    }

    pub(super) fn not_as_accepted(&self, survey: &Survey, accepted: &str) -> Failure {
        let message = format!(
            "the owner has accepted {accepted} of {self}, and the host has {}; have the host put that copy back, \
             or accept another",
            survey.offer()
        );
        Failure::refused(Check::VolumeRolledBack, message)
    }

    pub(super) fn changed_meanwhile(&self) -> Failure {
        let remedy = "try again, or export it from the enclave that writes it";
        Failure::unavailable(
            Check::VolumeTaken,
            format!("another enclave has changed {self} during the export; {remedy}"),
        )
    }
}
