//! One of the courier's tasks. It continues whether or not anyone is listening.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::spawn_local;

/// How long each step of its work takes.
const STEP: Duration = Duration::from_millis(350);

const WORKING: &str = "TASK_STATE_WORKING";
const INPUT_REQUIRED: &str = "TASK_STATE_INPUT_REQUIRED";
const COMPLETED: &str = "TASK_STATE_COMPLETED";
const CANCELED: &str = "TASK_STATE_CANCELED";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeliveryKind {
    Ship,
    Deliver,
    Collect,
}

impl DeliveryKind {
    /// The ledger's name for this kind of work.
    pub fn effect(self) -> &'static str {
        match self {
            DeliveryKind::Ship => "shipment",
            DeliveryKind::Deliver => "delivery",
            DeliveryKind::Collect => "pickup",
        }
    }
}

pub struct Delivery {
    pub id: String,
    pub context: Value,
    pub kind: DeliveryKind,
    pub order: String,
    history: RefCell<Vec<Value>>,
    status: RefCell<Value>,
    /// The lines of its label so far.
    label: RefCell<Vec<Value>>,
    updates: RefCell<Vec<Value>>,
    has_left: Cell<bool>,
}

impl Delivery {
    pub fn begin(number: usize, message: &Value) -> Rc<Delivery> {
        let text = message["parts"][0]["text"].as_str().unwrap_or_default();
        let lower_case = text.to_lowercase();
        let kind = if lower_case.contains("deliver") {
            DeliveryKind::Deliver
        } else if lower_case.contains("collect") {
            DeliveryKind::Collect
        } else {
            DeliveryKind::Ship
        };
        let delivery = Rc::new(Delivery {
            id: format!("job-{number}"),
            context: message["contextId"].as_str().map_or_else(|| format!("talk-{number}"), str::to_owned).into(),
            kind,
            order: text.split_whitespace().find(|word| word.contains('-')).unwrap_or("a parcel").into(),
            history: vec![message.clone()].into(),
            status: json!({"state": WORKING}).into(),
            label: RefCell::default(),
            updates: RefCell::default(),
            has_left: Cell::default(),
        });
        spawn_local(delivery.clone().work());
        delivery
    }

    async fn work(self: Rc<Delivery>) {
        if !self.step().await {
            return;
        }
        match self.kind {
            DeliveryKind::Deliver => self.set_status(INPUT_REQUIRED, "Nobody is home. Where should I leave it?"),
            DeliveryKind::Collect => self.has_left.set(true),
            DeliveryKind::Ship => {
                let heading = format!("PARCEL {}, express\n", self.order);
                let lines = [&heading, "To: 12 Harbour Road, Leith\n", "Weight: 1.2 kg\n", "Tracking: CR 4417 0093\n"];
                for (at, line) in lines.iter().enumerate() {
                    self.add_label_line(line, at + 1 == lines.len());
                    if !self.step().await {
                        return;
                    }
                }
                self.set_status(COMPLETED, "It is on its way.");
            }
        }
    }

    /// Takes the answer to the task's question. Returns false if the task has asked none.
    pub fn answer(self: &Rc<Delivery>, message: &Value) -> bool {
        if !self.is_in(INPUT_REQUIRED) {
            return false;
        }
        self.history.borrow_mut().push(message.clone());
        self.set_status(WORKING, "Going back.");
        let delivery = self.clone();
        spawn_local(async move {
            if delivery.step().await {
                delivery.set_status(COMPLETED, "Delivered, and left where you said.");
            }
        });
        true
    }

    /// Returns false if the task has already ended.
    pub fn cancel(&self) -> bool {
        let is_open = self.is_working() || self.is_in(INPUT_REQUIRED);
        if is_open {
            self.set_status(CANCELED, "The van has turned back.");
        }
        is_open
    }

    pub fn is_working(&self) -> bool {
        self.is_in(WORKING)
    }

    /// Whether the courier can report nothing about it, though it can still cancel it.
    pub fn is_out_of_reach(&self) -> bool {
        self.has_left.get() && self.is_working()
    }

    pub fn task(&self) -> Value {
        let label = Some(self.label.borrow().clone()).filter(|parts| !parts.is_empty()).map(artifact);
        json!({"id": self.id, "contextId": self.context, "status": *self.status.borrow(),
            "artifacts": Value::from_iter(label), "history": *self.history.borrow()})
    }

    pub fn update_count(&self) -> usize {
        self.updates.borrow().len()
    }

    pub fn update(&self, number: usize) -> Option<Value> {
        self.updates.borrow().get(number).cloned()
    }

    /// Waits for one step, and returns whether the task is still working.
    async fn step(&self) -> bool {
        tokio::time::sleep(STEP).await;
        self.is_working()
    }

    fn is_in(&self, state: &str) -> bool {
        self.status.borrow()["state"] == state
    }

    fn set_status(&self, state: &str, remark: &str) {
        let id = format!("{}.{}", self.id, self.update_count());
        let status =
            json!({"state": state, "message": {"messageId": id, "role": "ROLE_AGENT", "parts": [{"text": remark}]}});
        let update = json!({"taskId": self.id, "contextId": self.context, "status": status});
        self.updates.borrow_mut().push(json!({"statusUpdate": update}));
        self.status.replace(status);
    }

    fn add_label_line(&self, line: &str, is_last: bool) {
        let part = json!({"text": line});
        let appends = !self.label.borrow().is_empty();
        let update = json!({"taskId": self.id, "contextId": self.context, "artifact": artifact(vec![part.clone()]),
            "append": appends, "lastChunk": is_last});
        self.updates.borrow_mut().push(json!({"artifactUpdate": update}));
        self.label.borrow_mut().push(part);
    }
}

fn artifact(parts: Vec<Value>) -> Value {
    json!({"artifactId": "label", "name": "label", "parts": parts})
}
