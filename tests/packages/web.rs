//! A plain HTTP server on loopback, for a registry.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

const MAX_CONNECTIONS: usize = 500;

pub(crate) struct Request {
    pub(crate) path: String,
    pub(crate) authorization: String,
    pub(crate) body: String,
}

/// A status, a header or none, and a body.
pub(crate) type Answer = (u16, String, Vec<u8>);

/// `answer` gives a path's body, or `None` for 404.
pub(crate) fn serve(answer: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static) -> SocketAddr {
    answering(move |request| {
        answer(&request.path)
            .map_or((404, String::new(), Vec::new()), |body| (200, "content-type: text/html".into(), body))
    })
}

pub(crate) fn answering(answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, answer) = (listener.local_addr().unwrap(), Arc::new(answer));
    std::thread::spawn(move || {
        for stream in listener.incoming().take(MAX_CONNECTIONS).flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || exchange(&stream, &*answer));
        }
    });
    address
}

fn exchange(mut stream: &TcpStream, answer: &impl Fn(&Request) -> Answer) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    // A client that tries TLS first is not kept waiting.
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return Ok(());
    }
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let body = io::read_to_string(reader.take(header("content-length: ").parse().unwrap_or(0)))?;
    let (status, header, body) =
        answer(&Request { path: path.into(), authorization: header("authorization: ").into(), body });
    let header = if header.is_empty() { header } else { header + "\r\n" };
    write!(stream, "HTTP/1.1 {status} \r\n{header}connection: close\r\ncontent-length: {}\r\n\r\n", body.len())?;
    stream.write_all(&body)
}
