//! An origin that returns each byte, or resets the connection part way.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::set_socket_linger;

pub struct Echo {
    listener: TcpListener,
    resets: Arc<AtomicBool>,
}

impl Echo {
    pub fn start() -> Self {
        let echo =
            Self { listener: TcpListener::bind("127.0.0.1:0").unwrap(), resets: Arc::default() };
        let listener = echo.listener.try_clone().unwrap();
        let resets = echo.resets.clone();
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                let resets = resets.load(SeqCst);
                thread::spawn(move || serve(stream, resets));
            }
        });
        echo
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    pub fn reset(&self, resets: bool) {
        self.resets.store(resets, SeqCst);
    }
}

impl Drop for Echo {
    /// Ends the thread that accepts.
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn serve(mut stream: TcpStream, resets: bool) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut buffer = [0; 16 << 10];
    while let length @ 1.. = stream.read(&mut buffer)? {
        if resets {
            set_socket_linger(&stream, Some(Duration::ZERO))?;
            return stream.write_all(&buffer[..length / 2]);
        }
        stream.write_all(&buffer[..length])?;
    }
    Ok(())
}
