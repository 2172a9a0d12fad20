//! One caller's own values, for as long as the enclave holds them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use strongroom_client::lease::Term;
use strongroom_gateway::{Keyring, LeasedSecret};
use strongroom_protocol::personal::broker::Lent;
use tokio::time::Instant;

/// A caller's values are wiped when nothing has used them for this long.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// Between two requests for a newer token.
const RENEWAL_SPACING: Duration = Duration::from_millis(500);

pub(super) struct Ring {
    /// By secret.
    pub(super) values: BTreeMap<String, Value>,
    /// By program. Calls that began before a keyring was retired still have it.
    keyrings: BTreeMap<String, Arc<Keyring>>,
    retired: Vec<Weak<Keyring>>,
    used: Instant,
}

/// It is held as a minted secret is, so that a new value reaches the calls that are running.
pub(super) struct Value {
    pub(super) secret: Arc<LeasedSecret>,
    /// Held while the broker is asked, so that calls that come together share one answer.
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
    /// An answer with an earlier mark is out of date.
    floor: u64,
    /// The mark of what it has, and until when new work may begin with that.
    held: Option<(u64, Term)>,
    renewal: Option<Instant>,
}

impl Default for Value {
    fn default() -> Self {
        Self { secret: LeasedSecret::minted().into(), turn: Arc::default(), floor: 0, held: None, renewal: None }
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        self.secret.wipe();
    }
}

impl Value {
    pub(super) fn is_usable(&self) -> bool {
        self.held.is_some_and(|(mark, term)| mark >= self.floor && !term.has_ended())
    }

    pub(super) fn was_given(&self) -> bool {
        self.held.is_some()
    }

    /// Whether the caller made this change after giving what is held.
    pub(super) fn is_before(&self, mark: u64) -> bool {
        self.held.is_none_or(|(own, _)| own < mark)
    }

    pub(super) fn outdate(&mut self, mark: u64) {
        if self.is_before(mark) {
            (self.floor, self.renewal) = (self.floor.max(mark), self.held.map(|_| Instant::now()));
        }
    }

    /// Returns whether the value is another than before.
    pub(super) fn take_up(&mut self, name: &str, Lent { mark, token, renew_ms }: Lent) -> bool {
        if mark < self.floor {
            self.renewal = self.held.map(|_| Instant::now());
            return false;
        }
        let (now, valid_for) = (Instant::now(), token.valid_for());
        self.held = Some((mark, Term::until(now + token.usable_for())));
        let wait = |ms| Duration::from_millis(ms).min(valid_for).max(RENEWAL_SPACING);
        self.renewal = renew_ms.map(|ms| now + wait(ms));
        self.secret.renew(name, token.value, valid_for)
    }

    pub(super) fn try_again_in(&mut self, pause: Duration) {
        self.renewal = self.held.map(|_| Instant::now() + pause);
    }

    /// True once for each renewal that is due.
    pub(super) fn take_renewal(&mut self, now: Instant) -> bool {
        self.renewal.take_if(|due| *due <= now).is_some()
    }
}

impl Default for Ring {
    fn default() -> Self {
        Self { values: BTreeMap::new(), keyrings: BTreeMap::new(), retired: Vec::new(), used: Instant::now() }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.retire(|_, _| true);
    }
}

impl Ring {
    /// `make` is given the ring's values if the program has no keyring yet.
    pub(super) fn keyring(&mut self, program: &str, make: impl FnOnce(&Self) -> Keyring) -> Arc<Keyring> {
        self.used = Instant::now();
        self.drop_retired();
        if !self.keyrings.contains_key(program) {
            self.keyrings.insert(program.into(), make(self).into());
        }
        self.keyrings[program].clone()
    }

    /// Those that `is_stale` picks, given the program's name.
    pub(super) fn retire(&mut self, is_stale: impl Fn(&str, &Keyring) -> bool) {
        for (_, keyring) in self.keyrings.extract_if(.., |program, keyring| is_stale(program, keyring)) {
            keyring.retired.cancel();
            self.retired.push(Arc::downgrade(&keyring));
        }
    }

    /// A retired keyring may hold a secret of the owner's that is no longer leased.
    pub(super) fn drop_retired(&mut self) {
        self.retire(|_, keyring| keyring.retired.is_cancelled());
    }

    pub(super) fn remove(&mut self, secret: &str) {
        self.values.remove(secret);
        self.retire(|_, keyring| keyring.names().any(|name| name == secret));
    }

    /// A new lease may follow a push or a restore, so the broker is asked for each value again: before its next use, or at
    /// once if something is using it.
    pub(super) fn doubt(&mut self) {
        let (now, is_lent) = (Instant::now(), self.is_lent());
        for value in self.values.values_mut() {
            // After a restore, marks begin lower. With no question under way, no answer can be out of date.
            if Arc::strong_count(&value.turn) == 1 {
                value.floor = 0;
            }
            if let Some((_, term)) = &mut value.held {
                *term = Term::until(now);
                value.renewal = if is_lent { Some(now) } else { value.renewal };
            }
        }
    }

    fn is_lent(&self) -> bool {
        self.retired.iter().any(|it| it.strong_count() > 0)
            || self.keyrings.values().any(|it| Arc::strong_count(it) > 1)
    }

    /// Whether no call, no sandbox and no request to the broker has used it for a while.
    pub(super) fn is_idle(&mut self, now: Instant) -> bool {
        self.drop_retired();
        self.retired.retain(|keyring| keyring.strong_count() > 0);
        let is_awaited = |value: &Value| value.held.is_none() && Arc::strong_count(&value.turn) > 1;
        if self.is_lent() || self.values.values().any(is_awaited) {
            self.used = now;
        }
        now.saturating_duration_since(self.used) >= IDLE_TIME
    }
}

#[cfg(test)]
mod tests {
    use strongroom_protocol::Secret;
    use strongroom_protocol::admission::Token;

    use super::*;

    fn lent(mark: u64, value: &str) -> Lent {
        let token = Token { value: Secret::new(value.into()), usable_ms: u64::MAX, valid_ms: u64::MAX };
        Lent { mark, token, renew_ms: None }
    }

    #[test]
    fn a_ring_is_idle_only_a_while_after_the_last_holder_of_a_keyring_has_gone() {
        let (mut ring, start) = (Ring::default(), Instant::now());
        let keyring = ring.keyring("tool", |_| Keyring::new(BTreeMap::new(), &Default::default()));
        assert!(!ring.is_idle(start + 2 * IDLE_TIME));
        keyring.retired.cancel();
        assert!(!ring.is_idle(start + 4 * IDLE_TIME));
        drop(keyring);
        assert!(!ring.is_idle(start + 4 * IDLE_TIME + IDLE_TIME / 2));
        assert!(ring.is_idle(start + 5 * IDLE_TIME));
    }

    #[test]
    fn after_a_new_lease_a_value_is_asked_for_again_and_a_lower_mark_is_taken() {
        let mut ring = Ring::default();
        let value = ring.values.entry("calendar".into()).or_default();
        value.outdate(5);
        assert!(value.take_up("calendar", lent(5, "given-after-the-backup")) && value.is_usable());
        ring.doubt();
        let value = ring.values.get_mut("calendar").unwrap();
        assert!(!value.is_usable() && value.was_given() && !value.take_renewal(Instant::now()));
        assert!(value.take_up("calendar", lent(1, "as-in-the-backup")) && value.is_usable());

        let _running = ring.keyring("tool", |_| Keyring::new(BTreeMap::new(), &Default::default()));
        ring.doubt();
        assert!(ring.values.get_mut("calendar").unwrap().take_renewal(Instant::now()));
    }

    #[test]
    fn an_answer_that_a_change_has_overtaken_is_not_used() {
        let mut value = Value::default();
        value.outdate(2);
        assert!(!value.take_up("calendar", lent(1, "the-earlier-value")) && !value.is_usable());
        assert!(value.take_up("calendar", lent(2, "the-later-value")) && value.is_usable());
        value.outdate(2);
        assert!(value.is_usable());
        value.outdate(3);
        assert!(!value.is_usable() && value.take_renewal(Instant::now()));
    }
}
