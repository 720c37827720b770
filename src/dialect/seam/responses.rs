//! The seam in a Responses stream: one response, running indexes, and closing events that hold the whole answer.

use super::{Seam, Unjoinable, quoted, restored};
use crate::dialect::responses::kind_of;
use crate::dialect::resume::Means;
use crate::dialect::{Block, BlockKind, Transcript, fragments};
use crate::wire::json::Json;
use crate::wire::splice::{self, Edit};
use crate::wire::sse::{self, Event};

/// What becomes of an item of the new stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// It is the rest of the item that the client has open.
    Merged,
    /// It is the client's item of this index.
    Shown(usize),
    Dropped,
    /// Reasoning, which is shown only if an item that needs it follows.
    Deferred,
}

pub(super) struct Items {
    /// By id, as JSON text.
    fates: Vec<(Vec<u8>, Fate)>,
    deferred: Vec<Vec<u8>>,
    /// The final `output`, as far as it is known.
    output: Vec<Vec<u8>>,
    /// All the text of the client's open item, which its closing events repeat.
    text: Vec<u8>,
    is_for_sdk: bool,
}

impl Items {
    pub fn new(said: &Transcript, means: Means, is_for_sdk: bool) -> Self {
        let (earlier, abandoned) = (said.abandoned(), if means == Means::Restart { usize::MAX } else { 0 });
        let listed = said.blocks.iter().enumerate().filter_map(|(index, block)| match block.is_closed {
            true => (index >= earlier.max(abandoned)).then(|| block.item.clone()),
            // An SDK would refuse a final output that lacks an item which was never closed.
            false => (index < earlier).then(|| reasoning_item(block, &block.text, false)),
        });
        Self {
            fates: Vec::new(),
            deferred: Vec::new(),
            output: listed.collect(),
            text: said.blocks.last().map(|last| last.text.clone()).unwrap_or_default(),
            is_for_sdk,
        }
    }

    fn fate(&self, id: Json) -> Fate {
        let known = self.fates.iter().rev().find(|(known, _)| known == id.raw()).or(self.fates.last());
        known.map_or(Fate::Dropped, |(_, fate)| *fate)
    }
}

impl Seam {
    pub(super) fn responses(&mut self, event: &Event, data: Json) -> Result<(), Unjoinable> {
        if std::mem::take(&mut self.owes_mark) {
            self.mark_reasoning();
        }
        let [kind, response, item, item_id, index] =
            data.pick(["type", "response", "item", "item_id", "output_index"]);
        let kind = kind.escaped();
        if response.exists() || !kind.starts_with(b"response.") {
            if self.second.finished {
                self.complete(event, data, response)?;
            }
            return Ok(());
        } else if kind == b"response.output_item.added" {
            let fate = self.decide(kind_of(item));
            self.items.fates.push((item.get("id").raw().to_vec(), fate));
        }
        let is_done = kind == b"response.output_item.done";
        let mut edits = match self.items.fate(if item.exists() { item.get("id") } else { item_id }) {
            Fate::Shown(at) => Vec::from_iter(restored(event, index, at.to_string().as_bytes())),
            Fate::Merged => match self.merge(event, data, kind)? {
                Some(edits) => edits,
                None => return Ok(()),
            },
            Fate::Deferred if is_done => {
                self.items.deferred.push(item.raw().to_vec());
                return Ok(());
            }
            Fate::Deferred | Fate::Dropped => return Ok(()),
        };
        if is_done && self.means != Means::Restart {
            let edited = splice::rewrite(&event.data, &edits);
            self.items.output.push(Json::at(&edited, 0..edited.len()).get("item").raw().to_vec());
        }
        edits.extend(self.renumbered(event, data));
        self.emit(event, &edits);
        Ok(())
    }

    fn decide(&mut self, kind: BlockKind) -> Fate {
        let has_merged = self.items.fates.iter().any(|(_, fate)| *fate == Fate::Merged);
        match kind {
            BlockKind::Reasoning if !self.shows_reasoning() => return Fate::Deferred,
            BlockKind::Text if self.means == Means::CallAgain => return Fate::Dropped,
            // llama.cpp closes an item only after the next has begun.
            _ if has_merged => {}
            _ if self.open == Some(kind) => return Fate::Merged,
            _ => self.close_open_item(),
        }
        // OpenAI refuses a call that comes back without the reasoning that it was made with.
        for item in std::mem::take(&mut self.items.deferred) {
            self.next_index += 1;
            self.tell_of_item("added", &item);
            self.tell_of_item("done", &item);
            self.items.output.push(item);
        }
        self.next_index += 1;
        Fate::Shown(self.next_index - 1)
    }

    /// The edits that make an event one of the client's open item; `None` if the client has had its like.
    fn merge(&mut self, event: &Event, data: Json, kind: &[u8]) -> Result<Option<Vec<Edit>>, Unjoinable> {
        let [item, item_id, index, delta, text, part] =
            data.pick(["item", "item_id", "output_index", "delta", "text", "part"]);
        let mut edits = Vec::new();
        match kind {
            b"response.output_item.added" | b"response.content_part.added" => return Ok(None),
            b"response.output_text.delta" | b"response.reasoning_text.delta" => {
                let new = if self.means == Means::ReasonOn {
                    self.verifier.push_continued(delta.escaped())?
                } else {
                    self.verifier.push_text(delta.escaped())?
                };
                if new.is_empty() {
                    return Ok(None);
                }
                edits.extend(restored(event, delta, &quoted(&new)));
                self.items.text.extend(new);
            }
            b"response.output_item.done" => self.open = None,
            _ => {}
        }
        let at = self.said.blocks.len() - 1;
        let Block { id, phase, .. } = &self.said.blocks[at];
        if item.is_object() && !phase.is_empty() {
            edits.push(Edit::set(
                &event.data,
                item,
                "phase",
                item.get("phase"),
                &String::from_utf8_lossy(phase),
            ));
        }
        edits.extend([item_id, item.get("id")].into_iter().filter_map(|value| restored(event, value, id)));
        edits.extend(restored(event, index, at.to_string().as_bytes()));
        let texts = [text, part.get("text"), item.get("content").first().get("text")];
        let texts = texts.into_iter().filter(|text| text.exists());
        edits.extend(texts.map(|text| Edit::replace(&event.data, text, quoted(&self.items.text))));
        Ok(Some(edits))
    }

    fn complete(&mut self, event: &Event, data: Json, response: Json) -> Result<(), Unjoinable> {
        let [id, output, usage] = response.pick(["id", "output", "usage"]);
        if self.means == Means::Restart {
            self.items.output.extend(output.items().map(|item| item.raw().to_vec()));
        } else if self.items.fates.is_empty() && output.is_filled() {
            return Err(Unjoinable::Because("the answer came in one piece"));
        }
        self.close_open_item();
        let mut edits = self.openai_usage(event, usage);
        edits.extend(restored(event, id, &self.first.id));
        if output.is_filled() || self.means != Means::Restart {
            edits.extend(restored(event, output, &[b"[", &self.items.output.join(&b',')[..], b"]"].concat()));
        }
        edits.extend(self.renumbered(event, data));
        self.emit(event, &edits);
        Ok(())
    }

    /// Each client gets the shape that it does not send back: an SDK a closed item that is not in the final output,
    /// and Codex and OpenCode an item that is never closed.
    fn mark_reasoning(&mut self) {
        let is_sealed = self.has_sealed_reasoning();
        let open = self.said.blocks.last().filter(|last| !last.is_closed && !last.id.is_empty()).cloned();
        let block = open.unwrap_or_else(|| {
            let block =
                Block { id: format!(r#""rs_steadfast_{}""#, self.next_index).into(), ..Block::default() };
            self.next_index += 1;
            self.tell_of_item(
                "added",
                &[br#"{"type":"reasoning","id":"#, &block.id[..], br#","summary":[]}"#].concat(),
            );
            block
        });
        let (name, part) = match block.is_verbatim {
            true => ("reasoning_text.delta", "content_index"),
            false => ("reasoning_summary_text.delta", "summary_index"),
        };
        let words = fragments::closing_words();
        let delta = format!(r#","{part}":{},"delta":"{words}""#, block.index);
        self.tell(self.next_index - 1, name, &[br#""item_id":"#, &block.id[..], delta.as_bytes()].concat());
        let item = reasoning_item(&block, &[&block.text, words.as_bytes()].concat(), is_sealed);
        if is_sealed || self.items.is_for_sdk {
            self.tell_of_item("done", &item);
        } else {
            self.items.output.push(item);
        }
    }

    /// For a model that went on with something other than the client's last item.
    fn close_open_item(&mut self) {
        let Some((kind, open)) = self.open.take().zip(self.said.blocks.last()) else { return };
        let item = match kind {
            BlockKind::Reasoning => reasoning_item(open, &self.items.text, false),
            _ => [
                &br#"{"type":"message","role":"assistant","status":"completed","id":"#[..],
                if open.id.is_empty() { b"null" } else { &open.id[..] },
                &open.format_phase_member(),
                br#","content":[{"type":"output_text","annotations":[],"text":"#,
                &quoted(&self.items.text),
                b"}]}",
            ]
            .concat(),
        };
        let at = self.said.blocks.len() - 1;
        self.tell(at, "output_item.done", &[br#""item":"#, &item[..]].concat());
        self.items.output.push(item);
    }

    fn tell_of_item(&mut self, what: &str, item: &[u8]) {
        self.tell(self.next_index - 1, &format!("output_item.{what}"), &[br#""item":"#, item].concat());
    }

    /// Writes an event about the client's item of index `at`.
    fn tell(&mut self, at: usize, name: &str, members: &[u8]) {
        let name = format!("response.{name}");
        let number =
            self.next_number().map(|number| format!(r#""sequence_number":{number},"#)).unwrap_or_default();
        let opening = format!(r#"{{"type":"{name}",{number}"output_index":{at},"#);
        self.pending.extend(sse::encode(name.as_bytes(), &[opening.as_bytes(), members, b"}"].concat()));
    }

    fn renumbered(&mut self, event: &Event, data: Json) -> Option<Edit> {
        restored(event, data.get("sequence_number"), self.next_number()?.to_string().as_bytes())
    }

    fn next_number(&mut self) -> Option<u64> {
        self.first.so_far.sequence_number =
            self.first.so_far.sequence_number.map(|last| last.saturating_add(1));
        self.first.so_far.sequence_number
    }
}

fn reasoning_item(block: &Block, text: &[u8], is_sealed: bool) -> Vec<u8> {
    let parts: &[u8] = match block.is_verbatim {
        true => br#","summary":[],"content":[{"type":"reasoning_text","text":"#,
        false => br#","summary":[{"type":"summary_text","text":"#,
    };
    let id = if block.id.is_empty() { b"null" } else { &block.id[..] };
    let seal =
        if is_sealed { format!(r#","encrypted_content":"{}""#, fragments::MARK) } else { String::new() };
    [br#"{"type":"reasoning","id":"#, id, parts, &quoted(text), b"}]", seal.as_bytes(), b"}"].concat()
}
