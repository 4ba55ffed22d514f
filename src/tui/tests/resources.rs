//! Resources, prompts, files, tasks and findings: what is shown, and what each key asks of the worker.

use serde_json::{Value, json};

use super::snapshots::snapshot;
use super::{LIBRARY, TestApp};
use crate::engine::Goal;
use crate::runtime::{Action, FetchRequest};
use crate::tui::actions::files;
use crate::tui::worker::reply::Reply;
use crate::tui::worker::request::Request;
use crate::tui::worker::resources::ResourceRequest;

#[track_caller]
fn fetched(tui: &mut TestApp) -> Value {
    let mut requests = tui.requests();
    requests.retain(|request| !matches!(request, Request::Resource(_, ResourceRequest::Complete(..))));
    match &requests[..] {
        [Request::Fetch(_, FetchRequest::Resource(uri))] => json!(uri),
        [Request::Fetch(_, FetchRequest::Prompt(name, arguments))] => json!([name, arguments]),
        _ => panic!("not exactly one fetch in\n{}", tui.screen()),
    }
}

/// Answers the one request for suggestions, and returns what it asked about.
#[track_caller]
fn suggest(tui: &mut TestApp, values: Result<&[&str], &str>) -> Value {
    let Ok([Request::Resource(_, ResourceRequest::Complete(entry, start))]) = <[Request; 1]>::try_from(tui.requests())
    else {
        panic!("not exactly one completion in\n{}", tui.screen())
    };
    let asked = json!([start.name, start.text, start.others]);
    let values =
        values.map(|all| all.iter().map(|value| value.to_string()).collect()).map_err(|text| anyhow::anyhow!("{text}"));
    tui.app.handle_reply(Reply::Completed { entry: entry.into(), start: start.into(), values });
    tui.settle();
    asked
}

#[test]
fn views_and_overlays() {
    let cases = [
        ("library_catalog", "3 G"),
        ("library_prompt", "g j"),
        ("library_files", "g j j"),
        ("library_findings", "g E"),
        ("library_task", "G k"),
    ];
    std::thread::scope(|scope| {
        for (name, keys) in cases {
            scope.spawn(move || snapshot(name, TestApp::closed_library().press(keys)));
        }
    });
}

#[test]
fn a_servers_heading_shows_what_it_said_and_did() {
    let mut tui = TestApp::library(LIBRARY);
    tui.resize(120, 36);
    tui.press("3 g").shows("library 1.2").shows("Lend books").shows("§ it wrote to stdout");
}

#[test]
fn a_large_image_is_still_shown_by_its_type_and_size() {
    TestApp::library(&LIBRARY.replace("AAEC", &"AAEC".repeat(1 << 20)))
        .press("g j j")
        .shows("image/png · 3")
        .shows("MiB");
}

#[test]
fn a_recording_has_every_page_of_its_lists_from_the_moment_that_they_came() {
    let mut tui = TestApp::on_files(&[LIBRARY]);
    tui.press("3").shows("Hours").shows("Rules").press("/").paste("book://ru").press("enter").shows("1 resource");
    assert!(!tui.press("esc 0").screen().contains("Rules"));
    tui.press("$").shows("Rules");
}

#[test]
fn a_resource_is_read_at_once_and_a_template_is_filled_in() {
    let mut tui = TestApp::library(LIBRARY);
    assert_eq!(fetched(tui.press("3 /").paste("Rules").press("enter enter")), "book://rules");
    tui.press("/ ctrl-u").paste("Book").press("enter enter enter").shows("is required");
    assert_eq!(fetched(tui.paste("a b/c").press("enter")), "book://a%20b%2Fc");
}

#[test]
fn a_read_and_a_prompt_are_replayed_and_edited_as_what_they_are() {
    let mut tui = TestApp::library(LIBRARY);
    assert_eq!(fetched(tui.press("g R")), "book://rules");
    assert_eq!(fetched(tui.press("e 2 enter")), "book://rules2");
    assert_eq!(fetched(tui.press("j R")), json!(["review", {"title": "Emma"}]));
    assert_eq!(
        fetched(tui.press("e tab").paste("dry").press("enter")),
        json!(["review", {"title": "Emma", "tone": "dry"}])
    );
}

#[test]
fn a_link_in_a_result_is_suggested_for_reading() {
    let mut tui = TestApp::library(LIBRARY);
    assert_eq!(fetched(tui.press("g j j :").paste("read").press("enter ctrl-n enter")), "book://cover");
}

#[test]
fn suggestions_are_asked_for_one_at_a_time_and_kept_while_stepped_through() {
    let mut tui = TestApp::library(LIBRARY);
    assert_eq!(suggest(tui.press("3 G enter E m"), Ok(&["Ada"])), json!(["title", "", {}]));
    assert_eq!(suggest(&mut tui, Ok(&["Emma", "Emile"])), json!(["title", "Em", {}]));
    assert!(tui.press("ctrl-n ctrl-n").shows("Emma ›Emile").requests().is_empty());
    assert_eq!(suggest(tui.press("tab"), Err("it crashed")), json!(["tone", "", {"title": "Emile"}]));
    assert!(tui.shows("No suggestions: it crashed").press("d r y").requests().is_empty());
}

#[test]
fn a_watch_is_marked_until_it_is_ended_from_either_side() {
    let mut tui = TestApp::library(LIBRARY);
    let Some(Request::Resource(_, ResourceRequest::Watch(watch))) = tui.press("g *").requests().pop() else {
        panic!("no watch")
    };
    tui.shows("* unwatch").press("3 /").paste("Rules").press("enter").shows("◎ watched");
    assert!(matches!(&tui.press("*").requests()[..], [Request::Unwatch(ended)] if *ended == watch));
    tui.press("*").app.handle_reply(Reply::WatchEnded(watch, "it does not tell of changes".into()));
    tui.settle();
    assert!(!tui.shows("does not tell of changes").press("esc").screen().contains('◎'));
}

#[test]
fn a_dropped_tool_is_shown_with_its_flaw() {
    let mut tui = TestApp::library(LIBRARY);
    let dropped = Ok(vec![("scan".into(), "its header has no name".into())]);
    tui.press("3 g j").app.handle_reply(Reply::ToolsListed { peer: "library".into(), dropped });
    tui.settle();
    tui.shows("✗ dropped").shows("its header has no name");
}

#[test]
fn only_a_result_with_files_offers_to_save_them() {
    let mut tui = TestApp::closed_library();
    assert!(!tui.press("g j").screen().contains("w save"));
    let call_ref = tui.press("j").shows("w save").selected().unwrap();
    let directory = tui.home.path().join("out");
    files::save(call_ref, &directory, &tui.app.shared.sessions, &mut tui.app.feedback);
    assert_eq!(std::fs::read(directory.join("scan.png")).unwrap(), [0, 1, 2]);
}

#[test]
fn a_tool_calls_task_is_attached_to_or_cancelled_and_its_polls_stay_out_of_sight() {
    let mut tui = TestApp::closed_library();
    let attach = tui.press("G k t").requests();
    assert!(matches!(&attach[..], [Request::Act { action: Action::Order { goal: Goal::Attach, .. }, .. }]));
    assert!(matches!(&tui.press("x").requests()[..], [Request::Act { action: Action::Cancel, .. }]));
    assert!(matches!(&tui.press("O y").requests()[..], [Request::CancelAll(all)] if all.len() == 1));
    assert!(tui.press("r").shows("nothing to retry").press("m N esc").requests().is_empty());
    let screen = tui.press("l tab tab tab").shows("═").screen();
    assert!(!screen.contains("tasks/get"), "{screen}");
    assert!(!screen.contains(['▸', '▾']), "{screen}");
    tui.press("A").shows("bind ▾");
}
