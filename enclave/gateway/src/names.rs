//! A sandbox's name server. Granted names resolve to the gateway. No name is ever looked up outside.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use strongroom_protocol::Check;
use tokio::net::UdpSocket;

use crate::account::Tenant;

const MAX_QUERY_BYTES: usize = 512;
const TTL_SECONDS: u32 = 3600;

pub(crate) async fn serve(socket: UdpSocket, granted: &BTreeMap<String, Ipv4Addr>, tenant: &Tenant) {
    let mut query = [0; MAX_QUERY_BYTES];
    while let Ok((length, sender)) = socket.recv_from(&mut query).await {
        let Some(Answer { packet, denied }) = answer(&query[..length], granted) else { continue };
        if let Some(name) = denied {
            tenant.record_denial(
                Check::Host,
                &name,
                &strongroom_protocol::rules::Denied::Host(name.clone()).to_string(),
            );
        }
        let _ = socket.send_to(&packet, sender).await;
    }
}

struct Answer {
    packet: Vec<u8>,
    denied: Option<String>,
}

fn answer(query: &[u8], granted: &BTreeMap<String, Ipv4Addr>) -> Option<Answer> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;
    let name = question.qname.to_string();
    let address = granted.get(&name.to_ascii_lowercase());
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    match address {
        Some(address) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                TTL_SECONDS,
                RData::A((*address).into()),
            ));
        }
        Some(_) => {}
        None => *reply.rcode_mut() = RCODE::NameError,
    }
    Some(Answer { packet: reply.build_bytes_vec().ok()?, denied: address.is_none().then_some(name) })
}
