//! Servers' prompts, and completion of the arguments of prompts and templates.

use rmcp::ErrorData;
use rmcp::model::{
    CompleteRequestParams, CompleteResult, GetPromptRequestParams, GetPromptResponse, GetPromptResult, Reference,
};
use serde_json::{Value, json};
use strongroom_image::unknown_name;
use strongroom_protocol::deployment::Role;

use super::catalog::{Catalog, ServersPrompt};
use super::directory::Address;
use super::exchange::{Request, Step};
use super::{Bridge, Context, resources, results, revision_of};
use crate::output::fit_to;

impl Bridge {
    pub(super) async fn prompt(
        &self,
        request: GetPromptRequestParams,
        context: &Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        let (client, catalog) = self.connected().await?;
        let prompt = find(&catalog, &request.name)?;
        let (name, input) =
            (Role::Prompt.name(&prompt.server, &prompt.name), Value::from(request.arguments.unwrap_or_default()));
        let request = Request::new(name.clone(), &input, request.request_state, request.input_responses);
        let answer = match self.exchange(client, request, context).await? {
            Step::InputRequired(questions) => return Ok(questions.into()),
            Step::Failed(failure) => return Err(results::as_error(&failure)),
            Step::Answered(answer) => answer,
        };
        let mut result: GetPromptResult = results::of_request(&answer)?;
        self.link().directory().note_links(&name, result.messages.iter().map(|message| &message.content));
        result.messages.iter_mut().for_each(|message| fit_to(&revision_of(context), &mut message.content));
        result.meta = results::meta_beside(&json!(result), &answer);
        Ok(result.into())
    }

    pub(super) async fn completion(&self, request: CompleteRequestParams) -> Result<CompleteResult, ErrorData> {
        let (client, catalog) = self.connected().await?;
        let (server, reference) = match &request.r#ref {
            Reference::Prompt(prompt) => {
                let prompt = find(&catalog, &prompt.name)?;
                (prompt.server.clone(), json!({ "type": "ref/prompt", "name": prompt.name }))
            }
            Reference::Resource(template) => {
                let owners = catalog.templates.iter().filter(|(_, known)| known.uri_template == template.uri);
                let Address { server, uri, .. } = match Address::qualified(&template.uri) {
                    Some(address) => address,
                    None if owners.clone().next().is_none() => self.locate(&template.uri, &client, &catalog).await?,
                    None => resources::one_of(owners.map(|(server, _)| server.clone()).collect(), &template.uri)?,
                };
                (server, json!({ "type": "ref/resource", "uri": uri }))
            }
            _ => return Ok(CompleteResult::default()),
        };
        if !catalog.has(&server, Role::Complete) {
            return Ok(CompleteResult::default());
        }
        let input = json!({ "ref": reference, "argument": request.argument, "context": request.context });
        let called = client.call(&Role::Complete.name(&server, ""), input.to_string(), None).await;
        match results::of_request(&called.map_err(|failure| results::as_error(&failure))?) {
            // A server of the first revision cannot say beforehand that it has none.
            Err(error) if error.code == rmcp::model::ErrorCode::METHOD_NOT_FOUND => Ok(CompleteResult::default()),
            result => result,
        }
    }
}

fn find<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a ServersPrompt, ErrorData> {
    let unknown = || ErrorData::invalid_params(unknown_name("prompt", name, catalog.prompts.keys()), None);
    catalog.prompts.get(name).ok_or_else(unknown)
}
