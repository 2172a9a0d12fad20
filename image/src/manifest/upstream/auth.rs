//! An HTTP upstream's `auth`: one credential, or a list of them.

use strongroom_protocol::Blob;
use strongroom_protocol::deployment::{AuthScheme, ClientCertificate, HttpAuth};
use strongroom_protocol::rules::{Rule, is_method_parameter, is_same_name};

use crate::manifest::node::{Node, Read};

const MAX_CREDENTIALS: usize = 16;
const MAX_TEXT_BYTES: usize = 1024;
/// These frame or route the request, so a credential in one would change what the gateway checked.
const FRAMING_HEADERS: &[&str] =
    &["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer", "expect", "keep-alive"];
/// Each type, and the keys that it takes besides `type` and `secret`.
const TYPES: [(&str, &[&str]); 9] = [
    ("bearer", &[]),
    ("header", &["name", "prefix"]),
    ("basic", &["user", "password"]),
    ("query", &["name"]),
    ("json", &["name"]),
    ("form", &["name"]),
    ("path", &["prefix"]),
    ("certificate", &["certificate"]),
    ("sigv4", &["key_id"]),
];
const OTHER_KEYS: [&str; 6] = ["name", "prefix", "user", "password", "certificate", "key_id"];

type ReadCertificates = fn(&Node) -> Read<Vec<Blob>>;

pub(super) fn read_all(node: &Node, secrets: &[&str], certificates: ReadCertificates) -> Read<Vec<HttpAuth>> {
    let one = |node: &Node| read(node, secrets, certificates);
    let all = if node.is_list() { node.each(one)? } else { vec![one(node)?] };
    if all.len() > MAX_CREDENTIALS {
        return Err(node.error(format!("there are more credentials than the limit of {MAX_CREDENTIALS}")));
    }
    for (index, auth) in all.iter().enumerate() {
        if let Some(other) = all[..index].iter().find(|other| share_a_place(auth, other)) {
            return Err(node.error(format!("`{}` and `{}` go in the same place; keep one", other.secret, auth.secret)));
        }
    }
    Ok(all)
}

fn share_a_place(one: &HttpAuth, other: &HttpAuth) -> bool {
    use AuthScheme::{Certificate, Form, Json, Path, Query};
    match (&one.scheme, &other.scheme) {
        (Query { name: a }, Query { name: b })
        | (Json { name: a }, Json { name: b })
        | (Form { name: a }, Form { name: b }) => is_same_name(a, b),
        (Path { prefix: a }, Path { prefix: b }) => a.starts_with(b) || b.starts_with(a),
        (Certificate { .. }, Certificate { .. }) => true,
        _ => one.header().is_some() && one.header() == other.header(),
    }
}

fn read(node: &Node, secrets: &[&str], certificates: ReadCertificates) -> Read<HttpAuth> {
    let table = node.table(&[&["type", "secret"], &OTHER_KEYS[..]].concat())?;
    let kind = table.required("type")?.among("type", TYPES.map(|(kind, _)| kind))?;
    for key in OTHER_KEYS {
        let owners = Vec::from_iter(TYPES.iter().filter(|(_, keys)| keys.contains(&key)).map(|(kind, _)| *kind));
        if !owners.contains(&kind.as_str()) {
            table.without(&[key], &format!("`{key}` belongs to type = \"{}\"", owners.join("\" or \"")))?;
        }
    }
    let field = || field_name(table.required("name")?);
    let scheme = match kind.as_str() {
        "bearer" => AuthScheme::Bearer,
        "header" => AuthScheme::Header {
            name: header_name(table.required("name")?)?,
            prefix: table.optional("prefix", one_line)?.unwrap_or_default(),
        },
        "basic" => match table.one_of(&["user", "password"])? {
            ("user", user) if user.text()?.contains(|c: char| c == ':' || c.is_control()) => {
                return Err(user.error("basic authentication allows no colon or control character in the user"));
            }
            ("user", user) => AuthScheme::Basic { user: user.string()? },
            (_, password) => AuthScheme::BasicUser { password: one_line(password)? },
        },
        "query" => AuthScheme::Query { name: field()? },
        "json" => AuthScheme::Json { name: field()? },
        "form" => AuthScheme::Form { name: field()? },
        "path" => AuthScheme::Path { prefix: path_prefix(table.required("prefix")?)? },
        "certificate" => {
            let at = table.required("certificate")?;
            let is_secret = secrets.contains(&at.text()?);
            let chain = if is_secret {
                ClientCertificate::Secret(at.string()?)
            } else {
                ClientCertificate::Der(certificates(at)?)
            };
            AuthScheme::Certificate { chain }
        }
        _ => AuthScheme::Sigv4 { key_id: table.optional("key_id", |id| id.among("secret", secrets))? },
    };
    Ok(HttpAuth { secret: table.required("secret")?.among("secret", secrets)?, scheme })
}

fn one_line(node: &Node) -> Read<String> {
    match node.text()? {
        text if text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control) => Ok(text.into()),
        _ => Err(node.error(format!("write one line of up to {MAX_TEXT_BYTES} bytes"))),
    }
}

fn header_name(node: &Node) -> Read<String> {
    let name: http::HeaderName = node.parse()?;
    if FRAMING_HEADERS.contains(&name.as_str()) {
        return Err(node.error(format!("`{name}` frames the request and cannot carry a credential")));
    }
    Ok(name.to_string())
}

fn field_name(node: &Node) -> Read<String> {
    match one_line(node)? {
        name if is_same_name(&name, "") || is_method_parameter(&name) => {
            Err(node.error("expected a field's name, such as \"api_key\""))
        }
        name => Ok(name),
    }
}

fn path_prefix(node: &Node) -> Read<String> {
    let prefix = one_line(node)?;
    let is_plain = prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~:=@".contains(&byte));
    if is_plain && format!("GET {prefix}").parse::<Rule>().is_ok() {
        return Ok(prefix);
    }
    Err(node.error("write the path up to the secret, such as \"/bot\" or \"/v2/\""))
}
