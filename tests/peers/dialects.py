"""What a provider sends for one answer, and what a client sends to ask for it, in each dialect."""

import json
import re
from dataclasses import dataclass

DIALECTS = ["chat", "responses", "messages", "gemini"]


@dataclass(frozen=True)
class Answer:
    id: str
    text: str
    tool: str | None = None
    arguments: dict | None = None
    reasoning: str = ""
    # How many deltas carry the arguments.
    pieces: int = 3

    @property
    def seal(self):
        """The signature, or encrypted content, that comes with the whole reasoning."""
        return f"sealed-{self.id}"

    def thoughts(self):
        return re.findall(r"\s*\S+", self.reasoning)

    def words(self):
        """Deltas of the text. Some end in white space, which Messages refuses in a prefill."""
        return re.findall(r"\s*[^\s,]+(?:, ?)?|[\s,]+", self.text)

    def fragments(self):
        whole = json.dumps(self.arguments)
        size = len(whole) // self.pieces
        starts = [size * piece for piece in range(self.pieces)]
        return [whole[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _data(value):
    return f"data: {json.dumps(value, ensure_ascii=False)}\n\n".encode()


def _named(kind, **fields):
    return f"event: {kind}\n".encode() + _data({"type": kind, **fields})


def _chat(answer):
    head = {"id": answer.id, "object": "chat.completion.chunk", "created": 1, "model": "m"}

    def chunk(delta, finish=None):
        return _data({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    for thought in answer.thoughts():
        yield chunk({"reasoning_content": thought})
    for word in answer.words():
        yield chunk({"content": word})
    if answer.tool:
        call = {"index": 0, "id": f"call_{answer.id}", "type": "function"}
        yield chunk({"tool_calls": [{**call, "function": {"name": answer.tool, "arguments": ""}}]})
        for part in answer.fragments():
            yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": part}}]})
    yield chunk({}, "tool_calls" if answer.tool else "stop")
    usage = {"prompt_tokens": 20, "completion_tokens": 9, "total_tokens": 29}
    yield _data({**head, "choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"


def _reasoning_item(answer, index):
    item = {"id": f"rs_{answer.id}", "type": "reasoning", "summary": []}
    part = {"type": "summary_text", "text": answer.reasoning}
    place = {"item_id": item["id"], "output_index": index, "summary_index": 0}
    yield "output_item.added", {"output_index": index, "item": item}
    yield "reasoning_summary_part.added", {**place, "part": {**part, "text": ""}}
    for thought in answer.thoughts():
        yield "reasoning_summary_text.delta", {**place, "delta": thought}
    yield "reasoning_summary_text.done", {**place, "text": answer.reasoning}
    yield "reasoning_summary_part.done", {**place, "part": part}
    return {**item, "summary": [part], "encrypted_content": answer.seal}


def _message_item(answer, index):
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    message = {"id": f"msg_{answer.id}", "type": "message", "role": "assistant"}
    place = {"item_id": message["id"], "output_index": index, "content_index": 0}
    yield "output_item.added", {"output_index": index, "item": {**message, "content": []}}
    yield "content_part.added", {**place, "part": {**part, "text": ""}}
    for word in answer.words():
        yield "output_text.delta", {**place, "delta": word, "logprobs": []}
    yield "output_text.done", {**place, "text": answer.text, "logprobs": []}
    yield "content_part.done", {**place, "part": part}
    return {**message, "status": "completed", "content": [part]}


def _call_item(answer, index):
    call = {"id": f"fc_{answer.id}", "type": "function_call", "name": answer.tool}
    call |= {"call_id": f"call_{answer.id}", "arguments": json.dumps(answer.arguments)}
    place = {"item_id": call["id"], "output_index": index}
    yield "output_item.added", {"output_index": index, "item": {**call, "arguments": ""}}
    for fragment in answer.fragments():
        yield "function_call_arguments.delta", {**place, "delta": fragment}
    yield "function_call_arguments.done", {**place, "arguments": call["arguments"]}
    return {**call, "status": "completed"}


def _responses_events(answer):
    head = {"id": answer.id, "object": "response", "created_at": 1, "model": "m"}
    yield "created", {"response": {**head, "status": "in_progress", "output": []}}

    output = []
    parts = [
        (answer.reasoning, _reasoning_item),
        (answer.text, _message_item),
        (answer.tool, _call_item),
    ]
    for index, write in enumerate(write for content, write in parts if content):
        output.append((yield from write(answer, index)))
        yield "output_item.done", {"output_index": index, "item": output[index]}

    usage = {"input_tokens": 20, "output_tokens": 9, "total_tokens": 29}
    usage["input_tokens_details"] = {"cached_tokens": 8}
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    yield "completed", {"response": whole}


def _responses(answer):
    for number, (kind, fields) in enumerate(_responses_events(answer)):
        yield _named(f"response.{kind}", sequence_number=number, **fields)


def _message(answer, content, stop_reason):
    head = {"id": answer.id, "type": "message", "role": "assistant", "model": "m"}
    usage = {"input_tokens": 20, "output_tokens": 1}
    return {**head, "content": content, "stop_reason": stop_reason, "usage": usage}


def _blocks(answer):
    """Each block of a Messages answer: as it opens, its deltas, and what they add up to."""
    if answer.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": part} for part in answer.thoughts()]
        deltas.append({"type": "signature_delta", "signature": answer.seal})
        whole = {"thinking": answer.reasoning, "signature": answer.seal}
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas, whole
    if answer.text:
        deltas = [{"type": "text_delta", "text": word} for word in answer.words()]
        yield {"type": "text", "text": ""}, deltas, {"text": answer.text}
    if answer.tool:
        block = {"type": "tool_use", "id": f"call_{answer.id}", "name": answer.tool, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in answer.fragments()]
        yield block, deltas, {"input": answer.arguments}


def _stop_reason(answer):
    return "tool_use" if answer.tool else "end_turn"


def _messages(answer):
    yield _named("message_start", message=_message(answer, [], None))
    for index, (block, deltas, _) in enumerate(_blocks(answer)):
        yield _named("content_block_start", index=index, content_block=block)
        if index == 0:
            yield _named("ping")
        for delta in deltas:
            yield _named("content_block_delta", index=index, delta=delta)
        yield _named("content_block_stop", index=index)
    delta = {"stop_reason": _stop_reason(answer), "stop_sequence": None}
    yield _named("message_delta", delta=delta, usage={"output_tokens": 9})
    yield _named("message_stop")


def _gemini(answer):
    def chunk(part, **end):
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **end}
        usage = {"promptTokenCount": 20, "candidatesTokenCount": 9}
        event = _data({"candidates": [candidate], "usageMetadata": usage, "responseId": answer.id})
        return event.replace(b"\n", b"\r\n")

    for thought in answer.thoughts():
        yield chunk({"text": thought, "thought": True})
    for word in answer.words():
        yield chunk({"text": word})
    if answer.tool:
        yield chunk({"functionCall": {"name": answer.tool, "args": answer.arguments}})
    yield chunk({"text": ""}, finishReason="STOP")


def events(dialect, answer):
    """The answer as a list of server-sent events."""
    writers = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
    return list(writers[dialect](answer))


def document(dialect, answer):
    """An answer that is not streamed. On chat it has only text."""
    if dialect == "chat":
        message = {"role": "assistant", "content": answer.text}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        body = {"id": answer.id, "object": "chat.completion", "model": "m", "choices": [choice]}
    elif dialect == "responses":
        body = list(_responses_events(answer))[-1][1]["response"]
    else:
        body = _message(
            answer, [block | whole for block, _, whole in _blocks(answer)], _stop_reason(answer)
        )
    return json.dumps(body).encode()


def params(dialect, prompt, steps=()):
    """SDK arguments for a prompt and the (answer, tool output) steps that followed it."""
    turns = [{"role": "user", "content": prompt}]
    if dialect == "gemini":
        turns = [{"role": "user", "parts": [{"text": prompt}]}]
    for answer, output in steps:
        turns += _step(dialect, answer, output)
    field = {"responses": "input", "gemini": "contents"}.get(dialect, "messages")
    return {"model": "m", field: turns} | ({"max_tokens": 256} if dialect == "messages" else {})


def _step(dialect, answer, output):
    said = {"role": "assistant", "content": answer.text}
    function = {"name": answer.tool, "arguments": json.dumps(answer.arguments)}
    if dialect == "chat":
        call = {"id": answer.id, "type": "function", "function": function}
        result = {"role": "tool", "tool_call_id": answer.id, "content": output}
        return [{**said, "tool_calls": [call]}, result]
    if dialect == "responses":
        call = {"type": "function_call", "call_id": answer.id, **function}
        result = {"type": "function_call_output", "call_id": answer.id, "output": output}
        return [said, call, result]
    if dialect == "messages":
        call = {"type": "tool_use", "id": answer.id, "name": answer.tool, "input": answer.arguments}
        result = {"type": "tool_result", "tool_use_id": answer.id, "content": output}
        return [
            {**said, "content": [{"type": "text", "text": answer.text}, call]},
            {"role": "user", "content": [result]},
        ]
    call = {"functionCall": {"name": answer.tool, "args": answer.arguments}}
    result = {"functionResponse": {"name": answer.tool, "response": {"output": output}}}
    return [
        {"role": "model", "parts": [{"text": answer.text}, call]},
        {"role": "user", "parts": [result]},
    ]
