//! Calls of agents' shell tools: the command that one runs, and whether that only prints files.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{ToolCall, agents, escaped, script};

const TOOLS: [&str; 11] = [
    "bash",
    "shell",
    "powershell",
    "exec_command",
    "shell_command",
    "run_shell_command",
    "execute_command",
    "execute_bash",
    "run_terminal_cmd",
    "shell_call",
    "local_shell_call",
];
/// Longer arguments hold a script or a file's content.
const LONGEST_ARGUMENTS: usize = 4096;

#[derive(Default)]
pub struct ShellCall {
    pub command: String,
    /// Empty unless the call names one.
    pub folder: String,
}

impl ShellCall {
    /// The command of a shell tool, or the commands of a script that only runs commands, one on each line.
    pub fn of(call: &ToolCall) -> Option<Self> {
        let from_script = || {
            let commands =
                (call.arguments.raw().len() <= LONGEST_ARGUMENTS).then(|| script::parse_commands(call))??;
            Some(Self { command: commands.join("\n"), ..Self::default() })
        };
        Self::from_arguments(call).or_else(from_script)
    }

    pub(super) fn from_arguments(call: &ToolCall) -> Option<Self> {
        let raw = call.arguments.raw();
        if !agents::is_one_of(call, &TOOLS) || raw.len() > LONGEST_ARGUMENTS {
            return None;
        }
        let held = call.arguments.is_string().then(|| escaped::decode(call.arguments.escaped()));
        let arguments: Value = serde_json::from_slice(held.as_ref().map_or(raw, String::as_bytes)).ok()?;
        let first = |keys: &[&str]| keys.iter().find_map(|key| arguments.get(key));
        let strings = |list: &[Value]| list.iter().filter_map(Value::as_str).map(Into::into).collect();
        let command = match (first(&["command", "cmd"]), first(&["commands"])) {
            (Some(Value::String(line)), _) => line.clone(),
            (Some(Value::Array(words)), _) => line_of(strings(words)),
            (_, Some(Value::Array(lines))) => strings(lines).join("\n"),
            _ => return None,
        };
        let folder = first(&["workdir", "cwd", "directory", "dir_path", "working_directory"]);
        Some(Self { command, folder: folder.and_then(Value::as_str).unwrap_or_default().into() })
    }

    /// Whether the command prints files or parts of them, and does nothing else. A search is no read.
    pub fn is_plain_read(&self) -> bool {
        let Some(pipelines) = pipelines(&self.command) else { return false };
        let is_aside = |pipeline: &&Pipeline| matches!(&pipeline[..], [words] if matches!(&*words[0], "cd" | "echo" | "printf" | "pwd" | "true"));
        let is_read = |pipeline: &Pipeline| {
            prints_files(&pipeline[0]) == Some(true)
                && pipeline[1..].iter().all(|it| prints_files(it).is_some())
        };
        let mut others = pipelines.iter().filter(|pipeline| !is_aside(pipeline)).peekable();
        others.peek().is_some() && others.all(is_read)
    }
}

/// The command line for a list of words, or the script in `bash -lc SCRIPT`.
fn line_of(words: Vec<String>) -> String {
    match &words[..] {
        [shell, flag, script] if shell.ends_with("sh") && flag.ends_with('c') => script.clone(),
        _ => words.iter().map(|word| format!("'{word}'")).collect::<Vec<_>>().join(" "),
    }
}

/// Commands joined by `|`, each as its words. Neither list is empty.
type Pipeline = Vec<Vec<String>>;

/// `None` if the line writes to a file, substitutes a command, or is otherwise more than a list of pipelines.
fn pipelines(line: &str) -> Option<Vec<Pipeline>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let word = r#"(?:'[^']*'|"(?:[^"\\`]|\\.)*"|\\.|[^ \t\r\n'"\\`|&;<>()])+"#;
        Regex::new(&format!(r"2>&1|2> ?/dev/null|&&|\|\||{word}|[^ \t\r]")).expect("the pattern is valid")
    });
    let mut pipelines = vec![vec![Vec::new()]];
    for token in TOKEN.find_iter(line).map(|token| token.as_str()) {
        match token {
            "&&" | "||" | ";" | "\n" => pipelines.push(vec![Vec::new()]),
            "|" => pipelines.last_mut()?.push(Vec::new()),
            "<" | "2>&1" | "2>/dev/null" | "2> /dev/null" => {}
            ">" | "&" | "(" | ")" | "`" | "'" | "\"" => return None,
            word if word.contains("$(") => return None,
            word => pipelines.last_mut()?.last_mut()?.push(word.replace(['\'', '"'], "")),
        }
    }
    pipelines.iter_mut().for_each(|pipeline| pipeline.retain(|words| !words.is_empty()));
    pipelines.retain(|pipeline| !pipeline.is_empty());
    Some(pipelines).filter(|_| !line.contains("<<"))
}

/// For a command that only prints lines as they are: whether it is given a file. `None` for any other command.
fn prints_files(words: &[String]) -> Option<bool> {
    let (flags, mut operands): (Vec<&str>, Vec<&str>) =
        words[1..].iter().map(String::as_str).partition(|word| word.starts_with('-'));
    let is_made_of = |word: &str, signs: &str| word.chars().all(|c| c.is_ascii_digit() || signs.contains(c));
    let program = words[0].rsplit('/').next()?.to_ascii_lowercase();
    let is_plain = match &*program {
        "cat" | "head" | "nl" | "less" | "more" | "bat" | "get-content" => true,
        "tail" => !flags.iter().any(|flag| flag.contains(['f', 'F'])),
        // The script may only choose lines by their numbers.
        "sed" | "awk" if !operands.is_empty() => {
            let script = operands.remove(0);
            flags.iter().all(|flag| matches!(*flag, "-n" | "-e" | "-ne" | "--quiet"))
                && match &*program {
                    "sed" => !flags.is_empty() && is_made_of(script, ",+$;pq "),
                    _ => is_made_of(&script.replace("NR", "").replace("print", ""), "<>=&,{}$ "),
                }
        }
        _ => false,
    };
    is_plain.then(|| operands.iter().any(|word| !is_made_of(word, "+")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::json::Json;

    fn is_read(tool: &str, arguments: Value) -> bool {
        let both = [arguments.to_string(), json!(arguments.to_string()).to_string()].map(|text| {
            let arguments = Json::parse(text.as_bytes()).unwrap();
            let call = ShellCall::of(&ToolCall { id: b"", name: tool.as_bytes(), arguments });
            call.is_some_and(|call| call.is_plain_read())
        });
        assert_eq!(both[0], both[1]);
        both[0]
    }

    #[test]
    fn printing_a_file_or_some_of_its_lines_is_a_read() {
        for command in [
            "cat src/a.rs",
            "sed -n '1,200p' a.rs",
            "sed -n \"1,20p;40,$ p\" 'my file.rs'",
            "cd /repo && nl -ba a.rs | sed -n 10,20p",
            "head -n 40 a.rs; echo '--- b > a ---'; /usr/bin/tail -n +5 文档.md 2>/dev/null",
            "awk 'NR>=10 && NR<=20' a.rs\n",
            "cat < a.rs || true",
        ] {
            assert!(is_read("Bash", json!({"command": command, "description": "Look"})), "{command}");
        }
        assert!(is_read("exec_command", json!({"cmd": "cat a"})));
        assert!(is_read("shell", json!({"command": ["bash", "-lc", "cat a | head"]})));
        assert!(is_read("local_shell_call", json!({"command": ["sed", "-n", "1,9p", "a b"]})));
        assert!(is_read("shell_call", json!({"commands": ["cd src", "cat a"]})));
    }

    #[test]
    fn no_other_command_is() {
        for command in [
            "",
            "cd src",
            "cat a > b",
            "cat a >>b",
            "cat <<EOF\ncat a\nEOF",
            "cat a | python",
            "cat a | grep x",
            "cat a && make",
            "cat \"$(make)\"",
            "cat `make`",
            "make | tail -n 20",
            "head -n 5",
            "tail -f log",
            "sed -i s/a/b/ a.rs",
            "sed -n -i 1p a.rs",
            "sed -n '1w out' a.rs",
            "awk '{ system($1) }' a",
            "rg cat a.rs",
            "echo cat a",
            "cat 'a",
        ] {
            assert!(!is_read("bash", json!({"command": command})), "{command}");
        }
        assert!(!is_read("write_note", json!({"command": "cat a"})));
    }
}
