//! What an MCP server asks of the caller whose call it serves.

use strongroom_protocol::call::{FromCaller, MAX_QUESTION_BYTES, Topic};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping it without an answer refuses it.
pub struct Question {
    pub topic: Topic,
    /// The parameters of MCP's request, as JSON text.
    pub params: String,
    number: u64,
    answer: Result<String, String>,
    outgoing: mpsc::UnboundedSender<FromCaller>,
    withdrawn: CancellationToken,
}

impl Question {
    pub(crate) fn new(
        number: u64,
        topic: Topic,
        params: String,
        outgoing: mpsc::UnboundedSender<FromCaller>,
    ) -> (Self, DropGuard) {
        let (answer, withdrawn) = (Err("this caller takes no questions".into()), CancellationToken::new());
        let withdraws = withdrawn.clone().drop_guard();
        (Self { topic, params, number, answer, outgoing, withdrawn }, withdraws)
    }

    /// No other question on this connection has it.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// With MCP's result as JSON text, or with why there is none. The server reads either.
    pub fn answer(mut self, answer: Result<String, String>) {
        let (Ok(text) | Err(text)) = &answer;
        self.answer = match text.len() > MAX_QUESTION_BYTES {
            true => Err(format!("the answer is larger than the limit of {MAX_QUESTION_BYTES} bytes")),
            false => answer,
        };
    }

    /// Returns once the server no longer waits for the answer.
    pub async fn withdrawn(&self) {
        self.withdrawn.cancelled().await;
    }

    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.is_cancelled()
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        // It may be asked again, for another call.
        if self.is_withdrawn() {
            return;
        }
        let answer = std::mem::replace(&mut self.answer, Ok(String::new()));
        let _ = self.outgoing.send(FromCaller::Answer { question: self.number, answer });
    }
}
