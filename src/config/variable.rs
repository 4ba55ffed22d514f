//! Finds `${NAME}` and `${NAME:-default}` in a config's text.

/// A reference to an environment variable, with the text on each side of it.
pub struct VariableRef<'a> {
    pub before: &'a str,
    pub name: &'a str,
    pub default: Option<&'a str>,
    pub after: &'a str,
}

impl VariableRef<'_> {
    pub fn first_in(text: &str) -> Option<VariableRef<'_>> {
        let (before, rest) = text.split_once("${")?;
        let (inside, after) = rest.split_once('}')?;
        let (name, default) = match inside.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inside, None),
        };
        Some(VariableRef { before, name, default, after })
    }
}
