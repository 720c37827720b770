//! Gemini's own API. A whole answer has the same shape as one chunk of a stream.

use super::{BlockKind, Finish, Mark, Progress};
use crate::wire::json::{Cursor, Json, Scan};

const COUNTS: [&str; 5] = [
    "promptTokenCount",
    "toolUsePromptTokenCount",
    "cachedContentTokenCount",
    "candidatesTokenCount",
    "thoughtsTokenCount",
];

pub fn read_chunk(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    let mut mark = Mark::Quiet;
    cursor.object(|key, cursor| match key {
        b"candidates" => {
            cursor.array(|cursor| read_candidate(cursor, progress).map(|read| mark = mark.max(read)))
        }
        b"usageMetadata" => read_usage(cursor, progress),
        _ => cursor.value().map(|value| match key {
            b"responseId" => progress.note_id(value),
            b"promptFeedback" if value.get("blockReason").is_filled() => {
                mark = mark.max(progress.note_finish(Finish::Stopped, false));
            }
            b"error" if value.is_filled() => mark = Mark::Error,
            _ => {}
        }),
    })?;
    Ok(mark)
}

fn read_candidate(cursor: &mut Cursor, progress: &mut Progress) -> Scan<Mark> {
    let (mut index, mut reason) = (Json::default(), Json::default());
    let (mut has_content, mut runs_code) = (false, false);
    cursor.object(|key, cursor| match key {
        b"content" => cursor.object(|key, cursor| match key {
            b"parts" => cursor.array(|cursor| {
                read_part(cursor, progress, &mut runs_code).map(|is_content| has_content |= is_content)
            }),
            _ => cursor.skip(),
        }),
        b"index" => cursor.value().map(|value| index = value),
        b"finishReason" => cursor.value().map(|value| reason = value),
        _ => cursor.skip(),
    })?;
    let finish = if reason.exists() { progress.read_finish_reason(reason) } else { None };
    // The model stops while its code runs, and then goes on.
    let finish = finish.filter(|finish| *finish != Finish::Normal || !runs_code);
    progress.note_choice(index, has_content, finish, false);
    Ok(if has_content || finish.is_some() { Mark::Content } else { Mark::Quiet })
}

/// Returns whether the part holds anything. `runs_code` says if the last one that did is code to be run.
fn read_part(cursor: &mut Cursor, progress: &mut Progress, runs_code: &mut bool) -> Scan<bool> {
    let (mut text, mut is_thought, mut is_signed, mut other) = (Json::default(), false, false, None);
    cursor.object(|key, cursor| {
        cursor.value().map(|value| match key {
            _ if !value.is_filled() => {}
            b"text" => text = value,
            b"thought" => is_thought = true,
            b"thoughtSignature" => is_signed = true,
            key => other = Some((key, value)),
        })
    })?;
    if text.exists() {
        progress.say(if is_thought { BlockKind::Reasoning } else { BlockKind::Text }, text);
    }
    match other {
        Some((b"functionCall", call)) if call.get("name").is_filled() => {
            progress.begin_call(call.get("name"))
        }
        Some((b"functionCall", _)) => progress.note_words(BlockKind::Call),
        Some(_) => _ = progress.note_block(BlockKind::Other),
        None => {}
    }
    if text.exists() || other.is_some() {
        *runs_code = matches!(other, Some((b"executableCode", _)));
    }
    Ok(text.exists() || other.is_some() || is_signed)
}

/// A later report may correct a count downwards, and may leave others out.
fn read_usage(cursor: &mut Cursor, progress: &mut Progress) -> Scan {
    cursor.object(|key, cursor| {
        let count = cursor.value()?.number().filter(|count| *count > 0);
        if let Some((index, count)) = COUNTS.iter().position(|name| name.as_bytes() == key).zip(count) {
            progress.counts[index] = count;
        }
        Ok(())
    })?;
    let [prompt, tool_prompt, cached, answer, thoughts] = progress.counts;
    let usage = &mut progress.usage;
    (usage.input, usage.cached, usage.output) =
        (prompt.saturating_add(tool_prompt), cached, answer.saturating_add(thoughts));
    Ok(())
}
