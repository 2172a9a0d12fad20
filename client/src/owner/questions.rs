//! Questions about the audit log.

use serde::de::DeserializeOwned;
use serde_json::Value;
use strongroom_protocol::Failure;
use strongroom_protocol::owner::log::{
    Archive, CallTree, Counts, Excerpt, ExcerptPage, Filter, Latest, LoggedCall, Request, Response,
};
use strongroom_protocol::owner::{Request as OwnerRequest, Response as OwnerResponse};

use super::Client;

/// Sends a request, and takes the one kind of response that answers it.
macro_rules! audit {
    ($client:expr, $request:expr, $kind:ident) => {
        match $client.ask(&OwnerRequest::Audit(Box::new($request))).await? {
            OwnerResponse::Audit(response) => match *response {
                Response::$kind(answer) => answer,
                _ => return Err($client.lost("it answered another question")),
            },
            _ => return Err($client.lost("it answered another question")),
        }
    };
}

impl Client {
    /// One page of the entries that match, oldest first. For the next page, give this one's excerpt as `so_far`.
    pub async fn excerpt(
        &mut self,
        filter: Filter,
        after: u64,
        so_far: Option<Excerpt>,
        wait: bool,
    ) -> Result<ExcerptPage, Failure> {
        Ok(*audit!(self, Request::Excerpt { filter, after, so_far: so_far.map(Box::new), wait }, Excerpt))
    }

    /// One page of the calls that match, newest first. For the next page, give this one's `next` as `before`.
    pub async fn calls(
        &mut self,
        filter: Filter,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Latest<LoggedCall>, Failure> {
        self.latest(Filter { kinds: ["receipt".into()].into(), ..filter }, before, limit).await
    }

    /// As [`Self::calls`], for entries of any kind.
    pub async fn entries(
        &mut self,
        filter: Filter,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Latest<Value>, Failure> {
        self.latest(filter, before, limit).await
    }

    async fn latest<T: DeserializeOwned>(
        &mut self,
        filter: Filter,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Latest<T>, Failure> {
        let Latest { items, next, archived } = audit!(self, Request::Latest { filter, before, limit }, Latest);
        let items: Result<_, _> = items.iter().map(|line| serde_json::from_str(line)).collect();
        let items = items.map_err(|_| self.lost("it sent an entry that this release cannot read"))?;
        Ok(Latest { items, next, archived })
    }

    /// How many calls match in each step from the filter's `since_ms` to its `until_ms`.
    pub async fn call_counts(&mut self, filter: Filter, step_ms: u64) -> Result<Counts, Failure> {
        Ok(audit!(self, Request::Counts { filter, step_ms }, Counts))
    }

    /// `entry` is the number of the call's `receipt` entry.
    pub async fn call(&mut self, entry: u64) -> Result<CallTree, Failure> {
        Ok(audit!(self, Request::Call { entry }, Call))
    }

    /// Oldest first.
    pub async fn archives(&mut self) -> Result<Vec<Archive>, Failure> {
        Ok(audit!(self, Request::Archives, Archives))
    }

    /// Has the broker delete the entries that `archive` describes. Its file must be safe on disk by now.
    pub async fn archive(&mut self, archive: Archive) -> Result<Archive, Failure> {
        Ok(audit!(self, Request::Archive(archive), Archived))
    }
}
