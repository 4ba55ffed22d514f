//! Resources, prompts, files, tasks and findings: what is shown, and what each key asks of the desk.

use serde_json::{Value, json};

use super::snapshots::snapshot;
use super::{LIBRARY, TestApp};
use crate::engine::Goal;
use crate::runtime::{Action, FetchRequest};
use crate::tui::worker::reply::Reply;
use crate::tui::worker::request::Request;
use crate::tui::worker::resources::ResourceRequest;

#[track_caller]
fn fetched(rig: &mut TestApp) -> Value {
    let mut requests = rig.requests();
    requests.retain(|request| !matches!(request, Request::Resource(_, ResourceRequest::Complete(..))));
    match &requests[..] {
        [Request::Fetch(_, FetchRequest::Resource(uri))] => json!(uri),
        [Request::Fetch(_, FetchRequest::Prompt(name, arguments))] => json!([name, arguments]),
        _ => panic!("not exactly one fetch in\n{}", rig.screen()),
    }
}

/// Answers the one request for suggestions, and returns what it asked about.
#[track_caller]
fn suggest(rig: &mut TestApp, values: Result<&[&str], &str>) -> Value {
    let Ok([Request::Resource(_, ResourceRequest::Complete(entry, start))]) = <[Request; 1]>::try_from(rig.requests())
    else {
        panic!("not exactly one completion in\n{}", rig.screen())
    };
    let asked = json!([start.name, start.text, start.others]);
    let values = values.map(|all| all.iter().map(|it| it.to_string()).collect()).map_err(String::from);
    rig.app.handle_reply(Reply::Completed { entry: entry.into(), start: start.into(), values });
    rig.settle();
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
    let mut rig = TestApp::library(LIBRARY);
    rig.resize(120, 36);
    rig.press("3 g").shows("library 1.2").shows("Lend books").shows("§ it wrote to stdout");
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
    let mut rig = TestApp::on_files(&[LIBRARY]);
    rig.press("3").shows("Hours").shows("Rules").press("/").paste("book://ru").press("enter").shows("1 resource");
    assert!(!rig.press("esc 0").screen().contains("Rules"));
    rig.press("$").shows("Rules");
}

#[test]
fn a_resource_is_read_at_once_and_a_template_is_filled_in() {
    let mut rig = TestApp::library(LIBRARY);
    assert_eq!(fetched(rig.press("3 /").paste("Rules").press("enter enter")), "book://rules");
    rig.press("/ ctrl-u").paste("Book").press("enter enter enter").shows("is required");
    assert_eq!(fetched(rig.paste("a b/c").press("enter")), "book://a%20b%2Fc");
}

#[test]
fn a_read_and_a_prompt_are_replayed_and_edited_as_what_they_are() {
    let mut rig = TestApp::library(LIBRARY);
    assert_eq!(fetched(rig.press("g R")), "book://rules");
    assert_eq!(fetched(rig.press("e 2 enter")), "book://rules2");
    assert_eq!(fetched(rig.press("j R")), json!(["review", {"title": "Emma"}]));
    assert_eq!(
        fetched(rig.press("e tab").paste("dry").press("enter")),
        json!(["review", {"title": "Emma", "tone": "dry"}])
    );
}

#[test]
fn a_link_in_a_result_is_suggested_for_reading() {
    let mut rig = TestApp::library(LIBRARY);
    assert_eq!(fetched(rig.press("g j j :").paste("read").press("enter ctrl-n enter")), "book://cover");
}

#[test]
fn suggestions_are_asked_for_one_at_a_time_and_kept_while_stepped_through() {
    let mut rig = TestApp::library(LIBRARY);
    assert_eq!(suggest(rig.press("3 G enter E m"), Ok(&["Ada"])), json!(["title", "", {}]));
    assert_eq!(suggest(&mut rig, Ok(&["Emma", "Emile"])), json!(["title", "Em", {}]));
    assert!(rig.press("ctrl-n ctrl-n").shows("Emma ›Emile").requests().is_empty());
    assert_eq!(suggest(rig.press("tab"), Err("it crashed")), json!(["tone", "", {"title": "Emile"}]));
    assert!(rig.shows("No suggestions: it crashed").press("d r y").requests().is_empty());
}

#[test]
fn a_watch_is_marked_until_it_is_ended_from_either_side() {
    let mut rig = TestApp::library(LIBRARY);
    let Some(Request::Resource(_, ResourceRequest::Watch(watch))) = rig.press("g *").requests().pop() else {
        panic!("no watch")
    };
    rig.shows("* unwatch").press("3 /").paste("Rules").press("enter").shows("◎ watched");
    assert!(matches!(&rig.press("*").requests()[..], [Request::Unwatch(it)] if *it == watch));
    rig.press("*").app.handle_reply(Reply::WatchEnded(watch, "it does not tell of changes".into()));
    rig.settle();
    assert!(!rig.shows("does not tell of changes").press("esc").screen().contains('◎'));
}

#[test]
fn a_dropped_tool_is_shown_with_its_flaw() {
    let mut rig = TestApp::library(LIBRARY);
    let dropped = Ok(vec![("scan".into(), "its header has no name".into())]);
    rig.press("3 g j").app.handle_reply(Reply::ToolsListed { peer: "library".into(), dropped });
    rig.settle();
    rig.shows("✗ dropped").shows("its header has no name");
}

#[test]
fn only_a_result_with_files_offers_to_save_them() {
    let mut rig = TestApp::closed_library();
    assert!(!rig.press("g j").screen().contains("w save"));
    let (spot, directory) = (rig.press("j").shows("w save").app.selected().unwrap(), rig.home.path().join("out"));
    rig.app.save(spot, &directory);
    assert_eq!(std::fs::read(directory.join("scan.png")).unwrap(), [0, 1, 2]);
}

#[test]
fn a_tool_calls_task_is_attached_to_or_cancelled_and_its_polls_stay_out_of_sight() {
    let mut rig = TestApp::closed_library();
    let attach = rig.press("G k t").requests();
    assert!(matches!(&attach[..], [Request::Act { action: Action::Order { goal: Goal::Attach, .. }, .. }]));
    assert!(matches!(&rig.press("x").requests()[..], [Request::Act { action: Action::Cancel, .. }]));
    assert!(matches!(&rig.press("O y").requests()[..], [Request::CancelAll(all)] if all.len() == 1));
    assert!(rig.press("r").shows("nothing to retry").press("m N esc").requests().is_empty());
    let screen = rig.press("l tab tab tab").shows("═").screen();
    assert!(!screen.contains("tasks/get") && !screen.contains(['▸', '▾']), "{screen}");
    rig.press("A").shows("bind ▾");
}
