//! The commands whose class is known. `table` says how a pattern is read, and the first one that fits decides.

use crate::engine::CommandClass::{self, Local, RemoteIdempotent, RemoteWrite, Unclassified};

pub const TRIAL_OPTIONS: [&str; 5] = ["--help", "--dry-run", "--dryrun", "--dry-run=client", "--dry-run=server"];

/// The commands that end at once.
pub const INSTANT: &str = "cd|pushd|pwd|export|set|unset|echo|printf|cat|true|:|test|[|mkdir|date|jq|base64|which|ls";

/// The subcommands of indoubt with which an agent could settle its own doubt, approve its own write or lose its guard.
#[rustfmt::skip]
pub const OPERATOR_COMMANDS: [&str; 17] = [
    "answer", "approve", "break", "cancel", "compensate", "continue", "deny", "fault", "hook", "prune", "replay",
    "resolve", "retry", "step", "trust", "unwrap", "wrap",
];

/// For some programs, the options that may come before a subcommand and take the next word as their value.
#[rustfmt::skip]
pub const OPTIONS_WITH_VALUE: &[(&str, &str)] = &[
    ("git", "-C|-c|--git-dir|--work-tree|--namespace"),
    ("gh|glab", "-R|--repo|--hostname"),
    ("kubectl|oc|helm", "-n|--namespace|--context|--kube-context|--kubeconfig|--cluster|--user|--as|-s|--server"),
    ("aws", "--profile|--region|--endpoint-url|--output|--query"),
    ("gcloud|az|doctl", "--project|--account|--configuration|--region|--zone|--subscription|--context"),
    ("docker|podman|docker-compose", "-H|--host|--context|--file|-p|--project-name|--profile|--env-file"),
];

/// The same for the options that take none.
#[rustfmt::skip]
pub const LEADING_FLAGS: &[(&str, &str)] = &[
    ("git", "-p|-P|--paginate|--bare|--literal-pathspecs"),
    ("*", "--no-*|--verbose|--quiet|--debug"),
];

/// The options of remote writes that take no value, so that the word after one is an operand.
#[rustfmt::skip]
pub const FLAGS: &[(&str, &str)] = &[
    ("gh|glab pr|mr merge", "--squash|--merge|--rebase|--auto|--admin|-s|-r|-d"),
    ("gh pr merge", "-m"),
    ("gh pr review", "--approve|--request-changes|--comment|-a|-r|-c"),
    ("gh|glab", "--delete-branch|--draft|--fill|--prerelease|--generate-notes|--latest|--failed|--edit-last|--clobber"),
    ("gh|glab", "--public|--private|--internal|--clone|--push"),
    ("helm", "--atomic|--create-namespace"),
    ("*", "--yes|-y|--force|--no-*|--async|--prod|--skip-existing"),
];

#[rustfmt::skip]
pub const COMMANDS: &[(CommandClass, &str)] = &[
    // Version control and code hosts
    (RemoteIdempotent, "git push"),
    (RemoteIdempotent, "git lfs|subtree push"),
    (RemoteIdempotent, "hg|jj push"),
    (RemoteIdempotent, "jj git push"),
    (RemoteWrite, "git send-email"),
    (RemoteWrite, "git svn dcommit"),
    (RemoteWrite, "svn commit|ci"),
    (Local, "git|hg|jj|svn"),
    (RemoteIdempotent, "gh|glab pr|mr|issue edit|update|ready|lock|unlock|pin|unpin|update-branch"),
    (RemoteIdempotent, "gh|glab secret|variable set|delete"),
    (RemoteIdempotent, "gh|glab repo|release|label edit|sync|update"),
    (RemoteWrite, "gh|glab * create|new|comment|note|review|merge|close|reopen|delete|transfer|upload|fork|rename|archive"),
    (RemoteWrite, "gh|glab * run|rerun|retry|trigger|cancel|add|approve|revert|develop|item-add|item-create|item-delete|copy"),
    (Local, "gh|glab * list|ls|view|status|diff|checks|checkout|watch|download|clone|get|trace|token|*-list"),
    (Local, "gh|glab search|status|browse|config|help|version|alias|completion"),
    (RemoteWrite, "hub pull-request|fork|create"),
    (RemoteWrite, "hub issue|release create"),
    (RemoteWrite, "jira issue create|comment|clone|move|delete|link"),
    // Clouds and clusters
    (Local, "aws s3 cp|sync <s3://*"),
    (RemoteIdempotent, "aws s3 cp|sync|mb|rm|rb"),
    (RemoteIdempotent, "aws cloudformation deploy"),
    (Local, "aws configure|sso|sts|help"),
    (Local, "aws * describe-*|list-*|get-*|head-*|batch-get-*|search-*|lookup-*|filter-*|validate-*|simulate-*"),
    (Local, "aws * ls|query|scan|wait|tail|presign|help|update-kubeconfig"),
    (RemoteWrite, "aws * send-*|create-*|publish*|put-*|post-*|run-*|start-*|invoke*|delete-*|update-*|execute-*|submit-*"),
    (RemoteWrite, "aws * batch-*|transact-write-*|terminate-*|stop-*|reboot-*|register-*|add-*|remove-*|modify-*|copy-*|mv"),
    (RemoteWrite, "aws * purchase-*|request-*|allocate-*|attach-*|detach-*|import-*|restore-*|rotate-*|change-*|admin-*"),
    (Local, "gcloud|az config|auth|login|account|info|version|components|help"),
    (Local, "gcloud|az|doctl * list|describe|show|get|get-*|list-*|read|logs|tail|ls|cat"),
    (RemoteWrite, "gcloud|az|doctl * create|delete|publish|send|submit|execute|call|invoke|add|start|import"),
    (RemoteIdempotent, "gcloud|az|doctl * deploy|update|set|cp|rsync"),
    (Local, "gcloud|az|doctl * * list|describe|show|get|get-*|list-*|read|logs|tail|ls|cat"),
    (RemoteWrite, "gcloud|az|doctl * * create|delete|publish|send|submit|execute|call|invoke|add|start|import"),
    (RemoteIdempotent, "gcloud|az|doctl * * deploy|update|set|cp|rsync"),
    (Local, "gcloud|az|doctl * * * list|describe|show|get|get-*|list-*|read|logs|tail|ls|cat"),
    (RemoteWrite, "gcloud|az|doctl * * * create|delete|publish|send|submit|execute|call|invoke|add|start|import"),
    (RemoteIdempotent, "gcloud|az|doctl * * * deploy|update|set|cp|rsync"),
    (Local, "gcloud|az|doctl * * * * list|describe|show|get|get-*|list-*|read|logs|tail|ls|cat"),
    (RemoteWrite, "gcloud|az|doctl * * * * create|delete|publish|send|submit|execute|call|invoke|add|start|import"),
    (RemoteIdempotent, "gcloud|az|doctl * * * * deploy|update|set|cp|rsync"),
    (Local, "gsutil ls|cat|stat|du"),
    (Local, "gsutil cp|rsync <gs://*"),
    (RemoteIdempotent, "gsutil cp|rsync|rm"),
    (RemoteIdempotent, "rclone copy|sync|copyto"),
    (Local, "kubectl|oc get|describe|logs|top|explain|diff|version|config|api-*|cluster-info|wait|auth|events|kustomize"),
    (Local, "kubectl|oc rollout status|history"),
    (Local, "kubectl|oc port-forward"),
    (RemoteWrite, "kubectl|oc create|run|expose"),
    (RemoteWrite, "kubectl|oc rollout restart|undo"),
    (RemoteWrite, "helm install|rollback"),
    (RemoteIdempotent, "kubectl|oc apply|delete|scale|set|label|annotate|patch|replace|cordon|uncordon|drain|taint|cp"),
    (RemoteIdempotent, "helm upgrade|uninstall|push"),
    (Local, "helm list|ls|status|get|template|lint|repo|search|show|history|dependency|version|package"),
    (RemoteIdempotent, "terraform|tofu|terragrunt apply|destroy|import"),
    (RemoteIdempotent, "pulumi up|destroy"),
    (RemoteIdempotent, "cdk|sam|serverless|sls|firebase|fly|flyctl|wrangler deploy"),
    (RemoteIdempotent, "docker|podman|docker-compose push"),
    (RemoteIdempotent, "docker|podman|docker-compose build|buildx|compose --push"),
    (Unclassified, "docker|podman compose|container exec|run"),
    (Unclassified, "docker-compose exec|run"),
    (RemoteIdempotent, "docker|podman image|compose push"),
    (Local, "terraform|tofu|terragrunt init|plan|validate|fmt|show|output|version|providers|graph"),
    (Local, "pulumi preview"),
    (Local, "cdk synth|diff|ls"),
    (RemoteWrite, "vercel|netlify deploy"),
    (RemoteWrite, "vercel --prod"),
    (RemoteWrite, "heroku run|create|*:create"),
    (RemoteWrite, "railway up"),
    // Databases
    (RemoteWrite, "psql|mysql|mariadb|sqlcmd|clickhouse-client|clickhouse|cockroach|snowsql|cqlsh|bq ^insert|update|delete|merge|upsert"),
    (RemoteWrite, "psql|mysql|mariadb|sqlcmd|clickhouse-client|clickhouse|cockroach|snowsql|cqlsh|bq ^create|alter|drop|truncate|call|grant"),
    (Unclassified, "psql|mysql|mariadb|sqlcmd|clickhouse-client|clickhouse|cockroach|snowsql|cqlsh|bq -f|--file|-i"),
    (Local, "psql|mysql|mariadb|sqlcmd|clickhouse-client|clickhouse|cockroach|snowsql|cqlsh|bq ~select|show|describe|explain"),
    (RemoteWrite, "mongosh|mongo ~insert|insertOne|insertMany|update|updateOne|updateMany|deleteOne|deleteMany|bulkWrite|drop"),
    (RemoteWrite, "mongoimport|mongorestore|pg_restore"),
    (Local, "mongosh|mongo ~find|findOne|countDocuments"),
    (Local, "pg_dump|mysqldump|mongodump|pg_isready"),
    (RemoteWrite, "redis-cli ~incr|incrby|decr|decrby|hincrby|lpush|rpush|lpop|rpop|xadd|publish|append"),
    (RemoteIdempotent, "redis-cli ~set|hset|del|hdel|sadd|zadd|expire|flushdb|flushall"),
    (Local, "redis-cli ~get|hget|hgetall|keys|scan|ping|info|lrange|llen|ttl|exists"),
    // Messages, payments and releases
    (RemoteWrite, "mail|mailx|sendmail|msmtp|swaks|mutt|neomutt|kafka-console-producer*|mosquitto_pub"),
    (RemoteWrite, "kcat|kafkacat -P"),
    (RemoteWrite, "nats|ntfy|rabbitmqadmin pub|publish|send"),
    (RemoteWrite, "slack|slack-cli chat send"),
    (RemoteWrite, "stripe post|delete|trigger"),
    (RemoteWrite, "stripe|twilio * create|capture|confirm|cancel|pay|delete"),
    (RemoteWrite, "twilio *:create"),
    (RemoteWrite, "npm|pnpm|yarn|bun|cargo|uv|poetry|hatch|flit|vsce|deno publish|unpublish"),
    (RemoteWrite, "twine upload"),
    (RemoteWrite, "gem push"),
    (RemoteWrite, "mvn|./mvnw =deploy|deploy:*|release:perform"),
    (RemoteWrite, "dotnet nuget push"),
    (Local, "stripe get|logs"),
    (Local, "stripe * list|retrieve"),
    (Local, "scp|rsync <*:*"),
    (RemoteIdempotent, "scp|sftp"),
    (RemoteIdempotent, "rsync =*:*"),
    (RemoteIdempotent, "rsync -e|--rsh"),
    // Build tools. A target with one of these words may do anything.
    (Unclassified, "npm|pnpm|yarn|bun|make|just|task|rake|gradle|./gradlew ~deploy|release|publish|migrate|seed|upload|send|prod"),
    (Local, "gradle|./gradlew =*ToMavenLocal"),
    (Unclassified, "gradle|./gradlew =publish*|*:publish*|deploy*|*:deploy*|upload*|*:upload*|*Publish|*Deploy|jib"),
    (Unclassified, "cargo|go|dotnet|deno|swift run"),
    (Local, "npm|pnpm|yarn|cargo|rustc|rustup|rustfmt|go|gofmt|make|cmake|ninja|just|task|rake|gradle|./gradlew"),
    (Local, "mvn|./mvnw|dotnet|swift|xcodebuild|bazel|pip|pip3|pipx|uv|poetry|pipenv|conda|pyenv|nvm|gem|bundle"),
    (Local, "composer|brew|apt|apt-get|apt-cache|dpkg|dnf|yum|pacman|apk|gcc|g++|cc|clang|clang++|javac|tsc|vite"),
    (Local, "webpack|esbuild|next|eslint|prettier|biome|jest|vitest|mocha|playwright|pytest|tox|nox|mypy|pyright"),
    (Local, "ty|ruff|black|isort|flake8|pylint|coverage|rspec|rubocop|phpunit|shellcheck|golangci-lint|pre-commit"),
    (Local, "sqlite3|duckdb|tmux|code|open|xdg-open|pbcopy|pbpaste|ffmpeg|ffprobe|pandoc|convert|magick"),
    (Local, "bun|deno install|add|remove|test|build|check|fmt|lint"),
    (Local, "python|python3|python3.* -m ~pytest|unittest|pip|venv|mypy|ruff|black|py_compile|compileall|json"),
    (Local, "node --check|--test|-v"),
    (Local, "docker|podman ps|images|logs|build|buildx|inspect|pull|version|info|stop|start|restart|rm|rmi|tag|stats|cp"),
    (Local, "docker|podman compose|image|volume|network|system|container"),
    (Local, "docker-compose"),
    (Local, "indoubt calls|sessions|show|stats|check|export|diff|doctor|peers|tools|help"),
    // The shell and its utilities
    (Local, "cd|pushd|popd|pwd|echo|printf|true|false|:|test|[|set|unset|export|exit|return|read|wait|sleep|jobs"),
    (Local, "kill|type|alias|command|shift|trap|break|continue|umask|ulimit|history|ls|cat|head|tail|less|more|wc"),
    (Local, "sort|uniq|cut|tr|paste|join|comm|diff|cmp|patch|grep|egrep|fgrep|rg|ag|find|fd|sed|awk|gawk|jq|yq"),
    (Local, "tee|touch|mkdir|rmdir|rm|mv|cp|ln|chmod|chown|install|mktemp|stat|file|du|df|tree|which|whereis"),
    (Local, "basename|dirname|realpath|readlink|date|cal|seq|yes|nl|tac|rev|fold|fmt|column|expand|split|shuf|xxd"),
    (Local, "od|hexdump|strings|base64|iconv|md5|md5sum|shasum|sha*sum|tar|zip|unzip|gzip|gunzip|zcat|xz|zstd"),
    (Local, "bzip2|ps|pgrep|pkill|killall|top|lsof|netstat|ss|free|uptime|uname|hostname|whoami|id|env|printenv"),
    (Local, "nproc|bc|expr|man|clear|ping|dig|nslookup|host|rsync|xargs|time|bat"),
];
