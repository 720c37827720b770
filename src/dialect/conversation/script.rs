//! Codex's `exec` tool, whose input is JavaScript that calls the agent's other tools as `tools.NAME(…)`.
//!
//! The script is matched by pattern and never evaluated, so only literal arguments are read.

use std::sync::LazyLock;

use memchr::memmem;
use regex::Regex;

use super::ToolCall;
use super::escaped;

/// The JavaScript of an `exec` call, escaped for JSON.
fn get_source<'a>(call: &ToolCall<'a>) -> Option<&'a [u8]> {
    (call.name == b"exec" && call.arguments.is_string()).then(|| call.arguments.escaped())
}

/// Whether `call` is a script that calls the tool `name`.
pub fn calls_tool(call: &ToolCall, name: &str) -> bool {
    get_source(call).is_some_and(|source| memmem::find(source, format!("tools.{name}(").as_bytes()).is_some())
}

/// The shell commands of a script, if it calls no other tool and each command is a string literal.
pub fn parse_commands(call: &ToolCall) -> Option<Vec<String>> {
    static TOOL_USE: LazyLock<Regex> = LazyLock::new(|| {
        let literal = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`"#;
        let earlier_member = format!(r#"["']?\w+["']?\s*:\s*(?:{literal}|\w+)\s*,\s*"#);
        let command = format!(
            r#"\.exec_command\(\s*\{{\s*(?:{earlier_member})*?["']?cmd["']?\s*:\s*({literal})\s*[,}}]"#
        );
        // The group stays empty for any other use of `tools`.
        Regex::new(&format!(r"(?-u:\b)tools(?:{command}|[.\[])").replace(r"\w", "[0-9A-Za-z_]"))
            .expect("the pattern is valid")
    });
    let source = escaped::decode(get_source(call)?);
    let commands = TOOL_USE.captures_iter(&source).map(|found| decode_literal(found.get(1)?.as_str()));
    commands.collect::<Option<Vec<_>>>().filter(|commands| !commands.is_empty())
}

/// The value of a JavaScript string literal. `None` if it has a substitution or a numeric escape.
fn decode_literal(literal: &str) -> Option<String> {
    if literal.starts_with('`') && literal.contains("${") {
        return None;
    }
    let (mut value, mut characters) = (String::new(), literal[1..literal.len() - 1].chars());
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' => match characters.next()? {
                'n' => '\n',
                't' => '\t',
                quoted if quoted.is_ascii_punctuation() => quoted,
                _ => return None,
            },
            _ => character,
        });
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::json::{Json, quote};

    fn parse_script(source: &str) -> Option<String> {
        let input = quote(source);
        let call = ToolCall { id: b"", name: b"exec", arguments: Json::parse(input.as_bytes()).unwrap() };
        parse_commands(&call).map(|commands| commands.join(" | "))
    }

    #[test]
    fn literal_commands_are_read() {
        for (source, expected) in [
            (r#"text(await tools.exec_command({cmd: "cat a"}));"#, "cat a"),
            (
                r#"await tools.exec_command({"workdir":"/r","login":false,"cmd":"cat \"a b\"\nls"})"#,
                "cat \"a b\"\nls",
            ),
            (
                "tools.exec_command({ cmd: 'cat tools.rs', tty: true }); tools.exec_command({cmd:`ls`})",
                "cat tools.rs | ls",
            ),
        ] {
            assert_eq!(parse_script(source).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_script_with_a_computed_command_or_another_tool_is_not_a_shell_call() {
        for source in [
            "text(1)",
            "tools.exec_command({cmd})",
            "tools.exec_command({cmd: 'cat a' + suffix})",
            "tools.exec_command({cmd: `cat ${path}`})",
            r"tools.exec_command({cmd: 'cat a \x3e b'})",
            "tools.exec_command({cmd: 'cat a'}); tools.apply_patch('x')",
            "tools.exec_command({cmd: 'cat a'}); tools['apply_patch']('x')",
        ] {
            assert_eq!(parse_script(source), None, "{source}");
        }
    }
}
