//! Looks through the commands that only run another, such as `env`, `sudo` and `sh -c`.

use super::syntax::SimpleCommand;

pub const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "dash", "ksh", "fish"];
const SSH_OPTIONS_WITH_VALUE: &str = "-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w";
const DOCKER: &str = "-e --env --env-file -u --user -w --workdir -f --file -p --project-name --project-directory \
    --profile --context -H --host --index -v --volume --name --entrypoint";

/// The words that name a wrapper, its options that take a value, and how many operands come before the command.
#[rustfmt::skip]
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("env", "-u --unset -C --chdir", 0), ("sudo", "-u --user -g --group -C -D -h -p -R -T -U", 0), ("doas", "-u -C", 0),
    ("timeout", "-s --signal -k --kill-after", 1), ("gtimeout", "-s --signal -k --kill-after", 1),
    ("time", "-f --format -o --output", 0), ("nice", "-n --adjustment", 0), ("ionice", "-c -n", 0), ("nohup", "", 0),
    ("setsid", "", 0), ("stdbuf", "-i -o -e", 0), ("exec", "-a", 0), ("builtin", "", 0), ("command", "", 0),
    ("caffeinate", "-t -w", 0), ("flock", "-w --timeout -E", 1), ("watch", "-n --interval", 0), ("unbuffer", "", 0),
    ("xargs", "-a -d -E -I -L -n -P -s --max-args --max-procs --delimiter", 0),
    ("npx", "-p --package", 0), ("bunx", "-p --package", 0), ("pnpx", "", 0), ("npm exec", "-p --package -w", 0),
    ("pnpm exec", "", 0), ("pnpm dlx", "--package", 0), ("yarn dlx", "-p", 0), ("yarn exec", "", 0),
    ("uvx", "--from --with -p --python", 0), ("pipx run", "--spec", 0), ("bundle exec", "", 0),
    ("uv run", "--with --project --directory -p --python --package --extra --group --env-file", 0),
    ("poetry run", "", 0), ("pipenv run", "", 0), ("pdm run", "", 0), ("hatch run", "", 0),
    ("conda run", "-n --name -p --prefix", 0), ("direnv exec", "", 1), ("dotenv", "-e -f", 0), ("cross-env", "", 0),
    ("op run", "--env-file", 0), ("doppler run", "-p --project -c --config", 0), ("aws-vault exec", "-d", 1),
    ("docker exec", DOCKER, 1), ("docker container exec", DOCKER, 1), ("podman exec", DOCKER, 1),
    ("docker compose exec", DOCKER, 1), ("docker-compose exec", DOCKER, 1), ("podman compose exec", DOCKER, 1),
    ("docker compose run", DOCKER, 1), ("docker-compose run", DOCKER, 1),
];

pub enum Inner {
    Words(Vec<String>),
    Script(String),
    /// A script for another machine. What it does there is not known to be harmless.
    RemoteScript {
        host: String,
        script: String,
    },
}

/// What a command runs, if that is all that it does.
pub fn inner(command: &SimpleCommand) -> Option<Inner> {
    let arguments = command.arguments();
    match command.program() {
        shell if SHELLS.contains(&shell) => script_of_shell(command).map(Inner::Script),
        "eval" => Some(Inner::Script(arguments.join(" "))),
        "command" if arguments.first().is_some_and(|word| word.eq_ignore_ascii_case("-v")) => None,
        "find" => {
            let actions = arguments.split(|word| ["-exec", "-execdir", "-ok", "-okdir"].contains(&word.as_str()));
            let lines = Vec::from_iter(actions.skip(1).filter_map(|words| {
                shlex::try_join(words.iter().map(String::as_str).take_while(|word| !matches!(*word, ";" | "+"))).ok()
            }));
            (!lines.is_empty()).then(|| Inner::Script(lines.join("\n")))
        }
        "kubectl" if arguments.iter().any(|word| word == "exec") => {
            let (target, words) = arguments.split_at(arguments.iter().position(|word| word == "--")?);
            let script = shlex::try_join(words[1..].iter().map(String::as_str)).ok()?;
            Some(Inner::RemoteScript { host: target.join(" "), script })
        }
        "ssh" => {
            let (host, words) = skip_options(arguments, SSH_OPTIONS_WITH_VALUE).split_first()?;
            let script = if words.is_empty() { command.input.clone()? } else { words.join(" ") };
            Some(Inner::RemoteScript { host: host.clone(), script })
        }
        program => WRAPPERS.iter().find_map(|(name, with_value, operands)| {
            let subcommands = name.strip_prefix(program).filter(|rest| rest.is_empty() || rest.starts_with(' '))?;
            let rest = subcommands.split_whitespace().try_fold(arguments, |words, subcommand| {
                let (given, rest) = skip_options(words, with_value).split_first()?;
                (given == subcommand).then_some(rest)
            })?;
            let words = skip_options(skip_options(rest, with_value).get(*operands..)?, "");
            let mut words = words.to_vec();
            // A package may be named with its version.
            let first = words.first_mut()?;
            first.truncate(first.rfind('@').filter(|at| *at > 0).unwrap_or(first.len()));
            Some(Inner::Words(words))
        }),
    }
}

fn script_of_shell(command: &SimpleCommand) -> Option<String> {
    let arguments = command.arguments();
    let operands = skip_options(arguments, "-o -O -eo -euo -uo -xeuo -euxo");
    let options = &arguments[..arguments.len() - operands.len()];
    if options.iter().any(|option| option.starts_with('-') && !option.starts_with("--") && option.contains('c')) {
        return operands.first().cloned();
    }
    // A script that is piped in is not known, and only a here-document ends with a newline.
    command.input.clone().filter(|input| operands.is_empty() && input.ends_with('\n'))
}

/// The words after the leading options and variables.
fn skip_options<'a>(mut words: &'a [String], with_value: &str) -> &'a [String] {
    while let Some((word, rest)) = words.split_first() {
        let is_variable = word.split_once('=').is_some_and(|(name, _)| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        });
        if !word.starts_with('-') && !is_variable {
            break;
        }
        let has_value = with_value.split(' ').any(|option| option == word);
        words = rest.get(usize::from(has_value)..).unwrap_or_default();
    }
    words
}
