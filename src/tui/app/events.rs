//! Sends each key, click and paste to whatever has the keyboard.

use std::time::Instant;

use crossterm::event::{Event, KeyEvent, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::App;
use super::tick::REACTION_TIME;
use crate::session::Severity;
use crate::tui::actions::trust;
use crate::tui::effect::Effect;
use crate::tui::hits::Hit;
use crate::tui::keymap::{self, Command, FormCommand, KeyContext, Motion, Travel};
use crate::tui::overlays::form::{Form, Purpose, Validation};
use crate::tui::overlays::picker::Picker;
use crate::tui::overlays::prompt::{Prompt, PromptKind};
use crate::tui::overlays::report::Report;
use crate::tui::overlays::{Dialog, Overlay};
use crate::tui::widgets::cursor::{Fold, Step};

const WHEEL_ROWS: usize = 3;

impl App<'_> {
    pub fn handle_event(&mut self, event: Event) {
        self.load_details();
        match event {
            // The user cannot see what a key would act on, so only quitting is allowed.
            Event::Key(key) if self.too_small && keymap::command(key, KeyContext::Main) != Some(Command::Quit) => {}
            Event::Key(key) if key.kind != KeyEventKind::Release => self.press(key),
            Event::Mouse(mouse) => self.click(mouse),
            Event::Paste(text) => self.paste(&text),
            _ => {}
        }
        self.request_completion();
    }

    fn press(&mut self, key: KeyEvent) {
        self.toast = None;
        self.last_key_at = Some(Instant::now());
        let Some(overlay) = self.overlays.pop() else {
            if let Some(command) = keymap::command(key, KeyContext::Main) {
                self.perform(command);
            }
            return;
        };
        // Each of these gives the overlay back if it is to stay, beneath any that it has opened.
        let depth = self.overlays.len();
        let kept = match overlay {
            Overlay::Dialog(dialog) => self.press_in_dialog(dialog, key),
            Overlay::Prompt(prompt) => self.press_in_prompt(prompt, key),
            Overlay::Picker(picker) => self.press_in_picker(picker, key),
            Overlay::Form(form) => self.press_in_form(form, key),
            other => self.command_in_reader(other, keymap::command(key, KeyContext::Main)),
        };
        if let Some(overlay) = kept {
            self.overlays.insert(depth, overlay);
        }
    }

    fn press_in_dialog(&mut self, mut dialog: Dialog, key: KeyEvent) -> Option<Overlay> {
        let key = keymap::key_name(key);
        let Some(at) = dialog.options.iter().position(|answer| answer.keys.contains(&key.as_str())) else {
            // A notice can arrive in the middle of typing. If any key closed it, it would go unread.
            let is_closed = ["esc", "ctrl-c", "q", "n", "enter"].contains(&key.as_str());
            return (!is_closed).then_some(Overlay::Dialog(dialog));
        };
        match dialog.options.swap_remove(at).effect {
            Effect::Copy(text) => self.copy(text),
            effect => {
                self.effects.push(effect);
                // A form that asked a question has now been sent.
                self.overlays.pop_if(|beneath| matches!(beneath, Overlay::Form(_)));
            }
        }
        None
    }

    fn press_in_prompt(&mut self, mut prompt: Prompt, key: KeyEvent) -> Option<Overlay> {
        match (keymap::key_name(key).as_str(), &prompt.kind) {
            ("esc" | "ctrl-c", PromptKind::Filter(before)) => self.replace_filter(before),
            ("esc" | "ctrl-c", PromptKind::Search(before)) => self.views.catalog.search(before),
            ("esc" | "ctrl-c", _) => {}
            ("enter", _) => {
                prompt.problem = Some(self.submit_prompt(&prompt.kind, &prompt.input.text()).err()?);
                return Some(Overlay::Prompt(prompt));
            }
            (key @ ("up" | "down"), PromptKind::Filter(_) | PromptKind::Search(_)) => {
                self.go(if key == "up" { Motion::Up } else { Motion::Down });
                return Some(Overlay::Prompt(prompt));
            }
            _ => {
                if prompt.input.press(key) {
                    self.prompt_changed(&mut prompt);
                }
                return Some(Overlay::Prompt(prompt));
            }
        }
        None
    }

    fn prompt_changed(&mut self, prompt: &mut Prompt) {
        prompt.problem = None;
        match prompt.kind {
            PromptKind::Filter(_) => prompt.problem = self.set_filter(&prompt.input.text()).err(),
            PromptKind::Search(_) => self.views.catalog.search(&prompt.input.text()),
            _ => {}
        }
    }

    fn press_in_picker(&mut self, mut picker: Picker, key: KeyEvent) -> Option<Overlay> {
        match keymap::key_name(key).as_str() {
            "esc" | "ctrl-c" => return None,
            "enter" => {
                self.choose(picker.chosen()?);
                return None;
            }
            "up" | "ctrl-p" | "shift-tab" => picker.cursor.go(Motion::Up, picker.matching.len()),
            "down" | "ctrl-n" | "tab" => picker.cursor.go(Motion::Down, picker.matching.len()),
            "pgup" => picker.cursor.go(Motion::PageUp, picker.matching.len()),
            "pgdn" => picker.cursor.go(Motion::PageDown, picker.matching.len()),
            _ => {
                if picker.input.press(key) {
                    picker.search();
                }
            }
        }
        Some(Overlay::Picker(picker))
    }

    fn press_in_form(&mut self, mut form: Box<Form>, key: KeyEvent) -> Option<Overlay> {
        match keymap::command(key, KeyContext::Form) {
            Some(Command::Form(command)) if form.accepts(command) => self.command_in_form(form, command),
            _ => {
                form.opened_at = None;
                form.press(key);
                Some(Overlay::Form(form))
            }
        }
    }

    fn command_in_form(&mut self, mut form: Box<Form>, command: FormCommand) -> Option<Overlay> {
        use FormCommand::{Browse, Close, Decline, ForceSend, Sample, Send};
        let is_answer = matches!(command, Send | ForceSend | Decline | Sample | Browse);
        // A key that is held down keeps being refused.
        if form.opened_at.take().is_some_and(|since| is_answer && since.elapsed() < REACTION_TIME) {
            form.opened_at = Some(Instant::now());
            self.show_toast("This has only just opened, so nothing was done. Look, and press again.", Severity::Doubt);
            return Some(Overlay::Form(form));
        }
        if matches!(form.purpose, Purpose::Answer(..)) && (is_answer || command == Close) {
            return self.answer_input_request(form, command).map(Overlay::Form);
        }
        if is_answer && let Purpose::Login(page) = &form.purpose {
            let page = page.clone();
            self.command_in_login(&mut form, &page, command);
            return Some(Overlay::Form(form));
        }
        match command {
            FormCommand::Close => return None,
            FormCommand::Decline | FormCommand::Sample | FormCommand::Browse => {}
            FormCommand::Copy => {
                if let Some(page) = form.page() {
                    self.copy(page.into());
                }
            }
            FormCommand::Suggest => form.take_suggestion(),
            FormCommand::Scroll(motion) => form.scroll(motion),
            FormCommand::Next => form.step(Step::Next),
            FormCommand::Previous => form.step(Step::Previous),
            FormCommand::Raw => form.toggle_raw(),
            FormCommand::Editor => {
                if let Some(json) = form.json() {
                    self.effects.push(Effect::Edit(json));
                }
            }
            FormCommand::Send | FormCommand::ForceSend => {
                let validation = if command == ForceSend { Validation::AllowIfRepeated } else { Validation::Strict };
                if let Some(arguments) = form.submit(validation)
                    && self.submit_form(&form.purpose, arguments)
                {
                    return None;
                }
            }
        }
        Some(Overlay::Form(form))
    }

    /// The user's editor has ended.
    pub fn handle_editor_result(&mut self, text: anyhow::Result<String>) {
        match (self.overlays.last_mut(), text) {
            (Some(Overlay::Form(form)), Ok(text)) => form.set_json(&text),
            (_, Err(error)) => self.show_toast(error.to_string(), Severity::Bad),
            _ => {}
        }
    }

    fn command_in_reader(&mut self, mut overlay: Overlay, command: Option<Command>) -> Option<Overlay> {
        match (&mut overlay, command) {
            (_, Some(Command::Back | Command::Quit | Command::Help)) => return None,
            (Overlay::Help(cursor), Some(Command::Go(motion))) => cursor.scroll(motion),
            (Overlay::Report(report), Some(Command::Go(motion))) => report.cursor.scroll(motion),
            (Overlay::Report(Report { to_trust: Some(file), .. }), Some(Command::Approve)) => {
                let (text, severity) = trust::accept(&self.shared.source, file);
                self.show_toast(text, severity);
                return None;
            }
            (Overlay::Report(report), Some(Command::Copy)) => self.copy(report.text()),
            (Overlay::Viewer { document, .. }, Some(command)) => match command {
                Command::Go(motion) => document.go(motion),
                Command::Fold => document.set_fold(Fold::Closed),
                Command::Unfold => document.set_fold(Fold::Open),
                Command::Open => {
                    if let Some(document) = document.open() {
                        self.overlays.push(Overlay::Viewer { title: "String".into(), document });
                    }
                }
                Command::Copy => self.copy(document.selection()),
                _ => {}
            },
            _ => {}
        }
        Some(overlay)
    }

    /// Pasted text goes into a field or nowhere. It is never taken for keys.
    fn paste(&mut self, text: &str) {
        let Some(mut overlay) = self.overlays.pop() else { return };
        match &mut overlay {
            Overlay::Form(form) => {
                form.opened_at = None;
                form.paste(text);
            }
            Overlay::Prompt(prompt) => {
                prompt.input.paste(text);
                self.prompt_changed(prompt);
            }
            Overlay::Picker(picker) => {
                picker.input.paste(text);
                picker.search();
            }
            _ => {}
        }
        self.overlays.push(overlay);
    }

    fn click(&mut self, mouse: MouseEvent) {
        let hit = self.hits.at(Position::new(mouse.column, mouse.row));
        if matches!(mouse.kind, MouseEventKind::Down(_) | MouseEventKind::Up(_)) {
            self.player.is_dragged =
                mouse.kind == MouseEventKind::Down(MouseButton::Left) && matches!(hit, Some(Hit::Track));
        }
        let is_held = matches!(mouse.kind, MouseEventKind::Down(_) | MouseEventKind::Drag(_)) && self.player.is_dragged;
        if is_held
            && self.overlays.is_empty()
            && let Some(track) = self.hits.track()
        {
            self.scrub(mouse.column.saturating_sub(track.x).into(), track.width.into());
            return;
        }
        let motion = match mouse.kind {
            MouseEventKind::ScrollUp => Motion::Up,
            MouseEventKind::ScrollDown => Motion::Down,
            MouseEventKind::Down(MouseButton::Left) => {
                if let Some(hit) = hit {
                    self.activate(hit);
                }
                return;
            }
            _ => return,
        };
        for _ in 0..WHEEL_ROWS {
            match (self.overlays.last_mut(), hit) {
                (Some(Overlay::Help(cursor)), _) => cursor.scroll(motion),
                (Some(Overlay::Report(report)), _) => report.cursor.scroll(motion),
                (Some(Overlay::Viewer { document, .. }), _) => document.go(motion),
                (Some(Overlay::Picker(picker)), _) => picker.cursor.go(motion, picker.matching.len()),
                (Some(Overlay::Form(form)), _) => form.scroll(motion),
                (Some(_), _) => {}
                (None, Some(Hit::Track)) => {
                    self.travel(if motion == Motion::Up { Travel::PreviousEvent } else { Travel::NextEvent });
                    return;
                }
                (None, Some(Hit::Details | Hit::DetailRow(_))) => self.details.go(motion),
                (None, _) => self.go_in_list(motion),
            }
        }
    }

    fn activate(&mut self, hit: Hit) {
        match (self.overlays.pop(), hit) {
            (Some(Overlay::Form(form)), Hit::Command(Command::Form(command))) => {
                let depth = self.overlays.len();
                if let Some(form) = self.command_in_form(form, command) {
                    self.overlays.insert(depth, form);
                }
            }
            (Some(Overlay::Picker(mut picker)), Hit::OverlayRow(row)) => {
                picker.cursor.at = row;
                if let Some(choice) = picker.chosen() {
                    self.choose(choice);
                }
            }
            (Some(Overlay::Form(mut form)), Hit::OverlayRow(row)) => {
                form.cursor.at = row;
                self.overlays.push(Overlay::Form(form));
            }
            (Some(_), Hit::Command(Command::Back)) => {}
            (Some(overlay), _) => self.overlays.push(overlay),
            (None, Hit::Command(command)) => self.perform(command),
            (None, Hit::Tab(tab)) => self.details.tab = tab,
            (None, Hit::Row(row)) => self.pick(row),
            (None, Hit::DetailRow(row)) => self.pick_in_details(row),
            (None, Hit::Details) => self.details.has_focus = true,
            (None, Hit::OverlayRow(_) | Hit::Track) => {}
        }
    }
}
