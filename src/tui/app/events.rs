//! Routes each key, click and paste to the top overlay, or else to the panes.

use std::time::Instant;

use crossterm::event::{Event, KeyEvent, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::App;
use crate::tui::actions::{dialogs, forms, lookup, prompts};
use crate::tui::hits::Hit;
use crate::tui::keymap::{self, Command, KeyContext, Motion, Travel};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::picker::PickerState;
use crate::tui::player::Seek;

const WHEEL_ROWS: usize = 3;

impl App<'_> {
    pub fn handle_event(&mut self, event: Event) {
        self.panes.load_details(&self.shared);
        if matches!(event, Event::Key(_) | Event::Mouse(MouseEvent { kind: MouseEventKind::Down(_), .. })) {
            self.agent_opener.keep_view();
        }
        match event {
            // The user cannot see what a key would act on, so only quitting is allowed.
            Event::Key(key) if self.too_small && keymap::command(key, KeyContext::Main) != Some(Command::Quit) => {}
            Event::Key(key) if key.kind != KeyEventKind::Release => self.press(key),
            Event::Mouse(mouse) => self.handle_mouse(mouse),
            Event::Paste(text) => self.paste(&text),
            _ => {}
        }
        self.completion.request(&mut self.feedback);
    }

    fn press(&mut self, key: KeyEvent) {
        let App { shared, panes, feedback, elicitations, typing, .. } = self;
        feedback.toast = None;
        typing.last_key_at = Some(Instant::now());
        let Some(overlay) = feedback.overlays.pop() else {
            if let Some(command) = keymap::command(key, KeyContext::Main) {
                self.perform(command);
            }
            return;
        };
        // Each handler returns its overlay if that stays open. The overlay then lies beneath any that it has opened.
        let depth = feedback.overlays.len();
        let kept = match overlay {
            Overlay::Dialog(dialog) => dialogs::press(dialog, key, feedback).map(Overlay::Dialog),
            Overlay::Prompt(prompt) => prompts::press(prompt, key, shared, panes, feedback).map(Overlay::Prompt),
            Overlay::Form(form) => forms::press(form, key, shared, elicitations, feedback).map(Overlay::Form),
            Overlay::Picker(picker) => match picker.press(key) {
                PickerState::Open(picker) => Some(Overlay::Picker(*picker)),
                PickerState::Chosen(choice) => {
                    self.choose(choice);
                    None
                }
                PickerState::Closed => None,
            },
            Overlay::Places(list) => match keymap::command(key, KeyContext::Main) {
                Some(command) => lookup::run(list, command, shared, feedback).map(Overlay::Places),
                None => Some(Overlay::Places(list)),
            },
            reader => dialogs::press_in_reader(reader, key, &shared.loader, feedback),
        };
        if let Some(overlay) = kept {
            self.feedback.overlays.insert(depth, overlay);
        }
    }

    /// Pasted text goes into a field or nowhere, and is never treated as keys.
    fn paste(&mut self, text: &str) {
        match self.feedback.overlays.last_mut() {
            Some(Overlay::Form(form)) => {
                form.opened_at = None;
                form.paste(text);
            }
            Some(Overlay::Prompt(prompt)) => {
                prompt.input.paste(text);
                prompts::apply_edit(prompt, &mut self.shared, &mut self.panes);
            }
            Some(Overlay::Picker(picker)) => {
                picker.input.paste(text);
                picker.search();
            }
            _ => {}
        }
    }

    fn handle_mouse(&mut self, mouse: MouseEvent) {
        let hit = self.hits.at(Position::new(mouse.column, mouse.row));
        if matches!(mouse.kind, MouseEventKind::Down(_) | MouseEventKind::Up(_)) {
            self.player.is_dragged =
                mouse.kind == MouseEventKind::Down(MouseButton::Left) && matches!(hit, Some(Hit::Track));
        }
        let is_held = matches!(mouse.kind, MouseEventKind::Down(_) | MouseEventKind::Drag(_)) && self.player.is_dragged;
        if is_held
            && self.feedback.overlays.is_empty()
            && let Some(track) = self.hits.track()
        {
            let cell = mouse.column.saturating_sub(track.x).into();
            let seek = self.player.scrub(cell, track.width.into(), &mut self.shared, &mut self.feedback);
            if let Some(Seek { call }) = seek {
                self.panes.follow_seek(call, &mut self.shared);
            }
            return;
        }
        match (mouse.kind, hit) {
            (MouseEventKind::ScrollUp, _) => self.scroll(Motion::Up, hit),
            (MouseEventKind::ScrollDown, _) => self.scroll(Motion::Down, hit),
            (MouseEventKind::Down(MouseButton::Left), Some(hit)) => self.click(hit),
            _ => {}
        }
    }

    fn scroll(&mut self, motion: Motion, hit: Option<Hit>) {
        for _ in 0..WHEEL_ROWS {
            match (self.feedback.overlays.last_mut(), hit) {
                (Some(overlay), _) => overlay.scroll(motion),
                (None, Some(Hit::Track)) => {
                    self.travel(if motion == Motion::Up { Travel::PreviousEvent } else { Travel::NextEvent });
                    return;
                }
                (None, Some(Hit::Details | Hit::DetailRow(_))) => self.panes.details.go(motion),
                (None, _) => self.panes.go_in_list(motion),
            }
        }
    }

    fn click(&mut self, hit: Hit) {
        let App { shared, panes, feedback, elicitations, .. } = self;
        match (feedback.overlays.pop(), hit) {
            (Some(Overlay::Form(form)), Hit::Command(Command::Form(command))) => {
                let depth = feedback.overlays.len();
                if let Some(form) = forms::run(form, command, shared, elicitations, feedback) {
                    feedback.overlays.insert(depth, Overlay::Form(form));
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
                feedback.open(Overlay::Form(form));
            }
            (Some(Overlay::Places(mut list)), Hit::OverlayRow(row)) => {
                list.cursor.at = row;
                feedback.open(Overlay::Places(list));
            }
            (Some(Overlay::Places(list)), Hit::Command(command)) => {
                let depth = feedback.overlays.len();
                if let Some(list) = lookup::run(list, command, shared, feedback) {
                    feedback.overlays.insert(depth, Overlay::Places(list));
                }
            }
            (Some(_), Hit::Command(Command::Back)) => {}
            (Some(overlay), _) => feedback.open(overlay),
            (None, Hit::Command(command)) => self.perform(command),
            (None, Hit::Tab(tab)) => panes.details.tab = tab,
            (None, Hit::Row(row)) => {
                let outcome = panes.click_in_list(row);
                self.apply_outcome(outcome, Command::Open);
            }
            (None, Hit::DetailRow(row)) => panes.click_in_details(row, shared, feedback),
            (None, Hit::Details) => panes.details.has_focus = true,
            (None, Hit::OverlayRow(_) | Hit::Track) => {}
        }
    }
}
