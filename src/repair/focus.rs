//! Chooses the part of the code that the model should look at.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::Settings;
use super::envelope::WiderContext;
use super::outline::{Item, Kind};
use super::source::Source;

/// A line of a file that an error message names.
pub struct Place<'a> {
    /// Empty if the message gives a line alone.
    pub file: &'a str,
    /// Counted from one.
    pub line: usize,
}

static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?x) File\ "([^"]+)",\ line\ (\d+) | ([\w./\\-]+ \.[A-Za-z]+ | <\w+>) [:(] (\d+) | (\b) (?i:line) :?\ (\d+)
          | \( () (\d+) [:,] \d+ \)"#,
    )
    .expect("a valid pattern")
});

/// The places in `error`, in the forms that compilers and stack traces use.
pub fn places(error: &str) -> impl Iterator<Item = Place<'_>> {
    PLACE.captures_iter(error).filter_map(|found| {
        let (_, [file, line]) = found.extract();
        Some(Place { file, line: line.parse().ok()? })
    })
}

/// The code to repair, and what is known of where its fault is.
pub struct Target<'a> {
    pub code: &'a Source,
    pub error: &'a str,
    /// The row that the error is about.
    pub blamed: Option<usize>,
    /// The function that the model is shown.
    pub focus: Option<&'a Item>,
}

/// The row that `error` blames, by preference in a function, or else the parser. Other files' rows are passed over.
pub fn blamed(source: &Source, error: &str, file: Option<&str>) -> Option<usize> {
    let is_ours = |place: &Place| match file {
        Some(file) if !place.file.is_empty() => {
            Path::new(place.file).file_name() == Path::new(file).file_name()
        }
        _ => true,
    };
    let rows = places(error).filter(is_ours).filter_map(|place| place.line.checked_sub(1));
    let mut rows: Vec<usize> = rows.filter(|row| *row < source.row_count()).collect();
    if error.contains("most recent call last") {
        rows.reverse();
    }
    rows.iter().find(|row| source.function_at(**row).is_some()).or(rows.first()).copied().or(source.error_row)
}

/// The row that an earlier patch was about: that of the function it replaces, or the first that it changes.
pub fn patched(source: &Source, patch: &Source) -> Option<usize> {
    let is_function = |item: &&Item| item.kind == Kind::Function;
    let first = patch.items.iter().find(is_function)?;
    if patch.items.iter().filter(is_function).count() < source.items.iter().filter(is_function).count() {
        let mut namesakes = source.items.iter().filter(|item| item.name == first.name);
        return namesakes.next().filter(|_| namesakes.next().is_none()).map(|function| function.head);
    }
    source.text.lines().zip(patch.text.lines()).position(|(old, new)| old != new)
}

impl Target<'_> {
    pub fn points_at(&self, item: &Item) -> bool {
        self.blamed.is_some_and(|row| item.rows.contains(&row))
    }

    pub fn blamed_function(&self) -> Option<&Item> {
        self.code.function_at(self.blamed?)
    }

    /// What the model is shown: the function or, if there is none or it is long, the lines around the fault.
    pub fn wider_context(&self, settings: &Settings) -> WiderContext {
        let (code, limit, margin) = (self.code, settings.fallback_lines, settings.surrounding_lines);
        let all = self.focus.map_or(0..code.row_count(), Item::body);
        let middle = self.blamed.filter(|row| all.contains(row)).unwrap_or(all.start);
        let start = middle.saturating_sub(limit / 2).min(all.end.saturating_sub(limit)).max(all.start);
        let end = all.end.min(start.saturating_add(limit));
        let (before, after) =
            (code.lines(start.saturating_sub(margin)..start), code.lines(end..end.saturating_add(margin)));
        WiderContext {
            function_name: self.focus.and_then(|function| function.name.rsplit('.').next()).map(String::from),
            function_code: code.lines(start..end).to_owned(),
            surrounding: if before.is_empty() && after.is_empty() {
                String::new()
            } else {
                format!("{before}…\n{after}")
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = "def a():\n    pass\ndef b():\n    def inner():\n        pass\n    pass\n";

    fn python(code: &str) -> Source {
        Source::parse(code.into(), "python").unwrap()
    }

    fn name(source: &Source, row: Option<usize>) -> Option<&str> {
        Some(&source.function_at(row?)?.name)
    }

    #[test]
    fn each_tools_way_of_naming_a_line_is_read() {
        let source = python(CODE);
        for (error, function) in [
            ("src/m.py:6:3: bad", "b"),
            ("m.py(5,1): error TS1005", "inner"),
            ("SyntaxError on Line 3", "b"),
            ("Unexpected token (6:1)", "b"),
            ("at f (other.py:1:1)\n at g (/x/m.py:6:1)", "b"),
            ("Traceback (most recent call last):\n File \"m.py\", line 2\n File \"m.py\", line 6", "b"),
        ] {
            assert_eq!(name(&source, blamed(&source, error, Some("lib/m.py"))), Some(function), "{error}");
        }
        assert_eq!(blamed(&source, "line 0, line 99, line 99999999999999999999999", None), None);
    }

    #[test]
    fn a_patch_points_to_its_function() {
        let source = python(CODE);
        assert_eq!(name(&source, patched(&source, &python("def b():\n    return 1\n"))), Some("b"));
        let whole = python(&CODE.replace("        pass", "        return 1"));
        assert_eq!(name(&source, patched(&source, &whole)), Some("inner"));
    }

    #[test]
    fn without_a_function_the_first_lines_are_shown() {
        let settings = Settings { fallback_lines: 2, surrounding_lines: 1, ..Settings::default() };
        let context = Target { code: &python("a\nb\nc\nd\n"), error: "", blamed: None, focus: None }
            .wider_context(&settings);
        assert_eq!((context.function_code.as_str(), context.surrounding.as_str()), ("a\nb\n", "…\nc\n"));
    }
}
