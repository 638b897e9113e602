//! A DNS server that records what it is asked. Every name is 127.0.0.1, except `missing.*`.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{Name, RData, Record, RecordType};

const TTL: u32 = 300;

pub struct Dns {
    socket: UdpSocket,
    asked: Arc<Mutex<Vec<String>>>,
    stalled: Arc<AtomicBool>,
}

impl Dns {
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let dns = Self { socket, asked: Arc::default(), stalled: Arc::default() };
        let stalled = dns.stalled.clone();
        let socket = dns.socket.try_clone().unwrap();
        let asked = dns.asked.clone();
        thread::spawn(move || {
            let mut packet = [0; 4096];
            while let Ok((length @ 1.., client)) = socket.recv_from(&mut packet) {
                let request = Message::from_vec(&packet[..length]).unwrap();
                let name = request.queries[0].name().to_ascii().to_lowercase();
                asked.lock().unwrap().push(name.trim_end_matches('.').to_owned());
                if !stalled.load(Ordering::SeqCst) {
                    let _ = socket.send_to(&answer(&request, &name).to_vec().unwrap(), client);
                }
            }
        });
        dns
    }

    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }

    /// While stalled, it answers nothing.
    pub fn stall(&self, stalled: bool) {
        self.stalled.store(stalled, Ordering::SeqCst);
    }

    /// The name in each query so far.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }
}

impl Drop for Dns {
    /// An empty packet ends the server's thread.
    fn drop(&mut self) {
        let _ = self.socket.send_to(&[], self.address());
    }
}

fn answer(request: &Message, name: &str) -> Message {
    let query = &request.queries[0];
    let mut response = Message::response(request.metadata.id, OpCode::Query);
    response.metadata.recursion_available = true;
    response.add_query(query.clone());
    if name.starts_with("missing.") {
        response.metadata.response_code = ResponseCode::NXDomain;
    } else if query.query_type() == RecordType::A {
        let address = RData::A(Ipv4Addr::LOCALHOST.into());
        response.add_answer(Record::from_rdata(query.name().clone(), TTL, address));
        return response;
    }
    // An empty answer may be cached only if it carries its zone's SOA.
    let soa = RData::SOA(SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, TTL));
    response.add_authority(Record::from_rdata(query.name().base_name(), TTL, soa));
    response
}
