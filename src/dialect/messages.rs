//! Anthropic Messages.

use super::{Block, BlockKind, Mark, Progress};
use crate::core::Usage;
use crate::wire::json::{Cursor, Json, Scan};

pub fn read_event<'a>(cursor: &mut Cursor<'a>, name: &'a [u8], progress: &mut Progress) -> Scan<Mark> {
    let (mut kind, mut block, mut mark) = (name, Json::default(), Mark::Quiet);
    cursor.object(|key, cursor| {
        match key {
            b"delta" => mark = mark.max(read_delta(cursor, progress)?),
            b"message" => mark = mark.max(read_opening(cursor, progress)?),
            b"type" => kind = cursor.value()?.escaped(),
            b"content_block" => block = cursor.value()?,
            b"usage" => note_usage(cursor.value()?, progress),
            b"error" if cursor.value()?.is_filled() => mark = Mark::Error,
            b"error" => {}
            _ => cursor.skip()?,
        }
        Ok(())
    })?;
    Ok(mark.max(match kind {
        b"content_block_start" => start_block(block, progress),
        b"content_block_stop" => {
            (progress.writing, progress.so_far.open_tool_calls) =
                (None, progress.so_far.open_tool_calls.saturating_sub(1));
            if let Some(block) = progress.last_block() {
                block.is_closed = true;
            }
            Mark::Quiet
        }
        b"message_stop" => progress.end(),
        b"error" => Mark::Error,
        _ => Mark::Quiet,
    }))
}

/// With programmatic tool calling, `message_start` may hold the whole answer.
fn read_opening(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    progress.so_far.has_opening = true;
    let (mut mark, content, reason) = read_fields(cursor, progress)?;
    for block in content.items() {
        mark = mark.max(start_block(block, progress));
    }
    Ok(if reason.is_filled() { mark.max(finish(reason, progress)) } else { mark })
}

fn start_block(block: Json, progress: &mut Progress) -> Mark {
    let name = block.get("type").escaped();
    let (kind, text) = match name {
        b"text" => (BlockKind::Text, block.get("text")),
        b"thinking" | b"redacted_thinking" => (BlockKind::Reasoning, block.get("thinking")),
        b"tool_use" => (BlockKind::Call, Json::default()),
        _ => (BlockKind::Other, Json::default()),
    };
    progress.begin_block(Block { kind, name: block.get("name").escaped().to_vec(), ..Block::default() });
    progress.so_far.open_tool_calls += u32::from(kind == BlockKind::Call);
    match kind {
        BlockKind::Call | BlockKind::Other => progress.note_block(kind),
        _ if name == b"redacted_thinking" => seal(Json::default(), progress),
        _ if text.is_filled() => progress.say(kind, text),
        _ => {
            progress.writing = None;
            Mark::Quiet
        }
    }
}

/// Redacted thinking is sealed with no signature that could be sent back.
fn seal(signature: Json, progress: &mut Progress) -> Mark {
    progress.note_block(BlockKind::Reasoning);
    progress.writing = None;
    if let Some(block) = progress.last_block() {
        (block.is_sealed, block.signature) = (true, signature.escaped().to_vec());
    }
    Mark::Content
}

fn read_delta(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    let mut mark = Mark::Quiet;
    cursor.object(|key, cursor| {
        let value = cursor.value()?;
        mark = match key {
            _ if !value.is_filled() => mark,
            b"text" => progress.say(BlockKind::Text, value),
            b"thinking" => progress.say(BlockKind::Reasoning, value),
            b"signature" => seal(value, progress),
            b"stop_reason" => finish(value, progress),
            b"partial_json" if progress.so_far.open_tool_calls > 0 => progress.say(BlockKind::Call, value),
            b"partial_json" | b"content" => progress.say(BlockKind::Other, value),
            b"citation" => progress.note_block(BlockKind::Other),
            _ => mark,
        };
        Ok(())
    })?;
    Ok(mark)
}

fn finish(reason: Json, progress: &mut Progress) -> Mark {
    progress.read_finish_reason(reason).map_or(Mark::Quiet, |finish| progress.note_finish(finish, false))
}

pub fn read_message(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    let (mark, _, reason) = read_fields(cursor, progress)?;
    if reason.is_filled() {
        finish(reason, progress);
    }
    Ok(mark)
}

/// Also returns a message's content and its stop reason.
fn read_fields<'a>(cursor: &mut Cursor<'a>, progress: &mut Progress) -> Scan<(Mark, Json<'a>, Json<'a>)> {
    let (mut mark, mut content, mut reason) = (Mark::Quiet, Json::default(), Json::default());
    cursor.object(|key, cursor| {
        let value = cursor.value()?;
        match key {
            b"id" => progress.note_id(value),
            b"content" => content = value,
            b"stop_reason" => reason = value,
            b"usage" => note_usage(value, progress),
            b"error" if value.is_filled() => mark = Mark::Error,
            _ => {}
        }
        Ok(())
    })?;
    Ok((mark, content, reason))
}

fn note_usage(report: Json, progress: &mut Progress) {
    let (usage, iterations) = counts(report);
    progress.usage.update(usage);
    // The totals leave out the iterations that compact the context or ask an advisor.
    let mut all = Usage::default();
    iterations.items().for_each(|iteration| all.add(counts(iteration).0));
    progress.usage.update(all);
}

fn counts(report: Json) -> (Usage, Json) {
    let (mut usage, mut iterations) = (Usage::default(), Json::default());
    for (key, value) in report.members() {
        let count = value.number().unwrap_or(0);
        match key {
            b"input_tokens" => usage.input = count,
            b"cache_read_input_tokens" => usage.cached = count,
            b"cache_creation_input_tokens" => usage.cache_write = count,
            b"output_tokens" => usage.output = count,
            b"cost" => usage.cost_nanos = super::chat::nanos(value),
            b"iterations" => iterations = value,
            _ => {}
        }
    }
    // Alone among the dialects, this one leaves the cache out of its input count.
    usage.input = usage.input.saturating_add(usage.cached).saturating_add(usage.cache_write);
    (usage, iterations)
}
