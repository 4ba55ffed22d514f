//! One fault on one request, and its steps in the recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::watch;

use super::{Injector, Kind, Rule};
use crate::journal::{Event, Fault, FaultStep, FaultTarget};
use crate::tap::pending::PendingRequest;
use crate::tap::session::TapSession;

pub struct Injection {
    injector: Arc<Injector>,
    number: u64,
    rule: Rule,
    /// Where its rule is in the injector.
    slot: (u64, usize),
    is_recorded: AtomicBool,
    is_over: watch::Sender<bool>,
}

impl Injection {
    pub(super) fn new(injector: Arc<Injector>, number: u64, rule: Rule, slot: (u64, usize)) -> Injection {
        Injection { injector, number, rule, slot, is_recorded: false.into(), is_over: watch::Sender::new(false) }
    }

    pub fn kind(&self) -> Kind {
        self.rule.kind
    }

    /// Records which request it strikes. That has to come before the request's own frame.
    pub fn set_target(&self, aim: FaultTarget) {
        self.begin(Some(aim));
    }

    pub fn record_step(&self, step: FaultStep) {
        self.begin(None);
        self.is_over.send_replace(!matches!(step, FaultStep::Withheld));
        self.record(step);
    }

    /// There was no answer to strike, so its rule waits for the next call.
    pub fn miss(&self) {
        self.record_step(FaultStep::Missed);
        self.injector.refund(self.slot);
    }

    /// Waits until the agent has its answer, or has left.
    pub async fn wait_until_over(&self) {
        _ = self.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    /// Whether the agent has cancelled its request, or hung up.
    pub fn is_abandoned(&self, station: Option<&TapSession>) -> bool {
        station.is_some_and(|station| {
            _ = station.recorder.catch_up();
            station.recorder.session().state.client_left_faulted_request(self.number)
        })
    }

    fn begin(&self, aim: Option<FaultTarget>) {
        if !self.is_recorded.swap(true, SeqCst) {
            self.record(FaultStep::Struck { kind: self.rule.active.kind.clone(), harm: self.kind().effect(), aim });
        }
    }

    fn record(&self, step: FaultStep) {
        self.injector.record(Event::Fault(Fault { strike: self.number, step }));
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        self.injector.state().in_progress -= 1;
    }
}

/// Lets the guard serve a request, and aims any strike at its visit as soon as it has one.
pub async fn track_target<T>(
    strike: Option<&Injection>,
    waiter: &PendingRequest,
    serving: impl Future<Output = T>,
) -> T {
    let mut serving = std::pin::pin!(serving);
    std::future::poll_fn(|context| {
        let polled = serving.as_mut().poll(context);
        if let Some((strike, (call, visit))) = strike.zip(waiter.attachment.get()) {
            strike.set_target(FaultTarget::Visit { call, visit });
        }
        polled
    })
    .await
}
