//! Masking a short or plain value would change data that only happens to hold it, and show a tool what the value is.

use std::collections::BTreeSet;

use strongroom_protocol::{Check, Failure, Secret};

const MIN_MASKED_BYTES: usize = 12;
const MIN_DIFFERENT_BYTES: usize = 5;

pub(crate) fn check(name: &str, value: &Secret) -> Result<(), Failure> {
    if !is_weak(value) {
        return Ok(());
    }
    let message = format!(
        "secret `{name}` is too weak to mask safely; give it a value of at least {MIN_MASKED_BYTES} characters, \
         {MIN_DIFFERENT_BYTES} of them different, not counting a scheme such as `Token`"
    );
    Err(Failure::refused(Check::WeakSecret, message))
}

/// Of `Token X` the gateway masks X alone too.
fn is_weak(value: &Secret) -> bool {
    let words = Vec::from_iter(value.expose().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
    let masked = match words[..] {
        [_scheme, token] => token,
        _ => value.expose().trim_ascii(),
    };
    masked.len() < MIN_MASKED_BYTES || BTreeSet::from_iter(masked).len() < MIN_DIFFERENT_BYTES
}
