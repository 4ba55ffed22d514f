//! A flaky shop, and a short story played against it through the real engine.
//!
//! The demo has a home of its own in a temporary directory, so the user's sessions stay as they are.

mod ledger;
mod shop;

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub use ledger::Ledger;
pub use shop::serve;

use crate::call::{Approval, State};
use crate::config::{Home, Layer, Source};
use crate::host::{self, Desk, Input, NewCall};
use crate::session::{Handle, Session, Store};

const RULES: &str = r#"
budget = "30s"

[peers.shop.tools."list_*"]
contract = "read"

[peers.shop.tools.charge_card]
contract = "unsafe"
settle = "500ms"
verify = { tool = "list_charges", args = { order = "{{args.order}}" }, found = "$.charges[*]" }

[peers.shop.tools.create_invoice]
contract = "at-most-once"
timeout = "1s"

[peers.shop.tools.refund]
approve = "always"
approval_timeout = "1h"
"#;

pub struct Scene {
    pub narration: &'static str,
    tool: &'static str,
    arguments: &'static str,
}

pub const SCENES: [Scene; 4] = [
    Scene {
        narration: "A read meets an error. Reads are safe, so it retries itself.",
        tool: "list_orders",
        arguments: "{}",
    },
    Scene {
        narration: "The shop crashes in the middle of a charge. Did it run?",
        tool: "charge_card",
        arguments: r#"{"order": "A-17", "amount": 40}"#,
    },
    Scene {
        narration: "An invoice times out. The shop reads its key, so it is sent again.",
        tool: "create_invoice",
        arguments: r#"{"order": "A-12"}"#,
    },
    Scene {
        narration: "A refund needs approval, so it is held.",
        tool: "refund",
        arguments: r#"{"order": "A-09", "amount": 15}"#,
    },
];

impl Scene {
    /// Makes the scene's call, and waits until it is over or needs the operator.
    pub async fn play(&self, desk: &Desk) -> Result<Handle, host::Error> {
        let peer = desk.source.load()?.choose("shop", &[])?;
        let input = Input::Json(crate::json::parse_object(self.arguments).map_err(host::Error::Refused)?);
        let new = NewCall {
            peer,
            tool: self.tool.into(),
            input,
            key: None,
            overrides: Layer::default(),
            approval: Approval::Ask,
        };
        let handle = desk.call(new).await?.handle;
        let mut session = Session::load(&handle.path)?;
        while session.call(handle.call).is_some_and(|call| call.state() == State::Running) {
            desk.changed().await;
            session.poll(u64::MAX)?;
        }
        Ok(handle)
    }
}

/// The demo's home, which is deleted when this is dropped.
pub struct Stage(TempDir);

impl Stage {
    pub fn build() -> io::Result<Stage> {
        let stage = Stage(tempfile::Builder::new().prefix("indoubt-demo-").tempdir()?);
        let quote = |path: PathBuf| toml::Value::from(path.to_string_lossy().into_owned());
        let (program, ledger, variable) =
            (quote(std::env::current_exe()?), quote(stage.ledger_file()), ledger::VARIABLE);
        let peer =
            format!("command = {program}\nargs = [\"demo-shop\"]\ncwd = \"/\"\nenv = {{ {variable} = {ledger} }}");
        std::fs::write(stage.source().user_file(), format!("[peers.shop]\n{peer}{RULES}"))?;
        Ok(stage)
    }

    pub fn source(&self) -> Source {
        let home = Home::at(self.0.path());
        Source { file: Some(home.config_file()), home }
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::read(&self.ledger_file())
    }

    fn ledger_file(&self) -> PathBuf {
        self.0.path().join("ledger.jsonl")
    }

    pub fn keep_recording(&self, file: &Path) -> io::Result<()> {
        let recordings = Store { home: self.source().home }.paths().map_err(io::Error::other)?;
        let copied =
            recordings.first().ok_or(io::ErrorKind::NotFound.into()).and_then(|from| std::fs::copy(from, file));
        copied.map(drop).map_err(|error| io::Error::other(format!("cannot write {}: {error}", file.display())))
    }
}
