//! How much one call may ask of its caller: the number of questions, and the time that its clock stands still for them.

use std::sync::MutexGuard;
use std::time::Duration;

use strongroom_protocol::call::{THINKING_TIME, ToCaller};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::call::Call;
use crate::dialogue::Answer;

pub(crate) const MAX_QUESTIONS: usize = 64;

#[derive(Default)]
pub(crate) struct Questions {
    asked: usize,
    open: usize,
    /// Since when the clock has stood still, and for how many answers.
    waiting: Option<(Instant, usize)>,
    /// How long it stood still before that.
    waited: Duration,
}

impl Questions {
    /// Returns when the time for answers runs out. Waits that overlap count once.
    fn begin_wait(&mut self, now: Instant) -> Instant {
        let (since, answers) = self.waiting.unwrap_or((now, 0));
        self.waiting = Some((since, answers + 1));
        since + THINKING_TIME.saturating_sub(self.waited)
    }

    fn end_wait(&mut self, now: Instant) {
        match self.waiting.take() {
            Some((since, answers @ 2..)) => self.waiting = Some((since, answers - 1)),
            last => self.waited += last.map(|(since, _)| now - since).unwrap_or_default(),
        }
    }
}

/// Dropping it withdraws the question, unless that has been answered.
pub(crate) struct OpenQuestion<'a> {
    call: &'a Call,
    pub(crate) number: u64,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        let Self { call, number: question } = *self;
        call.questions().open -= 1;
        if call.session.dialogue.withdraw(question) {
            let _ = call.session.outgoing.try_send(ToCaller::Withdrawn { id: call.id, question });
        }
    }
}

struct Wait<'a>(&'a Call);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.questions().end_wait(Instant::now());
    }
}

impl Call {
    fn questions(&self) -> MutexGuard<'_, Questions> {
        self.questions.lock().expect("no panic holds a call's questions")
    }

    pub(crate) fn open_questions(&self) -> usize {
        self.questions().open
    }

    pub(crate) fn open_question(&self) -> Result<(OpenQuestion<'_>, oneshot::Receiver<Answer>), String> {
        let mut questions = self.questions();
        if questions.asked == MAX_QUESTIONS {
            return Err(format!("a call may ask {MAX_QUESTIONS} questions"));
        }
        (questions.asked, questions.open) = (questions.asked + 1, questions.open + 1);
        let (number, answer) = self.session.dialogue.open();
        Ok((OpenQuestion { call: self, number }, answer))
    }

    /// Stops the call's clock until the future is dropped, or until the call has used up its time for answers.
    pub(crate) async fn think(&self) {
        let until = self.questions().begin_wait(Instant::now());
        let _guards = (Wait(self), self.stop_clock());
        tokio::time::sleep_until(until).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_chain_of_questions_stops_the_clock_for_longer() {
        let (mut questions, start) = (Questions::default(), Instant::now());
        let at = |minutes| start + Duration::from_mins(minutes);
        assert_eq!([questions.begin_wait(at(0)), questions.begin_wait(at(3))], [at(10); 2]);
        questions.end_wait(at(4));
        questions.end_wait(at(6));
        assert_eq!(questions.begin_wait(at(20)), at(24));
        questions.end_wait(at(24));
        assert_eq!(questions.begin_wait(at(30)), at(30));
    }
}
