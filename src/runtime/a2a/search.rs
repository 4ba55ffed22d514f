//! The built-in verify rule of a send: looks for its key among the peer's tasks.

use std::time::Duration;

use serde_json::Value;

use super::acp_runs;
use super::client::A2aClient;
use super::driver::A2aDriver;
use super::error::SearchError;
use super::negotiated::Negotiated;
use crate::engine::{Call, Digest, EffectCount, Key, KeyOrigin, TaskId, VerifyPurpose, VerifyRun};
use crate::journal::{self, Event, TaskStep, VerifyResultRecord};
use crate::protocol::a2a::search::{Pager, Search};
use crate::protocol::a2a::{A2aRequest, ParsedResponse, message};
use crate::protocol::jsonrpc::parse_or_null;
use crate::util::text::duration;

const MAX_PAGES: usize = 200;

/// The tasks that were found, or why the search is no evidence.
type Found = Result<Vec<TaskId>, SearchError>;

impl A2aDriver {
    pub(super) async fn search(&self, purpose: VerifyPurpose, budget: Option<Duration>) -> Result<(), journal::Error> {
        let started = self.driver.recorder.now().steady;
        let budget = budget.unwrap_or(Duration::MAX);
        let Some(found) = self.driver.while_needed(tokio::time::timeout(budget, self.find())).await? else {
            return Ok(());
        };
        let finding =
            found.unwrap_or_else(|_| Ok(EffectCount::Failed(format!("it took over {}", duration(budget)))))?;
        let took_us = self.driver.recorder.now().steady.since(started).as_micros() as u64;
        let look = VerifyRun { purpose, by: None, lookup: Digest::default(), took_us, finding, rival: None };
        self.driver.recorder.record(Event::Look(VerifyResultRecord { call: self.driver.id, look })).map(drop)
    }

    async fn find(&self) -> Result<EffectCount, journal::Error> {
        let (client, negotiated) = match self.connect_peer().await {
            Ok(connected) => connected,
            Err(cause) => return Ok(EffectCount::Failed(cause.text.into())),
        };
        if client.options.acp.is_some() {
            return acp_runs::find_run(&self.driver, &client, &negotiated, self.read_timeout()).await;
        }
        Ok(match self.find_tasks(&client, &negotiated).await? {
            Ok(tasks) => {
                tasks.iter().try_for_each(|task| self.driver.record_task_step(task, TaskStep::Found))?;
                EffectCount::Effects(tasks.len() as u32)
            }
            Err(problem) => EffectCount::Failed(problem.to_string()),
        })
    }

    async fn find_tasks(&self, client: &A2aClient, negotiated: &Negotiated) -> Result<Found, journal::Error> {
        let message = self.driver.arguments()?.0;
        let call = self.driver.call().clone();
        let Some(key) = call.sent_key() else { return Ok(Err(SearchError::NoKey)) };
        if self.driver.recorder.session().state.a2a_decoder().has_suspected_refusal(self.driver.index) {
            // No task has this id. The probe only shows whether a request gets far enough to be answered with "not
            // found".
            let probe = A2aRequest::Get { task: &key.as_str().into(), wants_history: false };
            _ = client.request(negotiated, probe, self.driver.id, self.read_timeout()).await?;
        }
        let known: Vec<TaskId> = call.tasks().iter().map(|task| task.id.clone()).collect();
        // Reading every task and every session is worth it only where finding nothing would settle an attempt.
        let is_decisive = call.would_absence_count(self.driver.recorder.now().steady);
        let is_own = message::context(&message) == Some(&message::own_context(call.id, key));
        let mut keys: Vec<Key> = self.driver.recorder.session().state.key_aliases(self.driver.index);
        keys.push(key.clone());
        let mut search = Search::new(&message, &keys, is_own);
        let mut listed = match message::task(&message) {
            Some(task) => self.read_history(client, negotiated, &task, &mut search).await?,
            None => {
                self.list(client, negotiated, message::context(&message), MAX_PAGES, |page| search.add_page(page))
                    .await?
            }
        };
        // A peer may have put a context of its own in place of the one that it was given.
        if listed.is_ok()
            && message::task(&message).is_none()
            && message::context(&message).is_some()
            && !search.has_found()
        {
            let max_pages = if is_decisive { MAX_PAGES } else { 1 };
            let all = self.list(client, negotiated, None, max_pages, |page| search.add_keyed(page)).await?;
            if is_decisive {
                listed = all;
            }
        }
        let has_found = search.has_found();
        let found = search.finish(&known).map_err(SearchError::Inconclusive);
        // A list that broke off gives no count, and yet a task that it showed has started.
        if listed.is_err()
            && has_found
            && let Ok(tasks) = &found
        {
            tasks.iter().try_for_each(|task| self.driver.record_task_step(task, TaskStep::Found))?;
        }
        let found = listed.and(found);
        // A tapped client's retry in another session may have had a key that is not known here.
        let is_partial = call.key_origin == KeyOrigin::Agents && call.generation > 0 && call.attempts.len() > 1;
        if found.as_ref().is_ok_and(|tasks| tasks.len() > known.len()) {
            return Ok(found);
        }
        if !negotiated.is_list_offered && message::task(&message).is_none() {
            return Ok(Err(SearchError::NoListMethod));
        }
        Ok(match found {
            Ok(_) if is_partial => Err(SearchError::UnknownKeys),
            // A list that has lost a known task may have lost another.
            Ok(tasks) if tasks.len() < known.len() => Err(SearchError::TasksForgotten),
            Ok(tasks) if is_decisive => self.check_every_send_is_listed(&call).map(|()| tasks),
            found => found,
        })
    }

    /// `settle` assumes that the peer lists a task for every message. An earlier reply without a task disproves that.
    fn check_every_send_is_listed(&self, call: &Call) -> Result<(), SearchError> {
        match self.driver.recorder.store.find_bare_reply(&self.driver.recorder.session(), &call.target) {
            Ok(None) => Ok(()),
            Ok(Some(other)) => Err(SearchError::BareReply(other)),
            Err(error) => Err(SearchError::OtherSessions(error)),
        }
    }

    /// A message that answers a task starts no new task, and appears in the history of the answered task.
    async fn read_history(
        &self,
        client: &A2aClient,
        negotiated: &Negotiated,
        task: &TaskId,
        search: &mut Search<'_>,
    ) -> Result<Result<(), SearchError>, journal::Error> {
        let asked = client
            .request(negotiated, A2aRequest::Get { task, wants_history: true }, self.driver.id, self.read_timeout())
            .await?;
        Ok(asked.map_err(|error| SearchError::HistoryFailed(error.cause)).and_then(|result| {
            let response = ParsedResponse::parse(&result).map_err(SearchError::MalformedHistory)?;
            search.add_answered(&response.value_unbounded());
            Ok(())
        }))
    }

    /// A task that changes during the paging jumps ahead of the cursor, so the first page is read again.
    async fn list(
        &self,
        client: &A2aClient,
        negotiated: &Negotiated,
        context: Option<&str>,
        max_pages: usize,
        mut on_page: impl FnMut(&Value),
    ) -> Result<Result<(), SearchError>, journal::Error> {
        let mut tokens = Vec::<String>::new();
        let mut is_rereading = false;
        let mut pager = Pager::default();
        loop {
            let page = if is_rereading { None } else { tokens.last().map(String::as_str) };
            let page: Value = match client
                .request(negotiated, A2aRequest::List { context, page }, self.driver.id, self.read_timeout())
                .await?
            {
                Ok(result) => match parse_or_null(&result) {
                    Ok(page) => page,
                    Err(problem) => return Ok(Err(SearchError::PageTooLarge(problem))),
                },
                Err(error) => return Ok(Err(SearchError::ListFailed(error.cause))),
            };
            on_page(&page);
            match pager.advance(&page) {
                Err(problem) => return Ok(Err(SearchError::Inconclusive(problem))),
                Ok(_) if is_rereading => return Ok(Ok(())),
                Ok(None) if tokens.is_empty() => return Ok(Ok(())),
                Ok(None) => is_rereading = true,
                Ok(Some(token)) if tokens.contains(&token) || tokens.len() + 1 >= max_pages => {
                    return Ok(Err(SearchError::TooManyPages(tokens.len() + 1)));
                }
                Ok(Some(token)) => tokens.push(token),
            }
        }
    }
}
