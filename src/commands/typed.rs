//! A secret's value from standard input.

use std::io::{BufRead, IsTerminal, Read};

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use strongroom_local::note;
use strongroom_protocol::{Check, Failure, Secret};
use zeroize::Zeroizing;

/// A terminal is asked for one line, which it does not show. Gives `None` for more than `limit` bytes. Blocks.
pub(super) fn read(secret: &str, limit: usize) -> Result<Option<Secret>, Failure> {
    let (input, mut bytes) = (std::io::stdin(), Zeroizing::new(Vec::with_capacity(limit + 1)));
    let mut limited = input.lock().take(limit as u64 + 1);
    let read = match tcgetattr(&input).ok().filter(|_| input.is_terminal()) {
        Some(before) => {
            let mut hidden = before.clone();
            hidden.local_modes.remove(LocalModes::ECHO);
            let _ = tcsetattr(&input, OptionalActions::Now, &hidden);
            note(format_args!("Paste your value of secret `{secret}`, and press Enter. It is not shown."));
            let read = limited.read_until(b'\n', &mut bytes);
            let _ = tcsetattr(&input, OptionalActions::Now, &before);
            read
        }
        None => limited.read_to_end(&mut bytes),
    };
    read.map_err(|error| Failure::usage(Check::Input, format!("cannot read standard input: {error}")))?;
    Ok((bytes.len() <= limit).then(|| Secret::new(bytes.to_vec()).as_typed()))
}
