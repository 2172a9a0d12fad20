//! Who calls, whom they believe, and what their conversation has read.

use std::sync::{Arc, Mutex};

use strongroom_protocol::front_door::claimed_subject;
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Failure, Secret, SigningKey};

use crate::Pin;

type IdTokens = dyn Fn() -> Result<Secret, Failure> + Send + Sync;

/// One conversation of one caller.
///
/// Its clones, and all connections that are made with them, share the conversation's labels. Nothing takes one away.
#[derive(Clone)]
pub struct Caller {
    /// A person's is made on the spot, and stands for nobody.
    pub(crate) key: Arc<SigningKey>,
    id_tokens: Option<Arc<IdTokens>>,
    pub(crate) pin: Option<Arc<Pin>>,
    labels: Arc<Mutex<Labels>>,
}

impl Caller {
    /// One that `[callers]` names by its `key`.
    pub fn with_key(key: SigningKey) -> Self {
        Self { key: key.into(), id_tokens: None, pin: None, labels: Arc::default() }
    }

    /// A person. `newest` is asked before each request, so it must be quick. Its token goes only to a checked enclave.
    pub fn with_id_token(newest: impl Fn() -> Result<Secret, Failure> + Send + Sync + 'static) -> Self {
        Self { id_tokens: Some(Arc::new(newest)), ..Self::with_key(SigningKey::generate()) }
    }

    /// Believes only evidence of this build. Of a [`crate::Connection`], only the addresses are then used.
    pub fn pinned_to(self, pin: Pin) -> Self {
        Self { pin: Some(pin.into()), ..self }
    }

    pub fn pin(&self) -> Option<&Pin> {
        self.pin.as_deref()
    }

    pub fn labels(&self) -> Labels {
        self.add_labels(Labels::NONE)
    }

    /// Returns all that it now has. Each connection tells its enclave before it sends anything more.
    pub fn add_labels(&self, more: Labels) -> Labels {
        let mut labels = self.labels.lock().expect("no panic holds the labels");
        *labels |= more;
        *labels
    }

    /// The same in every process of this caller, and in the SDKs.
    pub(crate) fn identity(&self) -> String {
        match &self.id_tokens {
            Some(newest) => newest().ok().and_then(|token| claimed_subject(token.expose())).unwrap_or_default(),
            None => self.key.public().to_string(),
        }
    }

    pub(crate) fn id_token(&self) -> Result<Option<Secret>, Failure> {
        self.id_tokens.as_ref().map(|newest| newest()).transpose()
    }
}
