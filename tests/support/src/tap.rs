use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// What a tap does to the bytes that reach it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mischief {
    #[default]
    None,
    Cut,
    Stall,
    Corrupt,
}

/// A TCP relay on loopback that records what crosses it, and can spoil it.
pub struct Tap {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    seen: Mutex<Vec<u8>>,
    mischief: Mutex<Mischief>,
    stalls_after: Mutex<Option<usize>>,
    /// Two for each connection.
    carriers: AtomicUsize,
    is_closed: AtomicBool,
}

impl Tap {
    pub fn before(target: SocketAddr) -> Self {
        assert!(target.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tap = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = tap.shared.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(Ordering::Relaxed)) {
                let Ok(far) = TcpStream::connect(target) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let shared = shared.clone();
                    shared.carriers.fetch_add(1, Ordering::Relaxed);
                    thread::spawn(move || shared.carry(from, to));
                }
            }
        });
        tap
    }

    pub fn seen(&self) -> Vec<u8> {
        self.shared.seen.lock().unwrap().clone()
    }

    /// Stalls once it has seen this many bytes in all.
    pub fn stall_after(&self, bytes: usize) {
        *self.shared.stalls_after.lock().unwrap() = Some(bytes);
    }

    pub fn open_connections(&self) -> usize {
        self.shared.carriers.load(Ordering::Relaxed).div_ceil(2)
    }

    pub fn mischief(&self) -> Mischief {
        *self.shared.mischief.lock().unwrap()
    }

    pub fn set(&self, mischief: Mischief) {
        *self.shared.mischief.lock().unwrap() = mischief;
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Ordering::Relaxed);
        self.set(Mischief::Cut);
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = vec![0; 64 << 10];
        let mischief = || *self.mischief.lock().unwrap();
        let _ = to.set_nodelay(true);
        while let Ok(read @ 1..) = from.read(&mut buffer) {
            while mischief() == Mischief::Stall {
                thread::sleep(Duration::from_millis(10));
            }
            match mischief() {
                Mischief::Cut => break,
                Mischief::Corrupt => buffer[read - 1] ^= 1,
                _ => {}
            }
            self.seen.lock().unwrap().extend(&buffer[..read]);
            let seen = self.seen.lock().unwrap().len();
            if self.stalls_after.lock().unwrap().take_if(|bytes| seen >= *bytes).is_some() {
                *self.mischief.lock().unwrap() = Mischief::Stall;
            }
            if to.write_all(&buffer[..read]).is_err() {
                break;
            }
        }
        let _ = (to.shutdown(Shutdown::Both), from.shutdown(Shutdown::Both));
        self.carriers.fetch_sub(1, Ordering::Relaxed);
    }
}
