//! A mock HTTPS API whose every byte a test chooses, for what a well-behaved server would not do.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConnection, StreamOwned};

/// What to do about a request whose head has arrived. Its body is never read.
pub enum Reply {
    KeepOpen(Vec<u8>),
    /// Without TLS's farewell.
    Close(Vec<u8>),
}

pub struct RawApi {
    pub address: SocketAddr,
    /// PEM.
    pub ca: String,
    seen: Arc<Mutex<Vec<String>>>,
}

impl RawApi {
    /// `reply` gets the target, and how many requests the connection has carried before.
    pub fn start(host: &str, reply: fn(&str, usize) -> Reply) -> Self {
        let (ca, acceptor) = crate::api::identity(&[host]);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let api = Self { address: listener.local_addr().unwrap(), ca, seen: Arc::default() };
        let seen = api.seen.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // Or a reset could overtake an answer that still waits to be sent.
                stream.set_nodelay(true).unwrap();
                let (tls, seen) = (ServerConnection::new(acceptor.config().clone()).unwrap(), seen.clone());
                thread::spawn(move || serve(StreamOwned::new(tls, stream), reply, &seen));
            }
        });
        api
    }

    /// How many requests have had this target.
    pub fn count(&self, target: &str) -> usize {
        self.seen.lock().unwrap().iter().filter(|seen| *seen == target).count()
    }
}

fn serve(
    stream: StreamOwned<ServerConnection, TcpStream>,
    reply: fn(&str, usize) -> Reply,
    seen: &Mutex<Vec<String>>,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    for earlier in 0.. {
        let head = Vec::from_iter((&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let target = head.first()?.split(' ').nth(1)?;
        seen.lock().unwrap().push(target.into());
        let reply = reply(target, earlier);
        let (Reply::KeepOpen(bytes) | Reply::Close(bytes)) = &reply;
        stream.get_mut().write_all(bytes).and_then(|()| stream.get_mut().flush()).ok()?;
        if matches!(reply, Reply::Close(_)) {
            break;
        }
    }
    Some(())
}
