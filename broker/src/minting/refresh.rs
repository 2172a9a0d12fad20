//! One refresh, from its claim to the storing of its answer. [`super::claim`] has the rules.

use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::{Failure, Secret, random};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::claim::{CLAIM_MS, Refreshed, Step};
use super::discovery;
use super::https::{Answer, Connection, failed};
use super::reach::Reach;
use super::requests;
use crate::audit::Event;
use crate::clock::now_ms;
use crate::store::{Claim, Login, Loss, Store, StoreError, Transaction};
use crate::token::Token;

const SIGN_OF_LIFE: Duration = Duration::from_secs(1);
const STORE_AGAIN: Duration = Duration::from_millis(250);

pub(super) enum Progress {
    Minted(Arc<Token>),
    /// Another broker has minted it, or this one earlier.
    Found(Arc<Token>),
    Waiting(Option<Arc<Token>>),
}

/// The right to send a refresh token. Only a committed claim makes one.
#[derive(Clone)]
struct Claimed {
    id: u64,
    since_ms: u64,
    refresh_token: Arc<Secret>,
    login_ms: Option<u64>,
}

/// What came of sending it.
#[derive(Clone)]
struct Outcome {
    token: Result<Arc<Token>, Failure>,
    successor: Option<Arc<Secret>>,
    is_dead: bool,
    /// The provider may have spent the refresh token without our hearing of it.
    is_in_doubt: bool,
}

/// Must not be dropped halfway. It heeds `stopping` until the token is claimed.
pub(super) async fn advance(
    wanted: &Refreshed,
    store: &Store,
    reach: &Reach,
    stopping: &CancellationToken,
) -> Result<Progress, Failure> {
    let known = store.login(&wanted.key);
    // Connected before it is claimed, so that the claim is short, and a service that is down costs none.
    let (wanted_there, login_ms, connection) = match wanted.next_step(known.as_ref(), now_ms())? {
        Step::Serve(token) => return Ok(Progress::Found(token)),
        Step::Wait(token) => return Ok(Progress::Waiting(token)),
        Step::GiveLastChance(_) => (wanted.clone(), None, None),
        Step::Refresh(Login { binding, login_ms, .. }, _) => {
            let connecting = discovery::connect(&wanted.oauth, binding.as_ref(), reach);
            (wanted.at(binding.as_ref()), login_ms, stopping.run_until_cancelled(connecting).await.transpose()?)
        }
    };
    // A login that has replaced this one meanwhile may have another provider.
    let (own, is_connected) = (wanted.clone(), connection.is_some());
    let can_send = move |login: &Login| is_connected && login.login_ms == login_ms;
    let wanted = &wanted_there;
    let (claimed, connection) = match (store.write(move |all| claim(all, &own, can_send)).await??, connection) {
        (Ok(claimed), Some(connection)) => (claimed, connection),
        (other, _) => return Ok(other.err().unwrap_or(Progress::Waiting(None))),
    };
    let outcome = tokio::select! {
        outcome = send(wanted, &claimed, connection) => outcome,
        never = keep_claim(wanted, claimed.id, store) => never,
    };
    // Only this memory has the successor, so it is worth waiting for the store however long that takes.
    loop {
        let (wanted, claimed, outcome) = (wanted.clone(), claimed.clone(), outcome.clone());
        match store.write(move |all| settle(all, &wanted, &claimed, outcome)).await {
            Ok(settled) => return settled,
            Err(_) => sleep(STORE_AGAIN).await,
        }
    }
}

fn claim(
    transaction: &mut Transaction<'_>,
    wanted: &Refreshed,
    can_send: impl Fn(&Login) -> bool,
) -> Result<Result<Result<Claimed, Progress>, Failure>, StoreError> {
    let (id, since_ms) = (u64::from_le_bytes(random()), transaction.now_ms);
    Ok(Ok(match wanted.next_step(transaction.login(&wanted.key).as_ref(), since_ms) {
        Err(failure) => return Ok(Err(failure)),
        Ok(Step::Serve(token)) => Err(Progress::Found(token)),
        Ok(Step::Wait(token)) => Err(Progress::Waiting(token)),
        Ok(Step::GiveLastChance(login)) => transaction.put_login(login).map(|()| Err(Progress::Waiting(None)))?,
        Ok(Step::Refresh(login, _)) if !can_send(&login) => Err(Progress::Waiting(None)),
        Ok(Step::Refresh(login, refresh_token)) => {
            let (login_ms, in_doubt) = (login.login_ms, login.is_in_doubt);
            transaction.put_login(Login { claim: Some(claim_from(id, since_ms)), ..login })?;
            // The entry also moves the witness, so that a store which is put back to before it is noticed.
            let entry =
                Event::Refresh { secret: wanted.order.secret.clone(), caller: wanted.order.caller_name(), in_doubt };
            transaction.record(Some(&wanted.order.deployment), entry)?;
            Ok(Claimed { id, since_ms, refresh_token, login_ms })
        }
    }))
}

fn claim_from(id: u64, now_ms: u64) -> Claim {
    Claim { id, until_ms: now_ms + CLAIM_MS, is_overdue: false }
}

fn is_claimed_by(login: &Login, id: u64) -> bool {
    login.claim.is_some_and(|claim| claim.id == id)
}

async fn keep_claim(wanted: &Refreshed, id: u64, store: &Store) -> ! {
    let key = wanted.key;
    loop {
        sleep(SIGN_OF_LIFE).await;
        let renewed = store.write(move |transaction| match transaction.login(&key) {
            Some(login) if is_claimed_by(&login, id) => {
                transaction.put_login(Login { claim: Some(claim_from(id, transaction.now_ms)), ..login })
            }
            _ => Ok(()),
        });
        let _ = renewed.await;
    }
}

async fn send(wanted: &Refreshed, claimed: &Claimed, connection: Connection) -> Outcome {
    let unanswered =
        |failure, is_in_doubt| Outcome { token: Err(failure), successor: None, is_dead: false, is_in_doubt };
    let post = match requests::refresh(&wanted.order.source, &wanted.oauth, &claimed.refresh_token) {
        Ok(post) => post,
        Err(failure) => return unanswered(failure, false),
    };
    let asked_ms = now_ms();
    if asked_ms > claimed.since_ms + CLAIM_MS / 2 {
        return unanswered(failed(&wanted.oauth.endpoint.url, "the broker was too slow to ask it safely"), false);
    }
    match connection.post(post).await {
        Ok(answer) => read(wanted, claimed, &answer, asked_ms),
        Err(failure) => unanswered(failure, true),
    }
}

fn read(wanted: &Refreshed, claimed: &Claimed, answer: &Answer, asked_ms: u64) -> Outcome {
    let successor = answer.refresh_token().filter(|new| new.expose() != claimed.refresh_token.expose());
    let issued = answer.oauth();
    let is_dead = issued.as_ref().is_err_and(|cause| cause.is_dead_grant());
    let refresh_tokens = Vec::from_iter(successor.iter().chain([&*claimed.refresh_token]));
    let token = wanted.order.screen(&wanted.oauth.endpoint, issued, &refresh_tokens).map(|issued| {
        let token = Token::new(issued.value, asked_ms, issued.life_ms);
        Arc::new(Token { login_ms: claimed.login_ms, ..token })
    });
    let is_in_doubt = token.is_err() && successor.is_none() && !(400..500).contains(&answer.status);
    Outcome { token, successor: successor.map(Arc::new), is_dead, is_in_doubt }
}

fn settle(
    transaction: &mut Transaction<'_>,
    wanted: &Refreshed,
    claimed: &Claimed,
    outcome: Outcome,
) -> Result<Result<Progress, Failure>, StoreError> {
    let superseded = Ok(Ok(Progress::Waiting(None)));
    let Some(mut login) = transaction.login(&wanted.key) else { return superseded };
    let has_news = outcome.token.is_ok() || outcome.successor.is_some();
    // An answer that comes after its claim has gone is still the newest, unless the login has moved on.
    let was_sent = |stored: &Arc<Secret>| stored.expose() == claimed.refresh_token.expose();
    let stands = login.login_ms == claimed.login_ms && login.refresh_token.as_ref().is_none_or(was_sent);
    if !(is_claimed_by(&login, claimed.id) || has_news && stands) {
        return superseded;
    }
    login.claim = None;
    let (deployment, secret) = (Some(wanted.order.deployment.as_str()), wanted.order.secret.clone());
    if outcome.is_dead {
        login.refused_to.insert(wanted.client);
        let cause = if login.is_in_doubt { Loss::Interrupted } else { Loss::Withdrawn };
        transaction.put_login(login.lost_by(cause))?;
        transaction
            .record(deployment, Event::LoginLost { secret, caller: wanted.order.caller_name(), cause: cause.name() })?;
        return Ok(Err(wanted.lost(cause)));
    }
    login.is_in_doubt = !has_news && (login.is_in_doubt || outcome.is_in_doubt);
    if has_news {
        login.rotation = login.rotation.after(outcome.successor.is_some());
        login.refresh_token = Some(outcome.successor.unwrap_or_else(|| claimed.refresh_token.clone()));
        // Another table may have had its try meanwhile, and must not come by the successor.
        (login.client, login.lost) = (wanted.client, None);
    }
    if let Ok(token) = &outcome.token {
        login.tokens.retain(|_, earlier| earlier.usable_ms > transaction.now_ms);
        login.tokens.insert(wanted.asked, token.clone());
        login.edition += 1;
        transaction.record(deployment, wanted.order.entry(token, None))?;
    }
    transaction.put_login(login)?;
    Ok(outcome.token.map(Progress::Minted))
}
