use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

/// The host and port that an upstream is granted on, or that a request is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// A lower-case ASCII name without a final dot, or an IPv4 address. In a grant, a first label `*` stands for one
    /// label or more, and a later one for exactly one.
    pub host: String,
    pub port: u16,
}

impl Origin {
    /// Whether anyone can own a host that it stands for.
    pub fn is_anyones(&self) -> bool {
        self.host.rsplit('.').take(2).any(|label| label == "*")
    }

    pub fn is_wildcard(&self) -> bool {
        self.host.contains('*')
    }

    pub fn is_open_web(&self) -> bool {
        self.host == "*"
    }

    /// Whether this grant stands for the host. A wildcard stands for names with a dot, and never for an address.
    pub fn covers(&self, host: &str) -> bool {
        if !self.is_wildcard() {
            return self.host == host;
        }
        // Resolvers read `127.1` and `a.0x7f` as addresses, and complete a name without a dot from a search list.
        let last = host.rsplit_once('.').map_or("", |(_, last)| last);
        if !is_host_name(host) || !last.starts_with(|first: char| first.is_ascii_lowercase()) {
            return false;
        }
        let mut labels = host.rsplit('.');
        let matched = self.host.rsplit('.').all(|part| labels.next().is_some_and(|label| part == "*" || part == label));
        matched && (self.host.starts_with('*') || labels.next().is_none())
    }

    /// Of the grants that cover one host, the greatest applies. No two are equal.
    pub(super) fn precedence(&self) -> (usize, Vec<bool>) {
        let fixed = Vec::from_iter(self.host.rsplit('.').map(|label| label != "*"));
        (fixed.iter().filter(|is_fixed| **is_fixed).count(), fixed)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub fn is_host_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    name.len() <= 253 && name.split('.').all(|label| (1..=63).contains(&label.len()) && label.bytes().all(is_plain))
}

/// From IANA's special-purpose registry, with multicast, and the address at which Azure's guests find their platform.
const SPECIAL_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// Whether the address is one of the public internet's.
pub fn is_public(address: IpAddr) -> bool {
    let is_public_v4 = |address: Ipv4Addr| {
        let within =
            |(network, bits): &([u8; 4], u32)| (address.to_bits() ^ u32::from_be_bytes(*network)) >> (32 - bits) == 0;
        !SPECIAL_V4.iter().any(within)
    };
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the IPv4 address in its last bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public_v4(Ipv4Addr::from_bits(address.to_bits() as u32)),
            // Protocol assignments such as Teredo, documentation, and 6to4.
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, 0..0x1000, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}
