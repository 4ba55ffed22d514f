//! One fault on one request, and its steps in the recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::watch;

use super::injector::{Injector, RuleRef};
use super::rule::{Kind, Rule};
use crate::journal::{Event, Fault, FaultStep, FaultTarget};
use crate::tap::pending::PendingRequest;
use crate::tap::session::TapSession;

pub struct Injection {
    injector: Arc<Injector>,
    number: u64,
    rule: Rule,
    rule_ref: RuleRef,
    is_recorded: AtomicBool,
    is_over: watch::Sender<bool>,
}

impl Injection {
    pub(super) fn new(injector: Arc<Injector>, number: u64, rule: Rule, rule_ref: RuleRef) -> Injection {
        Injection { injector, number, rule, rule_ref, is_recorded: false.into(), is_over: watch::Sender::new(false) }
    }

    pub fn kind(&self) -> Kind {
        self.rule.kind
    }

    /// Records which request the fault applies to. This must be recorded before the request's own frame.
    pub fn set_target(&self, target: FaultTarget) {
        self.begin(Some(target));
    }

    pub fn record_step(&self, step: FaultStep) {
        self.begin(None);
        self.is_over.send_replace(!matches!(step, FaultStep::Withheld));
        self.record(step);
    }

    /// Records that there was no answer to apply the fault to. The fault's rule applies to the next call instead.
    pub fn miss(&self) {
        self.record_step(FaultStep::Missed);
        self.injector.refund(self.rule_ref);
    }

    /// Waits until the client has its answer, or has left.
    pub async fn wait_until_over(&self) {
        _ = self.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    /// Whether the client has cancelled its request, or hung up.
    pub fn is_abandoned(&self, tap_session: Option<&TapSession>) -> bool {
        tap_session.is_some_and(|tap_session| {
            _ = tap_session.recorder.catch_up();
            tap_session.recorder.session().state.client_left_faulted_request(self.number)
        })
    }

    fn begin(&self, target: Option<FaultTarget>) {
        if !self.is_recorded.swap(true, SeqCst) {
            self.record(FaultStep::Struck {
                kind: self.rule.active.kind.clone(),
                harm: self.kind().effect(),
                aim: target,
            });
        }
    }

    fn record(&self, step: FaultStep) {
        self.injector.record(Event::Fault(Fault { strike: self.number, step }));
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        self.injector.finish_injection();
    }
}

/// Awaits `serving`, and sets the injection's target as soon as the request is attached to a call.
pub async fn track_target<T>(
    injection: Option<&Injection>,
    pending: &PendingRequest,
    serving: impl Future<Output = T>,
) -> T {
    let mut serving = std::pin::pin!(serving);
    std::future::poll_fn(|context| {
        let polled = serving.as_mut().poll(context);
        if let Some((injection, (call, request_index))) = injection.zip(pending.attachment.get()) {
            injection.set_target(FaultTarget::Visit { call, visit: request_index });
        }
        polled
    })
    .await
}
