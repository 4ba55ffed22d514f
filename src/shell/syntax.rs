//! Finds the simple commands of a line, in the order in which they would start.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, Parser, Tree};

use super::wrappers::{self, Inner};

/// Past any of these limits, the rest of a line is not read.
const MAX_LINE_BYTES: usize = 4 << 20;
const MAX_PARSE_TIME: Duration = Duration::from_secs(2);
const MAX_DEPTH: usize = 400;
const MAX_COMMANDS: usize = 10_000;
/// How much text a line may produce by expanding its variables and nesting its scripts.
const MAX_EXPANDED_BYTES: usize = 32 << 20;

thread_local! {
    static PARSER: RefCell<Parser> = RefCell::new(Parser::new());
}

#[derive(Clone, Debug, Default)]
pub struct SimpleCommand {
    /// The program and its arguments, unquoted. What only the shell can expand stays as it was written.
    pub words: Vec<String>,
    /// A here-document, or the text of the command that is piped into it.
    pub input: Option<String>,
    /// The file that is its standard input.
    pub input_file: Option<String>,
    pub output: Option<Output>,
    pub directory: String,
    /// Its failure would not fail the line.
    pub is_status_hidden: bool,
    pub is_in_background: bool,
    /// It runs only in a branch, a loop or a function.
    pub is_conditional: bool,
}

/// The file that is a command's standard output.
#[derive(Clone, Debug)]
pub struct Output {
    pub file: String,
    pub appends: bool,
}

impl SimpleCommand {
    /// The program's name, without the directory of an installed one. A script keeps its path.
    pub fn program(&self) -> &str {
        let word = self.words.first().map_or("", String::as_str);
        match word.rsplit_once('/') {
            Some((directory, name)) if directory.ends_with("bin") => name,
            _ => word,
        }
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }
}

pub struct Script {
    pub commands: Vec<SimpleCommand>,
    /// Whether all of the line was understood.
    pub is_whole: bool,
}

pub fn parse(line: &str, directory: &str) -> Script {
    let mut walker = Walker {
        script: Script { commands: Vec::new(), is_whole: true },
        variables: HashMap::new(),
        arrays: HashMap::new(),
        functions: Vec::new(),
        directory: resolve("", directory),
        has_pipefail: false,
        room: MAX_EXPANDED_BYTES,
        deadline: Instant::now() + MAX_PARSE_TIME,
    };
    walker.read_script(line, Place::default());
    walker.script
}

/// A path as seen from a directory, without `.` and `..`.
pub fn resolve(directory: &str, path: &str) -> String {
    let mut resolved = PathBuf::new();
    let base = if path.starts_with(['~', '$']) { "" } else { directory };
    for component in Path::new(base).join(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if resolved.file_name().is_some_and(|name| name != "..") => _ = resolved.pop(),
            other => resolved.push(other),
        }
    }
    resolved.to_string_lossy().into_owned()
}

/// What a statement inherits from those around it.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    is_status_hidden: bool,
    is_in_background: bool,
    is_conditional: bool,
}

impl Place {
    fn hidden_if(self, is_hidden: bool) -> Place {
        Place { is_status_hidden: self.is_status_hidden || is_hidden, ..self }
    }
}

/// What a command gets from its redirections and its pipe.
#[derive(Clone, Default)]
struct Input {
    text: Option<String>,
    file: Option<String>,
    output: Option<Output>,
    /// The arguments that come after a redirection, which the grammar takes for a part of it.
    arguments: Vec<String>,
}

struct Walker {
    script: Script,
    /// The variables and the functions that the line itself defines.
    variables: HashMap<String, String>,
    arrays: HashMap<String, Vec<String>>,
    functions: Vec<String>,
    directory: String,
    has_pipefail: bool,
    /// How much is left of [`MAX_EXPANDED_BYTES`].
    room: usize,
    deadline: Instant,
}

impl Walker {
    fn read_script(&mut self, source: &str, place: Place) {
        let tree = (source.len() <= MAX_LINE_BYTES && self.take_room(source.len())).then(|| self.parse_tree(source));
        let Some(tree) = tree.flatten() else {
            self.script.is_whole = false;
            return;
        };
        self.script.is_whole &= !tree.root_node().has_error();
        self.visit(tree.root_node(), source, place, Input::default());
    }

    fn parse_tree(&self, source: &str) -> Option<Tree> {
        PARSER.with_borrow_mut(|parser| {
            parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
            let mut check_time = |_: &_| {
                if Instant::now() < self.deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            let mut read = |offset: usize, _| source.as_bytes().get(offset..).unwrap_or_default();
            parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut check_time)))
        })
    }

    fn take_room(&mut self, bytes: usize) -> bool {
        let left = self.room.checked_sub(bytes);
        self.room = left.unwrap_or_default();
        self.script.is_whole &= left.is_some();
        left.is_some()
    }

    fn visit(&mut self, node: Node<'_>, source: &str, outer: Place, input: Input) {
        if outer.depth >= MAX_DEPTH || self.script.commands.len() >= MAX_COMMANDS {
            self.script.is_whole = false;
            return;
        }
        let place = Place { depth: outer.depth + 1, ..outer };
        match node.kind() {
            "command" => self.visit_command(node, source, place, input),
            "redirected_statement" => self.visit_redirected(node, source, place, input),
            "pipeline" => self.visit_pipeline(node, source, place, input),
            "list" => self.visit_list(node, source, place, input),
            "program" | "compound_statement" | "do_group" => self.visit_sequence(node, source, place, input),
            "subshell" | "command_substitution" | "process_substitution" => {
                let directory = self.directory.clone();
                self.visit_sequence(node, source, place.hidden_if(node.kind() != "subshell"), input);
                self.directory = directory;
            }
            "variable_assignment" => self.visit_assignment(node, source, place),
            "function_definition" | "if_statement" | "case_statement" | "while_statement" | "for_statement" => {
                let name = node.child_by_field_name("name").map(|name| text_of(name, source).to_owned());
                self.functions.extend(name);
                if let Some(variable) = node.child_by_field_name("variable") {
                    let values = Vec::from_iter(node.children_by_field_name("value", &mut node.walk()));
                    let values = Vec::from_iter(values.into_iter().map(|value| self.expand(value, source)));
                    self.variables.insert(text_of(variable, source).to_owned(), values.join(","));
                }
                self.visit_children(node, source, Place { is_conditional: true, ..place });
            }
            _ => self.visit_children(node, source, place),
        }
    }

    fn visit_assignment(&mut self, node: Node<'_>, source: &str, place: Place) {
        self.visit_children(node, source, place);
        let Some((name, value)) = node.child_by_field_name("name").zip(node.child_by_field_name("value")) else {
            return;
        };
        let name = text_of(name, source).to_owned();
        if value.kind() != "array" {
            let value = self.expand(value, source);
            self.variables.insert(name, value);
            return;
        }
        let items = Vec::from_iter(named_children(value).into_iter().flat_map(|item| self.words_of(item, source)));
        let array = self.arrays.entry(name).or_default();
        if !node.children(&mut node.walk()).any(|child| child.kind() == "+=") {
            array.clear();
        }
        array.extend(items);
    }

    fn visit_children(&mut self, node: Node<'_>, source: &str, place: Place) {
        for child in named_children(node) {
            self.visit(child, source, place.hidden_if(true), Input::default());
        }
    }

    fn visit_sequence(&mut self, node: Node<'_>, source: &str, place: Place, mut input: Input) {
        let statements = named_children(node);
        for (position, statement) in statements.iter().enumerate() {
            let is_in_background = statement.next_sibling().is_some_and(|next| next.kind() == "&");
            let place = Place { is_in_background: place.is_in_background || is_in_background, ..place };
            let is_hidden = position + 1 < statements.len() || is_in_background;
            let output = input.output.clone().map(|output| Output { appends: true, ..output });
            let next = Input { output, ..Input::default() };
            self.visit(*statement, source, place.hidden_if(is_hidden), std::mem::replace(&mut input, next));
        }
    }

    /// The grammar gives a redirection to a whole list, and the shell gives it to the last command.
    fn visit_list(&mut self, node: Node<'_>, source: &str, place: Place, input: Input) {
        let is_alternative = node.children(&mut node.walk()).any(|child| child.kind() == "||");
        let statements = named_children(node);
        let Some((last, earlier)) = statements.split_last() else { return };
        for statement in earlier {
            self.visit(*statement, source, place.hidden_if(is_alternative), Input::default());
        }
        self.visit(*last, source, Place { is_conditional: place.is_conditional || is_alternative, ..place }, input);
    }

    fn visit_pipeline(&mut self, node: Node<'_>, source: &str, place: Place, mut input: Input) {
        let stages = named_children(node);
        let mut of_last_stage = (input.output.take(), std::mem::take(&mut input.arguments));
        for (position, stage) in stages.iter().enumerate() {
            if position + 1 == stages.len() {
                (input.output, input.arguments) = std::mem::take(&mut of_last_stage);
            }
            let is_hidden = position + 1 < stages.len() && !self.has_pipefail;
            let text = text_of(*stage, source);
            let text = self.take_room(text.len()).then(|| text.to_owned());
            let next = Input { text, file: file_printed_by(*stage, source), ..Input::default() };
            self.visit(*stage, source, place.hidden_if(is_hidden), std::mem::replace(&mut input, next));
        }
    }

    fn visit_redirected(&mut self, node: Node<'_>, source: &str, place: Place, mut input: Input) {
        let body = node.child_by_field_name("body");
        let redirects = Vec::from_iter(named_children(node).into_iter().filter(|child| Some(*child) != body));
        // What follows `<<EOF` on its line is parsed as a part of the here-document.
        let mut followers = Vec::new();
        for redirect in redirects {
            self.read_redirect(redirect, source, place, &mut input, &mut followers);
        }
        let is_hidden = followers.iter().any(|(_, is_chained)| !is_chained);
        if let Some(body) = body {
            self.visit(body, source, place.hidden_if(is_hidden), input.clone());
        }
        let input = Input { text: input.text, file: input.file, ..Input::default() };
        for (follower, is_chained) in followers {
            self.visit(follower, source, place, if is_chained { Input::default() } else { input.clone() });
        }
    }

    /// Adds each statement that follows a here-document to `followers`, with whether `&&` comes before it.
    fn read_redirect<'a>(
        &mut self,
        redirect: Node<'a>,
        source: &str,
        place: Place,
        input: &mut Input,
        followers: &mut Vec<(Node<'a>, bool)>,
    ) {
        if redirect.kind() == "heredoc_redirect" {
            let is_chained = redirect.child_by_field_name("operator").is_some_and(|operator| operator.kind() == "&&");
            for child in named_children(redirect) {
                if child.kind() == "heredoc_body" {
                    input.text = Some(text_of(child, source).to_owned());
                    self.visit_children(child, source, place);
                } else if child.kind() == "pipeline" || redirect.child_by_field_name("right") == Some(child) {
                    followers.push((child, is_chained));
                } else if child.kind() == "file_redirect" {
                    self.read_redirect(child, source, place, input, followers);
                }
            }
            for argument in Vec::from_iter(redirect.children_by_field_name("argument", &mut redirect.walk())) {
                input.arguments.extend(self.words_of(argument, source));
            }
            return;
        }
        self.visit_children(redirect, source, place);
        let mut words = named_children(redirect).into_iter().filter(|child| child.kind() != "file_descriptor");
        let target = words.next().map(|target| self.expand(target, source));
        input.arguments.extend(words.flat_map(|word| self.words_of(word, source)));
        let operator = text_of(redirect, source).trim_start_matches(['1', '&']);
        if redirect.kind() == "herestring_redirect" {
            input.text = target;
        } else if text_of(redirect, source).starts_with('<') {
            input.file = target.filter(|file| file != "/dev/null");
        } else if operator.starts_with('>') && !operator.starts_with(">&") {
            input.output = target.map(|file| Output { file, appends: operator.starts_with(">>") });
        }
    }

    fn visit_command(&mut self, node: Node<'_>, source: &str, place: Place, mut input: Input) {
        let mut words = Vec::new();
        for child in named_children(node) {
            if child.kind().ends_with("_redirect") {
                self.read_redirect(child, source, place, &mut input, &mut Vec::new());
            } else if child.kind() == "variable_assignment" {
                self.visit_children(child, source, place);
            } else {
                self.visit(child, source, place, Input::default());
                words.extend(self.words_of(child, source));
            }
        }
        words.append(&mut input.arguments);
        let command = SimpleCommand {
            words,
            input: input.text,
            input_file: input.file,
            output: input.output,
            directory: self.directory.clone(),
            is_status_hidden: place.is_status_hidden,
            is_in_background: place.is_in_background,
            is_conditional: place.is_conditional,
        };
        self.add(command, place);
    }

    fn add(&mut self, mut command: SimpleCommand, place: Place) {
        for _ in 0..MAX_DEPTH {
            match wrappers::inner(&command) {
                Some(Inner::Words(words)) => command.words = words,
                Some(Inner::Script(script)) => {
                    let directory = self.directory.clone();
                    self.read_script(&script, place);
                    self.directory = directory;
                    return;
                }
                Some(Inner::RemoteScript { host, script }) => {
                    let directory = std::mem::replace(&mut self.directory, format!("{host}:"));
                    self.read_script(&script, place);
                    self.directory = directory;
                    break;
                }
                None => break,
            }
        }
        match command.program() {
            "cd" | "pushd" => {
                let target = command.arguments().iter().find(|word| !word.starts_with('-'));
                self.directory = resolve(&self.directory, target.map_or("~", String::as_str));
            }
            "set" => self.has_pipefail |= command.arguments().iter().any(|word| word == "pipefail"),
            _ => {}
        }
        // A function's commands were read where it was defined.
        if !command.words.is_empty() && !self.functions.contains(&command.words[0]) {
            self.script.commands.push(command);
        }
    }

    /// The words that one word becomes. An array gives its items, and a variable without quotes is split.
    fn words_of(&mut self, node: Node<'_>, source: &str) -> Vec<String> {
        let text = text_of(node, source);
        let name = text.trim_matches('"').strip_prefix("${").and_then(|rest| rest.strip_suffix("[@]}"));
        if let Some(items) = name.and_then(|name| self.arrays.get(name)).filter(|_| self.room > 0).cloned() {
            let bytes = items.iter().map(|item| size_of::<String>() + item.len()).sum();
            return if self.take_room(bytes) { items } else { Vec::new() };
        }
        let word = self.expand(node, source);
        let is_variable = matches!(node.kind(), "simple_expansion" | "expansion") && !word.contains(['$', '`']);
        if is_variable || (node.kind() == "command_name" && text.starts_with('$') && !word.starts_with("$(")) {
            word.split_whitespace().map(str::to_owned).collect()
        } else {
            vec![word]
        }
    }

    /// A word without its quotes, and with the values of the variables that the line has set.
    fn expand(&mut self, node: Node<'_>, source: &str) -> String {
        let text = text_of(node, source);
        if !self.take_room(text.len()) {
            return String::new();
        }
        match node.kind() {
            "word" => unescape(text, |_| true),
            "raw_string" | "ansi_c_string" => {
                let quoted = text.strip_prefix('$').unwrap_or(text);
                quoted.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(text).to_owned()
            }
            "simple_expansion" | "expansion" => {
                let name = text.trim_start_matches(['$', '{']).trim_end_matches('}');
                let value = self.variables.get(name).map_or(text, String::as_str).to_owned();
                if self.take_room(value.len()) { value } else { String::new() }
            }
            "command_name" | "concatenation" => Vec::from_iter(node.children(&mut node.walk()))
                .into_iter()
                .map(|part| self.expand(part, source))
                .collect(),
            "string" => self.expand_string(node, source),
            _ => text.to_owned(),
        }
    }

    fn expand_string(&mut self, node: Node<'_>, source: &str) -> String {
        let literal = |from: usize, to: usize| {
            unescape(source.get(from..to).unwrap_or_default(), |escaped| "\"\\$`\n".contains(escaped))
        };
        let mut expanded = String::new();
        let mut from = node.start_byte() + 1;
        for part in named_children(node).into_iter().filter(|part| part.kind() != "string_content") {
            // The grammar counts the white space before an expansion as a part of it.
            let text = text_of(part, source);
            expanded += &literal(from, part.end_byte() - text.len());
            expanded += &self.expand(part, source);
            from = part.end_byte();
        }
        expanded + &literal(from, node.end_byte().saturating_sub(1))
    }
}

fn named_children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn text_of<'a>(node: Node<'_>, source: &'a str) -> &'a str {
    source.get(node.byte_range()).unwrap_or_default().trim_start()
}

/// The file of a `cat FILE`.
fn file_printed_by(node: Node<'_>, source: &str) -> Option<String> {
    match &shlex::split(text_of(node, source).strip_prefix("cat ")?)?[..] {
        [file] if !file.starts_with('<') => Some(file.clone()),
        _ => None,
    }
}

fn unescape(text: &str, is_escapable: impl Fn(char) -> bool) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match characters.next_if(|next| character == '\\' && is_escapable(*next)) {
            Some('\n') => {}
            Some(escaped) => plain.push(escaped),
            None => plain.push(character),
        }
    }
    plain
}
