//! Reads the request of an HTTP client, whose class depends on its method.

use serde_json::{Map, Value, json};
use url::form_urlencoded;

use super::syntax::SimpleCommand;
use crate::engine::CommandClass;

/// What an option of a client does with its value.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Method,
    Url,
    /// A body, or one field of it. A leading `@` names a file.
    Data,
    DataFile,
    /// A file for a PUT.
    Upload,
    Header,
    /// The option has a value that says nothing of what is asked for.
    Ignored,
}

type Options = &'static [(Role, &'static str)];

#[rustfmt::skip]
const CURL: Options = &[
    (Role::Method, "-X --request"), (Role::Url, "--url"), (Role::Upload, "-T --upload-file"),
    (Role::Header, "-H --header -u --user -b --cookie --oauth2-bearer"),
    (Role::Data, "-d --data --data-raw --data-binary --data-ascii --data-urlencode --json -F --form --form-string"),
    (Role::Ignored, "-m --max-time --connect-timeout --retry --retry-delay --retry-max-time -o --output -w --write-out"),
    (Role::Ignored, "-D --dump-header -A --user-agent -e --referer -c --cookie-jar -x --proxy -U -E --cert --key"),
    (Role::Ignored, "--cacert --capath --resolve --connect-to --limit-rate --max-redirs --stderr --trace --trace-ascii"),
    (Role::Ignored, "-C -r --range -y --speed-time -Y --speed-limit -z --noproxy --interface --output-dir -K --config"),
    (Role::Ignored, "--unix-socket --aws-sigv4 --keepalive-time --expect100-timeout --proto --max-filesize"),
];
#[rustfmt::skip]
const WGET: Options = &[
    (Role::Method, "--method"), (Role::Data, "--post-data --body-data"), (Role::DataFile, "--post-file --body-file"),
    (Role::Header, "--header --user --password"),
    (Role::Ignored, "-O --output-document -o -a -P -T --timeout -t --tries -U --user-agent -w --wait --read-timeout"),
];
#[rustfmt::skip]
const GH_API: Options = &[
    (Role::Method, "-X --method"), (Role::Data, "-f --raw-field -F --field"), (Role::DataFile, "--input"),
    (Role::Header, "-H --header --hostname"), (Role::Ignored, "-q --jq -t --template --cache -p --preview"),
];
#[rustfmt::skip]
const HTTPIE: Options = &[
    (Role::Data, "--raw"), (Role::Header, "-a --auth"),
    (Role::Ignored, "--timeout -o --output -p --print --pretty -s --style -A --auth-type --session --verify"),
];
const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];
/// The headers that only say how a body is encoded.
const ENCODING_HEADERS: [&str; 4] = ["content-type", "accept", "user-agent", "content-length"];

#[derive(Debug, Default)]
pub struct Request {
    method: Option<String>,
    urls: Vec<String>,
    headers: Vec<String>,
    data: Vec<String>,
    pub files: Vec<String>,
    is_upload: bool,
    /// The data goes into the query.
    is_forced_get: bool,
    /// Some options come from a file, or from an expansion whose value is not known.
    has_unread_options: bool,
}

impl Request {
    /// Returns `None` for a command that is no HTTP client.
    pub fn parse(command: &SimpleCommand) -> Option<Request> {
        let arguments = command.arguments();
        let has = |options: &[&str]| arguments.iter().any(|word| options.contains(&word.as_str()));
        let mut request = Request::default();
        match (command.program(), arguments.first().map(String::as_str)) {
            ("curl", _) => {
                request.read(arguments, CURL);
                request.has_unread_options = has(&["-K", "--config"]);
            }
            ("wget", _) => request.read(arguments, WGET),
            ("gh" | "glab", Some("api")) => request.read(&arguments[1..], GH_API),
            ("http" | "https" | "xh", _) => {
                request.read(arguments, HTTPIE);
                request.read_httpie_operands();
                request.data.extend(command.input.clone());
                request.files.extend(command.input_file.clone());
            }
            _ => return None,
        }
        request.has_unread_options |= arguments.iter().any(|word| is_list_expansion(word))
            || (request.urls.len() > 1 && request.urls.iter().any(|url| url.starts_with('$') && !url.contains('/')));
        if let Some(position) = request.files.iter().position(|file| file == "-") {
            request.files.remove(position);
            request.data.extend(command.input.clone());
            request.files.extend(command.input_file.clone());
            request.data.push(String::new());
        }
        Some(request)
    }

    fn read(&mut self, words: &[String], options: Options) {
        let role_of = |name: &str| options.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let found = if word.starts_with("--") {
                self.is_forced_get |= word == "--get";
                let (name, value) = word.split_once('=').unwrap_or((word, ""));
                role_of(name).map(|(role, _)| (*role, value))
            } else if let Some(letters) = word.strip_prefix('-') {
                // Short options may be run together, and the first that takes a value takes the rest.
                letters.char_indices().find_map(|(at, letter)| {
                    self.is_forced_get |= letter == 'G';
                    role_of(&format!("-{letter}")).map(|(role, _)| (*role, &letters[at + letter.len_utf8()..]))
                })
            } else {
                Some((Role::Url, word.as_str()))
            };
            if let Some((role, attached)) = found {
                let value = if attached.is_empty() && role != Role::Url || word == "--url" {
                    words.next().map_or("", String::as_str)
                } else {
                    attached
                };
                self.add(role, value);
            }
        }
    }

    fn add(&mut self, role: Role, value: &str) {
        match role {
            Role::Method => self.method = Some(value.to_ascii_uppercase()),
            Role::Url => self.urls.push(value.to_owned()),
            Role::Data => match value.strip_prefix('@').or(value.split_once("=@").map(|(_, file)| file)) {
                Some(file) if !file.contains(char::is_whitespace) || value.starts_with('@') => {
                    self.files.push(file.split(';').next().unwrap_or(file).to_owned());
                }
                _ => self.data.push(value.to_owned()),
            },
            Role::DataFile | Role::Upload => {
                self.is_upload |= role == Role::Upload;
                self.files.push(value.to_owned());
            }
            Role::Header => {
                let name = value.split(':').next().unwrap_or(value).trim().to_ascii_lowercase();
                if !ENCODING_HEADERS.contains(&name.as_str()) {
                    self.headers.push(value.to_owned());
                }
            }
            Role::Ignored => {}
        }
    }

    /// HTTPie takes an optional method, a URL, and then fields, headers and parameters.
    fn read_httpie_operands(&mut self) {
        let mut operands = std::mem::take(&mut self.urls).into_iter().peekable();
        self.method =
            operands.next_if(|word| METHODS.contains(&&*word.to_ascii_uppercase())).map(|word| word.to_uppercase());
        self.urls.extend(operands.next());
        for item in operands {
            let is_field = item.find('=').is_some_and(|at| item.find(':').is_none_or(|colon| colon + 1 >= at));
            self.add(if is_field && !item.contains("==") { Role::Data } else { Role::Header }, &item);
        }
    }

    fn method(&self) -> &str {
        match &self.method {
            Some(method) => method,
            None if self.is_upload => "PUT",
            None if self.is_forced_get || (self.data.is_empty() && self.files.is_empty()) => "GET",
            None => "POST",
        }
    }

    pub fn class(&self) -> CommandClass {
        match self.method() {
            "GET" if self.has_unread_options => CommandClass::Unclassified,
            "GET" | "HEAD" | "OPTIONS" => CommandClass::Local,
            "PUT" | "DELETE" => CommandClass::RemoteIdempotent,
            _ if self.is_graphql_query() => CommandClass::Local,
            _ => CommandClass::RemoteWrite,
        }
    }

    fn is_graphql_query(&self) -> bool {
        let body = self.body();
        let query = body.get("query").and_then(Value::as_str).map(str::trim_start);
        self.urls.iter().all(|url| url.contains("graphql"))
            && query.is_some_and(|query| {
                (query.starts_with('{') || query.starts_with("query")) && !query.contains("mutation")
            })
    }

    /// Whether the same words mean the same request in any directory.
    pub fn is_absolute(&self) -> bool {
        self.files.is_empty() && self.urls.iter().all(|url| !url.contains('{'))
    }

    /// What is asked for, with the query and the body taken apart so that their fields can be compared.
    pub fn identity(&self) -> Value {
        let (addresses, queries): (Vec<&str>, Vec<&str>) =
            self.urls.iter().map(|url| url.split_once('?').unwrap_or((url, ""))).unzip();
        let mut query = Map::new();
        add_fields(&mut query, &queries.join("&"));
        let mut headers = self.headers.clone();
        headers.sort();
        // A request is the same whichever client makes it.
        json!({"program": "http", "method": self.method(), "url": addresses, "query": query, "body": self.body(), "headers": headers})
    }

    fn body(&self) -> Map<String, Value> {
        let mut body = Map::new();
        for data in self.data.iter().filter(|data| !data.is_empty()) {
            let is_name =
                |name: &str| !name.is_empty() && !name.contains(|character: char| " \n{\"'$".contains(character));
            match (crate::util::json::parse_bounded(data), data.split_once('=')) {
                (Ok(Value::Object(fields)), _) => {
                    for (name, value) in fields {
                        add_field(&mut body, &name, value);
                    }
                }
                (_, Some((name, value))) if is_name(name) && value.contains(char::is_whitespace) => {
                    add_field(&mut body, name, value.into());
                }
                (_, Some((name, _))) if is_name(name) => add_fields(&mut body, data),
                _ => add_field(&mut body, "text", data.as_str().into()),
            }
        }
        body
    }
}

/// Whether a word stands for any number of words, as `$@` does.
fn is_list_expansion(word: &str) -> bool {
    word.starts_with('$') && word.trim_end_matches([']', '}']).ends_with(['@', '*']) || word.starts_with("${@:")
}

fn add_fields(fields: &mut Map<String, Value>, encoded: &str) {
    for (name, value) in form_urlencoded::parse(encoded.as_bytes()) {
        add_field(fields, &name, value.as_ref().into());
    }
}

/// Adds a field, under a numbered name if it has come before.
pub fn add_field(fields: &mut Map<String, Value>, name: &str, value: Value) {
    let name = if fields.contains_key(name) { format!("{name}#{}", fields.len()) } else { name.to_owned() };
    fields.insert(name, value);
}
