//! Minting that spends nothing, and that each broker so does on its own.

use strongroom_protocol::minting::{Endpoint, Exchange, Federated, OAuth, OAuthGrant, Recipe};
use strongroom_protocol::{Check, Failure, Secret};

use super::answer::{Issued, NoToken};
use super::discovery::{self, Provider};
use super::https::{Answer, Connection, Post};
use super::issuer::Attested;
use super::order::{Minting, Order};
use super::requests;
use crate::clock::now_ms;
use crate::token::Token;

const FEDERATED_LIFE_MS: u64 = 10 * 60_000;
const GOOGLE_IAM_SCOPE: &str = "https://www.googleapis.com/auth/iam";

struct Asker<'a> {
    order: &'a Order,
    minting: &'a Minting,
}

impl Asker<'_> {
    async fn ask(
        &self,
        endpoint: &Endpoint,
        post: Post,
        read: impl FnOnce(&Answer, u64) -> Result<Issued, NoToken>,
    ) -> Result<Token, Failure> {
        self.ask_on(Connection::open(endpoint, &self.minting.reach).await?, endpoint, post, read).await
    }

    async fn ask_on(
        &self,
        connection: Connection,
        endpoint: &Endpoint,
        post: Post,
        read: impl FnOnce(&Answer, u64) -> Result<Issued, NoToken>,
    ) -> Result<Token, Failure> {
        let asked_ms = now_ms();
        let answer = connection.post(post).await?;
        let Issued { value, life_ms } = self.order.screen(endpoint, read(&answer, asked_ms), &[])?;
        Ok(Token::new(value, asked_ms, life_ms))
    }

    async fn oauth(&self, endpoint: &Endpoint, post: Post) -> Result<Token, Failure> {
        self.ask(endpoint, post, |answer, _| answer.oauth()).await
    }

    /// No login records which provider the client belongs to, so the owner must have named it.
    async fn discover(&self, declared: &OAuth) -> Result<Token, Failure> {
        let reach = &self.minting.reach;
        let provider = Provider::find(declared, reach).await?;
        if declared.issuer.is_none() {
            let remedy = format!("if that is where the client belongs, add issuer = \"{}\"", provider.issuer());
            return Err(Failure::refused(Check::Mint, format!("the resource has named its provider; {remedy}")));
        }
        let binding = provider.binding(declared, provider.scopes_for(declared));
        let (order, oauth) = discovery::bound(self.order, declared, &binding);
        let post = requests::client_credentials(&order.source, &oauth)?;
        let connection = discovery::connect(declared, Some(&binding), reach).await?;
        self.ask_on(connection, &oauth.endpoint, post, |answer, _| answer.oauth()).await
    }

    async fn federate(
        &self,
        Federated { audience, exchange }: &Federated,
        attested: &Attested,
    ) -> Result<Token, Failure> {
        let signed_ms = now_ms();
        let jwt = self.minting.issuer()?.sign(attested, audience, signed_ms, FEDERATED_LIFE_MS);
        let Some((endpoint, exchange)) = exchange else {
            return Ok(Token::new(Secret::new(jwt.as_bytes().into()), signed_ms, Some(FEDERATED_LIFE_MS)));
        };
        match exchange {
            Exchange::Aws { role, duration_seconds } => {
                let post = requests::aws(&jwt, role, *duration_seconds, &attested.subject());
                self.ask(endpoint, post, Answer::aws_keys).await
            }
            Exchange::Google { scopes, service_account: None } => {
                self.oauth(endpoint, requests::google(&jwt, audience, &scopes.join(" "))).await
            }
            Exchange::Google { scopes, service_account: Some(account) } => {
                let federated = self.oauth(endpoint, requests::google(&jwt, audience, GOOGLE_IAM_SCOPE)).await?;
                let post = requests::google_service_account(&federated.value, scopes);
                self.ask(account, post, |answer, now_ms| answer.dated("accessToken", "expireTime", now_ms)).await
            }
            Exchange::Entra { client_id, scopes } => {
                self.oauth(endpoint, requests::entra(&jwt, client_id, scopes)).await
            }
        }
    }
}

/// For any recipe but a refresh.
pub(super) async fn mint(order: &Order, attested: &Attested, minting: &Minting) -> Result<Token, Failure> {
    let (asker, source) = (Asker { order, minting }, &order.source);
    match source.recipe() {
        Recipe::OAuth(oauth @ OAuth { endpoint, grant: OAuthGrant::JwtBearer { subject }, .. }) => {
            asker.oauth(endpoint, requests::jwt_bearer(source, oauth, subject.as_ref())?).await
        }
        Recipe::OAuth(oauth) if oauth.grant.is_discovered() => asker.discover(oauth).await,
        Recipe::OAuth(oauth) => asker.oauth(&oauth.endpoint, requests::client_credentials(source, oauth)?).await,
        Recipe::GitHubApp(app) => {
            let post = requests::github_app(source, app)?;
            asker.ask(&app.endpoint, post, |answer, now_ms| answer.dated("token", "expires_at", now_ms)).await
        }
        Recipe::Federated(federated) => asker.federate(federated, attested).await,
    }
}
