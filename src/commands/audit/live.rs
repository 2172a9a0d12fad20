//! Reading the whole log from a broker.

use strongroom_client::owner::Client;
use strongroom_protocol::{Check, Failure};

/// Gives `sink` the entries after `after`, up to the one that is newest now, and then that one's checkpoint. After
/// entry 0 come those that the broker still has. After any other it is an error if the next one is archived.
pub(super) async fn catch_up<E: From<Failure>>(
    client: &mut Client,
    after: &mut u64,
    wait: bool,
    mut sink: impl FnMut(&str) -> Result<(), E>,
) -> Result<(), E> {
    let mut page = client.log(*after, wait).await?;
    if wait && page.checkpoint.sequence == *after {
        return Ok(());
    }
    let end = page.checkpoint.clone();
    while let Some(&(next, _)) = page.entries.first() {
        // Any other gap is damage, which the verifier names.
        if *after > 0 && next - 1 > *after && client.archives().await?.iter().any(|archive| archive.last == next - 1) {
            let (first, last) = (*after + 1, next - 1);
            let remedy = format!("read them with --archives, and go on with `audit export --after {last}`");
            return Err(
                Failure::refused(Check::Archive, format!("entries {first} to {last} are archived; {remedy}")).into()
            );
        }
        for (sequence, line) in page.entries.iter().take_while(|(sequence, _)| *sequence <= end.sequence) {
            sink(line)?;
            *after = *sequence;
        }
        if *after == end.sequence || next > end.sequence {
            break;
        }
        page = client.log(*after, false).await?;
    }
    sink(&end.to_line())
}
