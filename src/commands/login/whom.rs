//! The flags of an owner and of a caller, side by side. Both have a `--key`, which is whoever logs in.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

use crate::broker_options::BrokerOptions;
use crate::destination;

const KEY: &str = "key";

pub(super) struct Whom {
    pub(super) broker: BrokerOptions,
    pub(super) enclave: destination::Options,
    /// The ids of the flags on the command line.
    given: Vec<String>,
}

fn callers_flags() -> Vec<clap::Arg> {
    let command = destination::Options::augment_args(Command::new("login"));
    command.get_arguments().filter(|flag| flag.get_id() != KEY).cloned().collect()
}

impl Whom {
    pub(super) fn is_given(&self, id: &str) -> bool {
        self.given.iter().any(|given| given == id)
    }

    /// Other than `--key`.
    pub(super) fn has_callers_flag(&self) -> bool {
        callers_flags().iter().any(|flag| self.is_given(flag.get_id().as_str()))
    }
}

impl Args for Whom {
    fn augment_args(command: Command) -> Command {
        BrokerOptions::augment_args(command.next_help_heading("For a `per_caller` secret").args(callers_flags()))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Whom {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let is_given = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        let given = Vec::from_iter(matches.ids().map(clap::Id::as_str).filter(is_given).map(String::from));
        let mut of_caller = matches.clone();
        // The key in the environment is an owner's.
        if !given.iter().any(|id| id == KEY) {
            let _ = of_caller.try_clear_id(KEY);
        }
        let enclave = destination::Options::from_arg_matches(&of_caller)?;
        Ok(Self { broker: BrokerOptions::from_arg_matches(matches)?, enclave, given })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|this| *self = this)
    }
}
