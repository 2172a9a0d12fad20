//! Who may send a refresh token, and when. These rules do no I/O, and run inside the store's transactions.
//!
//! A provider that rotates refresh tokens ends the whole login if it sees one twice. So a broker claims the token in the
//! store before it sends it, keeps that claim alive, and stores the successor before it uses anything of the answer.

use std::sync::Arc;

use strongroom_protocol::minting::{Binding, Lasting, OAuth, OAuthGrant, Recipe};
use strongroom_protocol::{Check, Digest, Failure, Secret, wire};

use super::discovery::{self, is_same_issuer};
use super::order::Order;
use crate::store::{Claim, Login, Logins, Loss};
use crate::token::Token;

/// How long a claim lasts without a sign of life.
pub(super) const CLAIM_MS: u64 = 8000;
/// After an outage of the store, a claim has run out though its holder lives, and may have an answer to store.
const LAST_CHANCE_MS: u64 = 3000;

/// An order whose tokens come of a login.
#[derive(Clone)]
pub(super) struct Refreshed {
    pub(super) order: Order,
    pub(super) oauth: OAuth,
    pub(super) key: Digest,
    pub(super) client: Digest,
    /// Two secrets may share a pushed refresh token and ask for different scopes.
    pub(super) asked: Digest,
}

pub(super) enum Step {
    Serve(Arc<Token>),
    /// Another broker is refreshing. The token before that may still be good.
    Wait(Option<Arc<Token>>),
    /// Store this, and wait on.
    GiveLastChance(Login),
    /// Claim this login, and send this refresh token.
    Refresh(Login, Arc<Secret>),
}

impl Refreshed {
    pub(super) fn of(order: &Order) -> Option<Self> {
        let (Recipe::OAuth(oauth), Some(key)) = (order.source.recipe(), order.source.login_key()) else { return None };
        let key = order.caller.as_ref().map_or(key, |(_, own)| *own);
        let client = Digest::of(&wire::encode(&(&oauth.endpoint, &oauth.client_id)));
        let asked = Digest::of(&wire::encode(&(&oauth.scopes, &oauth.params)));
        Some(Self { order: order.clone(), oauth: oauth.clone(), key, client, asked })
    }

    /// What a request for a token is made from: its own table, or one with the provider of `binding`.
    pub(super) fn at(&self, binding: Option<&Binding>) -> Self {
        let Some(binding) = binding else { return self.clone() };
        let (order, oauth) = discovery::bound(&self.order, &self.oauth, binding);
        Self { order, oauth, ..self.clone() }
    }

    /// What its last login asked for, if that was with a discovered provider.
    pub(super) fn scopes_in(&self, logins: &Logins) -> Vec<String> {
        let own = logins.get(&self.key).filter(|login| login.owner == self.order.owner);
        own.and_then(|login| Some(login.binding.as_ref()?.scopes.clone())).unwrap_or_default()
    }

    pub(super) fn begin(&self, refresh_token: Option<Arc<Secret>>) -> Login {
        Login::new(self.key, self.order.owner.clone(), self.client, refresh_token)
    }

    /// Knowing a refresh token that has been spent must not get anyone its successors.
    pub(super) fn check_owner(&self, login: &Login) -> Result<(), Failure> {
        if login.owner == self.order.owner {
            return Ok(());
        }
        Err(Failure::refused(
            Check::LoginLost,
            "another owner's deployment has spent this refresh token; push a new one",
        ))
    }

    /// The login, if this order may use it.
    fn login(&self, stored: Option<&Login>) -> Result<Login, Failure> {
        let pushed = self.order.source.credential(Lasting::RefreshToken);
        let Some(login) = stored else {
            let none = || Failure::unavailable(Check::Login, format!("nobody has logged in; {}", self.remedy()));
            return Ok(self.begin(Some(pushed.ok_or_else(none)?.clone())));
        };
        self.check_owner(login)?;
        // There is no successor to protect yet, so a corrected table may try the token that its own push brought.
        let is_all_it_has =
            |pushed: &Arc<Secret>| login.refresh_token.as_ref().is_none_or(|own| own.expose() == pushed.expose());
        if pushed.is_some_and(is_all_it_has) && login.is_untaken() && !login.refused_to.contains(&self.client) {
            return Ok(Login { client: self.client, refresh_token: pushed.cloned(), lost: None, ..login.clone() });
        }
        if let Some(loss) = login.lost {
            return Err(self.lost(loss));
        }
        // Or a push could have the refresh token sent to a server of the pusher's own.
        if login.client != self.client {
            let cause = "the login was made with another `token_url`, `ca`, `dial` or `client_id`";
            return Err(Failure::refused(Check::Login, format!("{cause}; put those back, or {}", self.remedy())));
        }
        let is_its_issuer =
            |binding: &Binding| self.oauth.issuer.as_ref().is_none_or(|issuer| is_same_issuer(issuer, &binding.issuer));
        let is_discovered = self.oauth.grant.is_discovered();
        if !login.binding.as_ref().map_or(!is_discovered, |binding| is_discovered && is_its_issuer(binding)) {
            let cause = "the login was made with another `resource` or `issuer`";
            return Err(Failure::refused(Check::Login, format!("{cause}; put that back, or {}", self.remedy())));
        }
        Ok(login.clone())
    }

    pub(super) fn next_step(&self, stored: Option<&Login>, now_ms: u64) -> Result<Step, Failure> {
        if stored.is_none() && self.oauth.grant == (OAuthGrant::DiscoveredLogin { optional: true }) {
            // It has an id of its own, so that it is news only once.
            let blank = Token::new(Secret::new(Vec::new()), now_ms, Some(u64::MAX));
            return Ok(Step::Serve(Token { id: "none".into(), ..blank }.into()));
        }
        let mut login = self.login(stored)?;
        let token = login.tokens.get(&self.asked).cloned();
        if let Some(token) = token.as_ref().filter(|token| now_ms < token.renew_ms) {
            return Ok(Step::Serve(token.clone()));
        }
        let Some(refresh_token) = login.refresh_token.clone() else {
            let cause = "its token has expired, and the provider gave no refresh token";
            return Err(Failure::refused(Check::LoginLost, format!("the login has ended: {cause}; {}", self.remedy())));
        };
        Ok(match login.claim {
            None => Step::Refresh(login, refresh_token),
            Some(claim) if now_ms < claim.until_ms => Step::Wait(token),
            Some(claim) if !claim.is_overdue => {
                login.claim = Some(Claim { until_ms: now_ms + LAST_CHANCE_MS, is_overdue: true, ..claim });
                Step::GiveLastChance(login)
            }
            // Only the provider knows whether the token arrived. If it did, the login is lost either way.
            Some(_) => Step::Refresh(Login { is_in_doubt: true, ..login }, refresh_token),
        })
    }

    pub(super) fn lost(&self, loss: Loss) -> Failure {
        let cause = match loss {
            Loss::Withdrawn => "the provider no longer takes its refresh token",
            Loss::Interrupted => "a refresh was cut short between the provider's answer and its storing",
            Loss::Restored => "the store was restored, so its refresh token may have been spent",
            Loss::Unused => "no deployment has had it for 30 days",
        };
        Failure::refused(Check::LoginLost, format!("the login is lost: {cause}; {}", self.remedy()))
    }

    fn remedy(&self) -> String {
        match self.order.source.credential(Lasting::RefreshToken) {
            Some(_) => "push a new `refresh_token`".into(),
            None => format!("run `strongroom login {}`", self.order.secret),
        }
    }
}

#[cfg(test)]
mod tests {
    use strongroom_protocol::minting::{ClientAuth, Endpoint, Minted};

    use super::*;
    use crate::grants::Source;
    use crate::store::Rotation;

    fn secret(text: &str) -> Arc<Secret> {
        Secret::new(text.into()).into()
    }

    fn wanted(owner: &str, deployment: &str) -> Refreshed {
        let recipe = Recipe::OAuth(OAuth {
            endpoint: Endpoint { url: "https://login.test/".into(), ca: Vec::new(), dial: None },
            grant: OAuthGrant::Refresh,
            client_id: "agent".into(),
            client_auth: ClientAuth::None,
            scopes: Vec::new(),
            params: Default::default(),
            key_id: None,
            issuer: None,
        });
        let minted = Minted { recipe, credentials: [(Lasting::RefreshToken, secret("first"))].into() };
        let source = Source::new(deployment, "crm", minted).into();
        let order = Order {
            deployment: deployment.into(),
            owner: Some(owner.into()),
            secret: "crm".into(),
            source,
            caller: None,
        };
        Refreshed::of(&order).unwrap()
    }

    #[test]
    fn a_spent_token_gets_its_successor_in_any_deployment_of_its_owner_and_of_no_other() {
        let (first, renamed, foreign) = (wanted("alice", "acme"), wanted("alice", "shop"), wanted("bob", "own"));
        assert!(first.key == renamed.key && first.key == foreign.key);
        let stored = first.begin(Some(secret("second")));
        assert!(
            matches!(renamed.next_step(Some(&stored), 0), Ok(Step::Refresh(_, sent)) if sent.expose() == b"second")
        );
        assert_eq!(foreign.next_step(Some(&stored), 0).err().unwrap().check, Check::LoginLost);
    }

    #[test]
    fn another_client_may_send_only_a_pushed_token_that_the_provider_has_never_taken() {
        let slip = wanted("alice", "acme");
        let corrected = Refreshed { client: Digest::of(b"corrected"), ..slip.clone() };
        let refusal = |who: &Refreshed, login: &Login| who.next_step(Some(login), 0).err().map(|failure| failure.check);
        let tried = slip.begin(Some(secret("first")));
        let refused = Login { refused_to: [slip.client].into(), ..tried.clone() }.lost_by(Loss::Withdrawn);
        assert_eq!([refusal(&corrected, &tried), refusal(&corrected, &refused)], [None; 2]);
        assert_eq!(refusal(&slip, &refused), Some(Check::LoginLost));
        assert_eq!(refusal(&corrected, &tried.clone().lost_by(Loss::Restored)), Some(Check::LoginLost));
        for rotation in [Rotation::Never, Rotation::Seen] {
            assert_eq!(refusal(&corrected, &Login { rotation, ..tried.clone() }), Some(Check::Login));
        }
    }

    #[test]
    fn a_discovered_login_serves_only_a_table_that_discovers_that_issuer() {
        let plain = wanted("alice", "acme");
        let discovering = |issuer: Option<&str>| {
            let (grant, issuer) = (OAuthGrant::DiscoveredLogin { optional: false }, issuer.map(String::from));
            Refreshed { oauth: OAuth { grant, issuer, ..plain.oauth.clone() }, ..plain.clone() }
        };
        let binding = Some(Binding {
            issuer: "https://id.test".into(),
            token_url: "https://id.test/token".into(),
            resource: "https://login.test/".into(),
            scopes: Vec::new(),
            client_auth: ClientAuth::None,
            registration: None,
        });
        let login = Login { binding, login_ms: Some(1), ..plain.begin(Some(secret("second"))) };
        let refusal = |who: &Refreshed| who.next_step(Some(&login), 0).err().map(|failure| failure.check);
        assert_eq!([None, Some("https://id.test/")].map(|issuer| refusal(&discovering(issuer))), [None; 2]);
        assert_eq!([refusal(&discovering(Some("https://other.test"))), refusal(&plain)], [Some(Check::Login); 2]);
    }

    #[test]
    fn a_claim_is_taken_over_only_after_its_holder_has_had_a_last_chance() {
        let wanted = wanted("alice", "acme");
        let claim = Some(Claim { id: 1, until_ms: CLAIM_MS, is_overdue: false });
        let claimed = Login { claim, ..wanted.begin(Some(secret("second"))) };
        assert!(matches!(wanted.next_step(Some(&claimed), CLAIM_MS - 1), Ok(Step::Wait(_))));
        let later = 100 * CLAIM_MS;
        let Ok(Step::GiveLastChance(overdue)) = wanted.next_step(Some(&claimed), later) else {
            panic!("taken at once")
        };
        assert!(matches!(wanted.next_step(Some(&overdue), later + LAST_CHANCE_MS - 1), Ok(Step::Wait(_))));
        let taken = wanted.next_step(Some(&overdue), later + LAST_CHANCE_MS);
        assert!(matches!(taken, Ok(Step::Refresh(Login { is_in_doubt: true, .. }, _))));
    }
}
