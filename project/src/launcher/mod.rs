//! Puts a supervisor together from a build's folder. This is all that runs on the untrusted host.

mod azure;
mod launch;
pub mod snp;

use strongroom_host::Event;
use strongroom_local::note;
use strongroom_protocol::relay::GuestStatus;

pub use launch::Launch;

/// Tells the user what they need to know of a guest.
pub fn log(event: &Event) {
    match event {
        Event::Status(GuestStatus::Ready { notes, .. }) => {
            notes.iter().for_each(|text| note(format_args!("note: {text}")))
        }
        Event::Status(GuestStatus::Waiting(failure)) => note(format_args!("waiting [{}]: {failure}", failure.check)),
        Event::Status(GuestStatus::Starting | GuestStatus::Failed(_) | GuestStatus::Stopped) => {}
        Event::Restarting { cause, after } => note(format_args!("restarting in {after:?} [{}]: {cause}", cause.check)),
    }
}
