//! Which commands the gateway passes, answers itself, or refuses.

use strongroom_protocol::Check;
use strongroom_protocol::rules::Login;

use super::command::Command;
use crate::database_proxy::{Endpoint, Refusal};

pub(super) enum Verdict {
    /// It goes to the server, less any login that was in it.
    Pass,
    /// The tool's own `AUTH`, which the gateway's login has made true.
    Acknowledge,
}

/// Whether [`judge`] needs the arguments of the command of this name.
pub(super) fn looks_into(name: &str) -> bool {
    ["AUTH", "HELLO", "SELECT", "MOVE", "COPY", "ACL", "CLUSTER"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

pub(super) fn judge(command: &mut Command, endpoint: &Endpoint) -> Result<Verdict, Refusal> {
    let name = command.name.to_ascii_uppercase();
    let refused = |why: &str| Err(Refusal::new(Check::DatabaseCommand, format!("{name} {why}")));
    let unreadable = || refused("has arguments that the gateway cannot check");
    if looks_into(&name) && !command.is_whole() {
        return unreadable();
    }
    match (name.as_str(), &command.arguments[..]) {
        ("AUTH", [_password]) => return Ok(Verdict::Acknowledge),
        ("AUTH", [user, _password]) => return check_user(user, endpoint).map(|()| Verdict::Acknowledge),
        ("HELLO", []) => {}
        ("HELLO", [version, options @ ..]) => {
            let (mut kept, mut options) = (vec![version.clone()], options);
            while !options.is_empty() {
                options = match options {
                    [option, user, _password, rest @ ..] if is(option, &["AUTH"]) => {
                        check_user(user, endpoint).map(|()| rest)?
                    }
                    [option, _name, rest @ ..] if is(option, &["SETNAME"]) => {
                        kept.extend_from_slice(&options[..2]);
                        rest
                    }
                    _ => return unreadable(),
                };
            }
            command.arguments = kept;
        }
        ("SELECT", [number]) | ("MOVE", [_, number]) => endpoint.check_database(number)?,
        ("COPY", [_source, _destination, options @ ..]) => {
            match Vec::from_iter(options.iter().filter(|option| !is(option, &["REPLACE"])))[..] {
                [] => {}
                [option, number] if is(option, &["DB"]) => endpoint.check_database(number)?,
                _ => return unreadable(),
            }
        }
        ("AUTH" | "SELECT" | "MOVE" | "COPY", _) => return unreadable(),
        ("SWAPDB" | "FLUSHALL", _) => {
            return Err(Refusal::new(Check::Database, format!("{name} acts on other databases than the granted one")));
        }
        ("SYNC" | "PSYNC" | "REPLCONF" | "REPLICAOF" | "SLAVEOF" | "FAILOVER", _) => {
            return Err(Refusal::new(Check::Replication, "replication would read past the user's rights on keys"));
        }
        ("ACL", [first, ..]) if is(first, &["WHOAMI", "CAT"]) => {}
        ("CLUSTER", [first, ..]) if is(first, &["INFO", "SLOTS", "SHARDS", "NODES", "KEYSLOT", "MYID"]) => {}
        ("ACL" | "CONFIG" | "DEBUG" | "MODULE" | "SENTINEL", _) => return refused("can show or change a password"),
        ("MONITOR" | "SLOWLOG" | "COMMANDLOG", _) => return refused("can show other clients' logins"),
        ("MIGRATE" | "CLUSTER", _) => return refused("can make the server log in to another host"),
        ("RESET", _) => return refused("would undo the gateway's login; connect again instead"),
        _ => {}
    }
    Ok(Verdict::Pass)
}

fn is(word: &[u8], any_of: &[&str]) -> bool {
    any_of.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

fn check_user(user: &[u8], endpoint: &Endpoint) -> Result<(), Refusal> {
    endpoint.check(&Login { user: String::from_utf8_lossy(user).into(), ..Login::default() })
}
