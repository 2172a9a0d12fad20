//! Sends a lasting volume to the owner who has left a permit for it with the broker.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use strongroom_gateway::Stream;
use strongroom_protocol::call::ToCaller;
use strongroom_protocol::sealed::owner::{MAX_PIECE_BYTES, Piece};
use strongroom_protocol::tls::Channel;
use strongroom_protocol::{Check, Failure, wire};
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::time::timeout;

use crate::sealed::Blocks;
use crate::services::Services;
use crate::volumes;

const SEND_TIME: Duration = Duration::from_secs(60);

pub(super) async fn serve(services: Arc<Services>, mut channel: Channel<Stream>) {
    let services = &services;
    let standing = services.lease.standing().borrow().clone();
    let greeting = match standing {
        Some(Ok(credentials)) => ToCaller::Credentials(Box::new((*credentials).clone())),
        Some(Err(failure)) => ToCaller::Refused(failure),
        None => return,
    };
    if send(&mut channel, &greeting).await.is_err() || matches!(greeting, ToCaller::Refused(_)) {
        return;
    }
    let ended = send_archive(services, &mut channel).await;
    if send(&mut channel, &Piece::End(ended)).await.is_ok() {
        // Some transports drop what is unread when this end closes first.
        let _ = timeout(SEND_TIME, channel.stream.read_u8()).await;
    }
}

async fn send_archive(services: &Arc<Services>, channel: &mut Channel<Stream>) -> Result<u64, Failure> {
    let _no_removals = services.volumes.exports.read().await;
    let blocks = Blocks::for_export(services, channel.peer).await?;
    let (mut writer, reader) = tokio::io::duplex(MAX_PIECE_BYTES);
    let (version, archiving) = (blocks.version(), async move { volumes::export(&blocks, &mut writer).await });
    // Both run to their ends, so that no message is cut in half.
    let (archived, sent) = tokio::join!(archiving, pass_on(reader, channel));
    sent.and(archived).map(|()| version)
}

async fn pass_on(mut archive: DuplexStream, channel: &mut Channel<Stream>) -> Result<(), Failure> {
    let mut buffer = vec![0; MAX_PIECE_BYTES];
    while let Ok(size @ 1..) = archive.read(&mut buffer).await {
        send(channel, &Piece::Data(buffer[..size].into())).await?;
    }
    Ok(())
}

async fn send(channel: &mut Channel<Stream>, message: &impl Serialize) -> Result<(), Failure> {
    match timeout(SEND_TIME, wire::send(&mut channel.stream, message)).await {
        Ok(Ok(())) => Ok(()),
        _ => Err(Failure::unavailable(Check::Connection, "the owner has stopped reading the export")),
    }
}
