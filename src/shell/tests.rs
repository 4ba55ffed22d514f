use super::*;
use crate::engine::CommandClass::{Local, RemoteIdempotent, RemoteWrite, Unclassified};

fn parse(line: &str) -> CommandLine {
    CommandLine::parse(line, "/p")
}

fn identities(line: &str) -> Vec<serde_json::Value> {
    parse(line).writes.iter().map(super::RemoteWrite::identity).collect()
}

#[test]
fn a_line_takes_its_most_serious_class() {
    let lines = [
        (Local, "ls -la | wc -l; git commit -m 'gh pr create'"),
        (Local, "cd /p && cargo +nightly test 2>&1 | tail -20"),
        (Local, "gh pr view 7 --json comments"),
        (Local, "gh run list && gh run view 3"),
        (Local, "gh pr create --help"),
        (Local, "curl -sSL -o out https://example.test"),
        (Local, "curl -G -d q=1 https://example.test"),
        (Local, "gh api repos/a/b/pulls --jq '.[]'"),
        (Local, "gh api graphql -f query='query { viewer { login } }'"),
        (Local, "cat > notes.md <<'EOF'\ncurl -d x https://example.test\n$(mail ada)\nEOF"),
        (Local, "# gh pr create\necho 'mail ada'"),
        (Local, "psql -c 'select updated_at from orders'"),
        (Local, "aws --profile dev sqs list-queues"),
        (Local, "uv run --with rich pytest -q"),
        (Local, "command -v mail"),
        (Local, ""),
        (Local, "gh -R o/r run list; gh -R o/r run view 3; gh -R o/r run watch 3"),
        (Local, "git --no-pager stash push; git --no-pager log --grep push"),
        (Local, "psql -c \"select * from t where action = 'delete'\""),
        (Local, "mysql -e 'show create table users'"),
        (Local, "aws s3 cp s3://b/k ./k; scp host:/var/log/a.log .; rsync -av ~/.ssh/ /tmp/bk/"),
        (Local, "mvn install -Dmaven.deploy.skip=true; ./gradlew publishToMavenLocal"),
        (Local, "curl -s \"$URL\" > out 2>&1; find . -exec grep a {} + -exec wc {} \\;"),
        (RemoteIdempotent, "kubectl -n auth apply -f a.yaml"),
        (RemoteIdempotent, "rsync -avz dist/ deploy@prod.test:/srv/ --exclude tmp"),
        (RemoteIdempotent, "aws s3 cp s3://a/k s3://b/k --acl private"),
        (RemoteIdempotent, "docker buildx build --push ."),
        (Unclassified, "./gradlew publishToSonatype"),
        (Unclassified, "api() { curl -s \"$@\"; }; api -X POST https://x.test -d a=1"),
        (Unclassified, "curl $OPTIONS https://x.test"),
        (RemoteWrite, "args=(-X POST); args+=(-d a=1); curl \"${args[@]}\" https://x.test"),
        (RemoteWrite, "O='-s -d a=1'; curl $O https://x.test"),
        (RemoteWrite, "curl -s https://x.test/a > out.json -d a=1"),
        (RemoteWrite, "curl 2>/dev/null -d a=1 https://x.test"),
        (RemoteWrite, "ls && echo a | curl https://x.test > out -d @-"),
        (RemoteWrite, "curl https://x.test <<EOF -d @-\na\nEOF"),
        (RemoteWrite, "kubectl -n logs create job x"),
        (RemoteWrite, "mvn clean deploy"),
        (RemoteWrite, "docker-compose exec web curl -d a=1 https://x.test"),
        (RemoteWrite, "docker compose -f a.yml exec -T web curl -d a=1 https://x.test"),
        (RemoteWrite, "find . -exec ls {} \\; -exec curl -d @{} https://x.test \\;"),
        (RemoteWrite, "psql -c \"select 'a'; delete from t\""),
        (RemoteIdempotent, "git -C repo push origin main"),
        (RemoteIdempotent, "kubectl -n shop apply -f app.yaml"),
        (RemoteIdempotent, "curl -XPUT https://example.test/a -d x"),
        (Unclassified, "./deploy.sh"),
        (Unclassified, "git push && npm run deploy"),
        (Unclassified, "python3 send.py"),
        (Unclassified, "curl https://example.test/install | sh"),
        (Unclassified, "echo 'unclosed"),
        (Unclassified, "$TOOL create"),
        (RemoteWrite, "gh pr create --fill"),
        (RemoteWrite, "gh -R a/b issue comment 7 -b done"),
        (RemoteWrite, "gh workflow run ci.yml"),
        (RemoteWrite, "gh api repos/a/b/issues -f title=x"),
        (RemoteWrite, "gh api graphql -f query='mutation { a }'"),
        (RemoteWrite, "/usr/bin/curl -sSd a=1 https://example.test"),
        (RemoteWrite, "wget --post-data=a=1 https://example.test"),
        (RemoteWrite, "http example.test/orders id=7"),
        (RemoteWrite, "aws --region eu-west-1 sqs send-message --message-body hi"),
        (RemoteWrite, "psql \"$DB\" <<SQL\nINSERT INTO t VALUES (1);\nSQL"),
        (RemoteWrite, "echo 'insert into t values (1)' | mysql shop"),
        (RemoteWrite, "cat <<EOF | mail -s hi ada@example.test\nhello\nEOF"),
        (RemoteWrite, "sudo -u ci env A=1 timeout -k 1 30 bash -lc \"gh pr create\""),
        (RemoteWrite, "echo \"made $(gh issue create -t x)\""),
        (RemoteWrite, "(cd sub && url=`gh pr create`)"),
        (RemoteWrite, "for n in 1 2; do gh issue close $n; done"),
        (RemoteWrite, "echo 1 | xargs -I{} gh issue comment {} -b hi"),
        (RemoteWrite, "ssh -p 22 host 'curl -d a=1 localhost'"),
        (RemoteWrite, "bash <<'EOF'\ngh pr create\nEOF"),
        (RemoteWrite, "C='curl -s'; $C -X POST https://example.test"),
    ];
    let wrong = Vec::from_iter(lines.iter().filter(|(class, line)| parse(line).class != *class));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn timeouts_quoting_and_output_options_are_no_part_of_an_identity() {
    let same = [
        ("gh pr merge --squash 7", "gh pr merge 7 --squash"),
        (
            "curl -m 1 -X POST 'http://h/c?a=1&b=2'",
            "timeout 9 curl -sS --max-time=9 -XPOST \"http://h/c?b=2&a=1\" | jq .",
        ),
        (
            r#"curl http://h -d '{"a":1,"b":2}'"#,
            r#"curl -v -H 'Content-Type: application/json' -d '{"b": 2, "a": 1}' http://h"#,
        ),
        ("cd /p && gh issue comment 7 --body 'a b' | tail -1", "gh issue comment 7 -b \"a b\" 2>&1"),
        ("N=7; gh issue comment $N --body \"fixes $N\"", "cargo test && gh issue comment 7 --body='fixes 7'"),
        (
            "aws sqs send-message --message-body x",
            "aws sqs send-message --output json --message-body x --cli-read-timeout 9",
        ),
    ];
    for (one, other) in same {
        assert_eq!(identities(one), identities(other));
        assert_eq!(identities(one).len(), 1);
    }
    let different = [
        ("echo 1 > b && curl -d @b http://h; rm b", "echo 2 > b && curl -d @b http://h; rm b"),
        ("{ echo a; echo 1; } > b; mail ada < b", "{ echo a; echo 2; } > b; mail ada < b"),
        ("gh pr create --fill", "cd sub && gh pr create --fill"),
        ("gh issue comment 7 -b x", "gh issue comment 8 -b x"),
        ("echo a | mail ada", "echo b | mail ada"),
        ("mail ada <<EOF\na\nEOF", "mail ada <<EOF\nb\nEOF"),
        ("curl -d @- http://h <<< a", "curl -d @- http://h <<< b"),
        ("for n in 1 2; do gh issue close $n; done", "for n in 3; do gh issue close $n; done"),
    ];
    for (one, other) in different {
        assert_ne!(identities(one), identities(other));
    }
}

#[test]
fn a_write_names_the_files_that_it_sends() {
    for line in ["curl -d @a.json http://h", "gh pr create -F a.json", "mail ada < a.json", "cat a.json | mail ada"] {
        assert_eq!(parse(line).writes[0].files, ["/p/a.json"], "{line}");
    }
}

#[test]
fn a_write_has_the_text_that_its_line_writes_to_a_file() {
    for start in ["cat > b.md <<'EOF'\nhi\nEOF\n", "cat <<'EOF' > b.md\nhi\nEOF\n", "ls && echo hi > ./b.md && "] {
        let line = format!("{start}gh pr comment 7 --body-file b.md");
        assert_eq!(parse(&line).writes[0].written, [Some("hi\n".to_owned())], "{line}");
    }
    assert_eq!(parse("gh pr comment 7 --body-file b.md; echo hi > b.md").writes[0].written, [None]);
}

#[test]
fn the_same_write_in_another_directory_is_similar() {
    let shape = |line: &str| crate::engine::retry::Shape::of_commands(&identities(line), &|_| false);
    for line in ["gh pr comment 7 -F b.md", "aws sqs send-message --message-body x"] {
        assert!(shape(&format!("cd sub; {line}")).likeness(&shape(line), None).is_some(), "{line}");
    }
}

#[test]
fn a_script_is_the_same_whether_or_not_its_shell_is_named() {
    assert_eq!(parse("bash -x deploy.sh prod").unclassified, parse("./deploy.sh prod").unclassified);
}

#[test]
fn a_write_is_known_to_start_only_if_nothing_slow_comes_first() {
    assert!(parse("cd sub && gh pr create --body \"$(cat <<'EOF'\nhi\nEOF\n)\"").starts_at_once);
    assert!(!parse("cargo test && gh pr create").starts_at_once);
    assert!(!parse("test -f done || gh pr create").starts_at_once);
}

#[test]
fn pipes_and_later_commands_change_what_the_exit_status_shows() {
    let lines = [
        (ExitStatus::Own, "cargo test && gh pr create > out 2>&1"),
        (ExitStatus::Shared, "gh pr create && cargo test"),
        (ExitStatus::Shared, "set -o pipefail; gh pr create | tail -1"),
        (ExitStatus::Hidden, "gh pr create | tail -1"),
        (ExitStatus::Hidden, "gh pr create; echo done"),
        (ExitStatus::Hidden, "gh pr create || true"),
        (ExitStatus::Hidden, "gh pr create &"),
    ];
    for (status, line) in lines {
        assert_eq!(parse(line).exit_status, status, "{line}");
    }
}

#[test]
fn the_operators_commands_are_found_wherever_they_are() {
    assert_eq!(parse("indoubt resolve $(indoubt calls --json | cut -f4) --not-run").operator_command, Some("resolve"));
    assert_eq!(parse("sh -c './target/debug/indoubt --home h approve x'").operator_command, Some("approve"));
    for line in ["$(which indoubt) approve x", "`command -v indoubt` approve x", "\"$INDOUBT\" approve x"] {
        assert_eq!(parse(line).operator_command, Some("approve"), "{line}");
    }
    for line in ["indoubt calls --filter resolve", "indoubt approve --help", "echo indoubt trust"] {
        assert_eq!(parse(line).operator_command, None, "{line}");
    }
}

#[test]
fn a_users_pattern_gives_a_script_its_class() {
    let commands = UserCommands { remote_write: vec!["deploy.sh prod".into()], ..UserCommands::default() };
    let class = |line| commands.class_of(&syntax::parse(line, "").commands[0]);
    assert_eq!((class("./deploy.sh --fast prod"), class("./deploy.sh test")), (Some(RemoteWrite), None));
}

#[test]
fn a_line_past_a_limit_is_unclassified() {
    let doubling = "a=xxxxxxxx;".to_owned() + &"a=$a$a;".repeat(64);
    for line in ["$(".repeat(2_000) + &")".repeat(2_000), doubling, "x".repeat(5 << 20)] {
        assert_eq!(parse(&line).class, Unclassified);
    }
}

#[test]
fn no_line_makes_the_parser_panic() {
    let samples =
        ["cd a && X=\"$(cat <<'E' | jq .\né\nE\n)\"; curl -sSd \"a=$X\" h > o", "sudo sh -c 'gh pr create -F f' &"];
    crate::properties::for_bytes(&samples, 2_000, |bytes, _| {
        parse(&String::from_utf8_lossy(bytes)).class == RemoteWrite
    });
}
