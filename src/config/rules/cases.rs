//! Rules that apply only to calls with certain arguments, for a tool that does several things.

use std::sync::Arc;

use serde_json::Value;

use super::RuleOverrides;
use crate::config::Error;
use crate::config::section::Section;
use crate::util::condition::Condition;

#[derive(Debug)]
pub struct Case {
    pub condition: Condition,
    pub rules: RuleOverrides,
}

pub(super) fn take(section: &mut Section<'_>) -> Result<Option<Arc<[Case]>>, Error> {
    let read = |mut case: Section<'_>| {
        let condition = take_condition(&mut case)?;
        let rules = RuleOverrides::take_retry_rules(&mut case)?;
        case.finish()?;
        Ok(Case { condition, rules })
    };
    let cases = section.list("cases")?.into_iter().map(read).collect::<Result<Arc<[Case]>, Error>>()?;
    Ok(Some(cases).filter(|cases| !cases.is_empty()))
}

pub(super) fn take_condition(section: &mut Section<'_>) -> Result<Condition, Error> {
    let when = match section.json("when")? {
        None => Default::default(),
        Some(Value::Object(fields)) if !fields.values().any(Value::is_object) => fields,
        Some(_) => {
            return Err(section.error(r#"`when` is a table of fields and values, as in { "issue.kind" = "bug" }"#));
        }
    };
    let with = section.take("with")?.unwrap_or_default();
    Ok(Condition { when, with, without: section.take("without")?.unwrap_or_default() })
}

impl RuleOverrides {
    /// These rules with the first case that fits on top. Without arguments, as for a list of tools, any case fits.
    pub(in crate::config) fn with_case_for(&self, arguments: Option<&Value>) -> RuleOverrides {
        let fits = |case: &&Case| arguments.is_none_or(|arguments| case.condition.holds_for(arguments));
        let case = self.cases.as_deref().unwrap_or_default().iter().find(fits);
        case.map_or_else(|| self.clone(), |case| case.rules.over(self))
    }
}
