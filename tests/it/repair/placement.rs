//! Where each form of reply goes, and what is kept.

use super::envelope;
use crate::support::*;

const QUEUES: &str = r#""""Queues."""
import os
from collections import deque

__all__ = ["Queue", "LifoQueue"]

class Queue(Base):
    # Takes the oldest.
    @traced
    def _get(self):
        return self.items.popleft()

    def size(self):
        """Counts
        the items."""
        return len(self.items)

class LifoQueue(Queue):
    def _get(self):
        return self.items.pop()

def make(kind):
    return kind(deque(), os.getpid())

print(make(Queue))
"#;
const GO: &str = "package p\n\nimport (\n\t\"fmt\"\n\t\"os\"\n)\n\nfunc (a *A) Len() int {\n\treturn a.n\n}\n\n\
    func (b B) Len() int {\n\tfmt.Println(os.Args)\n\treturn b.n\n}\n";
const JS: &str = "// Licence.\nexport function add(a, b) {\n  return a + b;\n}\nclass A {\n  f(a) {\n    return g(a);\n  }\n  h() {\n  }\n}\n\
    module.exports = {\n  one() {\n    return 1;\n  },\n  two: 2,\n};\n";
const RUST: &str = "use std::fmt;\n\nimpl A {\n    fn new() -> Self {\n        A(1)\n    }\n}\n\nimpl<T> From<T> for A {\n    /// Wraps.\n    \
    #[inline]\n    fn from(t: T) -> Self {\n        A(2)\n    }\n}\n\nimpl A {\n    fn len(&self) -> u8 {\n        3\n    }\n}\n";

struct Bench(Provider, Proxy);

impl Bench {
    fn new() -> Self {
        let provider = Provider::play([Step::reset()]);
        let proxy = Proxy::to(&provider, "repair.max_attempts = 1");
        Self(provider, proxy)
    }

    /// The repaired code, or the complaint. `~` in the reply stands for a fence.
    fn repair(&self, language: &str, code: &str, error: &str, reply: &str) -> Result<String, String> {
        self.0.replay([Chat.answer(&*reply.replace('~', "```"))]);
        let asked = json!({"model": "m", "language": language, "code": code, "error": error});
        let report = self.1.send(Request::post("/steadfast/repair", asked)).expect(200).json();
        let text = |field: &str| report[field].as_str().unwrap().to_owned();
        if report["success"] == true { Ok(text("code")) } else { Err(text("error")) }
    }

    /// Breaks `good` by putting `wrong` for `right`, with an error that names the line. Each reply must restore it.
    fn restores(&self, language: &str, good: &str, [right, wrong]: [&str; 2], replies: &[&str]) {
        let error = format!("line {}", good[..good.find(right).unwrap()].matches('\n').count() + 1);
        for reply in replies {
            assert_eq!(
                self.repair(language, &good.replacen(right, wrong, 1), &error, reply),
                Ok(good.into()),
                "{reply}"
            );
        }
    }

    fn refuses(&self, language: &str, code: &str, error: &str, reply: &str, complaint: &str) {
        let result = self.repair(language, code, error, reply);
        assert!(result.as_ref().is_err_and(|error| error.contains(complaint)), "{reply}: {result:?}");
    }
}

#[test]
fn a_method_goes_to_its_own_class_in_every_form() {
    let method = "def _get(self):\n    return self.items.pop()\n";
    let class = "class LifoQueue(Queue):\n    def _get(self):\n        return self.items.pop()\n";
    let replies = [
        QUEUES.into(),
        format!("~python\n# queues.py\n{QUEUES}~"),
        format!("~python\n{QUEUES}\ndef test_get():\n    assert make(LifoQueue)\n~"),
        format!("~python\n{method}~\nYou can check it with:\n~python\nfrom queues import make\nq = make(1)\nassert q._get()\n~"),
        format!("~python\nimport pytest\nimport os\n\n{class}\n# Try it.\nwith pytest.raises(IndexError):\n    LifoQueue()._get()\n~"),
        "1. Pop:\n   ~python\n   def _get(self):\n       return self.items.pop()\n   ~\n2. Run:\n~sh\npytest\n~".into(),
        format!("~python\n{}~", class.replace("(Queue)", "")),
        "~python\ndef _get(self):\n        return self.items.pop()\n~".into(),
        "~diff\n--- a/q.py\n+++ b/q.py\n@@ -3,9 +3,1 @@\n     def _get(self):\n-        return self.items.popp()\n+        return self.items.pop()\n~".into(),
        "*** Begin Patch\n*** Update File: q.py\n@@ class LifoQueue\n-return self.items.popp()\n+return self.items.pop()\n*** End Patch".into(),
        "q.py\n<<<<<<< SEARCH\n        return self.items.popp()\n=======\n        return self.items.pop()\n>>>>>>> REPLACE\nDone.".into(),
    ];
    Bench::new().restores("python", QUEUES, ["pop()", "popp()"], &replies.each_ref().map(String::as_str));
}

#[test]
fn what_a_reply_leaves_out_is_kept() {
    let bench = Bench::new();
    let get = "def _get(self):\n        return self.items.popleft()\n";
    bench.restores(
        "python",
        QUEUES,
        ["popleft()", "popleft("],
        &[
            &format!("~\n    # Fixed the call.\n    {get}~"),
            &format!(
                "~\nclass Queue(Base):\n    ...\n    @traced\n    {get}    # ... other methods unchanged\n~"
            ),
        ],
    );
    let size = "~\ndef size(self):\n    \"\"\"Counts\n    the items.\"\"\"\n    return len(self.items)\n~";
    bench.restores("python", QUEUES, ["        return len", "    return len"], &[size]);
    bench.restores("python", QUEUES, ["def size", "def sise"], &[size]);
    bench.restores(
        "python",
        QUEUES,
        ["_get(self):\n        return self.items.pop()", "_gte(self):\n        return self.items.pop()"],
        &["~\ndef _get(self):\n    return self.items.pop()\n~"],
    );
    let len = "func (b B) Len() int {\n\tfmt.Println(os.Args)\n\treturn b.n\n}\n";
    bench.restores(
        "go",
        GO,
        ["b.n", "b.m"],
        &[&format!(
            "~go\npackage main\n\nimport \"fmt\"\n\n{len}\nfunc main() {{\n\tfmt.Println(B{{}}.Len())\n}}\n~"
        )],
    );
    bench.restores(
        "js",
        JS,
        ["a + b", "a - b"],
        &["~js\n// sum.js\nfunction add(a, b) {\n  return a + b;\n}\nconsole.log(add(1, 2));\n~"],
    );
    bench.restores("js", JS, ["g(a);\n  }", "g(a);\n  "], &["~js\nf(a) {\n  return g(a);\n}\n~"]);
    bench.restores("js", JS, ["return 1", "return 0"], &["~js\none() {\n  return 1;\n}\n~"]);
    bench.restores(
        "rust",
        RUST,
        ["A(2)", "A(2"],
        &["~rust\nimpl From<T> for A {\n    fn from(t: T) -> Self {\n        A(2)\n    }\n}\n~"],
    );
    bench.restores(
        "rust",
        RUST,
        ["  3", "  \"3"],
        &["~rust\nimpl A {\n    fn len(&self) -> u8 {\n        3\n    }\n}\n~"],
    );
}

#[test]
fn imports_helpers_and_several_blocks_all_go_in() {
    let (bench, code) = (
        Bench::new(),
        "import os\n\nclass A:\n    def f(self):\n        return os.sep\n\ndef g():\n    return 2\n",
    );
    let reply = "Import it:\n~python\nimport sys\n~\nThen:\n~python\ndef helper():\n    return sys.argv\n\ndef f(self):\n    return helper(os.sep)\n~\n\
        And:\n~python\ndef g():\n    return 3\n~";
    let fixed = "import os\nimport sys\n\ndef helper():\n    return sys.argv\n\nclass A:\n    def f(self):\n        return helper(os.sep)\n\ndef g():\n    return 3\n";
    assert_eq!(bench.repair("python", code, "line 5", reply), Ok(fixed.into()));
    let (code, reply) = (
        "from a import b\n\ndef f():\n    return b\n",
        "~\nfrom a import c\n\ndef f():\n    return b + c\n~",
    );
    assert_eq!(
        bench.repair("python", code, "line 4", reply),
        Ok("from a import b\nfrom a import c\n\ndef f():\n    return b + c\n".into())
    );
    let reply = "~\nclass A:\n    def __hash__(self):\n        return 1\n~";
    let code = "class A:\n    def f(self):\n        return 0\n";
    assert_eq!(
        bench.repair("python", code, "unhashable", reply),
        Ok(format!("{code}\n    def __hash__(self):\n        return 1\n"))
    );
}

#[test]
fn the_whole_code_may_delete_or_add_a_statement() {
    let bench = Bench::new();
    for (language, good, right, wrong) in [
        ("go", GO, "\t\"os\"\n", "\t\"io\"\n\t\"os\"\n"),
        ("python", QUEUES, "\"\"\"Q", "import sys\n\"\"\"Q"),
        ("python", QUEUES, "print(make(Queue))\n", ""),
        ("python", QUEUES, "print(make(Queue))\n", "raise SystemExit\n"),
        ("python", "x = (1)\n", "(1)", "(1"),
        ("c", "int main() {\n  puts(\"}\");\n}\n", ";\n}\n", ";\n"),
    ] {
        bench.restores(
            language,
            good,
            [right, wrong],
            &[&format!("~{language}\n{good}~\nRun:\n~sh\nmake\n~")],
        );
    }
    let spare = format!("{GO}\nfunc spare() {{\n}}\n");
    assert_eq!(bench.repair("go", &spare, "spare is unused", &format!("~\n{GO}~")), Ok(GO.into()));
    bench.refuses("go", &spare, "line 17: panic in spare", &format!("~\n{GO}~"), "unchanged");
}

#[test]
fn a_doubtful_place_is_asked_about() {
    let (bench, broken) = (Bench::new(), &QUEUES.replace("self.items.pop()", "None"));
    for (reply, complaint) in [
        ("~\ndef _get(self):\n    return self.items.pop()\n~", "not clear where `def _get(self):` goes"),
        (
            "<<<<<<< SEARCH\n    def _get(self):\n=======\n    def get(self):\n>>>>>>> REPLACE",
            "not clear where",
        ),
        ("~diff\n-    return 7\n+    return 8\n~", "no such lines"),
        ("~\ndef size(path):\n    stat(path).bytes\n~", "not clear where"),
        ("~\ndef test_get():\n    assert LifoQueue()._get()\n~", "leaves out"),
        ("~\ndef make(kind):\n    # ... as before\n    return kind\n~", "a comment stands for"),
        ("~\nclass LifoQueue(Queue):\n    def _get(self):\n        return None\n~", "unchanged"),
        ("~json\n{\"status\": \"fixed\"}\n~", "no code"),
    ] {
        bench.refuses("python", broken, "a test fails", reply, complaint);
    }
    let reply = "~\ndef _get(self):\n    return self.items.pop()\n~";
    assert_eq!(bench.repair("python", broken, "LifoQueue gives None", reply), Ok(QUEUES.into()));
}

#[test]
fn forbidden_identifiers_are_those_brought_in_as_code_or_names() {
    let (bench, add) = (Bench::new(), |body| format!("~\nfunction add(a, b) {{\n  {body}\n}}\n~"));
    for body in
        ["return `${eval(a)} b`;", "return globalThis['eval'](a);", "return require('node:child_process');"]
    {
        bench.refuses("js", JS, "wrong", &add(body), "forbidden");
    }
    assert!(bench.repair("js", JS, "wrong", &add("return evaluate(a, 'no eval here'); // eval")).is_ok());
    assert!(bench.repair("python", "x = eval(a\n", "wrong", "~\nx = eval(a)\n~").is_ok());
}

#[test]
fn a_long_function_is_shown_around_its_fault_and_never_cut_short() {
    let bench = Bench::new();
    let lines =
        |numbers: std::ops::Range<usize>| numbers.map(|n| format!("    step({n})\n")).collect::<String>();
    let reply = format!("~\ndef long():\n    step()\n{}~", lines(3..101));
    bench.refuses(
        "python",
        &format!("def long():\n{}", lines(2..110)),
        "line 2",
        &reply,
        "the end of the function",
    );
    bench.refuses("python", &format!("def long():\n{}", lines(2..403)), "line 300", "No.", "no code");
    assert_eq!(envelope(&bench.0.last())["context"]["wider_context"]["function_code"], lines(250..350));
}

#[test]
fn a_test_beside_the_repair_changes_nothing() {
    let bench = Bench::new();
    let add = "def add(a, b):\n    return a + b\n";
    let good = format!(
        "{add}\ndef test_add():\n    assert add(0, 0) == 0, 'zero'\n\nresult = add(2, 3)\nprint(result)\n"
    );
    for test in
        ["result = add(1, 3)\nprint(result, 4)\n", "def test_add():\n    check(add(5, 6), 11)\n", "a = 5\n"]
    {
        bench.restores(
            "python",
            &good,
            ["a + b", "a - b"],
            &[&format!("~python\n{add}~\nThen:\n~\n{test}~")],
        );
    }
    let script = format!("{add}\nprint(add(2, 3))\n");
    bench.restores("python", &script, ["a + b", "a - b"], &[&format!("~\n{add}\nprint(add(1, 2))\n~")]);
    let good = format!(
        "{RUST}\n#[cfg(test)]\nmod tests {{\n    #[test]\n    fn starts_at_one() {{\n        check(A::new().0, 1);\n    }}\n}}\n"
    );
    let reply = "~rust\nfn len(&self) -> u8 {\n    3\n}\n\n#[cfg(test)]\nmod tests {\n    use super::*;\n\n    #[test]\n    \
        fn len() {\n        assert_eq!(A::new().len(), 3);\n    }\n}\n~";
    bench.restores("rust", &good, ["  3", "  4"], &[reply]);
}

#[test]
fn code_that_shares_a_line_with_the_function_is_not_lost() {
    let code = "function a() { return 1 - 1; } function b() { return 2; }\n";
    Bench::new().refuses("js", code, "line 1", "~\nfunction a() { return 1 + 1; }\n~", "the other code");
}

#[test]
fn strings_do_not_lead_a_repair_astray() {
    let bench = Bench::new();
    let good = "const D: &str = \"\n@@ -1 +1 @@\n-fn b() {}\n+fn c() {}\n\";\nfn b() {}\nconst N: u8 = 1;\n";
    bench.restores("rust", good, ["= 1", "= 2"], &[&format!("~rust\n{good}~")]);
    let broken = "fn a() {\n    f(\"x);\n}\nfn b() {\n    1;\n    g('\"');\n}\n";
    let result = bench.repair("rust", broken, "line 2", "~\nfn a() {\n    f(\"x\");\n}\n~");
    assert!(result.as_ref().map_or(true, |code| code.contains("fn b() {\n    1;")), "{result:?}");
}
