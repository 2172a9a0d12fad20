//! Azure's two services for a guest: the wire server, and the instance metadata service. Neither is trusted.

use std::error::Error;
use std::io;
use std::net::SocketAddrV4;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use strongroom_protocol::Blob;
use tokio::net::TcpStream;

const ANSWER_TIME: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 << 10;
const REPORT_ATTEMPTS: usize = 60;
const REPORT_PAUSE: Duration = Duration::from_secs(5);

/// Until it hears this, Azure takes the VM's creation for unfinished, and in the end for failed.
pub(crate) async fn report_ready(wire_server: SocketAddrV4) {
    let request = |builder: http::request::Builder| {
        builder.header("x-ms-version", "2012-11-30").header("x-ms-agent-name", "strongroom")
    };
    let attempt = || async {
        let goal = exchange(wire_server, request(Request::get("/machine?comp=goalstate")), String::new()).await?;
        let health = health(&goal).ok_or_else(|| io::Error::other("its goal state names no container or instance"))?;
        let post = request(Request::post("/machine?comp=health")).header("content-type", "text/xml;charset=utf-8");
        exchange(wire_server, post, health).await
    };
    for _ in 0..REPORT_ATTEMPTS {
        let Err(error) = attempt().await else { return };
        tracing::warn!(%error, "the platform has not heard that the guest is ready");
        tokio::time::sleep(REPORT_PAUSE).await;
    }
}

fn health(goal_state: &[u8]) -> Option<String> {
    let goal = roxmltree::Document::parse(str::from_utf8(goal_state).ok()?).ok()?;
    let text = |tag| {
        let found = goal.descendants().find(|node| node.has_tag_name(tag))?.text()?;
        Some(found.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
    };
    let (incarnation, container, instance) = (text("Incarnation")?, text("ContainerId")?, text("InstanceId")?);
    Some(format!(
        "<Health><GoalStateIncarnation>{incarnation}</GoalStateIncarnation><Container>\
         <ContainerId>{container}</ContainerId><RoleInstanceList><Role><InstanceId>{instance}</InstanceId>\
         <Health><State>Ready</State></Health></Role></RoleInstanceList></Container></Health>"
    ))
}

/// This chip's VCEK and AMD's chain, as PEM.
pub(crate) async fn certificates(metadata: SocketAddrV4) -> io::Result<Blob> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Certification {
        vcek_cert: String,
        certificate_chain: String,
    }

    let request = Request::get("/metadata/THIM/amd/certification").header("metadata", "true");
    let answer: Certification = serde_json::from_slice(&exchange(metadata, request, String::new()).await?)?;
    Ok(format!("{}\n{}", answer.vcek_cert, answer.certificate_chain).into_bytes().into())
}

async fn exchange(server: SocketAddrV4, request: http::request::Builder, body: String) -> io::Result<Bytes> {
    let exchanged = async {
        let request = request.header("host", server.ip().to_string()).body(Full::<Bytes>::from(body))?;
        let stream = TokioIo::new(TcpStream::connect(server).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(tokio::time::timeout(ANSWER_TIME, connection));
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()).into());
        }
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await?;
        Ok::<_, Box<dyn Error + Send + Sync>>(body.to_bytes())
    };
    let answer = tokio::time::timeout(ANSWER_TIME, exchanged).await?;
    answer.map_err(|error| io::Error::other(format!("{server}: {error}")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_goal_states_text_stays_text_in_the_report() {
        let goal = "<GoalState><Incarnation>1</Incarnation><ContainerId>c</ContainerId>\
                    <InstanceId>a&lt;/InstanceId&gt;&amp;</InstanceId></GoalState>";
        let report = super::health(goal.as_bytes()).unwrap();
        let report = roxmltree::Document::parse(&report).unwrap();
        let instance = report.descendants().find(|node| node.has_tag_name("InstanceId")).unwrap();
        assert_eq!(instance.text(), Some("a</InstanceId>&"));
        assert_eq!(super::health(b"<GoalState/>"), None);
    }
}
