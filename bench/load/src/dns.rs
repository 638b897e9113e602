//! Answers that every name is 127.0.0.1, for an hour.

use std::net::Ipv4Addr;

use anyhow::Result;
use hickory_proto::op::{Message, OpCode};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::net::UdpSocket;

const TTL: u32 = 3600;

pub(crate) async fn serve(socket: UdpSocket) -> Result<()> {
    let mut packet = [0; 1500];
    loop {
        let (length, peer) = socket.recv_from(&mut packet).await?;
        let request = Message::from_vec(&packet[..length])?;
        let mut response = Message::response(request.metadata.id, OpCode::Query);
        response.metadata.recursion_available = true;
        for query in request.queries {
            let name = query.name().clone();
            if query.query_type() == RecordType::A {
                let address = RData::A(Ipv4Addr::LOCALHOST.into());
                response.add_answer(Record::from_rdata(name, TTL, address));
            } else {
                // This lets a resolver cache that there is no such record.
                let soa = RData::SOA(SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, TTL));
                response.add_authority(Record::from_rdata(name.base_name(), TTL, soa));
            }
            response.add_query(query);
        }
        socket.send_to(&response.to_vec()?, peer).await?;
    }
}
