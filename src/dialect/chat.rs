//! OpenAI chat completions, and the older text completions.

use super::{Block, BlockKind, Finish, Mark, Progress};
use crate::core::Usage;
use crate::wire::json::{Cursor, Json, Scan};

/// Finish reasons that report a failure, from OpenRouter, DeepSeek, vLLM and Z.ai.
const FAILED_FINISHES: [&str; 5] =
    ["error", "insufficient_system_resource", "aborted", "abort", "network_error"];
/// Where servers put reasoning. The first two are strings, and the last is OpenRouter's list of signed parts.
pub const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_details"];

pub fn read_chunk(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    read(cursor, progress).map(|(mark, _)| mark)
}

pub fn read_answer(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    let (mark, choices) = read(cursor, progress)?;
    Ok(if choices.exists() && !choices.is_filled() { mark.max(Mark::Cut) } else { mark })
}

#[inline(always)]
fn read<'a>(cursor: &mut Cursor<'a>, progress: &mut Progress) -> Scan<(Mark, Json<'a>)> {
    let (mut mark, output_before) = (Mark::Quiet, progress.usage.output);
    let mut choices = Json::default();
    cursor.object(|key, cursor| {
        if key == b"choices" {
            choices = cursor.capture(|cursor| {
                cursor.array(|cursor| read_choice(cursor, progress).map(|read| mark = mark.max(read)))
            })?;
            return Ok(());
        } else if key == b"usage" {
            return read_usage(cursor, progress);
        }
        let value = cursor.value()?;
        match key {
            b"id" => progress.note_id(value),
            b"created" if progress.created.is_none() => progress.created = value.number(),
            b"x_groq" if value.get("usage").exists() => {
                read_usage(&mut value.get("usage").cursor(), progress)?
            }
            b"error" if value.is_filled() => mark = Mark::Error,
            _ => {}
        }
        Ok(())
    })?;
    // Snowflake and Databricks give no finish reason, but they count an answer only once it is over.
    progress.has_closing_usage |=
        mark == Mark::Quiet && progress.so_far.has_words && progress.usage.output > output_before;
    Ok((mark, choices))
}

fn read_choice(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    let (mut mark, mut has_content, had_words) = (Mark::Quiet, false, progress.so_far.has_words);
    let (mut index, mut reason) = (Json::default(), Json::default());
    let mut is_stopped = false;
    cursor.object(|key, cursor| {
        if key == b"delta" {
            return read_delta(cursor, progress).map(|read| has_content |= read);
        }
        let value = cursor.value()?;
        match key {
            b"index" => index = value,
            _ if !value.is_filled() => {}
            b"finish_reason" | b"native_finish_reason"
                if FAILED_FINISHES.iter().any(|name| value.is(name)) =>
            {
                mark = Mark::Error;
            }
            b"finish_reason" => reason = value,
            b"native_finish_reason" => {
                is_stopped = Finish::from_reason(value.escaped()) == Some(Finish::Stopped)
            }
            b"text" => has_content |= progress.say(BlockKind::Text, value) == Mark::Content,
            b"usage" => read_usage(&mut value.cursor(), progress)?,
            b"error" => mark = Mark::Error,
            _ => {}
        }
        Ok(())
    })?;
    let finish =
        if reason.exists() && mark != Mark::Error { progress.read_finish_reason(reason) } else { None };
    // OpenRouter reports `tool_calls` for a call that the token limit has truncated, and the limit as the native reason.
    let finish = finish.map(|finish| if is_stopped { Finish::Stopped } else { finish });
    progress.note_choice(index, has_content, finish, !had_words && reason.is("stop"));
    Ok(if has_content || finish.is_some() { mark.max(Mark::Content) } else { mark })
}

/// Returns whether there was content.
fn read_delta(cursor: &mut Cursor, progress: &mut Progress) -> Scan<bool> {
    let (mut reasoning, mut text, mut calls) = (Json::default(), Json::default(), Json::default());
    let (mut has_content, mut has_details, mut has_other) = (false, false, false);
    cursor.object(|key, cursor| {
        let value = cursor.value()?;
        match key {
            _ if !value.is_filled() => return Ok(()),
            b"content" => text = value,
            b"reasoning_content" => (reasoning, progress.reasoning_fields[0]) = (value, true),
            b"reasoning" => (reasoning, progress.reasoning_fields[1]) = (value, true),
            b"reasoning_details" => (has_details, progress.reasoning_fields[2]) = (true, true),
            // Some servers put an empty legacy call on their last chunk.
            b"function_call" if !value.members().any(|(_, member)| member.is_filled()) => return Ok(()),
            b"tool_calls" | b"function_call" => calls = value,
            _ if key == b"refusal" || value.is_array() || value.is_object() => has_other = true,
            _ => return Ok(()),
        }
        has_content = true;
        Ok(())
    })?;
    if reasoning.exists() {
        progress.say(BlockKind::Reasoning, reasoning);
    } else if has_details && progress.finish.is_none() {
        // A signature may trail the finish, and is then no sign that the answer goes on.
        progress.note_block(BlockKind::Reasoning);
    }
    if text.exists() {
        progress.say(BlockKind::Text, text);
    }
    if has_other && !(progress.finish.is_some() && progress.so_far.has_answer) {
        progress.note_block(BlockKind::Other);
    }
    if calls.is_array() {
        calls.items().for_each(|call| read_call(call.pick(["index", "id", "function"]), progress));
    } else if calls.exists() {
        read_call([Json::default(), Json::default(), calls], progress);
    }
    Ok(has_content)
}

fn read_call([index, id, function]: [Json; 3], progress: &mut Progress) {
    progress.note_words(BlockKind::Call);
    // Calls may interleave, so none is known to be whole before the finish.
    progress.so_far.open_tool_calls = 1;
    let (kind, index) = (BlockKind::Call, index.number().unwrap_or(0));
    let blocks = progress.transcript.as_ref().map_or(&[][..], |said| &said.blocks);
    let [name, arguments] = function.pick(["name", "arguments"]);
    // Some servers give every call the index 0.
    let follows =
        |call: &Block| name.is_filled() && id.is_filled() && id.raw() != call.id && call.text.ends_with(b"}");
    let known = blocks.iter().rposition(|block| block.kind == kind && block.index == index);
    let block = known.filter(|known| !follows(&blocks[*known])).unwrap_or_else(|| {
        let call =
            Block { kind, index, id: id.raw().to_vec(), name: name.escaped().to_vec(), ..Block::default() };
        progress.begin_block(call)
    });
    if !arguments.escaped().is_empty() {
        progress.add_piece(block, arguments);
    }
}

/// Reads the usage of chat and of Responses, which differ only in names.
pub fn read_usage(cursor: &mut Cursor, progress: &mut Progress) -> Scan {
    let mut usage = Usage::default();
    let count = |cursor: &mut Cursor, count: &mut u64| {
        cursor.value().map(|value| *count = value.number().unwrap_or(0).max(*count))
    };
    cursor.object(|key, cursor| match key {
        b"prompt_tokens" | b"input_tokens" => count(cursor, &mut usage.input),
        b"completion_tokens" | b"output_tokens" => count(cursor, &mut usage.output),
        b"cached_tokens" | b"prompt_cache_hit_tokens" => count(cursor, &mut usage.cached),
        b"cost" => cursor.value().map(|dollars| usage.cost_nanos = nanos(dollars)),
        b"prompt_tokens_details" | b"input_tokens_details" => cursor.object(|key, cursor| match key {
            b"cached_tokens" => count(cursor, &mut usage.cached),
            b"cache_write_tokens" => count(cursor, &mut usage.cache_write),
            _ => cursor.skip(),
        }),
        _ => cursor.skip(),
    })?;
    progress.usage.update(usage);
    Ok(())
}

/// OpenRouter reports what it charged, in dollars.
pub fn nanos(dollars: Json) -> u64 {
    (serde_json::from_slice::<f64>(dollars.raw()).unwrap_or_default() * 1e9).round() as u64
}
