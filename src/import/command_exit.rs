//! What the end of a shell command shows of the writes in it.

use super::observed::CommandExit;
use crate::engine::CommandClass;
use crate::journal::ReportedOutcomeKind as Kind;
use crate::protocol::error_text::{self, ErrorClass};
use crate::shell::{CommandLine, ExitStatus};
use crate::util::text::excerpt;

/// The codes of `timeout`, and of a process that SIGINT, SIGKILL or SIGTERM ended.
const KILLED_CODES: [i64; 4] = [124, 130, 137, 143];
/// curl's codes for a timeout, an empty reply, and a connection that broke.
const CURL_LOST_CODES: [i64; 6] = [18, 28, 52, 55, 56, 92];
/// An HTTP client prints these pages and still exits with 0.
const SERVER_ERRORS: [&str; 6] = [
    "500 internal server error",
    "502 bad gateway",
    "503 service",
    "504 gateway time",
    "upstream request timeout",
    "upstream connect error or disconnect",
];
/// A line that ends in a status code and is no longer than this only reports that code.
const MAX_STATUS_BYTES: usize = 24;
/// How the line of an error begins, where no exit status shows that there was one.
const ERROR_STARTS: [&str; 8] = ["error", "fatal", "failed", "curl:", "gh:", "http 5", "http 4", "post \""];
/// An error is looked for in this many lines at the end of the output.
const LAST_LINES: usize = 6;
/// Headers and the title of a page are looked for in this many lines at the start.
const FIRST_LINES: usize = 64;

pub struct Verdict {
    pub how: Kind,
    /// A clause for the "why" sentence.
    pub text: String,
    /// The end shows that a write had started, whatever came before it in the line.
    pub has_started: bool,
    pub is_possibly_missed: bool,
}

pub fn verdict(exit: &CommandExit, line: Option<&CommandLine>) -> Verdict {
    let has_failed = exit.is_error || exit.code.is_some_and(|code| code != 0);
    let ended = exit.code.map_or("it failed".into(), |code| format!("it exited with code {code}"));
    let last_line = last_lines(&exit.output).next().map(|last| format!(" ({})", excerpt(last))).unwrap_or_default();
    let verdict = |how, text| Verdict { how, text, has_started: false, is_possibly_missed: false };
    let plain = if has_failed {
        verdict(Kind::Failure, format!("{ended}{last_line}"))
    } else {
        verdict(Kind::Success, String::new())
    };
    let Some(line) = line.filter(|line| line.class != CommandClass::Local) else { return plain };

    if exit.code.is_some_and(|code| KILLED_CODES.contains(&code)) {
        return verdict(Kind::Lost, format!("{ended}, as a command does that is stopped or times out"));
    }
    let lost = |error: &str| verdict(Kind::Unclear, format!("it reported a lost reply ({})", excerpt(error)));
    if line.class != CommandClass::RemoteWrite {
        let error = last_lines(&exit.output).next().filter(|last| has_failed && error_text::ends_with_lost_reply(last));
        return error.map_or(plain, lost);
    }

    let is_http = line.writes.iter().any(|write| write.request.get("url").is_some());
    let is_hidden = line.exit_status == ExitStatus::Hidden || (exit.code.is_none() && !exit.is_error);
    if let Some(code) = exit.code.filter(|code| is_http && CURL_LOST_CODES.contains(code))
        && error_text::classify(&last_line) != ErrorClass::Rejected
    {
        let has_started = line.exit_status == ExitStatus::Own;
        return Verdict {
            has_started,
            ..verdict(Kind::Unclear, format!("its reply was lost (curl exited with code {code})"))
        };
    }
    if let Some(page) = server_error_in(&exit.output).filter(|_| is_http) {
        let is_refusal =
            page.contains("503") && first_lines(&exit.output).any(|text| starts_with(text, "retry-after:"));
        let refused = verdict(Kind::Failure, format!("the server refused it for now ({})", excerpt(page)));
        return Verdict { has_started: true, ..if is_refusal { refused } else { lost(page) } };
    }
    let is_json = |text: &str| text.starts_with(['{', '[', '"']);
    let mut errors = last_lines(&exit.output).filter(|text| has_failed || (is_hidden && !is_json(text)));
    if let Some(error) = errors.find(|text| is_lost_reply(text)) {
        return Verdict { has_started: error.starts_with("curl: ("), ..lost(error) };
    }
    if line.has_background_write && !has_failed {
        return verdict(Kind::Unclear, "it left the write running in the background".into());
    }
    if let Some(error) = last_lines(&exit.output).find(|text| is_hidden && !has_failed && is_error_line(text)) {
        let text = format!("it printed an error ({})", excerpt(error));
        return Verdict { is_possibly_missed: !error.starts_with("curl: ("), ..verdict(Kind::Failure, text) };
    }
    let is_unseen = is_hidden && (line.prints_own_text || exit.output.trim().is_empty());
    Verdict { is_possibly_missed: is_unseen || (has_failed && line.exit_status != ExitStatus::Own), ..plain }
}

fn last_lines(output: &str) -> impl Iterator<Item = &str> {
    // A progress meter leaves a carriage return before the error that follows it.
    output.rsplit(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).take(LAST_LINES)
}

fn first_lines(output: &str) -> impl Iterator<Item = &str> {
    output.lines().map(str::trim).take(FIRST_LINES)
}

fn starts_with(line: &str, start: &str) -> bool {
    line.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start))
}

/// A count such as `failed=0` or `errors: 0` is no error.
fn is_error_line(line: &str) -> bool {
    let is_count = |rest: &str| rest.starts_with(['=', 's', '_']) || rest.trim_start_matches([':', ' ']) == "0";
    ERROR_STARTS.iter().any(|start| starts_with(line, start) && !is_count(&line[start.len()..]))
}

/// The line that shows that an HTTP server, or a gateway before it, answered with an error of its own.
fn server_error_in(output: &str) -> Option<&str> {
    let is_5xx = |word: &str| word.len() == 3 && word.parse().is_ok_and(|code: u16| (500..600).contains(&code));
    let is_status_line = |line: &&str| line.starts_with("HTTP/") && line.split(' ').nth(1).is_some_and(is_5xx);
    let is_title = |line: &&str| starts_with(line, "<") && is_server_error(line);
    let is_printed_status =
        |line: &&str| line.len() <= MAX_STATUS_BYTES && line.rsplit([' ', ':', '=']).next().is_some_and(is_5xx);
    first_lines(output)
        .find(|line| is_status_line(line) || is_title(line))
        .or_else(|| last_lines(output).find(|line| is_server_error(line)))
        .or_else(|| last_lines(output).next().filter(is_printed_status))
}

fn is_lost_reply(line: &str) -> bool {
    let curl_code = line.strip_prefix("curl: (").and_then(|rest| rest.split_once(')')?.0.parse().ok());
    match error_text::classify(line) {
        ErrorClass::Other => curl_code.is_some_and(|code| CURL_LOST_CODES.contains(&code)),
        class => class.is_lost_reply(),
    }
}

/// A JSON reply may quote such a page, as that of a new issue does whose title names one.
fn is_server_error(line: &str) -> bool {
    let line = line[..line.floor_char_boundary(200)].to_ascii_lowercase();
    !line.contains('"') && SERVER_ERRORS.iter().any(|error| line.contains(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_is_read_by_the_class_of_its_line() {
        let cases = [
            ("cargo test", Some(143), "connection reset by peer", Kind::Failure, false),
            ("./deploy.sh", Some(124), "", Kind::Lost, false),
            ("curl -s -m 1 -d a h", Some(28), "", Kind::Unclear, false),
            ("curl -d a h", Some(7), "curl: (7) Failed to connect to h port 80", Kind::Failure, false),
            ("curl -d a h | jq .", Some(0), "curl: (52) Empty reply from server", Kind::Unclear, false),
            ("curl -d a h", None, "curl: (28) Operation timed out after 1001 milliseconds", Kind::Unclear, false),
            ("curl -d a h", Some(0), "<h1>504 Gateway Time-out</h1>", Kind::Unclear, false),
            ("curl -d a h", Some(0), r#"{"title": "502 Bad Gateway, request timed out"}"#, Kind::Success, false),
            ("curl -d a h -w '%{http_code}'", Some(0), "504", Kind::Unclear, false),
            ("curl -i -d a h", Some(0), "HTTP/2 504\na: 1\nb: 2\nc: 3\nd: 4\ne: 5\nf: 6\n", Kind::Unclear, false),
            ("curl -i -d a h", Some(0), "HTTP/2 503\nRetry-After: 5\n", Kind::Failure, false),
            ("curl -d a h", Some(0), "upstream request timeout", Kind::Unclear, false),
            ("curl -d a h", None, "failed=0 sent=1", Kind::Success, false),
            ("curl -s -d a h", None, "", Kind::Success, true),
            ("curl -s -d a h; echo \"exit: $?\"", Some(0), "exit: 28", Kind::Success, true),
            ("curl -d a h & echo started", Some(0), "started", Kind::Unclear, false),
            ("gh pr create 2>&1 | tail", Some(0), "Read timeout on endpoint URL: h", Kind::Unclear, false),
            ("gh pr create", Some(1), "HTTP 502: Bad Gateway (https://h/graphql)", Kind::Unclear, false),
            ("gh pr create", Some(1), "a pull request already exists", Kind::Failure, false),
            ("gh pr create && cargo test", Some(101), "test failed", Kind::Failure, true),
            ("gh pr create > /dev/null; true", Some(0), "", Kind::Success, true),
            ("gh pr create | tail -1", Some(0), "https://h/pull/7", Kind::Success, false),
        ];
        for (line, code, output, how, is_possibly_missed) in cases {
            let exit = CommandExit { code, output: output.into(), ..CommandExit::default() };
            let found = verdict(&exit, Some(&CommandLine::parse(line, "")));
            assert_eq!((found.how, found.is_possibly_missed), (how, is_possibly_missed), "{line}: {output}");
        }
    }
}
