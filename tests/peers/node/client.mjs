// The Node side of sdks.py: reads one call a line, and writes one result a line.
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

function options({ retries, timeout }, baseURL) {
  return {
    apiKey: "dummy",
    baseURL,
    maxRetries: retries ?? undefined,
    timeout: timeout ? timeout * 1000 : undefined,
  };
}

function final(api, { mode, params }, getter) {
  return mode === "unstreamed" ? api.create(params) : api.stream(params)[getter]();
}

async function chat(call, result) {
  const take = (part, finishReason) => {
    result.text += part.content ?? "";
    for (const tool of part.tool_calls ?? []) result.arguments += tool.function.arguments ?? "";
    result.finished ||= Boolean(finishReason);
  };
  const api = new OpenAI(options(call, `${call.url}/v1`)).chat.completions;
  if (call.mode === "iterate") {
    for await (const chunk of await api.create({ ...call.params, stream: true })) {
      for (const choice of chunk.choices) take(choice.delta, choice.finish_reason);
    }
  } else {
    const [choice] = (await final(api, call, "finalChatCompletion")).choices;
    take(choice.message, choice.finish_reason);
  }
}

async function responses(call, result) {
  const api = new OpenAI(options(call, `${call.url}/v1`)).responses;
  if (call.mode === "iterate") {
    for await (const event of await api.create({ ...call.params, stream: true })) {
      if (event.type === "response.output_text.delta") result.text += event.delta;
      if (event.type === "response.function_call_arguments.delta") result.arguments += event.delta;
      result.finished ||= event.type === "response.completed";
    }
  } else {
    const response = await final(api, call, "finalResponse");
    for (const item of response.output) {
      for (const part of item.content ?? []) result.text += part.text;
      result.arguments += item.arguments ?? "";
    }
    result.finished = response.status === "completed";
  }
}

async function messages(call, result) {
  const api = new Anthropic(options(call, call.url)).messages;
  if (call.mode === "iterate") {
    for await (const { delta } of await api.create({ ...call.params, stream: true })) {
      result.text += delta?.text ?? "";
      result.arguments += delta?.partial_json ?? "";
      result.finished ||= Boolean(delta?.stop_reason);
    }
  } else {
    const message = await final(api, call, "finalMessage");
    for (const block of message.content) {
      result.text += block.text ?? "";
      if (block.type === "tool_use") result.arguments += JSON.stringify(block.input);
    }
    result.finished = Boolean(message.stop_reason);
  }
}

async function gemini(call, result) {
  const { models } = new GoogleGenAI({ apiKey: "dummy", httpOptions: { baseUrl: call.url } });
  for await (const chunk of await models.generateContentStream(call.params)) {
    for (const candidate of chunk.candidates ?? []) {
      for (const part of candidate.content?.parts ?? []) {
        if (!part.thought) result.text += part.text ?? "";
        if (part.functionCall) result.arguments += JSON.stringify(part.functionCall.args);
      }
      result.finished ||= Boolean(candidate.finishReason);
    }
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  const result = { text: "", arguments: "", finished: false, error: null };
  try {
    await { chat, responses, messages, gemini }[call.dialect](call, result);
  } catch (error) {
    result.error = `${error.constructor.name}: ${error.message}`;
  }
  console.log(JSON.stringify(result));
}
