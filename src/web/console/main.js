// The frame around the pages: signing in, the menu, and which page the address means.

import { get, keepFresh, request, signIn, signOut, token } from "./api.js";
import { approvals } from "./approvals.js";
import { board, runs } from "./board.js";
import { fill, h } from "./dom.js";
import { graph } from "./graph.js";
import { empty, heading } from "./parts.js";
import { run } from "./run.js";
import { schedule, schedules } from "./schedules.js";
import { skill, skills } from "./skills.js";
import { usage } from "./usage.js";
import { workflows } from "./workflows.js";

/** Each with its title, its page, and the page of one of its things. */
const SECTIONS = {
  board: ["Board", board],
  runs: ["Runs", runs, run],
  approvals: ["Approvals", approvals],
  skills: ["Skills", skills, skill],
  graph: ["Graph", graph, graph],
  workflows: ["Workflows", workflows],
  schedules: ["Schedules", schedules, schedule],
  usage: ["Usage", usage],
};

const brand = () => h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), "Kiroku");
const waiting = h("span.count");
const troubles = h("div.troubles", { role: "status" });
let leaving = new AbortController();

function signInPage() {
  const value = h("input", { id: "token", type: "password", autocomplete: "current-password", required: true });
  const kept = h("input", { type: "checkbox" });
  const problem = h("p.problem", { role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await request("approvals?limit=1", { bearer: value.value.trim() });
      signIn(value.value.trim(), kept.checked);
      show();
    } catch (error) {
      problem.textContent = error.status === 401 ? "That token is unknown, or has been revoked." : error.message;
    }
  };
  const hint = h("p.muted", "The admin's is in ", h("code", "~/.kiroku/token"), ". For another, run ", h("code", "kiroku tokens create"), ".");
  const fields = [h("label", { for: "token" }, "Token"), value, h("label.check", kept, "Stay signed in on this device")];
  fill(document.body, h("main.sign-in", h("form.panel", { onsubmit }, brand(), fields, problem, h("button.primary", "Sign in"), hint)));
  value.focus();
}

function switchTheme() {
  const isDark = (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  localStorage.setItem("kiroku-theme", (document.documentElement.dataset.theme = isDark ? "light" : "dark"));
}

function menu(current) {
  const link = ([name, [title]]) =>
    h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, title, name === "approvals" && waiting);
  const own = h("div.own", h("button.quiet", { onclick: switchTheme }, "Theme"), h("button.quiet", { onclick: signOut }, "Sign out"));
  return h("aside", brand(), h("nav", { "aria-label": "Pages" }, Object.entries(SECTIONS).map(link)), troubles, own);
}

async function countWaiting() {
  const [requests, proposals] = await Promise.all([get("approvals"), get("proposals")]);
  waiting.textContent = requests.length + proposals.length || "";
}

/** A team's token may not see these. */
async function listTroubles() {
  const status = await get("status");
  fill(troubles, status.troubles.map((it) => h("p", it.text)));
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  if (!token()) return signInPage();
  const [, name, ...names] = location.hash.split("/");
  const section = Object.hasOwn(SECTIONS, name) ? name : "board";
  const [title, ofAll, ofOne] = SECTIONS[section];
  const main = h("main", { tabindex: -1, "aria-busy": "true" });
  document.title = `${title} · Kiroku`;
  fill(document.body, menu(section), main, h("div.lost", { role: "status" }, "The server does not answer. Trying again…"));
  document.querySelector("[aria-current]").scrollIntoView({ block: "nearest", inline: "center" });
  keepFresh(signal, 4000, countWaiting).catch(() => {});
  keepFresh(signal, 10000, listTroubles).catch(() => fill(troubles));
  try {
    fill(main, await (names[0] && ofOne ? ofOne : ofAll)(signal, ...names.map(decodeURIComponent)));
  } catch (error) {
    fill(main, heading(title), empty(error.message));
  }
  main.removeAttribute("aria-busy");
  main.focus({ preventScroll: true });
}

if (localStorage.getItem("kiroku-theme")) document.documentElement.dataset.theme = localStorage.getItem("kiroku-theme");
addEventListener("hashchange", show);
addEventListener("signedout", show);
show();
