//! OpenAI Responses.

use super::chat::read_usage;
use super::whole::has_words;
use super::{Block, BlockKind, Document, Finish, Mark, Progress};
use crate::wire::json::{Cursor, Json, Scan};

/// A background response runs on without us, and a conversation or stored prompt may change state elsewhere.
pub fn is_stateful(request: &Document) -> bool {
    request.field("background").is_true()
        || ["conversation", "prompt"].iter().any(|key| request.field(key).is_filled())
}

pub fn read_event<'a>(cursor: &mut Cursor<'a>, name: &'a [u8], progress: &mut Progress) -> Scan<Mark> {
    let (mut kind, mut failed) = (name, false);
    let [mut item, mut delta, mut part, mut sequence_number] = [Json::default(); 4];
    let mut response = Fields::default();
    cursor.object(|key, cursor| {
        if key == b"response" {
            progress.so_far.has_opening = true;
            response = read_fields(cursor, progress)?;
            failed |= response.has_failed;
            return Ok(());
        }
        let value = cursor.value()?;
        match key {
            b"type" => kind = value.escaped(),
            b"item" => item = value,
            b"delta" => delta = value,
            b"summary_index" | b"content_index" => part = value,
            b"sequence_number" => sequence_number = value,
            b"error" => failed |= value.is_filled() && !kind.starts_with(b"response."),
            _ => {}
        }
        Ok(())
    })?;
    if is_heartbeat(kind) {
        progress.heartbeat_number = sequence_number.number().unwrap_or(0);
    } else {
        // After an event with no number, the last number no longer says what the client has.
        progress.so_far.sequence_number = sequence_number.number();
    }
    Ok(match kind {
        _ if failed => Mark::Error,
        _ if kind.ends_with(b".delta") => read_delta(kind, delta, part, progress),
        b"error" | b"response.failed" => Mark::Error,
        b"response.completed" | b"response.done" => {
            end(response.get_finish(Finish::Normal), response.output, progress)
        }
        b"response.incomplete" => end(response.get_finish(Finish::Stopped), response.output, progress),
        b"response.output_item.added" => add_item(item, progress),
        b"response.output_item.done" => close_item(item, progress),
        b"response.output_text.annotation.added" | b"response.image_generation_call.partial_image" => {
            progress.note_block(BlockKind::Other)
        }
        _ if kind.ends_with(b".done") => {
            progress.writing = None;
            if let Some(block) = progress.last_block().filter(|block| block.kind == BlockKind::Text) {
                block.is_sealed = true;
            }
            Mark::Quiet
        }
        _ => Mark::Quiet,
    })
}

/// Returns true for an event of this `kind` that belongs to the connection, as its `sequence_number` does.
pub(super) fn is_heartbeat(kind: &[u8]) -> bool {
    !kind.starts_with(b"response.") || kind == b"response.keepalive"
}

fn read_delta(name: &[u8], delta: Json, part: Json, progress: &mut Progress) -> Mark {
    let kind = match name {
        _ if delta.raw() == b"\"\"" => return Mark::Quiet,
        b"response.output_text.delta" => BlockKind::Text,
        _ if name.starts_with(b"response.reasoning") => BlockKind::Reasoning,
        _ if progress.so_far.open_tool_calls > 0 => BlockKind::Call,
        _ => BlockKind::Other,
    };
    progress.say(kind, delta);
    if let Some(block) = progress.last_block() {
        block.index = part.number().unwrap_or(0);
        block.is_verbatim = !name.starts_with(b"response.reasoning_summary");
    }
    Mark::Content
}

pub fn kind_of(item: Json) -> BlockKind {
    let [kind, call_id] = item.pick(["type", "call_id"]);
    match kind.escaped() {
        b"message" => BlockKind::Text,
        b"reasoning" => BlockKind::Reasoning,
        name if name.ends_with(b"_call") && call_id.exists() => BlockKind::Call,
        _ => BlockKind::Other,
    }
}

fn add_item(item: Json, progress: &mut Progress) -> Mark {
    let kind = kind_of(item);
    let [id, name, phase] = item.pick(["id", "name", "phase"]);
    progress.begin_block(Block {
        kind,
        id: id.raw().to_vec(),
        name: name.escaped().to_vec(),
        phase: if phase.is_string() { phase.raw().to_vec() } else { Vec::new() },
        ..Block::default()
    });
    progress.so_far.open_tool_calls += u32::from(kind == BlockKind::Call);
    match kind {
        BlockKind::Call | BlockKind::Other => progress.note_words(kind),
        BlockKind::Text | BlockKind::Reasoning => progress.writing = None,
    }
    Mark::Quiet
}

fn close_item(item: Json, progress: &mut Progress) -> Mark {
    let (kind, id) = (kind_of(item), item.get("id").raw());
    if kind != BlockKind::Text || has_words(item) {
        progress.note_words(kind);
    }
    if kind == BlockKind::Reasoning || kind == BlockKind::Text && !progress.so_far.has_answer {
        progress.writing = None;
    }
    progress.so_far.open_tool_calls =
        progress.so_far.open_tool_calls.saturating_sub((kind == BlockKind::Call).into());
    let Some(said) = &progress.transcript else { return Mark::Content };
    let open = said.blocks.iter().rposition(|block| block.kind == kind && !block.is_closed && block.id == id);
    let index =
        open.unwrap_or_else(|| progress.begin_block(Block { kind, id: id.to_vec(), ..Block::default() }));
    if let Some(block) = progress.transcript.as_mut().map(|said| &mut said.blocks[index]) {
        (block.is_closed, block.item) = (true, item.raw().to_vec());
        match kind {
            // The deltas of calls may interleave, and some servers send none.
            BlockKind::Call => block.text = item.get("arguments").escaped().to_vec(),
            BlockKind::Text if block.text.is_empty() && has_words(item) => block.kind = BlockKind::Other,
            _ => {}
        }
    }
    Mark::Content
}

/// Some servers send the whole answer in the last event alone.
fn end(finish: Finish, output: Json, progress: &mut Progress) -> Mark {
    progress.so_far.has_words = progress.so_far.has_words || has_words(output);
    progress.note_finish(finish, false).max(progress.end())
}

pub fn read_response(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    let fields = read_fields(cursor, progress)?;
    if fields.has_final_status() {
        progress.note_finish(fields.get_finish(Finish::Normal), false);
    }
    Ok(if fields.has_failed { Mark::Error } else { Mark::Quiet })
}

#[derive(Default)]
struct Fields<'a> {
    output: Json<'a>,
    status: Json<'a>,
    incomplete_reason: Json<'a>,
    has_failed: bool,
}

impl Fields<'_> {
    fn has_final_status(&self) -> bool {
        self.status.is_filled() && !self.status.is("queued") && !self.status.is("in_progress")
    }

    /// Returns the finish that the response states, or `default` if it states none.
    fn get_finish(&self, default: Finish) -> Finish {
        let status = if self.has_final_status() { self.status.escaped() } else { b"" };
        let finishes = [self.incomplete_reason.escaped(), status].map(Finish::from_reason);
        finishes.into_iter().flatten().find(|finish| *finish != Finish::Normal).unwrap_or(default)
    }
}

fn read_fields<'a>(cursor: &mut Cursor<'a>, progress: &mut Progress) -> Scan<Fields<'a>> {
    let mut fields = Fields::default();
    cursor.object(|key, cursor| {
        let value = cursor.value()?;
        match key {
            b"id" => progress.note_id(value),
            b"usage" => read_usage(&mut value.cursor(), progress)?,
            b"output" => fields.output = value,
            b"error" => fields.has_failed |= value.is_filled(),
            b"status" if value.is("failed") => fields.has_failed = true,
            b"status" => fields.status = value,
            b"incomplete_details" => fields.incomplete_reason = value.get("reason"),
            _ => {}
        }
        Ok(())
    })?;
    Ok(fields)
}
