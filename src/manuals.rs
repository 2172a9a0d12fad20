//! The man pages and shell completions that `scripts/package` ships, made from the command line's grammar.

use std::path::Path;

use clap::Command;
use clap_complete::Shell;
use strongroom_local::files;
use strongroom_protocol::Failure;

use crate::outcome::{CommandResult, Outcome};

/// Where each shell looks, under `share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/strongroom"),
    (Shell::Fish, "fish/vendor_completions.d/strongroom.fish"),
    (Shell::Zsh, "zsh/site-functions/_strongroom"),
];

pub(crate) fn write(grammar: Command, share: &Path) -> CommandResult {
    let mut public = without_hidden(&grammar);
    public.build();
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public, grammar.get_name(), &mut script);
        files::replace(&share.join(path), &script, 0o644)?;
    }
    write_pages(&public, &share.join("man/man1")).map(|()| Outcome::streamed())
}

/// The generators of completions offer hidden commands too, and clap cannot remove one.
fn without_hidden(grammar: &Command) -> Command {
    Command::new("strongroom")
        .version(env!("CARGO_PKG_VERSION"))
        .about(grammar.get_about().cloned().unwrap_or_default())
        .after_help(grammar.get_after_help().cloned().unwrap_or_default())
        .args(grammar.get_arguments().cloned())
        .subcommands(grammar.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
        .subcommand_required(true)
        .disable_help_subcommand(true)
}

fn write_pages(command: &Command, folder: &Path) -> Result<(), Failure> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("Strongroom ", env!("CARGO_PKG_VERSION")));
    let (path, mut roff) = (folder.join(page.get_filename()), Vec::new());
    page.render(&mut roff).map_err(|error| files::unwritable(&path, error))?;
    files::replace(&path, &roff, 0o644)?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, folder))
}
