//! Which part of the bridge serves each of MCP's requests.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CompleteRequestParams, CompleteResult, GetPromptRequestParams,
    GetPromptResponse, Implementation, InitializeRequestParams, InitializeResult, ListPromptsResult,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ServerConfig, SetLevelRequestParams, SubscribeRequestParams,
    SubscriptionFilter, UnsubscribeRequestParams,
};
use rmcp::service::{NotificationContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use strongroom_image::unknown_name;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::Catalog;
use super::exchange::{Request, Step};
use super::link::Lent;
use super::{Bridge, Context, Sessions, news, results, revision_of, subscriptions};

type Served<T> = Result<T, ErrorData>;
type Page = Option<PaginatedRequestParams>;

impl Bridge {
    pub(super) async fn connected(&self) -> Served<(Lent, Arc<Catalog>)> {
        self.link().connected().await.map_err(|failure| results::as_error(&failure))
    }

    async fn call(&self, request: CallToolRequestParams, context: &Context) -> Served<CallToolResponse> {
        let (client, catalog) = match self.link().connected().await {
            Ok(connected) => connected,
            Err(failure) => return Ok(results::failed(&failure).into()),
        };
        let catalog = self.link().catalog_with(&request.name, catalog).await;
        let Some((name, tool)) = catalog.tool(&request.name) else {
            return Err(ErrorData::invalid_params(unknown_name("tool", &request.name, catalog.tools.keys()), None));
        };
        let input = Value::from(request.arguments.unwrap_or_default());
        let request = Request::new(name.clone(), &input, request.request_state, request.input_responses);
        Ok(match self.exchange(client, request, context).await? {
            Step::InputRequired(questions) => questions.into(),
            Step::Failed(failure) => results::failed(&failure).into(),
            Step::Answered(answer) => {
                let result = results::for_agent(*answer, tool, &revision_of(context));
                self.link().directory().note_links(name, &result.content);
                result.into()
            }
        })
    }
}

/// Dropping a call cancels it in the enclave.
async fn unless_cancelled<T>(context: &Context, serving: impl Future<Output = Served<T>>) -> Served<T> {
    let served = context.ct.run_until_cancelled(serving).await;
    served.unwrap_or_else(|| Err(ErrorData::internal_error("the call was cancelled", None)))
}

impl ServerHandler for Bridge {
    fn get_info(&self) -> ServerConfig {
        let catalog = self.link().latest();
        let mut info = ServerConfig::new(catalog.capabilities());
        info.instructions.clone_from(&catalog.instructions);
        info.with_server_info(Implementation::new("strongroom", env!("CARGO_PKG_VERSION")))
    }

    async fn initialize(&self, request: InitializeRequestParams, context: Context) -> Served<InitializeResult> {
        if self.sessions == Sessions::Many {
            self.own.get_or_init(|| self.shared.another().into());
        }
        context.peer.set_peer_info(request.clone());
        let tell = || tokio::spawn(news::tell_session(self.link().events(), context.peer, self.state.clone()));
        self.telling.get_or_init(|| AbortOnDropHandle::new(tell()));
        self.negotiate_initialize(&request)
    }

    async fn set_level(&self, request: SetLevelRequestParams, _: Context) -> Served<()> {
        self.state().log_level = request.level;
        Ok(())
    }

    async fn on_roots_list_changed(&self, _: NotificationContext<RoleServer>) {
        let mut state = self.state();
        state.roots = None;
        state.roots_changes += 1;
    }

    async fn list_tools(&self, _: Page, _: Context) -> Served<ListToolsResult> {
        let (_, catalog) = self.connected().await?;
        Ok(ListToolsResult::with_all_items(catalog.tools.values().map(|(_, tool)| tool.clone()).collect()))
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> Served<CallToolResponse> {
        unless_cancelled(&context, self.call(request, &context)).await
    }

    async fn list_prompts(&self, _: Page, _: Context) -> Served<ListPromptsResult> {
        let (_, catalog) = self.connected().await?;
        Ok(ListPromptsResult::with_all_items(catalog.prompts.values().map(|prompt| prompt.shown.clone()).collect()))
    }

    async fn get_prompt(&self, request: GetPromptRequestParams, context: Context) -> Served<GetPromptResponse> {
        unless_cancelled(&context, self.prompt(request, &context)).await
    }

    async fn complete(&self, request: CompleteRequestParams, context: Context) -> Served<CompleteResult> {
        unless_cancelled(&context, self.completion(request)).await
    }

    async fn list_resources(&self, _: Page, context: Context) -> Served<ListResourcesResult> {
        unless_cancelled(&context, self.resources()).await.map(ListResourcesResult::with_all_items)
    }

    async fn list_resource_templates(&self, _: Page, _: Context) -> Served<ListResourceTemplatesResult> {
        Ok(ListResourceTemplatesResult::with_all_items(self.connected().await?.1.shown_templates()))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Served<ReadResourceResponse> {
        unless_cancelled(&context, self.read(request, &context)).await
    }

    async fn subscribe(&self, request: SubscribeRequestParams, context: Context) -> Served<()> {
        let subscription = unless_cancelled(&context, self.follow(&request.uri)).await?;
        self.state().subscriptions.extend(subscription.map(|subscription| (request.uri, subscription)));
        Ok(())
    }

    async fn unsubscribe(&self, request: UnsubscribeRequestParams, _: Context) -> Served<()> {
        self.state().subscriptions.remove(&request.uri);
        Ok(())
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        let mut accepted = requested.clone();
        accepted.resource_subscriptions.iter_mut().for_each(|uris| uris.truncate(subscriptions::MAX_FOR_A_STREAM));
        Some(accepted)
    }

    async fn listen(&self, context: SubscriptionContext) -> Served<()> {
        context.request_context().ct.run_until_cancelled(self.tell_stream(&context)).await.unwrap_or(Ok(()))
    }
}
