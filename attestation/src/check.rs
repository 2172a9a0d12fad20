//! The stable name of every check.

use std::fmt;

use serde::{Serialize, Serializer};

macro_rules! checks {
    ($($(#[$doc:meta])+ $variant:ident = $name:literal,)+) => {
        /// Something that evidence can fail. Its [name](Check::name) stays the same in every release.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Check {
            $($(#[$doc])+ $variant,)+
        }

        impl Check {
            /// Every check.
            pub const ALL: &[Check] = &[$(Check::$variant,)+];

            /// The name that appears in messages, JSON and the manual.
            pub fn name(self) -> &'static str {
                match self {
                    $(Check::$variant => $name,)+
                }
            }
        }
    };
}

checks! {
    /// An input is within its size limit.
    InputSize = "input_size",
    /// An input is what it is said to be, and is whole.
    InputFormat = "input_format",
    /// The policy follows the schema.
    PolicyFormat = "policy_format",
    /// The report's version is one whose layout is known.
    ReportVersion = "report_version",
    /// The chain ends at a trusted root.
    Root = "root",
    /// Each certificate is present, is of the right kind and is signed by the next.
    Chain = "chain",
    /// Every certificate is valid at the time of the check.
    CertificateValidity = "certificate_validity",
    /// Every revocation list is signed by the chain's root.
    CrlSignature = "crl_signature",
    /// No revocation list names the chain's intermediate.
    Revoked = "revoked",
    /// The processor is a known product, the chain's, and one that the policy lists.
    Product = "product",
    /// The certificate was issued for the report's reported TCB.
    CertificateTcb = "certificate_tcb",
    /// The certificate was issued for the report's chip.
    CertificateChip = "certificate_chip",
    /// The certificate's key signed the report.
    ReportSignature = "report_signature",
    /// `REPORT_DATA` holds the challenge or, on Azure, the hash of the claims.
    ReportData = "report_data",
    /// The attestation key is a restricted signing key that cannot leave its TPM, and is the expected one.
    AttestationKey = "attestation_key",
    /// The quote's signature uses an accepted algorithm.
    QuoteAlgorithm = "quote_algorithm",
    /// The attestation key signed the quote.
    QuoteSignature = "quote_signature",
    /// The quote holds the verifier's nonce.
    QuoteNonce = "quote_nonce",
    /// The PCR values hash to the quote's digest.
    PcrDigest = "pcr_digest",
    /// The event log replays to the quoted values.
    EventLog = "event_log",
    /// The launch measurement is one that the policy lists.
    Measurement = "measurement",
    /// `HOST_DATA` is one that the policy lists.
    HostData = "host_data",
    /// The ID key is one that the policy lists.
    IdKey = "id_key",
    /// The author key is one that the policy lists.
    AuthorKey = "author_key",
    /// The guest's security version is high enough.
    GuestSvn = "guest_svn",
    /// The chip is one that the policy lists.
    Chip = "chip",
    /// The kind of signing key, and a VLEK's cloud provider, are ones that the policy lists.
    Signer = "signer",
    /// The host cannot debug the guest.
    Debug = "debug",
    /// No migration agent can export the guest.
    MigrationAgent = "migration_agent",
    /// The report was requested at the expected privilege level.
    Vmpl = "vmpl",
    /// The guest's launch policy has the required bits, and none that is unknown.
    GuestPolicy = "guest_policy",
    /// The platform has the required bits.
    PlatformInfo = "platform_info",
    /// No firmware component is below its floor.
    TcbFloor = "tcb_floor",
    /// The mitigations that the floor names were in force at launch and still are.
    Mitigations = "mitigations",
    /// The firmware has checked memory for aliases, where the floor requires it.
    AliasCheck = "alias_check",
    /// A current revocation list was consulted.
    CrlFreshness = "crl_freshness",
    /// Every PCR that the policy pins is quoted and has a listed value.
    PcrValue = "pcr_value",
    /// A chip whose owner can forge its reports is one that the policy pins.
    ForgeableChip = "forgeable_chip",
    /// An Azure VM's TPM keeps its state, or does not, as the policy requires.
    TpmPersisted = "tpm_persisted",
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
