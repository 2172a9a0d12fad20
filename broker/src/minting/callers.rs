//! Callers' logins. A token is minted only when an enclave asks for one, so an idle caller costs nothing.

use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::minting::Authorization;
use strongroom_protocol::{Check, Failure};
use tokio::time::{sleep, timeout};

use super::claim::Refreshed;
use super::refresh::{self, Progress};
use super::{Minter, Order, login};
use crate::audit::Event;
use crate::clock::now_ms;
use crate::store::Login;
use crate::token::Token;

/// Long enough to take over a refresh from a broker that died.
const PATIENCE: Duration = Duration::from_secs(20);
const WAITING: Duration = Duration::from_millis(50);

impl Minter {
    /// The login, when it ends, and the log's entries for its first token.
    pub(crate) async fn obtain(
        &self,
        order: &Order,
        given: &Authorization,
    ) -> Result<(Login, Option<String>, Vec<Event>), Failure> {
        let (login, ends) = login::obtain(order, given, self.logins().await?, &self.settings().reach).await?;
        let minted = login.tokens.values().map(|token| order.entry(token, None)).collect();
        Ok((login, ends, minted))
    }

    /// The newest token of a caller's login, which is refreshed if that is due.
    pub(crate) async fn token(self: &Arc<Self>, order: &Order) -> Result<Arc<Token>, Failure> {
        let slow = || Failure::unavailable(Check::Mint, format!("no token came in {PATIENCE:?}; try again"));
        let wanted = Refreshed::of(order).ok_or_else(|| Failure::usage(Check::Login, "it takes no login"))?;
        let minting = async {
            loop {
                // In a task of its own, as a refresh must not be dropped halfway.
                let (this, own) = (self.clone(), wanted.clone());
                let advanced = self.tasks.spawn(async move {
                    refresh::advance(&own, this.logins().await?, &this.settings().reach, &this.stopping).await
                });
                match advanced.await.map_err(|_| slow())? {
                    Ok(Progress::Minted(token) | Progress::Found(token)) => return Ok(token),
                    Ok(Progress::Waiting(Some(token))) if token.usable_ms > now_ms() => return Ok(token),
                    Ok(Progress::Waiting(_)) => sleep(WAITING).await,
                    Err(failure) => return self.still_good(&wanted, &failure).await.ok_or(failure),
                }
            }
        };
        timeout(PATIENCE, minting).await.map_err(|_| slow())?
    }

    /// A token service that is down costs a caller nothing until the last token has run out.
    async fn still_good(&self, wanted: &Refreshed, failure: &Failure) -> Option<Arc<Token>> {
        let login = self.logins().await.ok()?.login(&wanted.key).filter(|_| failure.check == Check::Mint)?;
        login.tokens.get(&wanted.asked).filter(|token| token.usable_ms > now_ms()).cloned()
    }
}
