//! One fault on one request, and its steps in the recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::watch;

use super::{Injector, Kind, Rule};
use crate::journal::{Aim, Event, Fault, FaultStep};
use crate::tap::pending::Waiter;
use crate::tap::session::Station;

pub struct Strike {
    injector: Arc<Injector>,
    number: u64,
    rule: Rule,
    /// Where its rule is in the injector.
    slot: (u64, usize),
    is_recorded: AtomicBool,
    is_over: watch::Sender<bool>,
}

impl Strike {
    pub(super) fn new(injector: Arc<Injector>, number: u64, rule: Rule, slot: (u64, usize)) -> Strike {
        Strike { injector, number, rule, slot, is_recorded: false.into(), is_over: watch::Sender::new(false) }
    }

    pub fn kind(&self) -> Kind {
        self.rule.kind
    }

    /// Records which request it strikes. That has to come before the request's own frame.
    pub fn aim(&self, aim: Aim) {
        self.begin(Some(aim));
    }

    pub fn note(&self, step: FaultStep) {
        self.begin(None);
        self.is_over.send_replace(!matches!(step, FaultStep::Withheld));
        self.record(step);
    }

    /// There was no answer to strike, so its rule waits for the next call.
    pub fn miss(&self) {
        self.note(FaultStep::Missed);
        self.injector.give_back(self.slot);
    }

    /// Waits until the agent has its answer, or has left.
    pub async fn over(&self) {
        _ = self.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    /// Whether the agent has cancelled its request, or hung up.
    pub fn is_abandoned(&self, station: Option<&Station>) -> bool {
        station.is_some_and(|station| {
            _ = station.recorder.catch_up();
            station.recorder.session().fold.has_left(self.number)
        })
    }

    fn begin(&self, aim: Option<Aim>) {
        if !self.is_recorded.swap(true, SeqCst) {
            self.record(FaultStep::Struck { kind: self.rule.armed.kind.clone(), harm: self.kind().harm(), aim });
        }
    }

    fn record(&self, step: FaultStep) {
        self.injector.record(Event::Fault(Fault { strike: self.number, step }));
    }
}

impl Drop for Strike {
    fn drop(&mut self) {
        self.injector.state().under_way -= 1;
    }
}

/// Lets the guard serve a request, and aims any strike at its visit as soon as it has one.
pub async fn following<T>(strike: Option<&Strike>, waiter: &Waiter, serving: impl Future<Output = T>) -> T {
    let mut serving = std::pin::pin!(serving);
    std::future::poll_fn(|context| {
        let polled = serving.as_mut().poll(context);
        if let Some((strike, (call, visit))) = strike.zip(waiter.place.get()) {
            strike.aim(Aim::Visit { call, visit });
        }
        polled
    })
    .await
}
