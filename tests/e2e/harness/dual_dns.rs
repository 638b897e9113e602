//! A DNS server for both families, which can leave one family's queries unanswered.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::thread;

use hickory_proto::op::{Message, OpCode};
use hickory_proto::rr::{RData, Record, RecordType};

use super::wait::PATIENCE;

/// Every name is ::1 and 127.0.0.1. `no-aaaa.*` and `no-a.*` get no answer to that type of query.
pub fn dual_dns() -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let address = socket.local_addr().unwrap();
    thread::spawn(move || {
        let mut packet = [0; 4096];
        while let Ok((length, client)) = socket.recv_from(&mut packet) {
            let request = Message::from_vec(&packet[..length]).unwrap();
            let query = &request.queries[0];
            let (dropped, data) = match query.query_type() {
                RecordType::A => ("no-a.", RData::A(Ipv4Addr::LOCALHOST.into())),
                _ => ("no-aaaa.", RData::AAAA(Ipv6Addr::LOCALHOST.into())),
            };
            if !query.name().to_ascii().to_lowercase().starts_with(dropped) {
                let mut response = Message::response(request.metadata.id, OpCode::Query);
                response.add_query(query.clone());
                response.add_answer(Record::from_rdata(query.name().clone(), 300, data));
                let _ = socket.send_to(&response.to_vec().unwrap(), client);
            }
        }
    });
    address
}
