//! The index of a request's tools, wherever it declares them: at the top level, in messages, or nested in other tools.
//!
//! The dialects' keys do not clash, so one reader serves all four.

use std::ops::Range;

use crate::wire::json::{Cursor, Json, Malformed, Scan, span_of};

/// Bounds the recursion. Real declarations nest three levels at most.
const MAX_DEPTH: u32 = 16;
/// Bounds the index's memory. A request with more tools counts as having an unknown one.
const MAX_TOOLS: usize = 1 << 14;

#[derive(Debug, Clone, Copy)]
pub struct DeclaredTool<'a> {
    /// Its `type`, or its key in a Gemini tool group. It is `function` for a tool that has only a name, and empty if
    /// the declaration cannot be read.
    pub kind: &'a [u8],
    pub definition: Json<'a>,
}

#[derive(Debug)]
struct Entry {
    /// `None` for a function that has no `type`.
    kind: Option<Range<usize>>,
    definition: Range<usize>,
}

#[derive(Debug, Default)]
pub struct ToolIndex {
    entries: Vec<Entry>,
}

impl ToolIndex {
    pub fn iter<'a>(&'a self, text: &'a [u8]) -> impl ExactSizeIterator<Item = DeclaredTool<'a>> {
        self.entries.iter().map(|entry| DeclaredTool {
            kind: entry.kind.clone().map_or(b"function", |kind| &text[kind]),
            definition: Json::at(text, entry.definition.clone()),
        })
    }

    /// Consumes the value of a top-level tool list in `text`, in place of the document's own scan of it.
    pub fn add_field<'a>(&mut self, cursor: &mut Cursor<'a>, text: &'a [u8]) -> Scan<Json<'a>> {
        let start = cursor.capture(|_| Ok(()))?.span_in(text).start;
        cursor.capture(|cursor| self.read_tools(cursor, text, 0)).or_else(|Malformed| {
            self.add_unknown();
            *cursor = Cursor::new(&text[start..]);
            cursor.skim(drop)
        })
    }

    /// Adds the tools that `message`, a part of `text`, declares.
    pub fn add_message(&mut self, message: Json, text: &[u8]) {
        if self.read_message(&mut message.cursor(), text, 0).is_err() {
            self.add_unknown();
        }
    }

    fn add_unknown(&mut self) {
        if self.entries.last().is_none_or(|last| !last.definition.is_empty()) {
            self.entries.push(Entry { kind: Some(0..0), definition: 0..0 });
        }
    }

    fn add(&mut self, kind: Option<&[u8]>, definition: Json, text: &[u8]) -> Scan {
        if self.entries.len() >= MAX_TOOLS {
            return Err(Malformed);
        }
        let kind = kind.map(|kind| span_of(kind, text));
        self.entries.push(Entry { kind, definition: definition.span_in(text) });
        Ok(())
    }

    /// Responses items and Kimi's system messages have `tools`. Messages has a `definition` in a `tool_addition` block.
    fn read_message(&mut self, cursor: &mut Cursor, text: &[u8], depth: u32) -> Scan {
        match cursor.peek()? {
            _ if depth > MAX_DEPTH => Err(Malformed),
            b'[' => cursor.array(|cursor| self.read_message(cursor, text, depth + 1)),
            _ => cursor.object(|key, cursor| match key {
                b"tools" | b"definition" => self.read_tools(cursor, text, depth + 1),
                b"content" | b"tool_changes" | b"tool" => self.read_message(cursor, text, depth + 1),
                _ => cursor.skim(drop).map(drop),
            }),
        }
    }

    /// Reads a list of tools, or a single one.
    fn read_tools(&mut self, cursor: &mut Cursor, text: &[u8], depth: u32) -> Scan {
        match cursor.peek()? {
            _ if depth > MAX_DEPTH => Err(Malformed),
            b'[' => cursor.array(|cursor| self.read_tools(cursor, text, depth + 1)),
            b'{' => self.read_tool(cursor, text, depth),
            _ if cursor.value()?.is_filled() => Err(Malformed),
            _ => Ok(()),
        }
    }

    fn read_tool(&mut self, cursor: &mut Cursor, text: &[u8], depth: u32) -> Scan {
        let (mut kind, mut has_name, mut members) = (Json::default(), false, Vec::new());
        let definition = cursor.capture(|cursor| {
            cursor.object(|key, cursor| {
                // A namespace, a Gemini tool group, or the tool update of a Responses `configuration_update`.
                if let b"tools"
                | b"functionDeclarations"
                | b"function_declarations"
                | b"add"
                | b"replace"
                | b"definition" = key
                {
                    return self.read_tools(cursor, text, depth + 1);
                }
                let value = cursor.skim(drop)?;
                match key {
                    b"type" => kind = value,
                    b"name" | b"function" => has_name = true,
                    b"remove" | b"reference" => {}
                    _ if !kind.is_set() && !has_name && value.is_set() => members.push((key, value)),
                    _ => {}
                }
                Ok(())
            })
        })?;
        match kind.escaped() {
            b"namespace" => Ok(()),
            b"" if kind.is_filled() => Err(Malformed),
            b"" if has_name => self.add(None, definition, text),
            // Each member of a Gemini tool group is a tool.
            b"" => members.into_iter().try_for_each(|(key, value)| self.add(Some(key), value, text)),
            kind => self.add(Some(kind), definition, text),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::dialect::{Dialect, Document};

    /// Each tool's kind, with its name if it has one.
    fn list_tools(dialect: Dialect, body: &str) -> String {
        let request = Document::scan(dialect, body.to_owned().into()).unwrap();
        let describe = |tool: super::DeclaredTool| {
            let label = [tool.kind, b":", tool.definition.get("name").escaped()].concat();
            String::from_utf8(label).unwrap()
        };
        request.tools().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn tools_are_found_wherever_they_are_declared() {
        let cases = r#"
            chat {"tools":[{"function":{"name":"a"}}],"functions":[{"name":"b"}]} -> function: function:b
            chat {"messages":[{"role":"user","content":"x"},{"role":"system","tools":[{"type":"function"}]}]} -> function:
            chat {"messages":[{"content":null,"tools":[{"type":"x"}],"role":"system"}]} -> x:
            chat {"messages":[{"content": "","role":"system","tools":[{"type":"x"}]}]} -> x:
            responses {"input":[{"content":[],"tools":[{"type":"mcp"}],"type":"additional_tools"}]} -> mcp:
            responses {"tools":[{"tools":[{"name":"a","type":"custom"}],"name":"n","type":"namespace"},{"type":"mcp"}]} -> custom:a mcp:
            responses {"input":[{"id":"1","role":"developer","tools":[{"type":"mcp"}],"type":"additional_tools"}]} -> mcp:
            responses {"input":[{"call_id":"1","type":"tool_search_output","tools":[{"type":"namespace","tools":[{"type":"x"}]}]}]} -> x:
            responses {"input":[{"type":"configuration_update","tools":{"add":[{"definition":{"type":"mcp"}},{"reference":{"type":"y"}}],"remove":[{}]}}]} -> mcp:
            responses {"input":[{"type":"future_item","tools":[{"type":"x"}]}]} -> x:
            messages {"tools":[{"name":"a","type":null,"input_schema":{"type":"object"}},{"name":"b","type":"bash_1"}]} -> function:a bash_1:b
            messages {"messages":[{"content":[{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"name":"a"}}}],"role":"system"}]} -> function:a
            messages {"messages":[{"role":"assistant","content":[{"type":"compaction","tool_changes":[{"tool":{"definition":{"name":"a"}}}]}]}]} -> function:a
            messages {"messages":[{"content":[{"tool_changes":[{"tool":{"definition":{"name":"a"}}}],"type":"compaction"}],"role":"assistant"}]} -> function:a
            gemini {"tools":[{"functionDeclarations":[{"name":"a"}],"codeExecution":null},{"googleSearch":{}}]} -> function:a googleSearch:
            gemini {"tools":{"function_declarations":[{"name":"a"}],"url_context":{}}} -> function:a url_context:
            chat {"tools":["search"],"messages":[]} -> :
            chat {"tools":[{"type":7}]} -> :
            chat {"tools":[{"name":"a","maximum":Infinity}],"model":"m"} -> :"#;
        for case in cases.trim().lines() {
            let (dialect, case) = case.trim().split_once(' ').unwrap();
            let (body, expected) = case.split_once(" -> ").unwrap();
            assert_eq!(list_tools(Dialect::from_name(dialect).unwrap(), body), expected, "{body}");
        }
    }

    #[test]
    fn a_tool_list_in_arguments_or_results_declares_nothing() {
        let messages = r#"{"tools":null,"messages":[
            {"role":"assistant","content":[{"type":"tool_use","input":{"tools":[{"type":"mcp"}]}}]},
            {"role":"user","content":[{"type":"tool_result","content":"{\"tools\":[1]}"}]}]}"#;
        assert_eq!(list_tools(Dialect::Messages, messages), "");
        let input = r#"{"input":[{"type":"tool_search_call","arguments":{"tools":["a"]}}]}"#;
        assert_eq!(list_tools(Dialect::Responses, input), "");
    }
}
