//! A host that ends TLS itself, and passes on what a real enclave says.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivatePkcs8KeyDer;
use strongroom_protocol::SigningKey;
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_test_support::{Project, Ran, contains};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::block_on;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ends {
    /// The link that `call` uses.
    Link,
    /// It leaves that link alone.
    Https,
}

pub(crate) struct Relay {
    /// The lines of each HTTP request that it has been sent.
    pub(crate) heard: Arc<Mutex<String>>,
    _server: AbortOnDropHandle<()>,
}

impl Relay {
    /// Writes `relayed.json`, which leads here, from `acme.connection.json`.
    pub(crate) fn before(project: &Project, enclave: SocketAddr, ends: Ends) -> Self {
        let fetch = format!("-sSk --noproxy '*' https://{enclave}/.well-known/strongroom");
        let introduction =
            if ends == Ends::Https { Ran::of(&mut project.program("curl", &fetch)).ok() } else { String::new() };
        let (heard, listener) = (Arc::<Mutex<String>>::default(), block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
        let own = listener.local_addr().unwrap().to_string();
        project.write("relayed.json", project.read("acme.connection.json").replace(&enclave.to_string(), &own));
        let log = heard.clone();
        let serve = async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, enclave, ends, introduction.clone(), log.clone()));
            }
        };
        Self { heard, _server: block_on(async { Some(AbortOnDropHandle::new(tokio::spawn(serve))) }).unwrap() }
    }
}

async fn carry(
    mut near: TcpStream,
    enclave: SocketAddr,
    ends: Ends,
    introduction: String,
    heard: Arc<Mutex<String>>,
) -> std::io::Result<()> {
    let (mut hello, key) = ([0; 4096], SigningKey::generate());
    near.peek(&mut hello).await?;
    if ends == Ends::Link {
        let mut near = tls::Server::new(Purpose::Call, &key).accept(near).await?;
        let client = tls::Client::new(Purpose::Call, &key, Peer::JudgedLater);
        let mut far = client.connect(TcpStream::connect(enclave).await?).await?;
        return copy_bidirectional(&mut near.stream, &mut far.stream).await.map(drop);
    }
    if contains(&hello, "strongroom-call") {
        return copy_bidirectional(&mut near, &mut TcpStream::connect(enclave).await?).await.map(drop);
    }
    let mut near = BufReader::new(own_certificate().accept(near).await?);
    loop {
        let mut line = String::new();
        if near.read_line(&mut line).await? == 0 {
            return Ok(());
        }
        *heard.lock().unwrap() += &line;
        if line == "\r\n" {
            let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{introduction}", introduction.len());
            near.write_all(response.as_bytes()).await?;
            near.flush().await?;
        }
    }
}

fn own_certificate() -> TlsAcceptor {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap().der().clone();
    let config = rustls::ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    Arc::new(config.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap()).into()
}
