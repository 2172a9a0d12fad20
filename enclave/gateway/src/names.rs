//! A sandbox's name server. Granted names resolve to the gateway. No name is ever looked up outside.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

const MAX_QUERY_BYTES: usize = 512;
const TTL_SECONDS: u32 = 3600;

/// `resolve` is given each name as it was asked for.
pub(crate) async fn serve(socket: UdpSocket, resolve: impl Fn(&str) -> Option<Ipv4Addr>) {
    let mut query = [0; MAX_QUERY_BYTES];
    while let Ok((length, sender)) = socket.recv_from(&mut query).await {
        if let Some(packet) = answer(&query[..length], &resolve) {
            let _ = socket.send_to(&packet, sender).await;
        }
    }
}

fn answer(query: &[u8], resolve: impl Fn(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;
    let address = resolve(&question.qname.to_string());
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    match address {
        Some(address) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                TTL_SECONDS,
                RData::A(address.into()),
            ));
        }
        Some(_) => {}
        None => *reply.rcode_mut() = RCODE::NameError,
    }
    reply.build_bytes_vec().ok()
}
