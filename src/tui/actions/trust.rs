//! Shows the project's file, trusts it, and revokes that trust.

use crate::config::project::{ProjectFile, Review, TrustStore};
use crate::config::{ConfigLoader, Error};
use crate::replay::comparison::Line;
use crate::session::Severity;
use crate::tui::feedback::Feedback;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::report::Report;

/// The file, in a report that trusts exactly this content if the user accepts it.
pub fn review(loader: &ConfigLoader) -> Overlay {
    let Review { file, preview, is_trusted, ignored } = match loader.review_project() {
        Ok(review) => review,
        Err(error) => return Overlay::notice("There is nothing to trust", error.to_string()),
    };
    let line = |tone: Severity, text: String| Line { tone, text };
    let mut lines = vec![line(Severity::Plain, file.path.display().to_string())];
    for (peer, keys) in ignored {
        lines.push(line(
            Severity::Doubt,
            format!("Taps of {peer} follow these only if it is trusted: {}", keys.join(", ")),
        ));
    }
    lines.push(line(Severity::Plain, String::new()));
    // A report cuts a long line short, and all of the file has to be seen.
    let rows = preview.lines().flat_map(|text| textwrap::wrap(text, Report::MAX_COLUMNS));
    lines.extend(rows.map(|row| line(Severity::Plain, row.into_owned())));
    let title = if is_trusted { "This file is trusted; :untrust takes that back" } else { "Trust this file?" };
    let mut report = Report::new(title.into(), lines);
    report.to_trust = (!is_trusted).then_some(file);
    Overlay::Report(report)
}

pub fn accept(loader: &ConfigLoader, file: &ProjectFile, feedback: &mut Feedback) {
    let added = TrustStore::new(&loader.home).add(file);
    report(added.map(|()| "indoubt.toml is trusted until it changes."), feedback);
}

pub fn revoke(loader: &ConfigLoader, feedback: &mut Feedback) {
    let removed = ProjectFile::path().and_then(|path| TrustStore::new(&loader.home).remove(&path));
    let describe =
        |was_trusted| if was_trusted { "indoubt.toml is no longer trusted." } else { "indoubt.toml was not trusted." };
    report(removed.map(describe), feedback);
}

fn report(result: Result<&str, Error>, feedback: &mut Feedback) {
    match result {
        Ok(text) => feedback.show_toast(text, Severity::Plain),
        Err(error) => feedback.show_toast(error.to_string(), Severity::Bad),
    }
}
