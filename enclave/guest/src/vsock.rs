//! The guest's only way in or out.

use std::fs::File;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::io::Errno;
use rustix::ioctl::{Getter, Opcode, ioctl};
use socket2::{Domain, SockAddr, Socket, Type};
use strongroom_protocol::relay::{CALLER_PORT, vsock_host_port};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::UnixStream;

/// Linux spreads a write of about 32 KiB or more over several descriptors, and vhost-device-vsock drops such a packet.
const MAX_WRITE_BYTES: usize = 24 << 10;
const BACKLOG: i32 = 128;
/// From `linux/vm_sockets.h`.
const CID_ANY: u32 = u32::MAX;
const CID_HOST: u32 = 2;
const GET_LOCAL_CID: Opcode = 0x7b9;

pub(crate) struct Vsock {
    cid: u32,
    callers: AsyncFd<Socket>,
}

impl Vsock {
    pub(crate) fn open() -> io::Result<Self> {
        let callers = new_socket()?;
        callers.bind(&SockAddr::vsock(CID_ANY, CALLER_PORT))?;
        callers.listen(BACKLOG)?;
        Ok(Self { cid: local_cid()?, callers: watch(callers)? })
    }

    pub(crate) async fn connect(&self, port: u32) -> io::Result<Stream> {
        let socket = new_socket()?;
        match socket.connect(&SockAddr::vsock(CID_HOST, vsock_host_port(self.cid, port))) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INPROGRESS) => {}
            connected => connected?,
        }
        let stream = Stream::new(socket)?;
        stream.0.writable().await?;
        stream.0.take_error()?.map_or(Ok(stream), Err)
    }

    /// An error here means a lack of descriptors or memory, which passes.
    pub(crate) async fn accept(&self) -> Stream {
        loop {
            let accepted = self.callers.async_io(Interest::READABLE, Socket::accept).await;
            match accepted.and_then(|(socket, _)| Stream::new(socket)) {
                Ok(stream) => return stream,
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::VSOCK, Type::STREAM.nonblocking(), None)
}

#[allow(unsafe_code)]
fn watch(listener: Socket) -> io::Result<AsyncFd<Socket>> {
    // SAFETY: a `Socket` keeps one open descriptor for as long as it lives, and the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(listener, Interest::READABLE) }?)
}

#[allow(unsafe_code)]
fn local_cid() -> io::Result<u32> {
    let device = File::open("/dev/vsock")?;
    // SAFETY: for this request the device writes one `u32`, and nothing else.
    Ok(unsafe { ioctl(&device, Getter::<GET_LOCAL_CID, u32>::new()) }?)
}

/// Tokio reads and writes any stream socket in the same way, whatever its family.
pub(crate) struct Stream(UnixStream);

impl Stream {
    fn new(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket.into()).map(Self)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, &bytes[..bytes.len().min(MAX_WRITE_BYTES)])
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
