//! A Redis server that answers every command with the password.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use strongroom_protocol::deployment::Service;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader, DuplexStream};
use tokio_rustls::TlsAcceptor;

use super::{Rig, SECRET, Steps, granted, has, send_in_two};

/// It grants the user `app` in database 2. `to_login` is the server's reply to `AUTH`.
pub(crate) fn rig(to_login: &str) -> Rig {
    let to_login = to_login.to_owned();
    let server = move |stream, acceptor, steps| serve(stream, acceptor, steps, to_login.clone()).boxed();
    Rig::new(Service::Redis(granted("2")), Arc::new(server))
}

/// Anything but the plainest form of a command is a step of its own.
async fn read_length(stream: &mut (impl AsyncBufRead + Unpin), marker: char, steps: &Steps) -> io::Result<u64> {
    let mut line = String::new();
    if stream.read_line(&mut line).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let length = line.trim_start_matches(marker).trim_end().parse().unwrap_or_default();
    if line != format!("{marker}{length}\r\n") {
        steps.push("misread");
    }
    Ok(length)
}

async fn serve(stream: DuplexStream, acceptor: TlsAcceptor, steps: Steps, to_login: String) -> io::Result<()> {
    let mut stream = BufReader::new(acceptor.accept(stream).await?);
    loop {
        let mut words = Vec::new();
        for _ in 0..read_length(&mut stream, '*', &steps).await? {
            let (length, mut word) = (read_length(&mut stream, '$', &steps).await?, Vec::new());
            (&mut stream).take(length).read_to_end(&mut word).await?;
            stream.read_u16().await?;
            words.push(String::from_utf8_lossy(&word).into_owned());
        }
        let reply = match words[0].as_str() {
            name if name.starts_with("STRONGROOM-") => format!("-ERR unknown command '{name}'\r\n"),
            name => {
                steps.push(format!("sent {}", words.join(" ")));
                match name {
                    "AUTH" => format!("{to_login}\r\n"),
                    "SELECT" => "+OK\r\n".into(),
                    _ => format!("*3\r\n+{SECRET}\r\n${}\r\n{SECRET}\r\n-{SECRET}\r\n", SECRET.len()),
                }
            }
        };
        send_in_two(&mut stream, reply.as_bytes()).await?;
    }
}

/// Whatever a tool sends, it never sees the secret, and the server gets only commands that are allowed and listed.
pub(crate) fn holds_for_any_bytes(request: &[u8]) {
    let (answer, steps) = rig("+OK").exchange(request);
    assert!(has(request, SECRET) || !has(&answer, SECRET));
    let login = ["logged CONNECT", "dialled", &format!("sent AUTH app {SECRET}"), "sent SELECT 2"];
    let Some(start) = steps.iter().position(|step| !step.starts_with("denied ")) else { return };
    assert_eq!(steps[start..][..login.len()], login);
    let mut listed = 0;
    for step in steps[start + login.len()..].iter().map(|step| step.to_ascii_uppercase()) {
        match Vec::from_iter(step.split(' '))[..] {
            ["LISTED", ..] => listed += 1,
            ["SENT", "SELECT", number, ..] if !["2", ""].contains(&number) => panic!("{steps:?}"),
            ["SENT", "AUTH" | "CONFIG" | "RESET" | "MONITOR" | "SYNC", ..] | ["MISREAD"] => panic!("{steps:?}"),
            ["SENT", ..] => listed -= 1,
            _ => {}
        }
        assert!(listed >= 0, "{steps:?}");
    }
}
