//! Real source files, each with one function chosen in it.

use std::{
    collections::HashSet,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use tree_sitter::{Node, Parser, Tree};

const SIZES: Range<u64> = 500..32_000;
/// Longer lines are a minifier's.
const MAX_LINE: usize = 400;
const FUNCTIONS: [&str; 7] = [
    "function_definition",
    "function_declaration",
    "generator_function_declaration",
    "method_definition",
    "method_declaration",
    "function_item",
    "lexical_declaration",
];
const CLASSES: [&str; 5] =
    ["class_definition", "class_declaration", "abstract_class_declaration", "impl_item", "trait_item"];

pub struct Language {
    pub name: &'static str,
    pub extension: &'static str,
    grammar: fn() -> tree_sitter::Language,
    pub comment: &'static str,
    /// How a model would show that the function `NAME` now works.
    pub test: &'static str,
}

const SCRIPT_TEST: &str = "const result = NAME(1, 2);\nconsole.log(result);\n";
pub const LANGUAGES: [Language; 5] = [
    Language {
        name: "python",
        extension: "py",
        grammar: || tree_sitter_python::LANGUAGE.into(),
        comment: "#",
        test: "import pytest\n\ndef test_fixed():\n    assert NAME(1, 2) == 3\n\ntest_fixed()\n",
    },
    Language {
        name: "javascript",
        extension: "js",
        grammar: || tree_sitter_javascript::LANGUAGE.into(),
        comment: "//",
        test: SCRIPT_TEST,
    },
    Language {
        name: "typescript",
        extension: "ts",
        grammar: || tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(),
        comment: "//",
        test: SCRIPT_TEST,
    },
    Language {
        name: "rust",
        extension: "rs",
        grammar: || tree_sitter_rust::LANGUAGE.into(),
        comment: "//",
        test: "#[test]\nfn it_is_fixed() {\n    assert_eq!(NAME(1, 2), 3);\n}\n",
    },
    Language {
        name: "go",
        extension: "go",
        grammar: || tree_sitter_go::LANGUAGE.into(),
        comment: "//",
        test: "func TestFixed(t *testing.T) {\n\tif NAME(1, 2) != 3 {\n\t\tt.Fail()\n\t}\n}\n",
    },
];

pub struct Sample {
    pub path: PathBuf,
    pub language: &'static Language,
    pub code: String,
    tree: Tree,
    /// The bytes of the chosen function.
    span: Range<usize>,
}

impl Sample {
    pub fn function(&self) -> Node<'_> {
        self.tree
            .root_node()
            .descendant_for_byte_range(self.span.start, self.span.end)
            .expect("it was found there")
    }

    /// The class or `impl` that the function is a method of.
    pub fn class(&self) -> Option<Node<'_>> {
        std::iter::successors(self.function().parent(), Node::parent)
            .take(3)
            .find(|node| CLASSES.contains(&node.kind()) || FUNCTIONS.contains(&node.kind()))
            .filter(|node| CLASSES.contains(&node.kind()))
    }

    /// The whole lines that these bytes are on, with the last line break.
    pub fn lines(&self, bytes: Range<usize>) -> &str {
        let start = self.code[..bytes.start].rfind('\n').map_or(0, |at| at + 1);
        &self.code[start..self.code[bytes.end..].find('\n').map_or(self.code.len(), |at| bytes.end + at + 1)]
    }
}

/// The files of a usable size, in a fixed order. Links are not followed.
pub fn paths(folders: &[PathBuf]) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), folders.to_vec());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(about) if about.is_dir() => folders.push(entry.path()),
                Ok(about) if about.is_file() && SIZES.contains(&about.len()) => files.push(entry.path()),
                _ => {}
            }
        }
    }
    files.sort();
    files
}

/// Files of one language that parse and have a function of several lines, in the order of `seed`.
pub fn draw(paths: &[PathBuf], language: &'static Language, seed: u64) -> impl Iterator<Item = Sample> {
    // By name, so that the copies and versions of a file are all in one half.
    let half = |path: &Path| {
        path.file_name()
            .map_or(0, |name| name.as_encoded_bytes().iter().map(|byte| u64::from(*byte)).sum::<u64>() % 2)
    };
    let mut paths: Vec<_> = paths
        .iter()
        .filter(|path| path.extension().is_some_and(|it| it == language.extension) && half(path) == seed % 2)
        .collect();
    let (mut random, mut seen, mut parser) = (fastrand::Rng::with_seed(seed), HashSet::new(), Parser::new());
    random.shuffle(&mut paths);
    parser.set_language(&(language.grammar)()).expect("the grammar matches the parser");
    paths.into_iter().filter_map(move |path| {
        let is_written = |code: &String| code.lines().all(|line| line.len() <= MAX_LINE);
        let code =
            fs::read_to_string(path).ok().filter(|code| is_written(code) && seen.insert(code.clone()))?;
        let tree = parser.parse(&code, None).filter(|tree| !tree.root_node().has_error())?;
        let is_function = |node: &Node| {
            let value = || node.named_child(0)?.child_by_field_name("value");
            FUNCTIONS.contains(&node.kind())
                && node.end_position().row >= node.start_position().row + 2
                && (node.kind() != "lexical_declaration"
                    || value().is_some_and(|it| it.kind() == "arrow_function"))
        };
        let functions: Vec<_> = descendants(tree.root_node()).into_iter().filter(is_function).collect();
        let span = random.choice(functions)?.byte_range();
        Some(Sample { path: path.clone(), language, code, tree, span })
    })
}

pub fn descendants(node: Node) -> Vec<Node> {
    let mut nodes = vec![node];
    for at in 0.. {
        let Some(&node) = nodes.get(at) else { break };
        nodes.extend(node.children(&mut node.walk()));
    }
    nodes
}
