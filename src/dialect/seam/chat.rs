//! The seam in a chat stream: one role and one id.

use super::{Seam, Unjoinable, quoted, restored};
use crate::dialect::chat::REASONING_FIELDS;
use crate::dialect::resume::Means;
use crate::dialect::transcript::unescaped;
use crate::dialect::{BlockKind, fragments};
use crate::wire::json::Json;
use crate::wire::splice::Edit;
use crate::wire::sse::Event;

impl Seam {
    pub(super) fn chat(&mut self, event: &Event, chunk: Json) -> Result<(), Unjoinable> {
        let [choices, usage, id, created] = chunk.pick(["choices", "usage", "id", "created"]);
        let time = self.first.created.map(|time| time.to_string().into_bytes()).unwrap_or_default();
        let mut edits: Vec<Edit> = [restored(event, id, &self.first.id), restored(event, created, &time)]
            .into_iter()
            .flatten()
            .collect();
        if choices.is_filled() && std::mem::take(&mut self.owes_mark) {
            let mut marking = edits.clone();
            marking.push(Edit::replace(&event.data, choices, self.marking_choice()));
            marking.extend(restored(event, usage, b"null"));
            self.emit(event, &marking);
        }
        let [delta, finish, own_usage] = choices.first().pick(["delta", "finish_reason", "usage"]);
        let mut has_news = [finish, usage, own_usage].iter().any(|value| value.is_filled());
        let mut members = Vec::new();
        for (key, value) in delta.members() {
            let is_reasoning = REASONING_FIELDS.iter().any(|name| name.as_bytes() == key);
            // Beside a call, the details hold the signature that the call needs.
            let signs_call = value.is_array() && delta.get("tool_calls").is_filled();
            let kept = match key {
                b"role" => continue,
                _ if is_reasoning && !self.shows_reasoning() && !signs_call => continue,
                _ if is_reasoning && value.is_string() && self.means == Means::ReasonOn => {
                    quoted(&self.verifier.push_continued(value.escaped())?)
                }
                b"content" if value.is_string() => quoted(&self.verifier.push_text(value.escaped())?),
                _ => value.raw().to_vec(),
            };
            has_news |= Json::at(&kept, 0..kept.len()).is_filled();
            members.push([&quoted(key)[..], b":", &kept].concat());
        }
        if has_news {
            edits.extend(restored(event, delta, &[b"{", &members.join(&b',')[..], b"}"].concat()));
            edits.extend([usage, own_usage].into_iter().flat_map(|usage| self.openai_usage(event, usage)));
            self.emit(event, &edits);
        }
        Ok(())
    }

    /// The mark goes into every field that the reasoning came in, since a client may keep any of them.
    fn marking_choice(&self) -> String {
        let checksum = fragments::compute_checksum(&unescaped(&self.said.joined(BlockKind::Reasoning)));
        let text = format!(r#""{}{}""#, checksum.escape_default(), fragments::closing_words());
        let values = [&text, &text, &format!(r#"[{{"type":"reasoning.text","text":{text},"index":0}}]"#)];
        let fields = REASONING_FIELDS.iter().zip(values).zip(self.first.reasoning_fields);
        let members: Vec<_> = fields
            .filter(|(_, is_used)| *is_used)
            .map(|((name, value), _)| format!(r#""{name}":{value}"#))
            .collect();
        format!(r#"[{{"index":0,"delta":{{{}}},"finish_reason":null}}]"#, members.join(","))
    }
}
