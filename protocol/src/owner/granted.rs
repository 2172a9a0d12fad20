//! What a deployment grants, in words. A pusher chose every name and value in it, so show them only as text.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    Broker,
    Caller,
    Program,
    Host,
    Secret,
    Volume,
    /// A secret that the broker mints.
    Minted,
    Workload,
    Policy,
    Terms,
}

impl Section {
    pub fn title(self) -> &'static str {
        match self {
            Self::Broker => "Brokers that it believes",
            Self::Caller => "Who may call",
            Self::Program => "What runs",
            Self::Host => "Hosts that it can reach",
            Self::Secret => "Secrets",
            Self::Volume => "Volumes",
            Self::Minted => "Minted secrets",
            Self::Workload => "Workloads",
            Self::Policy => "Policy",
            Self::Terms => "Leases",
        }
    }

    /// For one of its entries.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Broker => "broker",
            Self::Caller => "caller",
            Self::Program => "program",
            Self::Host => "host",
            Self::Secret => "secret",
            Self::Volume => "volume",
            Self::Minted => "minted secret",
            Self::Workload => "workload",
            Self::Policy => "policy",
            Self::Terms => "terms",
        }
    }
}

/// One caller, program, host or the like.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted {
    pub section: Section,
    /// Empty in a section that has only one entry.
    pub name: String,
    pub summary: String,
    pub facts: Vec<Fact>,
}

/// One row. Names stand in backticks, and a label in capitals is a warning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fact {
    pub label: String,
    pub values: Vec<String>,
}

/// One line that a push or a rollback adds to what is granted, or takes from it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    pub section: Section,
    pub name: String,
    /// Absent for the entry's summary.
    pub label: Option<String>,
    pub added: bool,
    pub value: String,
}
