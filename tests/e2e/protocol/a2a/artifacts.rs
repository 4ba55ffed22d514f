//! Files on their way to an agent, and from it to the disk.

use std::fs;

use serde_json::{Value, json};

use crate::support::{A2aPeer, Dialect, Home};

fn producing(artifacts: Value) -> A2aPeer {
    A2aPeer::on(Dialect::Rpc, "send", move |request| {
        request.set(&request.start(), "completed");
        request.answer(json!({"task": request.edit("t1", |task| task["artifacts"] = artifacts.clone())}));
    })
}

/// The name and the text of each file in `out`.
fn saved(home: &Home) -> Vec<String> {
    let read =
        |file: fs::DirEntry| format!("{}={}", file.file_name().display(), fs::read_to_string(file.path()).unwrap());
    let mut files: Vec<String> = fs::read_dir(home.cwd().join("out")).unwrap().flatten().map(read).collect();
    files.sort();
    files
}

#[test]
fn text_data_and_files_are_sent_in_the_dialect_of_the_agent() {
    let new =
        json!([{"text": "see"}, {"data": {"n": 1}}, {"raw": "aGk=", "filename": "a.txt", "mediaType": "text/plain"}]);
    let old = json!([{"kind": "text", "text": "see"}, {"kind": "data", "data": {"n": 1}},
        {"kind": "file", "file": {"bytes": "aGk=", "name": "a.txt", "mimeType": "text/plain"}}]);
    for (dialect, parts) in [(Dialect::Rest, new), (Dialect::Old, old)] {
        let courier = A2aPeer::standard(dialect);
        let home = courier.home("");
        home.run("send courier see --file a.txt").exits(2).says("cannot read a.txt");
        home.run("send courier see --data {").exits(2).says("not valid JSON");
        fs::write(home.cwd().join("a.txt"), "hi").unwrap();
        home.run(r#"send courier see --data '{"n": 1}' --file a.txt"#).ends("done 1");
        assert_eq!((&courier.awaits("send").params["message"]["parts"], courier.sends()), (&parts, (1, 1)));
    }
}

#[test]
fn no_name_leads_out_of_the_directory_hides_in_it_or_overwrites() {
    let names = ["../up.txt", "/top/abs.txt", "..\\win.txt", ".profile", "..", "-rf", "a\0\n.txt", "mine.txt"];
    let artifacts = names.map(|name| json!({"artifactId": name, "parts": [{"text": "x", "filename": name}]}));
    let courier = producing(json!(artifacts));
    let home = courier.home("");
    fs::create_dir(home.cwd().join("out")).unwrap();
    fs::write(home.cwd().join("out/mine.txt"), "mine").unwrap();
    home.run("send courier go --save out").ends("done 1");
    let expected =
        "a__.txt=x abs.txt=x artifact.txt=x mine-2.txt=x mine.txt=mine profile.txt=x rf.txt=x up.txt=x win.txt=x";
    assert_eq!((saved(&home).join(" ").as_str(), fs::read_dir(home.cwd()).unwrap().count()), (expected, 1));
}

#[test]
fn a_file_in_chunks_is_saved_whole_and_a_link_is_not_fetched() {
    let other = A2aPeer::standard(Dialect::Rpc);
    let parts = json!([{"raw": "YQ==", "filename": "a.bin"}, {"raw": "Yg", "filename": "a.bin"}, {"raw": "Yw=="},
        {"raw": "ZA==", "filename": "d.bin"}, {"url": format!("{}/card", other.url())}, {"data": 7}]);
    let courier = producing(json!([{"artifactId": "all", "parts": parts}]));
    let home = courier.home("");
    let id = home.run("send courier go").ends("done 1").id();
    home.plain(&format!("save {id} --to out")).exits(0).says("not fetched");
    assert_eq!(saved(&home), ["a.bin=abc", "all.json=7\n", "d.bin=d"]);
    assert!(other.got("card").is_empty());
}

#[test]
fn a_failure_to_save_does_not_change_what_became_of_the_send() {
    let courier = producing(json!([{"artifactId": "a", "parts": [{"raw": "%%%"}]}]));
    let home = courier.home("");
    let id = home.run("send courier go --save out").ends("done 1").says("not valid base64").id();
    home.run(&format!("save {id}")).exits(2);
}

#[test]
fn the_output_of_a_task_that_did_not_complete_is_saved_with_a_warning() {
    let courier = A2aPeer::on(Dialect::Rpc, "send", |request| {
        request.open(&request.start()).emit(request.chunk("t1", "half")).emit(request.set("t1", "failed"));
    });
    let home = courier.home("");
    home.run("send courier go --save out").ends("failed 1").says("may not be whole");
    assert_eq!(saved(&home), ["label.txt=half"]);
}
