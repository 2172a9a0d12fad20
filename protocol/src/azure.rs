//! What the parts agree on for platform `azure`, where the guest has a disk and a network in place of a launcher.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::str::FromStr;

use crate::boot::{CmdlineError, Mode, setting};

/// The name of this platform's runtime.
pub const RUNTIME: &str = "strongroom-enclave-azure";
/// Stands in that runtime's file and in no other, so that a build can refuse the wrong one.
pub const RUNTIME_MARK: &str = "Strongroom's init for platform `azure`";

/// The TCP port on which the guest serves callers.
pub const CALLER_PORT: u16 = 7700;
/// The GPT name of the partition that is a tar archive of the deployment and the tools' archives.
pub const FILES_PARTITION: &str = "strongroom";

/// Where the paravisor puts the attestation key and the HCL report in its vTPM.
pub const ATTESTATION_KEY_HANDLE: u32 = 0x8100_0003;
pub const HCL_REPORT_INDEX: u32 = 0x0140_0001;

/// Where the guest finds the platform. These stand on the measured command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoints {
    pub wire_server: SocketAddrV4,
    pub metadata: SocketAddrV4,
    /// Asked if DHCP names no name server.
    pub dns: SocketAddrV4,
}

impl Endpoints {
    /// Only a build for hardware names Azure's own addresses.
    pub fn of(mode: Mode) -> Self {
        let at = SocketAddrV4::new;
        if mode.is_emulated() {
            let (wire_server, metadata) = (Ipv4Addr::new(10, 0, 2, 101), Ipv4Addr::new(10, 0, 2, 102));
            return Self { wire_server: at(wire_server, 80), metadata: at(metadata, 80), dns: at(wire_server, 53) };
        }
        let (wire_server, metadata) = (Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(169, 254, 169, 254));
        Self { wire_server: at(wire_server, 80), metadata: at(metadata, 80), dns: at(wire_server, 53) }
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { wire_server, metadata, dns } = self;
        write!(f, "strongroom.wire_server={wire_server} strongroom.metadata={metadata} strongroom.dns={dns}")
    }
}

impl FromStr for Endpoints {
    type Err = CmdlineError;

    fn from_str(cmdline: &str) -> Result<Self, CmdlineError> {
        Ok(Self {
            wire_server: setting(cmdline, "wire_server")?,
            metadata: setting(cmdline, "metadata")?,
            dns: setting(cmdline, "dns")?,
        })
    }
}

/// The network of `vm` mode leads nowhere but to the launcher, which has one port for each peer of the guest.
pub mod emulated {
    use std::net::Ipv4Addr;

    pub const NETWORK: &str = "10.0.2.0/24";
    /// The one name that the emulator's name server knows, and its address.
    pub const RELAY_NAME: &str = "relay.invalid";
    pub const RELAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 100);
    pub const STATUS_PORT: u16 = 5000;
    pub const BROKER_PORT: u16 = 5001;

    /// Pairs each of a deployment's upstreams, in the order of their names, with its port.
    pub fn upstream_ports<T>(upstreams: impl IntoIterator<Item = T>) -> impl Iterator<Item = (T, u16)> {
        upstreams.into_iter().zip(BROKER_PORT + 1..u16::MAX)
    }
}
