//! Keeps the template that one program's sandboxes are copied from, and replaces it from time to time.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use strongroom_protocol::call::TemplateStatus;
use strongroom_sandbox::Template;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::factory::InstanceFactory;

/// Copies share a memory layout and their hashes' keys, so what one caller learns of those soon stops being true.
const MAX_COPIES: u32 = 2000;
const MAX_AGE: Duration = Duration::from_mins(10);

/// What is executed once, for the sake of all later sandboxes.
#[derive(Clone)]
pub(crate) enum Recipe {
    Image(Vec<String>),
    /// It leaves this file in `/tmp`.
    Cache {
        argv: Vec<String>,
        file: &'static str,
    },
}

#[derive(Default)]
pub(crate) struct Templates {
    /// `None` for a program that is to have no template. An error says why it cannot.
    recipe: Option<Result<Recipe, &'static str>>,
    newest: Mutex<Option<Attempt>>,
    is_due: Notify,
}

struct Attempt {
    /// Without one, the program is started afresh until the next attempt.
    kept: Option<(Arc<Form>, OwnedSemaphorePermit)>,
    made: Instant,
    starts: AtomicU32,
}

pub(crate) enum Form {
    Image(Template),
    /// The program is executed as `argv`, and gets `input` before any other: the cache's length, and the cache.
    Cache {
        argv: Vec<String>,
        input: Vec<u8>,
    },
}

impl Form {
    async fn make(factory: &InstanceFactory, recipe: Recipe) -> Result<Self, String> {
        let (spawner, blueprint) = (&factory.spawner, factory.layout.ready().await.map_err(|failure| failure.message)?);
        let made = async {
            match recipe {
                Recipe::Image(argv) => spawner.template(blueprint, argv).await.map(Self::Image),
                Recipe::Cache { argv, file } => {
                    let cache = spawner.rehearse(blueprint, argv.clone(), file).await?;
                    Ok(Self::Cache { argv, input: [&(cache.len() as u32).to_le_bytes(), &cache[..]].concat() })
                }
            }
        };
        timeout(factory.start_time(), made).await.unwrap_or_else(|_| Err("its imports do not finish in time".into()))
    }

    pub(crate) fn image(&self) -> Option<&Template> {
        if let Self::Image(template) = self { Some(template) } else { None }
    }

    fn kib(&self) -> u32 {
        match self {
            Self::Image(template) => (template.bytes() >> 10) as u32,
            Self::Cache { input, .. } => (input.len() >> 10) as u32,
        }
    }
}

impl Attempt {
    /// Counts one more start.
    fn is_worn_by_start(&self, now: Instant) -> bool {
        self.starts.fetch_add(1, Ordering::Relaxed) + 1 >= MAX_COPIES || now - self.made >= MAX_AGE
    }
}

impl Templates {
    pub(crate) fn new(recipe: Option<Result<Recipe, &'static str>>) -> Self {
        Self { recipe, ..Self::default() }
    }

    fn newest(&self) -> MutexGuard<'_, Option<Attempt>> {
        self.newest.lock().expect("no panic holds a template")
    }

    /// The old one serves while the next is made. A program that nobody calls keeps the one that it has.
    pub(crate) fn for_copy(&self) -> Option<Arc<Form>> {
        let newest = self.newest();
        let attempt = newest.as_ref()?;
        if attempt.is_worn_by_start(Instant::now()) {
            self.is_due.notify_waiters();
        }
        attempt.kept.as_ref().map(|(form, _)| form.clone())
    }

    pub(crate) async fn renew(&self, factory: &InstanceFactory, budget: &Arc<Semaphore>) {
        loop {
            self.is_due.notified().await;
            self.make(factory, budget).await;
        }
    }

    /// `budget` is the pools' memory, in KiB.
    pub(crate) async fn make(&self, factory: &InstanceFactory, budget: &Arc<Semaphore>) {
        let made = match self.recipe.clone() {
            None => return,
            Some(Ok(recipe)) => Form::make(factory, recipe).await,
            Some(Err(reason)) => Err(reason.into()),
        };
        // The old one's share of the memory goes to the new one. Copies that live on count their pages themselves.
        *self.newest() = None;
        let kept = made.and_then(|form| match budget.clone().try_acquire_many_owned(form.kib()) {
            Ok(share) => Ok((form.into(), share)),
            Err(_) => Err("the pools have no memory left for a template".into()),
        });
        self.set(factory, kept);
    }

    pub(crate) fn is_used(&self) -> bool {
        self.newest().as_ref().is_some_and(|attempt| attempt.kept.is_some())
    }

    /// Until the next is due.
    pub(crate) fn give_up(&self, factory: &InstanceFactory) {
        self.set(factory, Err("it failed to start from its template, and then started without".into()));
    }

    fn set(&self, factory: &InstanceFactory, kept: Result<(Arc<Form>, OwnedSemaphorePermit), String>) {
        let reason = kept.as_ref().err().cloned();
        if let Some(reason) = &reason {
            tracing::debug!(program = factory.name, reason, "started afresh each time");
        }
        factory.services.outbox.set_template(&factory.name, TemplateStatus { used: kept.is_ok(), reason });
        *self.newest() = Some(Attempt { kept: kept.ok(), made: Instant::now(), starts: 0.into() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_worn_by_its_copies_or_by_its_age() {
        let new = || Attempt { kept: None, made: Instant::now(), starts: 0.into() };
        let attempt = new();
        assert_eq!((1..=MAX_COPIES).find(|_| attempt.is_worn_by_start(attempt.made)), Some(MAX_COPIES));
        let attempt = new();
        assert!(!attempt.is_worn_by_start(attempt.made + MAX_AGE - Duration::from_secs(1)));
        assert!(attempt.is_worn_by_start(attempt.made + MAX_AGE));
    }
}
