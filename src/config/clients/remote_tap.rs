//! The options with which a stdio tap reaches a remote server.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteTap {
    pub url: UrlOption,
    pub transport: Option<String>,
    pub headers: Vec<HeaderOption>,
    /// The variable that holds a bearer token.
    pub bearer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UrlOption {
    Literal(String),
    Variable(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderOption {
    pub name: String,
    pub variable: String,
    /// Whether the header is left out if its variable is unset or empty.
    pub is_optional: bool,
}

impl RemoteTap {
    /// The options whose values name variables, and so hold no credential.
    pub const VARIABLE_OPTIONS: [&str; 3] = ["--to-env", "--header-env", "--bearer-env"];

    /// Reads a tap's options. A tap that listens is no stdio server.
    pub(super) fn parse(options: &[String]) -> Option<RemoteTap> {
        let last = |name| option_values(options, name).last().map(str::to_owned);
        if last("--listen").is_some() {
            return None;
        }
        let url = last("--to").map(UrlOption::Literal).or_else(|| last("--to-env").map(UrlOption::Variable))?;
        let headers = option_values(options, "--header-env").filter_map(|value| {
            let (name, variable) = value.split_once('=')?;
            let is_optional = variable.ends_with('?');
            Some(HeaderOption { name: name.into(), variable: variable.trim_end_matches('?').into(), is_optional })
        });
        Some(RemoteTap {
            url,
            transport: last("--transport"),
            headers: headers.collect(),
            bearer: last("--bearer-env").map(|variable| variable.trim_end_matches('?').into()),
        })
    }

    pub fn options(&self) -> Vec<String> {
        let mut options = vec![match &self.url {
            UrlOption::Literal(url) => ("--to", url.clone()),
            UrlOption::Variable(variable) => ("--to-env", variable.clone()),
        }];
        options.extend(self.transport.clone().map(|transport| ("--transport", transport)));
        for HeaderOption { name, variable, is_optional } in &self.headers {
            options.push(("--header-env", format!("{name}={variable}{}", if *is_optional { "?" } else { "" })));
        }
        options.extend(self.bearer.clone().map(|variable| ("--bearer-env", variable)));
        options.into_iter().flat_map(|(option, value)| [option.to_owned(), value]).collect()
    }
}

/// Each value of an option, whether it is the next word or follows `=`.
pub fn option_values<'a>(words: &'a [String], name: &'a str) -> impl Iterator<Item = &'a str> {
    words.iter().enumerate().filter_map(move |(at, word)| match word.strip_prefix(name)? {
        "" => words.get(at + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}
