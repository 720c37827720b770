//! The seam in a Gemini stream: one id.

use super::{Seam, Unjoinable, quoted, restored};
use crate::dialect::fragments;
use crate::wire::json::Json;
use crate::wire::splice::{self, Edit};
use crate::wire::sse::Event;

impl Seam {
    pub(super) fn gemini(&mut self, event: &Event, chunk: Json) -> Result<(), Unjoinable> {
        let [candidates, id] = chunk.pick(["candidates", "responseId"]);
        let mut edits = Vec::from_iter(restored(event, id, &self.first.id));
        if candidates.is_filled() && std::mem::take(&mut self.owes_mark) {
            let part = format!(r#"{{"text":"{}","thought":true}}"#, fragments::closing_words());
            let marking = format!(r#"[{{"content":{{"role":"model","parts":[{part}]}},"index":0}}]"#);
            self.emit(event, &[&edits[..], &[Edit::replace(&event.data, candidates, marking)]].concat());
        }
        let [content, finish] = candidates.first().pick(["content", "finishReason"]);
        let (parts, mut kept) = (content.get("parts"), Vec::new());
        for part in parts.items() {
            let [text, thought, signature] = part.pick(["text", "thought", "thoughtSignature"]);
            if thought.is_true() || !text.is_filled() {
                kept.extend((self.shows_reasoning() || !thought.is_true()).then(|| part.raw().to_vec()));
                continue;
            }
            let new = self.verifier.push_text(text.escaped())?;
            if !new.is_empty() || signature.is_filled() {
                kept.push(splice::rewrite(part.raw(), &[Edit::replace(part.raw(), text, quoted(&new))]));
            }
        }
        if !kept.is_empty() || !parts.is_filled() || finish.is_filled() {
            edits.extend(restored(event, parts, &[b"[", &kept.join(&b',')[..], b"]"].concat()));
            self.emit(event, &edits);
        }
        Ok(())
    }
}
