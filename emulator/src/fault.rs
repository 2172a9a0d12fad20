//! The ways in which an emulated launch can be made to go wrong, each with the check that must refuse it.

use std::fmt;
use std::str::FromStr;

use strongroom_protocol::boot::{Mode, Platform, Tpm};
use strongroom_protocol::evidence::Binding;
use strongroom_protocol::{Check, Digest, random};

/// What a fault needs of a launch.
#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    AnyTpm,
    /// In `vm` mode the quote comes from a real TPM program, which cannot be told to lie.
    EmulatedTpm,
    /// On `azure` in `vm` mode, the deployment is on the disk and the binding is in swtpm's quote alone.
    SnpOrProcess,
    Paravisor,
}

macro_rules! faults {
    ($($variant:ident = $name:literal, $check:ident, $needs:ident, $description:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fault {
            $(#[doc = $description] $variant,)*
        }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            fn check_on_snp(self) -> Check {
                match self { $(Self::$variant => Check::$check,)* }
            }

            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => $description,)* }
            }

            fn needs(self) -> Needs {
                match self { $(Self::$variant => Needs::$needs,)* }
            }
        }
    };
}

faults! {
    OtherMeasurement = "other-measurement", Measurement, Nothing,
        "the host adds a word to the measured command line";
    OtherDeployment = "other-deployment", Deployment, SnpOrProcess,
        "the host launches a deployment that the owner never pushed";
    SwappedDeployment = "swapped-deployment", DeploymentDigest, SnpOrProcess,
        "the host serves other bytes than the command line names";
    Debug = "debug", Debug, Nothing,
        "the guest's policy lets the host read its memory";
    MigrationAgent = "migration-agent", MigrationAgent, Nothing,
        "a migration agent can export the guest";
    OtherGuestPolicy = "other-guest-policy", GuestPolicy, Nothing,
        "the host sets a bit of its own in the guest's policy";
    OldTcb = "old-tcb", TcbFloor, Nothing,
        "the chip runs SNP firmware with known flaws";
    TcbMismatch = "tcb-mismatch", CertificateTcb, Nothing,
        "the report claims a newer TCB than its certificate";
    BadSignature = "bad-signature", ReportSignature, Nothing,
        "one bit of the report's signature is flipped";
    ForeignRoot = "foreign-root", Root, Nothing,
        "a sound chain ends at a root that nobody trusts";
    RevokedChain = "revoked-chain", RevokedChain, Nothing,
        "the chain's signing certificate is on the revocation list";
    OtherVmpl = "other-vmpl", Vmpl, Nothing,
        "the report was asked for at a lower privilege level";
    ReplayedNonce = "replayed-nonce", ReportData, SnpOrProcess,
        "the evidence answers another challenge";
    RelayedConnection = "relayed-connection", ReportData, SnpOrProcess,
        "the evidence was made for another TLS connection";
    OtherEnclaveKey = "other-enclave-key", ReportData, SnpOrProcess,
        "the evidence vouches for another enclave's key";
    OtherAttestationKey = "other-attestation-key", ReportData, AnyTpm,
        "the report vouches for another TPM key than the quote's";
    ReplayedQuote = "replayed-quote", QuoteNonce, EmulatedTpm,
        "the quote answers another challenge";
    BadQuoteSignature = "bad-quote-signature", QuoteSignature, EmulatedTpm,
        "one bit of the quote's signature is flipped";
    OtherPcr = "other-pcr", PcrValue, EmulatedTpm,
        "quote and event log agree on another value of PCR 9";
    EditedEventLog = "edited-event-log", EventLog, EmulatedTpm,
        "the event log does not lead to the quoted values";
    OtherParavisor = "other-paravisor", Measurement, Paravisor,
        "the VM runs under a paravisor that nobody has pinned";
}

impl Fault {
    /// The check that must refuse it. On `azure` the quote, not the report, covers the guest and the binding.
    pub fn check(self, platform: Platform) -> Check {
        match (platform, self) {
            (Platform::Azure, Self::OtherMeasurement) => Check::PcrValue,
            (Platform::Azure, Self::OtherAttestationKey) => Check::AttestationKey,
            (Platform::Azure, Self::ReplayedNonce | Self::RelayedConnection | Self::OtherEnclaveKey) => {
                Check::QuoteNonce
            }
            _ => self.check_on_snp(),
        }
    }

    /// None apply to hardware, which cannot be told to lie.
    pub fn applicable(mode: Mode, platform: Platform, tpm: Tpm) -> Vec<Self> {
        let applies = |fault: &Self| match fault.needs() {
            _ if !mode.is_emulated() => false,
            Needs::SnpOrProcess => platform == Platform::Snp || mode == Mode::Process,
            Needs::Paravisor => platform == Platform::Azure,
            Needs::Nothing => true,
            Needs::AnyTpm => tpm == Tpm::Required,
            Needs::EmulatedTpm => tpm == Tpm::Required && mode == Mode::Process,
        };
        Self::ALL.iter().copied().filter(applies).collect()
    }

    /// Changes what is launched, as a dishonest host would. The emulator then measures the result honestly.
    pub fn tamper(self, cmdline: &mut String, deployment: &mut Vec<u8>) {
        // White space leaves the deployment valid, so that only its digest can give it away.
        match self {
            Self::OtherMeasurement => cmdline.push_str(" host.tampered=1"),
            Self::SwappedDeployment => deployment.push(b'\n'),
            Self::OtherDeployment => {
                let approved = Digest::of(deployment);
                deployment.push(b'\n');
                *cmdline = cmdline.replace(&approved.to_string(), &Digest::of(deployment).to_string());
            }
            _ => {}
        }
    }

    /// Changes one part of what the evidence is to vouch for.
    pub(crate) fn spoil(self, binding: &mut Binding) {
        match self {
            Self::ReplayedNonce => binding.nonce = random(),
            Self::RelayedConnection => binding.exporter = random(),
            Self::OtherEnclaveKey => binding.enclave_key.0 = random(),
            _ => {}
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no such fault; the nearest is `{nearest}`, and `strongroom faults` lists them all")]
pub struct UnknownFault {
    nearest: Fault,
}

impl FromStr for Fault {
    type Err = UnknownFault;

    fn from_str(name: &str) -> Result<Self, UnknownFault> {
        let likeness = |fault: &Self| strsim::sorensen_dice(name, fault.name());
        let nearest = Self::ALL.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let nearest = nearest.expect("there are faults");
        if nearest.name() == name { Ok(nearest) } else { Err(UnknownFault { nearest }) }
    }
}
