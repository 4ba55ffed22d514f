//! Keeps the credentials that a connection is given, one after another, out of its recording.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::recorder::Recorder;
use crate::config::Secrets;

/// How many of the latest are masked.
const MAX_MASKED: usize = 16;

pub struct Masks {
    recorder: Rc<Recorder>,
    masked: RefCell<VecDeque<Secrets>>,
}

impl Masks {
    pub fn new(recorder: &Rc<Recorder>) -> Masks {
        Masks { recorder: recorder.clone(), masked: RefCell::default() }
    }

    pub fn add(&self, secrets: Secrets) {
        let mut masked = self.masked.borrow_mut();
        if masked.back() == Some(&secrets) {
            return;
        }
        masked.push_back(secrets);
        let oldest = if masked.len() > MAX_MASKED { masked.pop_front() } else { None };
        self.recorder.tape.change_secrets(|all| {
            oldest.iter().for_each(|oldest| all.remove(oldest));
            masked.iter().for_each(|secrets| all.extend(secrets));
        });
    }
}
