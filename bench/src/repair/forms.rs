//! The right reply to a fault, in each form that models use.

use similar::TextDiff;

use super::{fault::Fault, sample::Sample};

pub fn replies(sample: &Sample, fault: &Fault) -> Vec<(&'static str, String)> {
    let (language, node) = (sample.language, sample.function());
    let fence = |label: &str, code: &str| {
        let ticks =
            if code.lines().any(|line| line.trim_start().starts_with("```")) { "````" } else { "```" };
        format!("{ticks}{label}\n{}\n{ticks}\n", code.trim_end())
    };
    let code = |code: &str| fence(language.name, code);
    let function = sample.lines(node.byte_range());
    let bare = dedented(function);
    let name = node.child_by_field_name("name").map_or("fixed", |name| &sample.code[name.byte_range()]);
    let test = language.test.replace("NAME", name);
    let start =
        sample.code.split_inclusive('\n').take(node.start_position().row).map(str::len).sum::<usize>();
    let broken =
        fault.code.get(start..start + function.len() + fault.code.len() - sample.code.len()).unwrap_or("");
    let diff =
        TextDiff::from_lines(&fault.code, &sample.code).unified_diff().header("a/code", "b/code").to_string();
    let uncounted: String = diff
        .lines()
        .flat_map(|line| [if line.starts_with("@@") { "@@ ... @@" } else { line }, "\n"])
        .collect();

    let mut replies = vec![
        ("File", format!("{}The rest is as it was.", code(&sample.code))),
        ("Function", format!("One line was wrong:\n\n{}", code(function))),
        (
            "Function, unindented, under a file name",
            code(&format!("{} src/code.{}\n{bare}", language.comment, language.extension)),
        ),
        ("Function, then a test", format!("{}\nYou can check it with:\n\n{}", code(&bare), code(&test))),
        ("Function and test in one block", code(&format!("{bare}\n{test}"))),
        ("Function, before and after", format!("This:\n{}should be:\n{}", code(broken), code(function))),
        ("Diff", format!("Apply this:\n{}", fence("diff", &diff))),
        ("Diff without line numbers", fence("diff", &uncounted)),
        (
            "SEARCH/REPLACE",
            format!("code.{}\n{}", language.extension, code(&search_and_replace(&fault.code, &sample.code))),
        ),
    ];
    if let Some(class) = sample.class() {
        // Python's body starts after the colon, and the others' with their brace.
        let opening = match class.child_by_field_name("body") {
            Some(body) if language.name != "python" => body.start_byte(),
            _ => class
                .children(&mut class.walk())
                .find(|it| it.kind() == ":")
                .map_or(class.start_byte(), |it| it.start_byte()),
        };
        let head = sample.lines(class.start_byte()..opening);
        let tail =
            if language.name == "python" { "" } else { sample.lines(class.end_byte()..class.end_byte()) };
        let others = format!("{}{} ... other methods ...\n\n", indentation(function), language.comment);
        replies.push(("Method in its class", code(&dedented(&[head, &others, function, tail].concat()))));
        replies.push(("Whole class", code(&dedented(sample.lines(class.byte_range())))));
    }
    replies
}

fn indentation(text: &str) -> &str {
    &text[..text.len() - text.trim_start_matches([' ', '\t']).len()]
}

fn dedented(text: &str) -> String {
    text.split_inclusive('\n').map(|line| line.strip_prefix(indentation(text)).unwrap_or(line)).collect()
}

/// The changed lines, with the fewest around them that make the search unique.
fn search_and_replace(broken: &str, original: &str) -> String {
    let (old, new): (Vec<_>, Vec<_>) = (broken.lines().collect(), original.lines().collect());
    let same = |(a, b): &(&&str, &&str)| a == b;
    let leading = old.iter().zip(&new).take_while(same).count();
    let trailing = old[leading..].iter().rev().zip(new[leading..].iter().rev()).take_while(same).count();
    let part = |lines: &[&str], margin: usize| {
        lines[leading.saturating_sub(margin)..lines.len() - trailing.saturating_sub(margin)].join("\n")
    };
    let text = old.join("\n");
    let margin = (1..old.len())
        .find(|margin| text.find(&part(&old, *margin)) == text.rfind(&part(&old, *margin)))
        .unwrap_or(old.len());
    format!("<<<<<<< SEARCH\n{}\n=======\n{}\n>>>>>>> REPLACE\n", part(&old, margin), part(&new, margin))
}
