// Markdown. The server parses it into a tree, so no string ever becomes markup here.

import { post } from "./api.js";
import { fill, h } from "./dom.js";

/** In characters, well within the limit on a request. */
const BATCH = 1_000_000;
/** Each element's newest text that has not been sent. */
const waiting = new Map();
let isBusy = false;

const draw = (node) => (typeof node === "string" ? node : h(node.tag, { start: node.start }, node.children.map(draw)));
const asText = (text) => h("p.text", text);

async function parseWaiting() {
  while (waiting.size) {
    let size = 0;
    const batch = [...waiting].filter(([, text], place) => (size += text.length) < BATCH || place === 0);
    batch.forEach(([element]) => waiting.delete(element));
    const trees = await post("markdown", batch.map(([, text]) => text.toWellFormed())).catch(() => []);
    batch.forEach(([element, text], place) => fill(element, trees[place]?.map(draw) ?? asText(text)));
  }
  isBusy = false;
}

/** It is plain text until it has been parsed. With `element`, that gets the new text, and keeps its old one until then. */
export function markdown(text, element = h("div.prose", asText(text))) {
  waiting.set(element, text);
  if (!isBusy) queueMicrotask(parseWaiting);
  isBusy = true;
  return element;
}
