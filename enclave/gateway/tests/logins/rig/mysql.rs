//! A MySQL server that follows a script to log in, and answers every command with the password.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use strongroom_protocol::deployment::Service;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_rustls::TlsAcceptor;

use super::{Rig, SECRET, Steps, granted, has, send_in_two};

pub(crate) const OK: &[u8] = b"\0\0\0\x02\0\0\0";
pub(crate) const EVERY_CAPABILITY: u32 = !0;

pub(crate) fn packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..3], &[sequence], payload].concat()
}

pub(crate) fn greeting(capabilities: u32, method: &str) -> Vec<u8> {
    let [a, b, c, d] = capabilities.to_le_bytes();
    let middle = [0, a, b, 255, 2, 0, c, d, 21];
    [&b"\x0a9.6.0\0\x07\0\0\0abcdefgh"[..], &middle, &[0; 10], b"ijklmnopqrst\0", method.as_bytes(), b"\0"].concat()
}

/// What a client without TLS or a password sends. It asks for every other capability.
pub(crate) fn login(user: &str, database: &str) -> Vec<u8> {
    let names = format!("{user}\0\0{database}\0caching_sha2_password\0\0");
    packet(1, &[&(!(1u32 << 11)).to_le_bytes()[..], &[0; 28], names.as_bytes()].concat())
}

/// It grants the user `app` in `shop`. The server answers each packet of the login with the next packets of `script`.
pub(crate) fn rig(greeting: Vec<u8>, script: &[&[&[u8]]]) -> Rig {
    let script = Vec::from_iter(script.iter().map(|turn| Vec::from_iter(turn.iter().map(|payload| payload.to_vec()))));
    let server =
        move |stream, acceptor, steps| serve(stream, acceptor, steps, greeting.clone(), script.clone()).boxed();
    Rig::new(Service::Mysql(granted("shop")), Arc::new(server))
}

pub(crate) fn usual() -> Rig {
    rig(greeting(EVERY_CAPABILITY, "caching_sha2_password"), &[&[&[1, 3], OK]])
}

async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let header = stream.read_u32_le().await?;
    let mut payload = vec![0; header as usize & 0xff_ffff];
    stream.read_exact(&mut payload).await?;
    Ok(((header >> 24) as u8, payload))
}

async fn serve(
    mut stream: DuplexStream,
    acceptor: TlsAcceptor,
    steps: Steps,
    greeting: Vec<u8>,
    script: Vec<Vec<Vec<u8>>>,
) -> io::Result<()> {
    stream.write_all(&packet(0, &greeting)).await?;
    let (_, request) = receive(&mut stream).await?;
    steps.push(format!("got {} bytes before TLS", request.len()));
    let mut stream = acceptor.accept(stream).await?;
    for turn in script {
        let (sequence, payload) = receive(&mut stream).await?;
        steps.push(match (has(&payload, SECRET), has(&payload, "db.test:1/?Action=connect&DBUser=app&")) {
            (true, _) => "got the secret",
            (false, true) => "got a token for RDS",
            (false, false) => "got a proof",
        });
        for (sequence, payload) in (sequence + 1..).zip(turn) {
            send_in_two(&mut stream, &packet(sequence, &payload)).await?;
        }
    }
    loop {
        let answer = match receive(&mut stream).await? {
            (0, command) if command == [0] => b"\xff\x17\x04#08S01Unknown command".into(),
            (sequence, command) => {
                steps.push(format!("sent {sequence} {}", hex::encode(command)));
                format!("<{SECRET}>").into_bytes()
            }
        };
        send_in_two(&mut stream, &packet(1, &answer)).await?;
    }
}

/// Whatever a tool sends, it never sees the secret, and the server gets only commands that are allowed.
pub(crate) fn holds_for_any_bytes(request: &[u8]) {
    // Alone, the bytes would seldom get past the login.
    for request in [request, &[&login("app", "shop"), request].concat()] {
        let (answer, steps) = usual().exchange(request);
        assert!(has(request, SECRET) || !has(&answer, SECRET));
        let (mut is_logged, mut listed) = (false, 0);
        for step in &steps {
            match Vec::from_iter(step.split(' '))[..] {
                ["logged", "CONNECT"] => is_logged = true,
                ["listed", "QUERY"] => listed += 1,
                ["got", ..] => assert!(is_logged, "{steps:?}"),
                ["sent", sequence, command] => {
                    let (code, rest) = command.split_at(2);
                    listed -= i32::from(["03", "17"].contains(&code));
                    assert!(sequence == "0" && listed >= 0 && !["11", "12", "1e"].contains(&code), "{steps:?}");
                    assert!(code != "02" || ["", &hex::encode("shop")].contains(&rest), "{steps:?}");
                }
                _ => {}
            }
        }
    }
}
