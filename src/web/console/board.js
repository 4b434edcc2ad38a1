// Runs as cards, and as a list that can be searched.

import { get, keepFresh, path, post } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { acting, button, clip, composer, empty, facts, heading, money, number, runBadges, runHref, runTone, short, table, time, tokens } from "./parts.js";

const COLUMNS = [
  ["Queued", "todo", "ready"],
  ["Running", "running"],
  ["Needs you", "blocked"],
  ["Finished", "done", "failed"],
];
const PAGE = 50;

function card(it) {
  const after = it.column === "todo" && it.after.length > 0 && `after ${it.after.map(short).join(", ")}`;
  return h(
    `a.card.${runTone(it)}`,
    { href: runHref(it.id) },
    h("strong", it.title),
    it.reason && h("p.reason", clip(it.reason, 140)),
    facts(runBadges(it), h("span.mono", short(it.id)), time(it.updated_at), after, it.user),
  );
}

export async function board(signal) {
  const columns = COLUMNS.map(([title]) => h("section.column", { "aria-label": title }));
  await keepFresh(signal, 1500, async () => {
    const all = await get("board");
    COLUMNS.forEach(([title, ...names], place) => {
      const cards = all.filter((it) => names.includes(it.column));
      if (names.includes("done")) cards.sort((one, other) => other.updated_at.localeCompare(one.updated_at));
      redraw(columns[place], cards, () => [h("h2", title, h("span.muted", cards.length)), cards.map(card)]);
    });
  });
  const start = async (prompt) => (location.hash = runHref((await post("runs", { prompt, attended: true })).id));
  return [heading("Board"), composer("What should the agent do?", "Start a run", start), h("div.board", columns)];
}

export function runTable(all) {
  const row = (it) => [
    h("a", { href: runHref(it.id) }, clip(it.prompt || short(it.id), 90)),
    runBadges(it),
    it.imported ? it.imported : it.schedule ?? it.user ?? (it.forked_at ? "fork" : it.parent && "child run"),
    number(tokens(it.usage) + tokens(it.children_usage)),
    it.usage.cost != null && money(it.usage.cost),
    time(it.created_at),
  ];
  return table(["Run", "Status", "From", "Tokens", "Cost", "Started"], all.map(row));
}

export async function runs(signal) {
  const [list, hits, more] = [h("div"), h("div.stack"), h("div.row")];
  let [newest, older] = [[], []];
  const draw = () => {
    const all = [...newest, ...older.filter((it) => it.id < newest.at(-1).id)];
    redraw(list, all, () => (all.length ? runTable(all) : empty("There are no runs yet. Start one from the board.")));
    redraw(more, all.length, () => all.length >= PAGE && button("Older runs", () => turnPage(all)));
  };
  const turnPage = async (all) => {
    older = [...all, ...(await get(path`runs?top_level=true&limit=${PAGE}&before=${all.at(-1).id}`))];
    draw();
  };
  await keepFresh(signal, 3000, async () => draw((newest = await get(path`runs?top_level=true&limit=${PAGE}`))));

  const words = h("input", { type: "search", "aria-label": "Search", placeholder: "Search conversations and memories" });
  const hit = (it) => h("a.card", { href: it.run && runHref(it.run, it.event) }, it.excerpt, facts(it.kind, time(it.time)));
  const onsubmit = acting(async () => {
    const found = words.value.trim() ? await get(path`search?q=${words.value}`) : null;
    fill(hits, found && (found.length ? found.map(hit) : empty("Nothing has all of those words.")));
  });
  return [heading("Runs", h("form", { role: "search", onsubmit }, words)), hits, list, more];
}
