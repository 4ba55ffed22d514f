//! The one tool that a schedule calls: what the user has declared about it, and the arguments that it can have.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use crate::engine::retry::Shape;
use crate::engine::sim::peer::pick;
use crate::engine::{ApprovalPolicy, CallKind, Claims, Contract, Digest, Identity, Repeats, Rules, VerifySpec};

const WRITING_NAME: &str = "charge";
/// A write with this name is presumed to be a read, unless something is declared or claimed.
const READING_NAME: &str = "get_ticket";

const ORDERS: u8 = 2;
const AMOUNTS: u8 = 2;
const WORDINGS: u8 = 3;

static SHAPES: LazyLock<HashMap<Arguments, Shape>> = LazyLock::new(|| {
    let mut shapes = HashMap::new();
    for order in 0..ORDERS {
        for amount in 0..AMOUNTS {
            for wording in 0..WORDINGS {
                let value = json!({"order": order, "amount": amount, "note": format!("in wording {wording}")});
                shapes.insert(Arguments { order, amount, wording }, Shape::of(CallKind::Tool, &value, &|_| false));
            }
        }
    }
    shapes
});

#[derive(Debug)]
pub struct Tool {
    pub name: &'static str,
    pub rules: Rules,
    pub claims: Claims,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arguments {
    pub order: u8,
    amount: u8,
    /// Which of several free texts it has.
    wording: u8,
}

impl Tool {
    pub fn random(rng: &mut Rng) -> Tool {
        use Contract::{AtMostOnce, Idempotent, Unsafe};
        let contract =
            pick(rng, &[None, None, None, None, Some(Unsafe), Some(Unsafe), Some(AtMostOnce), Some(Idempotent)]);
        let verify = (rng.u8(..5) < 2).then(|| VerifySpec {
            tool: "lookup".into(),
            unique: rng.bool(),
            ..VerifySpec::default()
        });
        // A lookup that is not by the call's key is by its order.
        let is_order_looked_up = verify.as_ref().is_some_and(|spec| !spec.unique);
        let is_declared = rng.u8(..4) == 0;
        let mut limit = |choices: &[u64]| Some(Duration::from_millis(pick(rng, choices))).filter(|ms| !ms.is_zero());
        let rules = Rules {
            budget: limit(&[0, 0, 0, 400, 30_000]),
            timeout: limit(&[0, 0, 0, 1_000, 10_000]),
            settle: limit(&[0, 50, 1_000]),
            retention: limit(&[300, 600_000]),
            block_for: limit(&[5_000, 600_000]),
            approval_timeout: limit(&[3_000, 60_000]),
            contract,
            approve: if rng.u8(..5) == 0 { ApprovalPolicy::Writes } else { ApprovalPolicy::Never },
            attempts: rng.u32(1..4),
            verify,
            identity: (is_declared || is_order_looked_up)
                .then(|| Identity { arguments: vec!["order".into()], is_declared }),
            repeats: if rng.u8(..5) == 0 { Repeats::Confirm } else { Repeats::Allow },
            is_callers_budget: rng.bool(),
            passes_errors: true,
            ..Rules::default()
        };
        let key_argument = contract == Some(AtMostOnce) || rng.u8(..4) == 0;
        let name = if rng.u8(..3) == 0 { READING_NAME } else { WRITING_NAME };
        Tool { name, rules, claims: Claims { key_argument, ..Claims::default() } }
    }

    // The checks use the methods below, which are therefore independent of the matcher's own.

    pub fn is_idempotent(&self) -> bool {
        self.rules.contract == Some(Contract::Idempotent)
    }

    pub fn is_known_write(&self) -> bool {
        !self.is_idempotent() && (self.rules.contract.is_some() || self.rules.verify.is_some())
    }

    pub fn is_presumed_read(&self) -> bool {
        self.name == READING_NAME && !self.is_idempotent() && !self.is_known_write() && !self.claims.key_argument
    }

    pub fn are_similar(&self, one: Arguments, other: Arguments) -> bool {
        one.order == other.order && (self.rules.identity.is_some() || one.amount == other.amount)
    }
}

impl Arguments {
    /// Most writes have the same arguments, so that they meet.
    pub fn random(rng: &mut Rng) -> Arguments {
        Arguments { order: pick(rng, &[0, 0, 0, 1]), amount: 0, wording: pick(rng, &[0, 0, 0, 0, 1]) }
    }

    pub fn reworded(self) -> Arguments {
        Arguments { wording: (self.wording + 1) % WORDINGS, ..self }
    }

    pub fn with_other_amount(self) -> Arguments {
        Arguments { amount: (self.amount + 1) % AMOUNTS, ..self }
    }

    pub fn fingerprint(self) -> Digest {
        Digest(u128::from(u32::from_le_bytes([self.order, self.amount, self.wording, 1])).to_le_bytes())
    }

    pub fn shape(self) -> &'static Shape {
        &SHAPES[&self]
    }
}
