//! Switches between themes.

use anyhow::Result;

use crate::config::Home;
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::theme::{Depth, Theme};

/// The name of the theme in use, and the colour depth that every theme is loaded for.
pub struct ThemeChoice {
    name: String,
    depth: Depth,
}

impl ThemeChoice {
    pub fn new(name: String, depth: Depth) -> ThemeChoice {
        ThemeChoice { name, depth }
    }

    pub fn picker(&self, home: &Home) -> Picker {
        let entry = |name: String| {
            let remark = if name == self.name { "in use" } else { "" };
            (name.clone(), remark.to_owned(), Choice::Theme(name))
        };
        let mut picker = Picker::new("Themes", Theme::names(&home.themes()).into_iter().map(entry));
        picker.cursor.at = picker.entries.iter().position(|(name, ..)| *name == self.name).unwrap_or(0);
        picker
    }

    pub fn switch_to(&mut self, name: String, home: &Home) -> Result<Theme> {
        let theme = Theme::load(&name, &home.themes(), self.depth)?;
        self.name = name;
        Ok(theme)
    }
}
