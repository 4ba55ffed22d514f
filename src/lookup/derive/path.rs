//! Turns an item or a value of JSON into a rule's `found`.
//!
//! The path always ends in a filter or a wildcard. A fixed path fails on the result from before the call, so it would
//! never have a baseline.

use serde_json::Value;

use super::{Deriver, Form, Matcher, is_credential};
use crate::lookup::arguments::{Argument, is_blank};
use crate::lookup::error::NoRule;
use crate::lookup::literal::{holds_secret, is_id_name, is_variable_key, is_wording};
use crate::lookup::places::{Step, follow, quote};

/// The most values of one item that are compared with the call's arguments, and how deep in the item they may be.
const MAX_VALUES: usize = 1_000;
const MAX_DEPTH: usize = 6;

impl<'a> Deriver<'a> {
    pub(super) fn json_matcher(&mut self, document: &Value, steps: &[Step]) -> Result<Matcher, NoRule> {
        let target = follow(document, steps);
        if target.is_array() {
            return Err(NoRule::WholeList);
        }
        if is_blank(target) {
            return Err(NoRule::Empty);
        }
        if let Some(text) = self.text_with_argument(document, steps) {
            return self.needle(text, 0..text.len(), Form::JsonString).map(Matcher::Contains);
        }

        // The filter selects the innermost item of a list, or else the object that is or has the target.
        let item = steps.iter().rposition(|step| step.key().is_none()).map(|position| position + 1);
        let selected = item.unwrap_or(if target.is_object() { steps.len() } else { steps.len().saturating_sub(1) });
        let Some(last) = selected.checked_sub(1) else { return self.root_filter(document, steps).map(Matcher::Found) };

        let mut path = "$".to_owned();
        let mut is_singular = true;
        for (position, step) in steps[..last].iter().enumerate() {
            let selector = match step {
                Step::Key(key) => self.member(key),
                Step::Index(_) => None,
            };
            is_singular &= selector.is_some();
            path += &match (selector, step) {
                (Some(selector), _) => selector,
                (None, Step::Key(_)) => filter(&[]),
                (None, Step::Index(_)) => {
                    filter(&self.conditions("@", document, &steps[..=position], &steps[position + 1..]))
                }
            };
        }

        let (item, within) = steps.split_at(selected);
        let mut conditions = self.conditions("@", document, item, within);
        if !within.is_empty() || !target.is_object() {
            conditions.extend(self.target_condition("@", document, steps, within)?);
        }
        if let Step::Key(key) = &steps[last] {
            let is_argument = self.call.source_of("", "", &key.as_str().into()).is_some();
            // A filter cannot name a member, but it can select those that equal one.
            if is_argument || (conditions.is_empty() && !is_variable_key(key)) {
                let member = self.member(key).filter(|_| is_singular).ok_or(NoRule::Variable)?;
                conditions.insert(0, format!("@ == {path}{member}"));
            }
        }
        Ok(Matcher::Found(path + &filter(&conditions)))
    }

    /// The filter for a value that is a member of the document itself.
    fn root_filter(&mut self, document: &Value, steps: &[Step]) -> Result<String, NoRule> {
        let member = self.members(steps).ok_or(NoRule::Variable)?;
        let mut conditions = vec![format!("@ == ${member}")];
        conditions.extend(self.conditions("$", document, &[], steps));
        conditions.extend(self.target_condition("$", document, steps, steps)?);
        Ok(format!("${}", filter(&conditions)))
    }

    /// A string in a place that has a new argument within it, if none of the place's values equals a new argument.
    /// JSONPath could search a string only with a pattern, in which the argument would not stay text.
    fn text_with_argument<'d>(&self, document: &'d Value, steps: &[Step]) -> Option<&'d str> {
        let is_new = |argument: &Argument| argument.identifies() && !self.is_used(argument);
        let values = scalars(document, steps);
        let equal = |(steps, value): &(Vec<Step>, &Value)| self.source(steps, value);
        if values.iter().filter_map(equal).any(is_new) {
            return None;
        }
        let mut texts = values.iter().filter(|value| equal(value).is_none()).filter_map(|(_, value)| value.as_str());
        texts.find(|text| self.call.occurrences(text).iter().any(|(_, argument)| is_new(argument)))
    }

    /// One comparison for each argument that an item has, apart from what is at or in the member that `skipped` leads to.
    fn conditions(&mut self, base: &str, document: &Value, item: &[Step], skipped: &[Step]) -> Vec<String> {
        // The items of a list on the way to the target have a filter of their own.
        let skipped = &skipped[..skipped.iter().position(|step| step.key().is_none()).unwrap_or(skipped.len())];
        let is_scalar_skipped = !follow(follow(document, item), skipped).is_object();
        let mut compared: Vec<&str> = Vec::new();
        let mut conditions = Vec::new();
        for (steps, value) in scalars(document, item) {
            let within = &steps[item.len()..];
            let is_skipped =
                within.is_empty() || (is_scalar_skipped && !skipped.is_empty() && within.starts_with(skipped));
            let argument =
                self.source(&steps, value).filter(|argument| !is_skipped && !compared.contains(&&*argument.path));
            if let Some(argument) = argument
                && let Some(members) = self.members(within)
            {
                compared.push(&argument.path);
                conditions.push(format!("{base}{members} == {}", self.operand(argument)));
            }
        }
        conditions
    }

    /// The condition on the value that the operator pointed at, which is `within` the selected item.
    fn target_condition(
        &mut self,
        base: &str,
        document: &Value,
        steps: &[Step],
        within: &[Step],
    ) -> Result<Option<String>, NoRule> {
        let value = follow(document, steps);
        let [_, name] = names(steps);
        let subject = format!("{base}{}", self.members(within).ok_or(NoRule::Variable)?);
        if let Some(argument) = self.source(steps, value) {
            return Ok(Some(format!("{subject} == {}", self.operand(argument))));
        }
        let literal = match value {
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Number(_) if !is_id_name(name) && !within.is_empty() => return Err(NoRule::Number),
            Value::String(text) if holds_secret(text) || is_credential(name, text) => return Err(NoRule::Secret),
            Value::String(text) if is_wording(text) && !is_id_name(name) => Some(quote(text)),
            _ => None,
        };
        if let Some(literal) = literal {
            self.notes.push(format!("It expects every call to set `{name}` to {literal}."));
            return Ok(Some(format!("{subject} == {literal}")));
        }
        // An item that is only an id is counted, whatever it is.
        if within.is_empty() {
            return Ok(None);
        }
        self.notes.push(format!("It finds a call's effect only if `{name}` was missing or null before the call."));
        Ok(Some(format!("{subject} && {subject} != null")))
    }

    /// The argument that the value at the end of some steps came from.
    fn source(&self, steps: &[Step], value: &Value) -> Option<&'a Argument> {
        let [owner, name] = names(steps);
        self.call.source_of(owner, name, value).filter(|argument| argument.is_scalar())
    }

    fn operand(&mut self, argument: &'a Argument) -> String {
        let placeholder = self.placeholder(argument);
        if argument.value.is_string() { format!("'{placeholder}'") } else { placeholder }
    }

    /// The selector of a member, unless its name is data that did not come from the call.
    fn member(&mut self, key: &str) -> Option<String> {
        match self.call.source_of("", "", &key.into()) {
            Some(argument) => Some(format!("[{}]", self.operand(argument))),
            None => (!is_variable_key(key)).then(|| Step::Key(key.into()).selector()),
        }
    }

    fn members(&mut self, steps: &[Step]) -> Option<String> {
        steps.iter().map(|step| step.key().map_or_else(|| Some(step.selector()), |key| self.member(key))).collect()
    }
}

fn filter(conditions: &[String]) -> String {
    if conditions.is_empty() { "[*]".into() } else { format!("[?{}]", conditions.join(" && ")) }
}

/// The last two names among some steps.
fn names(steps: &[Step]) -> [&str; 2] {
    let mut names = steps.iter().rev().filter_map(Step::key);
    let name = names.next().unwrap_or_default();
    [names.next().unwrap_or_default(), name]
}

/// The strings and numbers at or under a place, the least nested first, each with its steps from the document. Only a
/// list of one item is entered, since the order of a longer one may change.
fn scalars<'d>(document: &'d Value, steps: &[Step]) -> Vec<(Vec<Step>, &'d Value)> {
    let mut values = vec![(steps.to_vec(), follow(document, steps))];
    let mut next = 0;
    while let Some((at, value)) = values.get(next).cloned().filter(|(at, _)| at.len() < steps.len() + MAX_DEPTH) {
        let room = MAX_VALUES.saturating_sub(values.len());
        let child = |step: Step| [&at[..], &[step]].concat();
        match value {
            Value::Object(members) => {
                values.extend(members.iter().take(room).map(|(key, member)| (child(Step::Key(key.clone())), member)));
            }
            Value::Array(items) if items.len() == 1 && room > 0 => values.push((child(Step::Index(0)), &items[0])),
            _ => {}
        }
        next += 1;
    }
    values.retain(|(_, value)| value.is_string() || value.is_number());
    values
}
