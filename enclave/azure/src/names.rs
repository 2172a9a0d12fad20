//! Looks up brokers and upstreams. An answer is not trusted: TLS checks whoever is dialled.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const LOOKUP_TIME: Duration = Duration::from_secs(10);
const MAX_ADDRESSES: usize = 8;

pub(crate) struct Resolver {
    server: SocketAddrV4,
}

impl Resolver {
    pub(crate) fn new(server: SocketAddrV4) -> Self {
        Self { server }
    }

    /// `address` is `HOST:PORT`.
    pub(crate) async fn resolve(&self, address: &str) -> io::Result<Vec<SocketAddr>> {
        if let Ok(literal) = address.parse() {
            return Ok(vec![literal]);
        }
        let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)));
        let (host, port) = parts.ok_or_else(|| io::Error::other("it is not HOST:PORT"))?;
        let found = tokio::time::timeout(LOOKUP_TIME, self.look_up(host)).await??;
        if found.is_empty() {
            return Err(io::Error::other(format!("name server {} has no IPv4 address for it", self.server.ip())));
        }
        Ok(found.into_iter().map(|address| (address, port).into()).collect())
    }

    /// Over TCP (RFC 7766), where no answer is lost or cut short.
    async fn look_up(&self, host: &str) -> io::Result<Vec<Ipv4Addr>> {
        let mut query = Packet::new_query(u16::from_le_bytes(strongroom_protocol::random()));
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        let name = Name::new(host).map_err(io::Error::other)?;
        query.questions.push(Question::new(name, TYPE::A.into(), CLASS::IN.into(), false));
        let query = query.build_bytes_vec().map_err(io::Error::other)?;

        let mut server = TcpStream::connect(self.server).await?;
        server.write_all(&[&(query.len() as u16).to_be_bytes()[..], &query].concat()).await?;
        let mut reply = vec![0; server.read_u16().await?.into()];
        server.read_exact(&mut reply).await?;
        let answers = Packet::parse(&reply).map_err(io::Error::other)?.answers;
        let addresses = answers.iter().filter_map(|answer| match &answer.rdata {
            RData::A(record) => Some(record.address.into()),
            _ => None,
        });
        Ok(addresses.take(MAX_ADDRESSES).collect())
    }
}
