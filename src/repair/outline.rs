//! The outline of some code: its statements and definitions, named and nested.
//!
//! The syntax tree says where each ends. After a missing bracket a parser runs one function on into the next, so
//! there indentation says it instead. Names are read from first lines, which a fault elsewhere leaves whole.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::balance;
use super::language::Grammar;
use super::source::Source;

/// The index of the item that stands for all the code.
pub const ROOT: usize = 0;
/// Anything deeper is only text within an item.
const MAX_NESTING: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Function,
    /// A class, struct, module, `impl` or the like.
    Type,
    Value,
    Import,
    Statement,
}

#[derive(Debug)]
pub struct Item {
    pub kind: Kind,
    /// Empty for imports and statements. A Go method's has its receiver's type before a dot.
    pub name: String,
    /// Counted from zero, with the comments and decorators above it.
    pub rows: Range<usize>,
    /// Its own first row.
    pub head: usize,
    pub parent: usize,
    pub children: Vec<usize>,
}

impl Item {
    pub fn body(&self) -> Range<usize> {
        self.head..self.rows.end
    }
}

/// The items in order, parents first. `ends` has, for each row, where the tree's nodes that start on it end.
pub fn items(source: &Source, ends: Option<Vec<usize>>) -> Vec<Item> {
    let count = source.row_count();
    let root = Item {
        kind: Kind::Type,
        name: String::new(),
        rows: 0..count,
        head: 0,
        parent: ROOT,
        children: Vec::new(),
    };
    let (mut items, mut open) = (vec![root], vec![ROOT]);
    let Some(grammar) = source.grammar else { return items };
    let ends = ends.unwrap_or_else(|| ends_by_indentation(source));
    let (mut lead, mut unclosed) = (None, 0);
    for row in (0..count).filter(|row| !source.is_in_string(*row)) {
        let code = source.code(row..row + 1).trim();
        if unclosed > 0 || is_decorator(code) {
            unclosed += balance::unclosed(code);
            lead.get_or_insert(row);
            continue;
        } else if code.is_empty() {
            lead = lead.or(Some(row)).filter(|_| !source.lines(row..row + 1).trim().is_empty());
            continue;
        }
        let start = lead.take().unwrap_or(row);
        while open.pop_if(|item| items[*item].rows.end <= row).is_some() {}
        if continues(code) || open.len() > MAX_NESTING {
            continue;
        }
        let (parent, index) = (*open.last().expect("the root never ends"), items.len());
        let mut end = ends[row].min(items[parent].rows.end);
        // Comments after the last statement are nobody's.
        while source.code(end - 1..end).trim().is_empty() {
            end -= 1;
        }
        let is_member = parent != ROOT && items[parent].kind == Kind::Type;
        let (kind, name) = declared(source.code(row..end).trim_start(), grammar, is_member);
        items[parent].children.push(index);
        items.push(Item { kind, name, rows: start..end, head: row, parent, children: Vec::new() });
        open.push(index);
    }
    items
}

pub fn is_decorator(code: &str) -> bool {
    code.starts_with('@') || code.starts_with("#[")
}

/// Whether this line goes on with the statement before it, though it is no deeper.
fn continues(code: &str) -> bool {
    let word = code.split([' ', ':']).next().unwrap_or("");
    code.starts_with(['}', ')', ']', '{', '>', ',', ';'])
        || code == "where"
        || ["else", "elif", "except", "finally"].contains(&word)
}

/// For each row, where the block that it heads ends: after the deeper lines and their closing brackets.
fn ends_by_indentation(source: &Source) -> Vec<usize> {
    let mut ends: Vec<usize> = (1..=source.row_count()).collect();
    let (mut open, mut last_end) = (Vec::<(usize, usize)>::new(), 0);
    for row in 0..ends.len() {
        let line = source.code(row..row + 1).trim_end();
        let (code, indent) = (line.trim_start(), line.len() - line.trim_start().len());
        let is_label = source.grammar == Some(Grammar::Go) && code.ends_with(':') && indent == 0;
        if code.is_empty() {
            continue;
        } else if !source.is_in_string(row) && !is_label {
            let is_over =
                |(_, outer): &mut (usize, usize)| *outer > indent || (*outer == indent && !continues(code));
            while let Some((head, _)) = open.pop_if(is_over) {
                ends[head] = last_end;
            }
            open.extend((!continues(code)).then_some((row, indent)));
        }
        last_end = row + 1;
    }
    open.into_iter().for_each(|(head, _)| ends[head] = last_end);
    ends
}

static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?x) ^ (?: (?: pub (?: \( [^)]* \) )? | extern (?: \s* "[^"]*" )? | export | default | declare | abstract | async
            | unsafe | const | let | var | mut | static | public | private | protected | readonly | override | get | set ) \s+ )* (?:
          (?<import> (?: import | use | package ) \s+ [^\s=:] | from \s+ \S+ \s+ import \b )
        | (?: function [\s*]+ | (?: def | fn | func | macro_rules! ) \s+ ) (?<function> [\w$\#]+ )
        | func \s* \( \s* (?: \w+ \s+ )? \*? (?<receiver> \w+ ) (?: \[ [^\])]* \]? )? [\s)]+ (?<method> \w+ ) [(\[]
        | (?: class | struct | enum | union | trait | interface | mod | namespace | type ) \s+ (?<type> [\w$.]+ )
        | (?<impl> impl [\s<] [^{]* )
        | \*? \s* (?<member> [\w$\#.]+ | \[ [\w.]+ \] | "[^"]*" | '[^']*' ) [?!]? \s* (?: (?<call> (?: <[^(]*> )? \( )
            | (?: : | = (?: [^=>] | $ ) ) (?<callable> (?: [^=(]* = )? \s* (?: async \s* )? (?: function \b | (?: [(<] .* | [\w$]+ \s* ) => ) )? ))"#,
    )
    .expect("a valid pattern")
});

/// What the masked `code` of a statement declares.
fn declared(code: &str, grammar: Grammar, is_member: bool) -> (Kind, String) {
    let statement = (Kind::Statement, String::new());
    let Some(found) = HEADER.captures(code.lines().next().unwrap_or("")) else { return statement };
    let part = |name| found.name(name).map(|part| part.as_str().to_owned());
    let is_script = matches!(grammar, Grammar::JavaScript | Grammar::TypeScript);
    let named = [("function", Kind::Function), ("type", Kind::Type)]
        .into_iter()
        .find_map(|(name, kind)| Some((kind, part(name)?)));
    let keywords = ["if", "for", "while", "switch", "catch", "with", "function", "return", "try", "default"];
    match (named, part("receiver").zip(part("method")), part("impl"), part("member")) {
        (Some(named), ..) => named,
        (_, Some((receiver, method)), ..) => (Kind::Function, format!("{receiver}.{method}")),
        (_, _, Some(header), _) => (Kind::Type, without_generics(&header)),
        (.., None) => (Kind::Import, String::new()),
        (.., Some(name)) => match found.name("call") {
            // A class may well have a method called `catch`.
            Some(_) if is_script && is_member && !["if", "for", "while"].contains(&name.as_str()) => {
                (Kind::Function, name)
            }
            _ if keywords.contains(&name.as_str()) => statement,
            Some(call)
                if is_script && balance::after_brackets(&code[call.end() - 1..]).starts_with(['{', ':']) =>
            {
                (Kind::Function, name)
            }
            Some(_) => statement,
            None if is_script && found.name("callable").is_some() => (Kind::Function, name),
            None => (Kind::Value, name),
        },
    }
}

/// `impl<T> From<T> for A<T> where` is `impl From for A`.
fn without_generics(header: &str) -> String {
    let mut depth = 0;
    let plain = header.replace("->", "");
    let outside = plain.chars().filter(|c| {
        depth += i32::from(*c == '<') - i32::from(*c == '>');
        depth == 0 && *c != '>'
    });
    outside
        .collect::<String>()
        .split_whitespace()
        .take_while(|word| *word != "where")
        .collect::<Vec<_>>()
        .join(" ")
}
