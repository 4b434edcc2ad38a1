// What several pages show alike.

import { path } from "./api.js";
import { h, toast } from "./dom.js";

const TONES = {
  good: ["succeeded", "completed", "done", "ok", "active", "sent"],
  bad: ["failed", "error", "rejected", "timed_out", "broken", "missed"],
  live: ["running", "candidate"],
  wait: ["waiting", "blocked", "asking", "retrying", "sleeping", "proposed", "paused", "stale", "denied", "expired", "unknown"],
};

export const tone = (status) => Object.keys(TONES).find((it) => TONES[it].includes(status)) ?? "plain";
export const badge = (status) => h(`span.badge.${tone(status)}`, status.replaceAll("_", " "));
/** A run that has only answered does not get the colour of a success. */
export const runTone = (run) => tone(run.status === "completed" ? run.outcome : run.status);
export const runBadges = (run) => [h(`span.badge.${runTone(run)}`, run.status), (run.status === "completed" || run.outcome === "succeeded") && [" ", badge(run.outcome)]];
export const short = (id) => id.slice(-8);
export const runHref = (id, at) => path`#/runs/${id}` + (at ? `/${at}` : "");
export const runLink = (id, at) => h("a.mono", { href: runHref(id, at) }, short(id));
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const money = (value) => Number(value).toFixed(Number(value) < 1 ? 4 : 2);
export const tokens = (usage) => usage.input_tokens + usage.output_tokens;
export const clip = (text, length) => ([...text].length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);
export const empty = (...words) => h("p.empty", words);
export const heading = (title, ...rest) => h("header.page", h("h1", title), rest);
export const facts = (...all) => h("p.facts", all.filter(Boolean).map((it) => h("span", it)));

/** Spells out what could hide or reorder the text that someone is to approve. */
export const inert = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (it) => `\\u{${it.codePointAt(0).toString(16)}}`);

export function time(text) {
  const date = new Date(text);
  const isToday = date.toDateString() === new Date().toDateString();
  const shown = date.toLocaleString([], isToday ? { timeStyle: "short" } : { dateStyle: "medium", timeStyle: "short" });
  return h("time", { datetime: text, title: date.toLocaleString() }, shown);
}

/** On a phone each row is a card, and its cells take their columns' titles. */
export function table(titles, rows) {
  const row = (cells) => h("tr", cells.map((cell, place) => h("td", { "data-title": titles[place] }, cell)));
  return h("table", h("thead", h("tr", titles.map((title) => h("th", { scope: "col" }, title)))), h("tbody", rows.map(row)));
}

/** Wraps a handler, so that it runs once at a time and its failure is shown. */
export function acting(work) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    await work(event).catch((error) => toast(error.message));
    isBusy = false;
  };
}

export const button = (label, work, style = "") => h(`button.${style}`, { type: "button", onclick: acting(work) }, label);

/** A box for a prompt. Ctrl-Enter sends, and the text stays if that fails. */
export function composer(label, action, send, ...controls) {
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const text = h("textarea", { "aria-label": label, placeholder: label, rows: 2, required: true, onkeydown });
  const onsubmit = acting(async () => {
    const sent = text.value;
    await send(sent);
    if (text.value === sent) text.value = "";
  });
  const form = h("form.composer", { onsubmit }, text, h("div.row", controls, h("button.primary", action)));
  return form;
}

export function diff(text) {
  const style = (line) => (/^(\+\+\+ |--- |@@)/.test(line) ? "muted" : { "+": "added", "-": "removed" }[line[0]] ?? "");
  return h("pre.diff", inert(text).replace(/\n$/, "").split("\n").map((line) => h(`span.${style(line)}`, `${line}\n`)));
}

export function editAsDiff(file, before, after) {
  const marked = (mark, text) => (text ? String(text).replace(/\n$/, "").split("\n").map((line) => mark + line) : []);
  return diff([`--- ${file}`, ...marked("-", before), ...marked("+", after)].join("\n"));
}
