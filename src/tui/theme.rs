//! Themes map roles to styles. No state is shown by colour alone, so any theme is a usable one.

use std::path::Path;

use ratatui::style::{Color, Modifier, Style};

use crate::config::{self, Section};
use crate::engine::State;
use crate::session::Severity;

const BUILT_IN: [(&str, &str); 5] = [
    ("dark", include_str!("../../themes/dark.toml")),
    ("light", include_str!("../../themes/light.toml")),
    ("high-contrast", include_str!("../../themes/high-contrast.toml")),
    ("16-colour", include_str!("../../themes/16-colour.toml")),
    ("16-colour-light", include_str!("../../themes/16-colour-light.toml")),
];

/// How many colours the terminal is to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    None,
    Sixteen,
    Indexed,
    True,
}

impl Depth {
    pub fn detect() -> Depth {
        let variable = |name: &str| std::env::var(name).unwrap_or_default();
        if !variable("NO_COLOR").is_empty() {
            Depth::None
        } else if matches!(variable("COLORTERM").as_str(), "truecolor" | "24bit") {
            Depth::True
        } else if ["256", "kitty", "alacritty", "ghostty", "foot", "direct"]
            .iter()
            .any(|name| variable("TERM").contains(name))
        {
            Depth::Indexed
        } else {
            Depth::Sixteen
        }
    }

    pub fn default_theme(self) -> &'static str {
        if matches!(self, Depth::None | Depth::Sixteen) { "16-colour" } else { "dark" }
    }

    fn adapt(self, colour: Color) -> Option<Color> {
        match (self, colour) {
            (Depth::None, _) => None,
            (Depth::Sixteen | Depth::Indexed, Color::Rgb(r, g, b)) => {
                Some(Color::Indexed(anstyle_lossy::rgb_to_xterm((r, g, b).into()).0))
            }
            _ => Some(colour),
        }
    }
}

macro_rules! roles {
    ($($role:ident),*) => {
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Theme {
            $(pub $role: Style,)*
        }

        impl Theme {
            fn patch(mut self, mut section: Section<'_>, depth: Depth) -> Result<Theme, config::Error> {
                $(self.$role = section.take_with(stringify!($role), |text: String| style(&text, depth))?.unwrap_or(self.$role);)*
                section.finish()?;
                Ok(self)
            }
        }
    };
}

roles!(
    base,
    bar,
    muted,
    border,
    focus,
    title,
    accent,
    tab,
    selection,
    good,
    doubt,
    bad,
    held,
    running,
    prompt,
    added,
    removed,
    json_key,
    json_string,
    json_number,
    json_word
);

impl Theme {
    /// The built-in themes, and then the user's own.
    pub fn names(directory: &Path) -> Vec<String> {
        let mut names: Vec<String> = BUILT_IN.iter().map(|(name, _)| (*name).to_owned()).collect();
        let files = std::fs::read_dir(directory).into_iter().flatten().flatten();
        let own = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        let mut own: Vec<String> = own.filter(|name| !names.contains(name)).collect();
        own.sort();
        names.append(&mut own);
        names
    }

    /// `NAME.toml` in `directory` patches the built-in theme of that name, or the one it `extends`.
    pub fn load(name: &str, directory: &Path, depth: Depth) -> anyhow::Result<Theme> {
        let name = match name {
            "16-color" => "16-colour",
            "16-color-light" => "16-colour-light",
            _ => name,
        };
        let built_in = |name: &str| {
            let text = BUILT_IN.iter().find(|(known, _)| *known == name)?.1;
            Section::parse(Path::new(name), text).and_then(|section| Theme::default().patch(section, depth)).ok()
        };
        let path = directory.join(format!("{name}.toml"));
        let theme = if path.exists() {
            let text = config::read_text(&path)?;
            let mut section = Section::parse(&path, &text)?;
            let base =
                section.take_with("extends", |base: String| built_in(&base).ok_or("it must name a built-in theme"))?;
            Some(base.or(built_in(name)).or(built_in("dark")).unwrap_or_default().patch(section, depth)?)
        } else {
            built_in(name)
        };
        let names = || Theme::names(directory).join(", ");
        let theme = theme.ok_or_else(|| anyhow::anyhow!("there is no theme `{name}`; there are {}", names()))?;
        Ok(match depth {
            // Without background colours, the selection and the open tab are marked by reverse video.
            Depth::None => Theme { selection: Modifier::REVERSED.into(), tab: Modifier::REVERSED.into(), ..theme },
            _ => theme,
        })
    }

    pub fn state(&self, state: State) -> Style {
        match state {
            State::Done => self.good,
            State::Failed => self.bad,
            State::InDoubt | State::NeedsInput => self.doubt,
            State::Held => self.held,
            State::Running => self.running,
            State::NotRun | State::Canceled => self.muted,
        }
    }

    pub fn severity(&self, severity: Severity) -> Style {
        match severity {
            Severity::Plain => Style::new(),
            Severity::Good => self.good,
            Severity::Doubt => self.doubt,
            Severity::Bad => self.bad,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{word}` is not a colour; write a name, an index from 0 to 255, or #rrggbb")]
struct UnknownColour {
    word: String,
}

fn style(text: &str, depth: Depth) -> Result<Style, UnknownColour> {
    let mut style = Style::new();
    let mut words = text.split_whitespace();
    let colour = |word: &str| match word.parse::<Color>() {
        Ok(colour) => Ok(depth.adapt(colour)),
        Err(_) => Err(UnknownColour { word: word.into() }),
    };
    while let Some(word) = words.next() {
        match word {
            "bold" => style = style.bold(),
            "dim" => style = style.dim(),
            "italic" => style = style.italic(),
            "underline" => style = style.underlined(),
            "reverse" => style = style.reversed(),
            "on" => style.bg = colour(words.next().unwrap_or_default())?,
            _ => style.fg = colour(word)?,
        }
    }
    Ok(style)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn luminance(colour: Option<Color>) -> f64 {
        let anstyle::RgbColor(r, g, b) = match colour {
            Some(Color::Rgb(r, g, b)) => (r, g, b).into(),
            Some(Color::Indexed(index)) => anstyle_lossy::xterm_to_rgb(index.into(), anstyle_lossy::palette::VGA),
            _ => panic!("{colour:?} is the terminal's to choose"),
        };
        let linear = |byte: u8| ((f64::from(byte) / 255.0 + 0.055) / 1.055).powf(2.4);
        0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b)
    }

    #[test]
    fn built_in_text_meets_the_wcag_contrast_even_when_selected() {
        let themes = [("dark", 4.5), ("light", 4.5), ("high-contrast", 7.0)];
        for ((name, least), depth) in themes.into_iter().flat_map(|case| [(case, Depth::True), (case, Depth::Indexed)])
        {
            let theme = Theme::load(name, Path::new("/nowhere"), depth).unwrap();
            let words = [
                theme.base,
                theme.title,
                theme.muted,
                theme.accent,
                theme.good,
                theme.doubt,
                theme.bad,
                theme.held,
                theme.running,
            ];
            for text in words.into_iter().chain([theme.json_key, theme.json_string, theme.json_number, theme.json_word])
            {
                for ground in [theme.base, theme.bar, theme.selection] {
                    let a = luminance(text.fg) + 0.05;
                    let b = luminance(ground.bg) + 0.05;
                    assert!(a.max(b) / a.min(b) >= least, "{name}: {text:?} on {ground:?}");
                }
            }
            for style in [theme.added, theme.removed, theme.prompt.patch(theme.title), theme.prompt.patch(theme.muted)]
            {
                let [a, b] = [style.fg, style.bg].map(|colour| luminance(colour) + 0.05);
                assert!(a.max(b) / a.min(b) >= least, "{name}: {style:?}");
            }
        }
    }

    #[test]
    fn the_palette_theme_for_a_light_terminal_has_no_pale_text() {
        let theme = Theme::load("16-colour-light", Path::new("/nowhere"), Depth::Sixteen).unwrap();
        let words = [
            theme.accent,
            theme.good,
            theme.doubt,
            theme.bad,
            theme.held,
            theme.running,
            theme.json_key,
            theme.json_number,
        ];
        let is_deep =
            |style: &Style| matches!(style.fg, Some(Color::Red | Color::Green | Color::Blue | Color::Magenta));
        assert!(words.iter().all(is_deep), "{words:?}");
    }

    #[test]
    fn a_users_file_patches_a_theme_and_its_mistakes_are_named() {
        let directory = tempfile::tempdir().unwrap();
        let load = |text: &str, depth| {
            std::fs::write(directory.path().join("mine.toml"), text).unwrap();
            Theme::load("mine", directory.path(), depth)
        };
        let theme = load("\u{feff}extends = '16-colour'\r\ngood = 'bold blue on 17'", Depth::True).unwrap();
        assert_eq!(theme.good, Style::new().bold().blue().bg(Color::Indexed(17)));
        assert_eq!(theme.bad, Style::new().light_red());
        assert_eq!(load("good = 'bold blue'", Depth::None).unwrap().good, Style::new().bold());
        let error = load("\ngod = 'blue'", Depth::True).unwrap_err().to_string();
        assert!(error.ends_with("mine.toml:2: unknown key `god`; the nearest valid key here is `good`"), "{error}");
    }
}
