//! The one table of actions. The keys, the hint bar, the help and the palette all come from it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::engine::PausePoint;
use crate::replay::export::Format;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ViewId {
    #[default]
    Calls,
    Attention,
    Catalog,
    Wire,
    Stats,
    Agent,
    Sessions,
}

impl ViewId {
    /// Every view, in the order of the header's tabs.
    pub const ALL: [ViewId; 7] = [
        ViewId::Calls,
        ViewId::Attention,
        ViewId::Catalog,
        ViewId::Wire,
        ViewId::Stats,
        ViewId::Agent,
        ViewId::Sessions,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Approve,
    Grant,
    Deny,
    Verify,
    Retry,
    Cancel,
    Resolve,
    Replay,
    Edit,
    Answer,
    Continue,
    Attach,
    Save,
    OpenFiles,
    Watch,
    Read,
    Findings,
    LogIn,
    LogOut,
    Trust,
    RevokeTrust,
    CancelTree,
    CancelOrphans,
    Compensate,
    Resume,
    Step,
    Debug(DebugCommand),
    Launch(Launch),
    NewCall,
    Connect,
    ConnectAgent,
    Refresh,
    Show(ViewId),
    Filter,
    ToggleAll,
    Sessions,
    Go(Motion),
    Travel(Travel),
    File(FileCommand),
    Open,
    Back,
    Fold,
    Unfold,
    NextTab,
    PreviousTab,
    Zoom,
    Copy,
    CopyKey,
    GoToLinked,
    GoToTurn,
    Theme,
    Palette,
    Help,
    Quit,
    Form(FormCommand),
}

/// A debugger command, which applies to a whole live session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebugCommand {
    Pause,
    Break(PausePoint),
    Faults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    Ask,
    FollowUp,
    Fork,
    Conversations,
    Playbook,
    Probe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Up,
    Down,
    PageUp,
    PageDown,
    Top,
    Bottom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Travel {
    Play,
    Faster,
    Slower,
    SkipIdle,
    NextEvent,
    PreviousEvent,
    NextCall,
    PreviousCall,
    NextProblem,
    PreviousProblem,
    Forward,
    Backward,
    Start,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileCommand {
    Export(Format),
    Check,
    Compare,
    Replay,
    Serve,
    Prune,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormCommand {
    Send,
    Next,
    Previous,
    Raw,
    Editor,
    ForceSend,
    Suggest,
    Decline,
    Sample,
    Browse,
    Copy,
    Scroll(Motion),
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Call,
    Task,
    Debugger,
    Harness,
    Peers,
    Views,
    Time,
    Session,
    Move,
    General,
    /// While a form is open, only this group's keys are active.
    Form,
}

impl Group {
    pub const ALL: [(Group, &str); 11] = [
        (Group::Call, "The selected call"),
        (Group::Task, "A question or a task"),
        (Group::Debugger, "The debugger"),
        (Group::Harness, "Models and playbooks"),
        (Group::Peers, "Peers"),
        (Group::Views, "Views"),
        (Group::Time, "Time travel"),
        (Group::Session, "The selected session"),
        (Group::Move, "Moving"),
        (Group::General, "General"),
        (Group::Form, "In a form"),
    ];
}

pub struct Binding {
    pub command: Command,
    pub group: Group,
    /// Hints show the first key. A command with no key is only in the palette.
    pub keys: &'static [&'static str],
    pub name: &'static str,
    pub help: &'static str,
    /// Whether the hint bar offers the command when it applies to the selection.
    pub is_hinted: bool,
}

impl Binding {
    /// The command's keys, or else its name in the palette.
    pub fn key_labels(&self) -> Vec<String> {
        match self.keys {
            [] => vec![format!(":{}", self.name)],
            keys => keys.iter().map(|key| (*key).to_owned()).collect(),
        }
    }
}

const fn bind(
    group: Group,
    command: Command,
    keys: &'static [&'static str],
    name: &'static str,
    help: &'static str,
) -> Binding {
    Binding { command, group, keys, name, help, is_hinted: false }
}

const fn hint(
    group: Group,
    command: Command,
    keys: &'static [&'static str],
    name: &'static str,
    help: &'static str,
) -> Binding {
    Binding { is_hinted: true, ..bind(group, command, keys, name, help) }
}

#[rustfmt::skip]
pub const BINDINGS: &[Binding] = {
    use Command as C;
    use FormCommand as F;
    use Group::*;
    use Travel as T;
    &[
        hint(Debugger, C::Resume, &["p"], "continue", "Proceed to the next breakpoint"),
        hint(Debugger, C::Step, &["N"], "step", "Go on to the next call or result"),
        hint(Call, C::Approve, &["a"], "approve", "Approve and send a held call"),
        bind(Call, C::Grant, &["S"], "approve always", "Approve its tool this session"),
        hint(Call, C::Deny, &["d"], "deny", "Deny a held call"),
        hint(Task, C::Answer, &["i"], "answer", "Answer its question"),
        hint(Task, C::Attach, &["t"], "attach", "Wait for it again"),
        hint(Call, C::Save, &["w"], "save", "Save its files here"),
        hint(Call, C::OpenFiles, &["V"], "view", "Open its files on the desktop"),
        hint(Peers, C::LogIn, &["@"], "log in", "Log in to a peer with OAuth"),
        bind(Peers, C::LogOut, &[], "log out", "Forget a peer's tokens"),
        bind(Peers, C::Trust, &[], "trust", "Review and trust ./indoubt.toml"),
        bind(Peers, C::RevokeTrust, &[], "untrust", "Stop trusting ./indoubt.toml"),
        hint(Peers, C::Watch, &["*"], "watch", "Watch a resource, or stop"),
        hint(Task, C::Continue, &["f"], "follow up", "Continue it with a new task"),
        hint(Call, C::GoToLinked, &["J"], "linked", "Go to its linked call"),
        hint(Call, C::GoToTurn, &["Z"], "turn", "Go to its turn, and back"),
        hint(Call, C::Verify, &["v"], "verify", "Look for its effect"),
        hint(Call, C::Retry, &["r"], "retry", "Send it again with the same key"),
        hint(Call, C::Cancel, &["x"], "cancel", "Ask the peer to stop it"),
        hint(Call, C::CancelTree, &["X"], "cancel tree", "Cancel it and all under it"),
        hint(Call, C::Resolve, &["m"], "resolve", "Record whether it ran"),
        hint(Call, C::Replay, &["R"], "replay", "Send it as a new call"),
        hint(Call, C::Edit, &["e"], "edit", "Edit, then send or pass it on"),
        bind(Call, C::Compensate, &["U"], "compensate", "Undo it with another call"),
        bind(Call, C::CopyKey, &["Y"], "copy key", "Copy its key"),
        hint(Harness, C::Launch(Launch::FollowUp), &["u"], "prompt", "Go on with the conversation"),
        hint(Harness, C::Launch(Launch::Fork), &["K"], "fork", "Fork it at the selected turn"),
        hint(Harness, C::Launch(Launch::Ask), &["M"], "ask", "Start a new conversation"),
        hint(Harness, C::Launch(Launch::Conversations), &["o"], "others", "Pick a conversation"),
        bind(Harness, C::Launch(Launch::Playbook), &[], "run playbook", "Run a playbook, or resume it"),
        hint(Debugger, C::Debug(DebugCommand::Pause), &["P"], "pause", "Stop at the next call or result"),
        hint(Debugger, C::Debug(DebugCommand::Break(PausePoint::Call)), &["b"], "break", "Set breakpoints before calls"),
        bind(Debugger, C::Debug(DebugCommand::Break(PausePoint::Result)), &["B"], "break result", "Set breakpoints before results"),
        hint(Debugger, C::Debug(DebugCommand::Faults), &["F"], "faults", "Switch a tap's faults"),
        hint(Peers, C::CancelOrphans, &["O"], "cancel orphans", "Cancel every orphan"),
        hint(Views, C::Findings, &["E"], "findings", "A session's protocol findings"),
        hint(Peers, C::NewCall, &["n"], "new call", "Call a tool or an agent"),
        hint(Peers, C::Connect, &["c"], "connect", "Connect to a URL or command"),
        hint(Peers, C::ConnectAgent, &["C"], "connect agent", "Connect to an A2A agent's URL"),
        hint(Peers, C::Refresh, &["ctrl-r"], "refresh", "Reconnect and list all again"),
        bind(Peers, C::Read, &[], "read", "Read a resource by its URI"),
        bind(Views, C::Show(ViewId::Calls), &["1"], "calls", "Every call"),
        bind(Views, C::Show(ViewId::Attention), &["2"], "attention", "Holds, questions and doubts"),
        bind(Views, C::Show(ViewId::Catalog), &["3"], "catalog", "What every peer offers"),
        bind(Views, C::Show(ViewId::Wire), &["4"], "wire", "Frames, stderr and decisions"),
        bind(Views, C::Show(ViewId::Stats), &["5"], "stats", "Sums for each peer and tool"),
        bind(Views, C::Show(ViewId::Agent), &["6"], "agent", "An agent's conversation"),
        bind(Views, C::Show(ViewId::Sessions), &["7"], "agent sessions", "Your coding agents' sessions"),
        bind(Views, C::Sessions, &["s"], "sessions", "Pick a session"),
        bind(Views, C::ToggleAll, &["A"], "all", "Show handshakes and lists too"),
        hint(Time, C::Travel(T::Play), &["space"], "play", "Play, or pause"),
        hint(Time, C::Travel(T::PreviousEvent), &[","], "back", "One event back"),
        hint(Time, C::Travel(T::NextEvent), &["."], "on", "One event on"),
        bind(Time, C::Travel(T::PreviousCall), &["<"], "previous call", "One call back"),
        bind(Time, C::Travel(T::NextCall), &[">"], "next call", "One call on"),
        bind(Time, C::Travel(T::PreviousProblem), &["{"], "last trouble", "Back to the trouble before"),
        hint(Time, C::Travel(T::NextProblem), &["}"], "trouble", "On to the next trouble"),
        bind(Time, C::Travel(T::Backward), &["H"], "rewind", "Scrub back along the timeline"),
        bind(Time, C::Travel(T::Forward), &["L"], "forward", "Scrub on along the timeline"),
        bind(Time, C::Travel(T::Start), &["0"], "start", "To the first event"),
        hint(Time, C::Travel(T::End), &["$"], "present", "To the end, which is the present"),
        hint(Time, C::Travel(T::Faster), &["+", "="], "faster", "Play faster"),
        hint(Time, C::Travel(T::Slower), &["-"], "slower", "Play slower"),
        bind(Time, C::Travel(T::SkipIdle), &["I"], "skip idle", "Skip idle time, or do not"),
        bind(Session, C::File(FileCommand::Export(Format::Otlp)), &[], "export otlp", "Save it as an OTLP trace"),
        bind(Session, C::File(FileCommand::Export(Format::Har)), &[], "export har", "Save it as an HTTP archive"),
        bind(Session, C::File(FileCommand::Export(Format::Markdown)), &[], "export md", "Save it as a Markdown report"),
        bind(Session, C::File(FileCommand::Export(Format::Jsonl)), &[], "export jsonl", "Save its calls as JSON Lines"),
        bind(Session, C::File(FileCommand::Check), &[], "check", "Check it as CI would"),
        bind(Session, C::File(FileCommand::Compare), &[], "compare", "Diff it with another session"),
        bind(Session, C::File(FileCommand::Replay), &[], "rerun", "Replay its reads against a peer"),
        bind(Session, C::File(FileCommand::Serve), &[], "serve", "Show how to stand in for a peer"),
        bind(Session, C::File(FileCommand::Prune), &[], "prune", "Remove old sessions"),
        hint(Move, C::Open, &["enter"], "open", "Go in; fold; read a string"),
        hint(Move, C::Back, &["esc"], "back", "Go out; clear the filter"),
        bind(Move, C::Go(Motion::Down), &["j", "down"], "down", "Down"),
        bind(Move, C::Go(Motion::Up), &["k", "up"], "up", "Up"),
        bind(Move, C::Go(Motion::PageDown), &["ctrl-d", "pgdn"], "page down", "Down a page"),
        bind(Move, C::Go(Motion::PageUp), &["ctrl-u", "pgup"], "page up", "Up a page"),
        bind(Move, C::Go(Motion::Top), &["g", "home"], "top", "To the first"),
        bind(Move, C::Go(Motion::Bottom), &["G", "end"], "bottom", "To the last, and follow"),
        hint(Move, C::Fold, &["h", "left"], "fold", "Fold"),
        hint(Move, C::Unfold, &["l", "right"], "unfold", "Unfold"),
        hint(Move, C::NextTab, &["tab", "]"], "next tab", "The next tab of the details"),
        bind(Move, C::PreviousTab, &["shift-tab", "["], "previous tab", "The previous tab"),
        bind(Move, C::Zoom, &["z"], "zoom", "Give the details the screen"),
        hint(General, C::Filter, &["/"], "filter", "Filter calls, or search tools"),
        hint(General, C::Copy, &["y"], "copy", "Copy what is selected"),
        hint(Harness, C::Launch(Launch::Probe), &["!"], "probe", "Test a tool's contract"),
        bind(General, C::Theme, &["T"], "theme", "Pick a theme"),
        hint(General, C::Palette, &[":"], "commands", "Find a command by name"),
        hint(General, C::Help, &["?"], "help", "Show these keys"),
        bind(General, C::Quit, &["q", "ctrl-c"], "quit", "Quit"),
        hint(Form, C::Form(F::Send), &["enter"], "send", "Check the arguments and send"),
        hint(Form, C::Form(F::ForceSend), &["ctrl-s"], "send", "Send; twice skips the check"),
        hint(Form, C::Form(F::Browse), &["ctrl-t"], "browser", "Open its page in the browser"),
        hint(Form, C::Form(F::Sample), &["ctrl-g"], "model", "Let your model give the reply"),
        hint(Form, C::Form(F::Decline), &["ctrl-x"], "decline", "Say no to what it asks"),
        hint(Form, C::Form(F::Copy), &["ctrl-y"], "copy URL", "Copy its page's URL"),
        hint(Form, C::Form(F::Suggest), &["ctrl-n"], "suggestion", "Take the next suggestion"),
        bind(Form, C::Form(F::Scroll(Motion::PageDown)), &["pgdn"], "page down", "Read on in a long question"),
        bind(Form, C::Form(F::Scroll(Motion::PageUp)), &["pgup"], "page up", "Read back in it"),
        hint(Form, C::Form(F::Next), &["tab", "down"], "next", "The next field"),
        bind(Form, C::Form(F::Previous), &["shift-tab", "up"], "previous", "The previous field"),
        hint(Form, C::Form(F::Raw), &["ctrl-r"], "fields/JSON", "Switch to raw JSON and back"),
        hint(Form, C::Form(F::Editor), &["ctrl-o"], "$EDITOR", "Edit the JSON in $EDITOR"),
        hint(Form, C::Form(F::Close), &["esc", "ctrl-c"], "close", "Close, and send nothing"),
    ]
};

/// A key as the table spells it.
pub fn key_name(key: KeyEvent) -> String {
    let name = match key.code {
        KeyCode::Char(character) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            return format!("ctrl-{character}");
        }
        KeyCode::Char(character) if key.modifiers.contains(KeyModifiers::ALT) => return format!("alt-{character}"),
        KeyCode::Char(' ') => "space",
        KeyCode::Char(character) => return character.into(),
        KeyCode::Enter => "enter",
        KeyCode::Esc => "esc",
        KeyCode::Tab => "tab",
        KeyCode::BackTab => "shift-tab",
        KeyCode::Up => "up",
        KeyCode::Down => "down",
        KeyCode::Left => "left",
        KeyCode::Right => "right",
        KeyCode::PageUp => "pgup",
        KeyCode::PageDown => "pgdn",
        KeyCode::Home => "home",
        KeyCode::End => "end",
        _ => "",
    };
    name.into()
}

/// Which set of bindings is active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyContext {
    Main,
    Form,
}

pub fn command(key: KeyEvent, context: KeyContext) -> Option<Command> {
    let is_in_form = context == KeyContext::Form;
    let key = key_name(key);
    let mut active = BINDINGS.iter().filter(|binding| (binding.group == Group::Form) == is_in_form);
    active.find(|binding| binding.keys.contains(&key.as_str())).map(|binding| binding.command)
}

pub fn binding(command: Command) -> &'static Binding {
    BINDINGS.iter().find(|binding| binding.command == command).expect("every command is in the table")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_key_has_two_meanings() {
        let mut seen = HashSet::new();
        for binding in BINDINGS {
            for key in binding.keys {
                assert!(seen.insert((binding.group == Group::Form, key)), "{key} is bound twice");
            }
        }
    }

    /// The whole of the key reference.
    fn key_reference() -> String {
        let mut page = String::from(
            "# Keys\n\n<!-- Generated from src/tui/keymap.rs by `REDRAW=1 cargo test key_reference`. -->\n\n",
        );
        page += "In the TUI, `?` shows this list and `:` finds a command by name. ";
        page += "A command with no key is written as `:name`.\n";
        for (group, heading) in Group::ALL {
            page += &format!("\n## {heading}\n\n| Keys | Action |\n| --- | --- |\n");
            for binding in BINDINGS.iter().filter(|binding| binding.group == group) {
                page += &format!("| `{}` | {} |\n", binding.key_labels().join("` `"), binding.help);
            }
        }
        page
    }

    #[test]
    fn the_key_reference_lists_every_key() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/keys.md");
        if std::env::var_os("REDRAW").is_some() {
            std::fs::write(path, key_reference()).unwrap();
        }
        let page = std::fs::read_to_string(path).unwrap();
        assert_eq!(
            page,
            key_reference(),
            "docs/reference/keys.md is stale; `REDRAW=1 cargo test key_reference` rewrites it"
        );
        for binding in BINDINGS {
            let row = format!("| `{}` | {} |", binding.key_labels().join("` `"), binding.help);
            assert!(page.contains(&row), "docs/reference/keys.md lacks the row {row}");
        }
    }
}
