//! Words for a terminal.

use crate::core::{Usage, counted};
pub use crate::telemetry::printable;

/// As `printable`, for a text of several lines, which keeps its tabs.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n").collect()
}

/// A line of headings, and one for each row.
pub fn table<const N: usize>(columns: [&str; N], mut rows: Vec<[String; N]>) -> Vec<String> {
    rows.insert(0, columns.map(String::from));
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or_default());
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Input, output and the share of input that was cached, as cells. Estimates follow a `~`.
pub fn token_cells(tokens: Usage) -> [String; 3] {
    let cell = |counts| match counts {
        _ if tokens == Usage::default() => "-".into(),
        (reported, 0) => format!("{reported}"),
        (0, estimated) => format!("~{estimated}"),
        (reported, estimated) => format!("{reported}+~{estimated}"),
    };
    let cached = tokens.hit_rate().map_or("-".into(), |rate| format!("{}%", (rate * 100.0 + 1e-9) as u8));
    [cell((tokens.input, tokens.estimated_input)), cell((tokens.output, tokens.estimated_output)), cached]
}

pub fn link_line(link: &crate::remote::Summary) -> String {
    let (state, saved) = (if link.is_down { " is down" } else { "" }, bytesize::ByteSize(link.bytes_saved));
    format!("link to {}{state}: {}, {saved} saved", link.far_end, counted(link.resumes, "resume"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_diff_keeps_its_layout_and_loses_its_escapes() {
        assert_eq!(super::printable_lines("-\ta\r\n+\tb\x1b[2J\rc\n"), "-\ta\n+\tb\u{fffd}[2J\u{fffd}c\n");
    }
}
