use serde_json::{Value, json};

use super::mask::{self, Reveal};
use super::*;

fn finder_with(credentials: &[&str]) -> Finder {
    let mut secrets = Secrets::default();
    for value in credentials {
        secrets.add("TOKEN", value);
    }
    let mut finder = Finder::new(Level::Recording);
    finder.add_credentials(&secrets);
    finder
}

/// The text with `█` for each secret.
fn blanked(finder: &mut Finder, text: &str) -> String {
    replace_in_text(text, &finder.find(text.as_bytes(), Scope::Message), |_, _| "█".into())
}

/// The bytes as they would be recorded, and where their masks are.
fn recorded(finder: &mut Finder, bytes: &[u8]) -> (Vec<u8>, mask::Positions) {
    let found = finder.find(bytes, Scope::Message);
    mask::unmark(&replace(bytes, &found, |secret, value| {
        mask::marked(secret, mask::remember(&String::from(crate::util::json::digest_of(&value)), value, secret.kind))
    }))
}

fn restored((bytes, positions): &(Vec<u8>, mask::Positions), reveal: Reveal) -> Vec<u8> {
    mask::reveal(&mask::mark(bytes, Some(positions)), reveal)
}

#[test]
fn an_observed_call_is_masked_in_every_field_that_holds_content() {
    let token = "hunter2-Secret";
    let start = json!({"t": 1, "observed": {
        "link": 1, "id": token, "source_id": token, "parent": token, "method": "resources/read",
        "name": format!("db://host/{token}"), "arguments": {"json": {"password": "PLANTED", "note": token}},
        "meta": {"apiKey": "PLANTED"},
    }});
    let outcome = json!({"t": 2, "outcome": {
        "link": 1, "id": "1", "result": {"structuredContent": {"password": "PLANTED"}},
        "error": {"message": token}, "text": token,
    }});
    for line in [start, outcome].map(|record| record.to_string()) {
        let found = finder_with(&[token]).find(line.as_bytes(), Scope::Record);
        let masked = replace_in_text(&line, &found, |_, _| "█".into());
        assert!(!masked.contains(token), "{masked}");
        assert!(!masked.contains("PLANTED"), "{masked}");
    }
}

#[test]
fn secrets_are_found_by_name_and_by_shape() {
    for (text, expected) in [
        (r#"{"password":"x","n":1}"#, r#"{"password":"█","n":1}"#),
        ("DB_CONN1_STR=Xk39dLq0Zr7v", "DB_CONN1_STR=█"),
        (r#"{"pass\u0077ord":"a\u00e9\"b"}"#, r#"{"pass\u0077ord":"█"}"#),
        (r#"{"clientSecret":"abc","cvv":123,"otp":1}"#, r#"{"clientSecret":"█","cvv":"█","otp":1}"#),
        (r#"{"Authorization":"Bearer abcd1234"}"#, r#"{"Authorization":"Bearer █"}"#),
        (
            r#"{"text":"{\"access_token\":\"abcd1234\",\"cvv\":123}"}"#,
            r#"{"text":"{\"access_token\":\"█\",\"cvv\":\"█\"}"}"#,
        ),
        (r#"{"data":{"credentials":{"id":"a","k":"abcd1234"}}}"#, r#"{"data":{"credentials":{"id":"a","k":"█"}}}"#),
        (r#"[{"name":"X-Api-Key","value":"abcd1234"}]"#, r#"[{"name":"X-Api-Key","value":"█"}]"#),
        (r#"["--db-password","x","--port","1"]"#, r#"["--db-password","█","--port","1"]"#),
        (r#"{"t":"pg:\/\/u:p4ss@db\/x"}"#, r#"{"t":"pg:\/\/u:█@db\/x"}"#),
        (
            "event: message\r\ndata: {\"password\":\r\ndata: \"x\"}\r\n\r\n",
            "event: message\r\ndata: {\"password\":\r\ndata: \"█\"}\r\n\r\n",
        ),
        ("[INFO] DB_PASSWORD=swordfish started", "[INFO] DB_PASSWORD=█ started"),
        ("A_PASSWORD=c1(x&y9 B_PASSWORD=$OTHER", "A_PASSWORD=█ B_PASSWORD=$OTHER"),
        ("password: correct_horse\nAuthorization: Basic YWJjOmRlZg", "password: █\nAuthorization: Basic █"),
        ("Cookie: sid=i1x9zz; prefs={a:1}\nok", "Cookie: █\nok"),
        (
            "run --db-password x1 pg://u:ab1/x9@db <password>y2</password>",
            "run --db-password █ pg://u:█@db <password>█</password>",
        ),
        ("- name: DB_PASSWORD\n  value: x1", "- name: DB_PASSWORD\n  value: █"),
        (
            r#"[{"value":"x","name":"DB_PASSWORD"},{"secret":{"value":"y"}}]"#,
            r#"[{"value":"█","name":"DB_PASSWORD"},{"secret":{"value":"█"}}]"#,
        ),
        (
            r#"[["Authorization","abcd1234"],{"exchange_token":"efgh5678"}]"#,
            r#"[["Authorization","█"],{"exchange_token":"█"}]"#,
        ),
        ("Server=db;Password=Tr0ub4dor;", "Server=db;Password=█;"),
        ("got ghp_0123456789abcdef, and AKIAABCDEFGHIJKLMNOP.", "got █, and █."),
        ("use eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.c2ln.", "use █."),
        ("-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----\nok", "█\nok"),
    ] {
        assert_eq!(blanked(&mut finder_with(&[]), text), expected);
    }
}

#[test]
fn a_secret_on_a_command_line_is_found_by_its_program_and_option() {
    for line in [
        "gh secret set FOO --body █",
        "gh secret set FOO -R a/b -b '█' && ls",
        "echo █ | gh secret set BAR",
        "printf '%s' \"█\" | docker login -u ada --password-stdin",
        "aws secretsmanager create-secret --name n \\\n  --secret-string █",
        "kubectl create secret generic db --from-literal=url=█",
        "mysql -u root -p█ shop",
        "redis-cli -h db -a █ ping",
        "docker login -p █",
        "sshpass -p █ ssh -p 22 host",
        "twine upload -p █ dist/*",
        "curl 'https://x.test/?a=1&b=2' -u █:",
        "curl -b \"session=█\" https://x.test",
        "http -a u:█ x.test",
        "mkdir -p dir; docker run -p 80:80 mysql; mysql -p shop; docker login && mkdir -p dir",
        "docker run --name mysql -p3306:3306 image",
        "curl -b jar.txt https://x.test; gh secret set FOO --body \"$VALUE\"; gh pr comment 7 --body done",
    ] {
        let call = |line: &str| json!({"arguments": {"command": line}}).to_string();
        assert_eq!(blanked(&mut finder_with(&[]), &call(&line.replace('█', "Zq8vN3xLw0Rt5Yb7Kd2"))), call(line));
    }
}

#[test]
fn cursors_keys_schemas_files_and_code_are_left_alone() {
    let file = "QUJD".repeat(40) + "/AIzaSyA1234567890abcdefghijk" + &"QUJD".repeat(40);
    for text in [
        r#"{"nextPageToken":"eyJwYWdlIjoyfQ.abcd1234","page_token":"abcd1234","nextCursor":"sk-abcd1234abcd"}"#,
        r#"{"arguments":{"pagination":{"token":"abcd1234"},"continuationToken":"abcd1234","token":"USDC"}}"#,
        r#"{"_meta":{"progressToken":"abcd1234"},"arguments":{"idempotency_token":"abcd1234","key":"abcd1234"}}"#,
        r#"{"inputSchema":{"properties":{"password":{"type":"string"},"credentials":{"type":"object"}}}}"#,
        r#"{"secret_name":"production-db","passwordPolicy":"strong-2","max_tokens":1000,"pwd":"/"}"#,
        r#"{"password":"${DB_PASSWORD}","token":"<your token>","secret":"********"}"#,
        "let token = read_token(path); password: string; self.secret = secret; login(password=password)",
        "invalid token: expired. The bearer of sk-learn-tutorial. Bearer error=invalid_token",
        r#"{"password_last_changed":"2026-01-02","auth":"required","PARTITION_KEY":"tenant-17","offset_token":"abcd1234"}"#,
        "nextPageToken: eyJwYWdlIjoyfQ.abcd1234 at http://localhost:3000/@ann",
        &file,
    ] {
        assert_eq!(blanked(&mut finder_with(&[]), text), text);
    }
}

#[test]
fn a_repeat_is_found_in_any_spelling_even_before_the_secret() {
    let mut finder = finder_with(&[]);
    let first = r#"{"a":"was p/ö 1\"x","password":"p/ö 1\"x"}"#;
    assert_eq!(blanked(&mut finder, first), r#"{"a":"was █","password":"█"}"#);
    for (text, expected) in [
        (r#"{"a":"(p\/\u00f6 1\"x)"}"#, r#"{"a":"(█)"}"#),
        (r#"{"a":"[\"p/ö 1\\\"x\"]"}"#, r#"{"a":"[\"█\"]"}"#),
        ("GET /?q=p%2F%C3%B6%201%22x", "GET /?q=█"),
    ] {
        assert_eq!(blanked(&mut finder, text), expected);
    }
}

#[test]
fn a_secret_that_a_model_streams_is_masked_piece_by_piece() {
    let mut finder = finder_with(&["Known-Value-1"]);
    let pieces = [
        r#"{"pass"#,
        r#"word":"Tr"#,
        "0ub",
        r#"4dor","a":"Known"#,
        "-Val",
        "ue-1 gh",
        "p_01",
        r#"23456789ab","b":null}"#,
    ];
    let mut recorded = String::new();
    for piece in pieces {
        finder.end_record();
        let event = blanked(&mut finder, &json!({"delta": {"partial_json": piece}}).to_string());
        recorded += serde_json::from_str::<Value>(&event).unwrap()["delta"]["partial_json"].as_str().unwrap();
    }
    assert_eq!(recorded, r#"{"password":"███","a":"███ gh██","b":null}"#);
}

#[test]
fn a_password_cannot_hide_the_words_of_a_protocol() {
    let mut finder = finder_with(&[]);
    let words = ["tools/call", "charge_card", "isError", "input_required", "request-17", "2026-07-28", "handed_over"];
    for word in words {
        finder.find(json!({"password": word}).to_string().as_bytes(), Scope::Message);
        assert_eq!(blanked(&mut finder, &format!("it is {word}")), "it is █");
    }
    let frame = json!({"id": "request-17", "method": "tools/call", "isError": true, "resultType": "input_required",
        "params": {"name": "charge_card", "protocolVersion": "2026-07-28"}});
    assert_eq!(blanked(&mut finder, &frame.to_string()), frame.to_string());
    assert!(finder.find(br#"{"t":1,"visit":{"step":{"told":"handed_over"}}}"#, Scope::Record).is_empty());
}

#[test]
fn no_number_of_tokens_stops_the_masking() {
    let mut finder = finder_with(&["Configured-1"]);
    for number in 0..20_000 {
        let mut secrets = Secrets::default();
        secrets.add("authorization", &format!("Bearer {}-{number}", "T".repeat(2_000)));
        finder.add_request_credentials(&secrets);
    }
    assert_eq!(blanked(&mut finder, &format!("Configured-1 {}-19999", "T".repeat(2_000))), "█ █");
}

#[test]
fn a_search_gives_up_at_its_limit() {
    let mut finder = finder_with(&["Configured-1"]);
    finder.find("Configured-1 ".repeat(Finder::MAX_SECRETS - 1).as_bytes(), Scope::Message);
    assert!(!finder.has_given_up());
    finder.find("Configured-1 ".repeat(Finder::MAX_SECRETS + 1).as_bytes(), Scope::Message);
    assert!(finder.has_given_up());
}

#[test]
fn two_credentials_of_one_name_keep_masks_of_their_own() {
    let text = b"First-Secret First-Secret-And-More";
    let masked = recorded(&mut finder_with(&["First-Secret", "First-Secret-And-More"]), text);
    let masks: Vec<&[u8]> = masked.0.split(|byte| *byte == b' ').collect();
    assert!(masks.iter().all(|mask| mask.starts_with(b"[secret:TOKEN:") && mask.ends_with(b"]")));
    assert_ne!(masks[0], masks[1]);
    assert_eq!(restored(&masked, Reveal::Everything), text);
}

#[test]
fn only_the_masks_at_the_recorded_positions_are_restored() {
    let mut finder = finder_with(&["Only-Ours-1"]);
    let forged = String::from_utf8(recorded(&mut finder, b"Only-Ours-1").0).unwrap();
    let text = format!("{forged} Only-Ours-1 {forged} [secret:TOKEN]");
    let masked = recorded(&mut finder, text.as_bytes());
    assert_eq!(masked.1, [1]);
    assert_eq!(restored(&masked, Reveal::Everything), text.as_bytes());
    let unlisted = String::from_utf8(mask::reveal(&mask::mark(&masked.0, None), Reveal::Everything)).unwrap();
    assert!(mask::holds_ours(&unlisted));
    assert!(!unlisted.contains("Only-Ours-1"));
}

#[test]
fn a_screen_is_shown_content_and_no_credential() {
    let masked =
        recorded(&mut finder_with(&["Not-Shown-1"]), br#"{"password":"Shown-1","a":"cookie: id=Not-Shown-1"}"#);
    let shown: Value = serde_json::from_slice(&restored(&masked, Reveal::Content)).unwrap();
    assert_eq!(shown["password"], "Shown-1");
    assert!(shown["a"].as_str().unwrap().starts_with("cookie: [secret:TOKEN:"));
}

#[test]
fn masking_keeps_json_valid_and_is_undone_exactly() {
    const SECRET: &str = "a\"b\\c-é12345";
    let texts =
        [SECRET, "[secret:TOKEN]", "[secret:", "password=", "Tr0ub4dor", "ghp_0123456789ab", "\"", "\\", " ", "😀"];
    let names = ["password", "token", "text", "arguments", "name", "value", "credentials", "id"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3_000 {
        let mut value = Value::from((0..rng.usize(..5)).map(|_| texts[rng.usize(..texts.len())]).collect::<String>());
        for _ in 0..rng.usize(1..5) {
            let mut name = || names[rng.usize(..names.len())];
            let object = json!({name(): 123_456, name(): value});
            value = if rng.u8(..3) == 0 { json!([object.to_string()]) } else { object };
        }
        let mut json = value.to_string();
        if rng.bool() {
            json = json.replace('é', "\\u00e9").replace('😀', "\\ud83d\\ude00");
        }
        let masked = recorded(&mut finder_with(&[SECRET]), json.as_bytes());
        let text = String::from_utf8(masked.0.clone()).unwrap();
        assert!(serde_json::from_str::<Value>(&text).is_ok(), "{text}");
        assert!(!text.contains("12345\\"), "{text}");
        assert!(!text.contains("12345\""), "{text}");
        assert_eq!(String::from_utf8(restored(&masked, Reveal::Everything)).unwrap(), json);
    }
}

#[test]
fn a_masks_name_is_not_taken_from_the_text() {
    let masked = recorded(&mut finder_with(&["Glued-On-1"]), b"Glued-On-1_password=Tr0ub4dor");
    assert!(!String::from_utf8(masked.0).unwrap().contains("Glued"));
}

#[test]
fn bytes_that_are_not_text_keep_their_places() {
    let bytes = b"\xff\xfe password=Tr0ub4dor \xb0";
    let masked = recorded(&mut finder_with(&[]), bytes);
    assert!(masked.0.starts_with(b"\xff\xfe password=[secret:password:"));
    assert!(masked.0.ends_with(b"] \xb0"));
    assert_eq!(restored(&masked, Reveal::Everything), bytes);
}

#[test]
fn a_mask_stands_for_any_value_and_nothing_around_it_does() {
    let recorded = "in [secret:a:0123456789abcdef] and [secret:b] out";
    assert!(mask::could_stand_for_value(recorded, &json!("in x and y out")));
    assert!(!mask::could_stand_for_value(recorded, &json!("in x or y out")));
    assert!(!mask::could_stand_for_value(recorded, &json!(17)));
    assert!(mask::could_stand_for_value("[secret:cvv:0123456789abcdef#]", &json!(17)));
}
