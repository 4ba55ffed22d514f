//! A verify rule: which read to make, and what to look for in its result.

mod fields;
mod json_path;
mod lookup;
mod page;
mod pager;
mod paging;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::{Value, json};
use serde_json_path::JsonPath;

use super::template::{self, MissingValue, Scope};
use crate::config::section::Section;
use crate::config::{Error, InvalidValue};
use crate::engine::{Key, OnError, Time, VerifySpec};
use fields::{FieldPath, Fields, normalize};
use json_path::fill_path;
pub use lookup::Lookup;
use lookup::{Format, Matcher, Texts};
pub use page::{Content, Page};
use pager::Pager;
pub use pager::Pages;

/// `{{started}}` lies this long before the call, since the server's clock may be behind.
const CLOCK_SKEW_SECS: i64 = 300;

#[derive(Debug)]
pub struct Verify {
    pub tool: String,
    args: Value,
    pattern: Pattern,
    pager: Pager,
    empty_if: Vec<String>,
    unique: bool,
    proves: Proves,
    /// How long after its write an effect may still appear in the read.
    pub lag: Duration,
    format: Format,
    on_error: OnError,
    pub rivals: Rivals,
}

/// What to look for, as templates.
#[derive(Debug)]
enum Pattern {
    Path { found: String, fields: Vec<(FieldPath, String)> },
    Text { contains: Option<String>, lacks: Option<String>, is_normalized: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Proves {
    #[default]
    Both,
    Ran,
}

/// Which other writes could explain a match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rivals {
    /// Those for which the rule gives the same lookup.
    #[default]
    Equal,
    /// Also any write that names what the lookup reads, such as its file.
    Related,
}

impl Verify {
    pub fn from_section(mut section: Section<'_>) -> Result<Verify, Error> {
        let tool = section.take::<String>("tool")?;
        let args = section.take_with("args", |args: toml::Table| serde_json::to_value(args))?.unwrap_or(json!({}));
        let pattern = Pattern::take(&mut section)?;
        let pager = Pager::take(&mut section)?;
        let mut empty_if: Vec<String> = section.take("empty_if")?.unwrap_or_default();
        empty_if.retain(|text| !text.is_empty());
        let unique = section.take("unique")?.unwrap_or(false);
        let proves = section.take("proves")?.unwrap_or_default();
        let lag = section.duration("lag")?.unwrap_or_default();
        let format = section.take("format")?.unwrap_or_default();
        let on_error = section.take("on_error")?.unwrap_or_default();
        let rivals = section.take("rivals")?.unwrap_or_default();
        section.finish()?;

        let tool = tool.ok_or_else(|| section.error("`verify` needs `tool`, the name of a read"))?;
        let pattern = pattern.map_err(|problem| section.error(problem))?;
        let templates = json!([args, pattern.templates()]);
        // Taken literally, such a typo would look for the wrong thing, and find it absent.
        if template::has_malformed_placeholder(&templates) {
            return Err(section.error("`verify` has a placeholder without two braces on each side, as in {{args.id}}"));
        }
        let is_known = |name: &&str| {
            !template::path(name).contains('|') && (template::path(name) == "key" || template::root(name) == "args")
        };
        let in_args = template::placeholders(&args).into_iter();
        let in_args = in_args.filter(|name| !matches!(template::path(name), "started" | "started_unix"));
        if let Some(name) = in_args.chain(template::placeholders(&templates[1])).find(|name| !is_known(name)) {
            return Err(section.error(format_args!(
                "`verify` uses {{{{{name}}}}}; it can use args.NAME and key, and in `args` also started and started_unix, each with `?`, `| quoted` or `| first` after it"
            )));
        }
        let unique = unique || template::placeholders(&templates).contains(&"key");
        Ok(Verify { tool, args, pattern, pager, empty_if, unique, proves, lag, format, on_error, rivals })
    }

    /// The dotted paths of the call's arguments that the rule fills in, each up to any `*`.
    pub fn arguments_looked_up(&self) -> Vec<String> {
        let templates = json!([self.args, self.pattern.templates()]);
        let names = template::placeholders(&templates).into_iter();
        let paths = names.filter_map(|name| template::path(name).strip_prefix("args.")?.split(".*").next());
        paths.collect::<BTreeSet<&str>>().into_iter().map(String::from).collect()
    }

    /// The names of the read's arguments, each with whether it is given only if the call has a value for it.
    pub fn arguments_given(&self) -> impl Iterator<Item = (&str, bool)> {
        let is_optional = |value: &Value| template::placeholders(value).iter().any(|name| name.ends_with('?'));
        let given = self.args.as_object().into_iter().flatten();
        let given = given.map(move |(name, value)| (name.as_str(), is_optional(value)));
        given.chain(self.pager.argument().map(|name| (name, false)))
    }

    pub fn spec(&self) -> VerifySpec {
        VerifySpec {
            tool: self.tool.clone(),
            unique: self.unique,
            finds_tasks: false,
            proves_only_ran: self.proves == Proves::Ran,
            on_error: self.on_error,
        }
    }

    /// The arguments of the read, for a call that began at `started` on the wall clock.
    pub fn read_arguments(&self, args: &Value, key: Option<&Key>, started: Time) -> Result<Value, MissingValue> {
        let seconds = (started.0 / 1_000_000 - CLOCK_SKEW_SECS).max(0);
        let date = json!(jiff::Timestamp::from_second(seconds).unwrap_or_default().to_string());
        let scope = [("args", args), ("key", &json!(key)), ("started", &date), ("started_unix", &json!(seconds))];
        Scope(&scope).fill(&self.args)
    }

    pub fn lookup(&self, args: &Value, key: Option<&Key>) -> Result<Lookup, MissingValue> {
        Ok(Lookup {
            tool: self.tool.clone(),
            matcher: self.pattern.fill(&Scope(&[("args", args), ("key", &json!(key))]), self.proves)?,
            args: self.read_arguments(args, key, Time::default())?,
            pager: self.pager.clone(),
            empty_if: self.empty_if.clone(),
            format: self.format,
        })
    }
}

impl Pattern {
    /// The inner error is a wrong combination of keys. An unknown key explains that better, so it is reported first.
    fn take(section: &mut Section<'_>) -> Result<Result<Pattern, &'static str>, Error> {
        let invalid = |error: serde_json_path::ParseError| InvalidValue::JsonPath { cause: error.to_string() };
        let found = section.take_with("found", |path: String| {
            let Ok(sample) = fill_path(&path, |_| Ok::<_, Infallible>("sample".into()));
            JsonPath::parse(&sample).map(|_| path).map_err(invalid)
        })?;
        let fields = section.take_with("where", |fields: std::collections::BTreeMap<String, String>| {
            let parsed = fields.into_iter().map(|(path, text)| Ok((FieldPath::parse(path)?, text)));
            parsed.collect::<Result<Vec<(FieldPath, String)>, _>>().map_err(invalid)
        })?;
        let contains = section.take::<String>("contains")?.filter(|text| !text.is_empty());
        let lacks = section.take::<String>("lacks")?.filter(|text| !text.is_empty());
        let normalize = section.take("normalize")?;
        Ok(match (found, contains.is_some() || lacks.is_some()) {
            (Some(_), false) if normalize.is_some() => {
                Err("`normalize` goes with `contains`; with `found`, give the texts in `where`")
            }
            (Some(found), false) => Ok(Pattern::Path { found, fields: fields.unwrap_or_default() }),
            (None, true) if fields.is_some() => Err("`where` goes with `found`, the path of the items"),
            (None, true) => Ok(Pattern::Text { contains, lacks, is_normalized: normalize == Some(true) }),
            _ => Err("`verify` needs one of `found` (a JSONPath) and `contains` (some text)"),
        })
    }

    fn templates(&self) -> Vec<&String> {
        match self {
            Pattern::Path { found, fields } => fields.iter().map(|(_, text)| text).chain([found]).collect(),
            Pattern::Text { contains, lacks, .. } => contains.iter().chain(lacks).collect(),
        }
    }

    fn fill(&self, scope: &Scope<'_>, proves: Proves) -> Result<Matcher, MissingValue> {
        // Only a `*` makes several texts of one template.
        let texts = |text: &String| {
            let has_wildcard = template::placeholders(&json!(text)).iter().any(|name| name.contains(".*"));
            let filled = if has_wildcard { scope.fill(&json!(text))? } else { scope.fill_text(text)?.into() };
            Ok(template::texts(&filled).into_iter().filter(|text| !text.is_empty()).collect::<Vec<String>>())
        };
        Ok(match self {
            Pattern::Path { found, fields } => {
                let wanted = fields.iter().map(|(path, text)| Ok((path.clone(), normalize(&texts(text)?.concat()))));
                let wanted = wanted.collect::<Result<_, MissingValue>>()?;
                let fields = Fields { wanted, may_be_lacking: proves == Proves::Ran };
                Matcher::Path(fill_path(found, |name| scope.get(name))?, fields)
            }
            Pattern::Text { contains, lacks, is_normalized } => Matcher::Text(Texts {
                present: contains.as_ref().map(texts).transpose()?.unwrap_or_default(),
                lacking: lacks.as_ref().map(texts).transpose()?.unwrap_or_default(),
                is_normalized: *is_normalized,
            }),
        })
    }
}
