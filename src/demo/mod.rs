//! A flaky shop and a courier, and a few scripted scenes that run against them through the real engine.
//!
//! The demo has a home of its own in a temporary directory, so the user's sessions stay as they are.

mod courier;
mod delivery;
mod ledger;
mod shop;

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::config::{ConfigLoader, Home};
use crate::engine::{Approval, State};
use crate::protocol::a2a::SEND_NAME;
use crate::runtime::{self, ArgumentInput, MessageBuilder, NewCall, Runtime};
use crate::session::{CallLocator, Session, Store};
use crate::util::json::{Object, parse_object};
pub use ledger::Ledger;
pub use shop::serve;

const SHOP_RULES: &str = r#"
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

const COURIER_RULES: &str = r#"
protocol = "a2a"
budget = "30s"
timeout = "1s"
settle = "500ms"
"#;

pub struct Scene {
    pub narration: &'static str,
    action: SceneAction,
}

enum SceneAction {
    /// One of the shop's tools, and its arguments.
    Call(&'static str, &'static str),
    /// A message for the courier.
    Send(&'static str),
}

pub const SCENES: [Scene; 7] = [
    Scene {
        narration: "A read meets an error. Reads are safe, so it retries itself.",
        action: SceneAction::Call("list_orders", "{}"),
    },
    Scene {
        narration: "The shop crashes in the middle of a charge. Did it run?",
        action: SceneAction::Call("charge_card", r#"{"order": "A-17", "amount": 40}"#),
    },
    Scene {
        narration: "An invoice times out. The shop reads its key, so it is sent again.",
        action: SceneAction::Call("create_invoice", r#"{"order": "A-12"}"#),
    },
    Scene {
        narration: "A refund needs approval, so it is held.",
        action: SceneAction::Call("refund", r#"{"order": "A-09", "amount": 15}"#),
    },
    Scene {
        narration: "The courier's first reply is lost. Its task is found, not started again.",
        action: SceneAction::Send("Ship A-17"),
    },
    Scene {
        narration: "The courier has a question, so its task waits for an answer.",
        action: SceneAction::Send("Deliver A-12"),
    },
    Scene {
        narration: "A van goes out of reach. Its task runs on with nobody waiting: an orphan.",
        action: SceneAction::Send("Collect A-09"),
    },
];

impl Scene {
    pub async fn begin(&self, runtime: &Runtime) -> Result<CallLocator, runtime::Error> {
        match self.action {
            SceneAction::Call(tool, arguments) => {
                let arguments = parse_object(arguments).expect("a scene's arguments are a JSON object");
                call(runtime, "shop", tool, arguments).await
            }
            SceneAction::Send(text) => send(runtime, text, None).await,
        }
    }
}

/// Sends the courier a message, which may be the answer that one of its tasks waits for.
pub async fn send(runtime: &Runtime, text: &str, task: Option<&str>) -> Result<CallLocator, runtime::Error> {
    let builder =
        MessageBuilder { text: Some(text.into()), task: task.map(str::to_owned), ..MessageBuilder::default() };
    let message = builder.into_message().map_err(|error| runtime::Error::Refused(error.to_string()))?;
    call(runtime, "courier", SEND_NAME, message).await
}

async fn call(runtime: &Runtime, peer: &str, tool: &str, arguments: Object) -> Result<CallLocator, runtime::Error> {
    let peer = runtime.loader.load()?.choose(peer, &[])?;
    let input = ArgumentInput::Json(arguments);
    Ok(runtime::start_call(runtime, NewCall::new(peer, tool, input, Approval::Ask)).await?.handle)
}

/// Waits until a call is over or needs the operator.
pub async fn wait_until_idle(runtime: &Runtime, handle: &CallLocator) -> Result<(), runtime::Error> {
    let mut session = Session::load(&handle.path)?;
    while session.call(handle.call).is_some_and(|call| call.state() == State::Running) {
        runtime.changed().await;
        session.poll(u64::MAX)?;
    }
    Ok(())
}

/// The demo's home, which is deleted when this is dropped.
pub struct DemoHome(TempDir);

impl DemoHome {
    pub fn build() -> io::Result<DemoHome> {
        let home = DemoHome(tempfile::Builder::new().prefix("indoubt-demo-").tempdir()?);
        let quote = |path: PathBuf| toml::Value::from(path.to_string_lossy().into_owned());
        let program = quote(std::env::current_exe()?);
        let ledger = quote(home.ledger_file());
        let variable = ledger::VARIABLE;
        let peer =
            format!("command = {program}\nargs = [\"demo-shop\"]\ncwd = \"/\"\nenv = {{ {variable} = {ledger} }}");
        let url = courier::start(home.ledger_file())?;
        let config = format!("[peers.shop]\n{peer}{SHOP_RULES}\n[peers.courier]\nurl = \"{url}\"{COURIER_RULES}");
        std::fs::write(home.loader().user_file(), config)?;
        Ok(home)
    }

    pub fn loader(&self) -> ConfigLoader {
        let home = Home::at(self.0.path());
        ConfigLoader { file: Some(home.config_file()), home, revision: None }
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::read(&self.ledger_file())
    }

    fn ledger_file(&self) -> PathBuf {
        self.0.path().join("ledger.jsonl")
    }

    pub fn keep_recording(&self, file: &Path) -> io::Result<()> {
        let recordings = Store { home: self.loader().home }.paths().map_err(io::Error::other)?;
        let copied =
            recordings.first().ok_or(io::ErrorKind::NotFound.into()).and_then(|from| std::fs::copy(from, file));
        copied.map(drop).map_err(|error| io::Error::other(format!("cannot write {}: {error}", file.display())))
    }
}
