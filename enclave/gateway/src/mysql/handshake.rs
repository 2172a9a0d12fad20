//! The first packet of each side: `Protocol::HandshakeV10` and `Protocol::HandshakeResponse41`.

use strongroom_protocol::rules::Login;

/// Capabilities, named as in `mysql_com.h` without `CLIENT_`.
const CONNECT_WITH_DB: u32 = 1 << 3;
const PROTOCOL_41: u32 = 1 << 9;
const SSL: u32 = 1 << 11;
const SECURE_CONNECTION: u32 = 1 << 15;
const PLUGIN_AUTH: u32 = 1 << 19;
const CONNECT_ATTRS: u32 = 1 << 20;
const PLUGIN_AUTH_LENENC_CLIENT_DATA: u32 = 1 << 21;

/// What the gateway needs of a server, and always uses.
const NEEDED: u32 = CONNECT_WITH_DB | PROTOCOL_41 | SSL | SECURE_CONNECTION | PLUGIN_AUTH;
/// These shape only the tool's own login. Its attributes are not passed on.
const FOR_THE_TOOL: u32 = NEEDED | CONNECT_ATTRS | PLUGIN_AUTH_LENENC_CLIENT_DATA;
/// What the tool and the server may agree on between them. It leaves out compression, which would hide packets from
/// the gateway, `LOCAL_FILES`, which lets a tool send packets that are not commands, and all that is not known here.
const PASSED: u32 = 1 // LONG_PASSWORD, which MariaDB clears to show that it is MariaDB
    | 1 << 1 // FOUND_ROWS
    | 1 << 2 // LONG_FLAG
    | 1 << 4 // NO_SCHEMA
    | 1 << 6 // ODBC
    | 1 << 8 // IGNORE_SPACE
    | 1 << 10 // INTERACTIVE
    | 1 << 13 // TRANSACTIONS
    | 1 << 16 // MULTI_STATEMENTS
    | 1 << 17 // MULTI_RESULTS
    | 1 << 18 // PS_MULTI_RESULTS
    | 1 << 23 // SESSION_TRACK
    | 1 << 24 // DEPRECATE_EOF
    | 1 << 25 // OPTIONAL_RESULTSET_METADATA
    | 1 << 27; // QUERY_ATTRIBUTES

pub(super) const NATIVE: &[u8] = b"mysql_native_password";
pub(super) const CACHING_SHA2: &[u8] = b"caching_sha2_password";
const PROTOCOL_VERSION: u8 = 10;
/// The status in the tool's greeting. The server's own decides how a client escapes strings, so the tool gets that
/// only from inside TLS, with the answer to its login.
const AUTOCOMMIT: u8 = 2;
const MAX_VERSION_BYTES: usize = 128;
/// The part of a response that is also a request for TLS.
const FIXED_BYTES: usize = 32;
/// Whatever the tool proves is thrown away, so its challenge need not vary.
const TOOL_NONCE: &Nonce = b"strongroom-any-proof";

pub(super) type Nonce = [u8; 20];

/// It comes before TLS, so the host may have written it. Nothing in it decides how a secret is sent.
#[derive(Debug, PartialEq)]
pub(super) struct Greeting {
    version: Vec<u8>,
    connection: [u8; 4],
    capabilities: u32,
    collation: u8,
    pub(super) nonce: Nonce,
    /// [`NATIVE`] or [`CACHING_SHA2`], neither of which begins by sending the password.
    pub(super) method: &'static [u8],
}

impl Greeting {
    pub(super) fn parse(payload: &[u8]) -> Option<Self> {
        let mut fields = Fields(payload.strip_prefix(&[PROTOCOL_VERSION])?);
        let version = fields.text()?;
        let is_text = version.iter().all(|byte| (b' '..=b'~').contains(byte));
        let connection = fields.array()?;
        let [first @ .., _] = fields.array::<9>()?;
        let [a, b, collation, _, _, c, d, nonce_length] = fields.array::<8>()?;
        fields.take(10)?;
        let second = fields.take(usize::from(nonce_length).saturating_sub(8).max(13))?;
        (is_text && version.len() <= MAX_VERSION_BYTES).then_some(Self {
            version: version.into(),
            connection,
            capabilities: u32::from_le_bytes([a, b, c, d]),
            collation,
            nonce: *[&first, second].concat().first_chunk()?,
            method: if fields.0.starts_with(CACHING_SHA2) { CACHING_SHA2 } else { NATIVE },
        })
    }

    pub(super) fn offers_tls(&self) -> bool {
        self.capabilities & SSL != 0
    }

    pub(super) fn is_recent(&self) -> bool {
        self.capabilities & NEEDED == NEEDED
    }

    fn offered(&self) -> u32 {
        self.capabilities & PASSED | FOR_THE_TOOL
    }

    /// MariaDB keeps further capabilities in the ten reserved bytes. None of them is offered.
    pub(super) fn for_tool(&self) -> Vec<u8> {
        let [a, b, c, d] = self.offered().to_le_bytes();
        let (first, second) = TOOL_NONCE.split_at(8);
        let middle = [0, a, b, self.collation, AUTOCOMMIT, 0, c, d, TOOL_NONCE.len() as u8 + 1];
        let head = [&[PROTOCOL_VERSION][..], &self.version, &[0], &self.connection, first];
        [&head[..], &[&middle, &[0; 10], second, &[0], self.method, &[0]]].concat().concat()
    }
}

/// What the tool chose for the connection, which the gateway chooses in turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    capabilities: u32,
    max_packet: [u8; 4],
    collation: u8,
}

impl Terms {
    pub(super) fn tls_request(self) -> Vec<u8> {
        let capabilities = self.capabilities & PASSED | NEEDED;
        [&capabilities.to_le_bytes()[..], &self.max_packet, &[self.collation], &[0; 23]].concat()
    }

    /// A proof is a hash, so its length fits a byte.
    pub(super) fn response(self, user: &str, proof: &[u8], database: &str, method: &[u8]) -> Vec<u8> {
        let (fixed, length) = (self.tls_request(), proof.len() as u8);
        [&fixed, user.as_bytes(), &[0, length], proof, database.as_bytes(), &[0], method, &[0]].concat()
    }
}

pub(super) fn is_tls_request(payload: &[u8]) -> bool {
    payload.len() == FIXED_BYTES && Fields(payload).array().is_some_and(|bits| u32::from_le_bytes(bits) & SSL != 0)
}

/// The tool's answer to the greeting.
#[derive(Debug)]
pub(super) struct Response {
    pub(super) login: Login,
    pub(super) terms: Terms,
    /// It has sent a proof by `caching_sha2_password`, which has an answer of its own.
    pub(super) expects_fast_path: bool,
}

impl Response {
    pub(super) fn parse(payload: &[u8], greeting: &Greeting) -> Option<Self> {
        let mut fields = Fields(payload);
        let capabilities = u32::from_le_bytes(fields.array()?) & greeting.offered();
        let has = |capability| capabilities & capability != 0;
        let (max_packet, [collation, ..]) = (fields.array()?, fields.array::<24>()?);
        let user = str::from_utf8(fields.text()?).ok()?;
        let proof_length = match fields.array()? {
            [0xfc] if has(PLUGIN_AUTH_LENENC_CLIENT_DATA) => u16::from_le_bytes(fields.array()?),
            [0xfb..=0xff] if has(PLUGIN_AUTH_LENENC_CLIENT_DATA) => return None,
            [length] => length.into(),
        };
        let proof = fields.take(proof_length.into())?;
        let database = if has(CONNECT_WITH_DB) { str::from_utf8(fields.text()?).ok()? } else { "" };
        let method = if has(PLUGIN_AUTH) { fields.text() } else { None };
        (has(PROTOCOL_41) && has(SECURE_CONNECTION | PLUGIN_AUTH_LENENC_CLIENT_DATA)).then(|| Self {
            login: Login { user: user.into(), database: database.into(), ..Login::default() },
            terms: Terms { capabilities, max_packet, collation },
            expects_fast_path: method == Some(CACHING_SHA2) && proof.len() == 32,
        })
    }
}

/// What is left of a payload.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    /// Up to a NUL.
    pub(super) fn text(&mut self) -> Option<&'a [u8]> {
        let end = memchr::memchr(0, self.0)?;
        Some(&self.take(end + 1)?[..end])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// COMPRESS, LOCAL_FILES, CAN_HANDLE_EXPIRED_PASSWORDS, ZSTD_COMPRESSION_ALGORITHM, MULTI_FACTOR_AUTHENTICATION.
    const NEVER: u32 = 1 << 5 | 1 << 7 | 1 << 22 | 1 << 26 | 1 << 28;

    fn greeting(capabilities: u32) -> Greeting {
        let (version, connection, nonce) = (b"9.6.0".into(), [7, 0, 0, 0], *TOOL_NONCE);
        Greeting { version, connection, capabilities, collation: 255, nonce, method: CACHING_SHA2 }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn both_legs_get_the_same_safe_capabilities(of_server: u32, of_tool: u32, user in "[a-zé]{0,9}") {
            let offer = Greeting::parse(&greeting(of_server).for_tool()).unwrap();
            prop_assert_eq!(&offer, &greeting(offer.capabilities));
            let of_tool = of_tool | PROTOCOL_41 | SECURE_CONNECTION | CONNECT_WITH_DB;
            let payload = [&of_tool.to_le_bytes()[..], &[0; 28], user.as_bytes(), b"\0\x02pwshop\0"].concat();
            let asked = Response::parse(&payload, &greeting(of_server)).unwrap();
            prop_assert_eq!((asked.login.user, asked.login.database), (user, "shop".into()));
            let sent = u32::from_le_bytes(*asked.terms.tls_request().first_chunk().unwrap());
            prop_assert_eq!((offer.capabilities | sent) & NEVER, 0);
            prop_assert_eq!(sent & !FOR_THE_TOOL, of_tool & offer.capabilities & !FOR_THE_TOOL);
        }

        #[test]
        fn a_spoilt_packet_never_panics(place in 0..80usize, byte: u8, length in 0..100usize) {
            let terms = Terms { capabilities: !0, max_packet: [0; 4], collation: 8 };
            for mut payload in [greeting(!0).for_tool(), terms.response("app", &[7; 32], "shop", CACHING_SHA2)] {
                payload.get_mut(place).into_iter().for_each(|spoilt| *spoilt = byte);
                payload.truncate(length);
                let _ = Response::parse(&payload, &greeting(!0));
                let method = Greeting::parse(&payload).map_or(NATIVE, |greeting| greeting.method);
                prop_assert!([NATIVE, CACHING_SHA2].contains(&method));
            }
        }
    }
}
