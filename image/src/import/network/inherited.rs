//! Credentials that a server finds by itself: in the client's own variables, in an AWS profile, or in Google's files.
//! Each becomes a variable here, and is then imported as any other.

use std::path::Path;

use serde_json::json;
use strongroom_protocol::deployment::placeholder;

use crate::import::draft::Draft;
use crate::import::launchers::Program;
use crate::import::reading::{document, secret_reference};
use crate::import::recipes::{GoogleFiles, Subject};
use crate::import::words::{is_among, names_secret};

const AWS_KEYS: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const AWS_PROFILES: &str =
    "AWS_API_MCP_PROFILE_NAME AWS_CONFIG_FILE AWS_DEFAULT_PROFILE AWS_PROFILE AWS_SHARED_CREDENTIALS_FILE";

pub(crate) fn prepare(program: &mut Program, subject: &Subject, draft: &mut Draft) {
    let services = subject.services();
    let is_given = |name: &str| names_secret(name.split('=').next().unwrap_or_default());
    let options = program.args.iter().filter(|word| word.starts_with('-'));
    let has_credential = options.chain(program.env.iter().map(|(name, _)| name)).any(|name| is_given(name));
    if let Some(files) = &subject.recipe.google {
        google(files, program, draft);
    } else if services.iter().any(|service| service.is_aws()) {
        aws(program, draft);
    } else if !has_credential && program.binds.is_none() {
        let mut usual = services.iter().flat_map(|service| &service.variables);
        let inherited = usual.find(|variable| draft.options.variables.contains_key(*variable));
        program.env.extend(inherited.map(|variable| (variable.clone(), secret_reference(variable))));
    }
}

fn aws(program: &mut Program, draft: &mut Draft) {
    let env = &mut program.env;
    if env.extract_if(.., |(name, _)| is_among(name, AWS_PROFILES)).count() > 0 {
        draft.note(
            "its AWS profile is left out; `aws configure export-credentials --format env` prints a profile's keys",
        );
    }
    if env.extract_if(.., |(name, _)| name == "AWS_SESSION_TOKEN").count() > 0 {
        draft.note(
            "AWS_SESSION_TOKEN is left out; give it lasting keys, or a secret with `federate` for temporary ones",
        );
    }
    let names = ["AWS_REGION", "AWS_DEFAULT_REGION"];
    let own = env.iter().find(|(name, _)| names.contains(&name.as_str())).map(|(_, region)| region);
    let region = own.or_else(|| names.iter().find_map(|name| draft.options.variables.get(*name)));
    let region = region.map_or("us-east-1", String::as_str).to_owned();
    let keys = AWS_KEYS.map(|name| (name, secret_reference(name)));
    // An SDK would otherwise ask the machine's metadata service, and wait for it.
    let settings = [(names[0], region.clone()), (names[1], region), ("AWS_EC2_METADATA_DISABLED", "true".into())];
    for (name, value) in keys.into_iter().chain(settings) {
        if env.iter().all(|(own, _)| own != name) {
            env.push((name.into(), value));
        }
    }
}

/// The server gets two files of placeholders, and the broker gets what the real ones hold.
fn google(files: &GoogleFiles, program: &mut Program, draft: &mut Draft) {
    let mut read = |(variable, usual): &(String, String)| {
        let named = program.env.extract_if(.., |(name, _)| name == variable).last().map(|(_, path)| path);
        let path = draft.options.resolve(&program.folder, named.as_ref().unwrap_or(usual));
        draft.private_files.push(path.clone());
        document(&path).unwrap_or_default()
    };
    let (client, tokens) = (read(&files.client), read(&files.tokens));
    let client = client.get("installed").unwrap_or(&client["web"]);
    let id = client["client_id"].as_str().unwrap_or_else(|| {
        draft.note(format!("{} has no OAuth client; write yours as `client_id`", files.client.1));
        "YOUR-CLIENT-ID"
    });
    let secret =
        client["client_secret"].as_str().map_or_else(|| secret_reference("GOOGLE_CLIENT_SECRET"), String::from);
    program.env.extend([("GOOGLE_CLIENT_ID".into(), id.into()), ("GOOGLE_CLIENT_SECRET".into(), secret)]);
    program.env.extend(tokens["refresh_token"].as_str().map(|token| ("GOOGLE_REFRESH_TOKEN".into(), token.into())));
    draft.note(format!("its credentials are those in {} and {}", files.client.1, files.tokens.1));

    let (folder, inert) = (Path::new("tools").join(&draft.name), placeholder(&draft.name));
    let client = json!({ "installed": { "client_id": id, "client_secret": inert } });
    let tokens = json!({ "access_token": inert, "refresh_token": inert, "token_type": "Bearer" });
    for ((variable, _), name, contents) in
        [(&files.client, "client.json", client), (&files.tokens, "tokens.json", tokens)]
    {
        draft.files.push((folder.join(name), format!("{contents:#}\n")));
        draft.env.insert(variable.clone(), format!("/tool/{name}").into());
    }
    draft.set("files", folder.display().to_string());
}
