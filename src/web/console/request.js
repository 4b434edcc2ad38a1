// A request exactly as a model got it, in any of the three APIs.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { clip, count, empty, facts } from "./parts.js";

function words(part) {
  if (part == null || typeof part === "string") return part ?? "";
  if (Array.isArray(part)) return part.map(words).filter(Boolean).join("\n");
  const call = part.function ?? part;
  if (call.name) return `→ ${call.name} ${call.arguments ?? JSON.stringify(call.input)}`;
  return words([part.text, part.thinking, part.content, part.output, part.tool_calls]) || `[${part.type ?? "empty"}]`;
}

export async function sentAt(run, version) {
  let body;
  try {
    body = await get(path`runs/${run}/request?at=${version}`);
  } catch (error) {
    return empty(error.status === 404 ? "No model had been asked yet." : error.message);
  }
  const system = body.system ?? body.instructions;
  const messages = [...(system ? [{ role: "system", content: system }] : []), ...(body.messages ?? body.input ?? [])];
  const tools = (body.tools ?? []).map((it) => (it.function ?? it).name);
  const fold = (title, text, open) => h("details", { open }, h("summary", h("strong", title), h("span.muted", clip(text, 120))), h("pre", text));
  return [
    facts(body.model, count(messages.length, "message"), count(tools.length, "tool")),
    h("div.messages", messages.map((it, place) => fold(it.role ?? it.type, words(it), place === messages.length - 1))),
    tools.length > 0 && fold("tools", tools.join(", ")),
    fold("exactly", JSON.stringify(body, null, 2)),
  ];
}
