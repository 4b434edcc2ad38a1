// Skills, each with its history and with how its runs have fared; and memories.

import { get, keepFresh, path, post } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { markdown } from "./markdown.js";
import { acting, badge, button, count, diff, empty, facts, heading, number, runLink, table, time } from "./parts.js";

export async function skills() {
  const [all, memories] = await Promise.all([get("skills"), get("memory")]);
  const card = (it) =>
    h(
      "a.card",
      { href: it.state !== "broken" && path`#/skills/${it.name}` },
      h("strong", it.name),
      h("p.reason", it.error ?? it.description),
      facts(badge(it.state), it.root === "profile" ? `revision ${it.revision}` : it.root, count(it.uses, "use"), it.pinned && "pinned"),
    );
  const row = (it) => [h("a.text", { href: path`#/graph/memory:${it.id}` }, it.text), it.author, it.run && runLink(it.run), time(it.updated_at)];
  return [
    heading("Skills"),
    h("div.grid", all.sort((one, other) => (other.root === "profile") - (one.root === "profile")).map(card)),
    h("h2", "Memories"),
    memories.length ? table(["Memory", "By", "Run", "Changed"], memories.map(row)) : empty("Nothing is remembered yet."),
  ];
}

export function aboutTrial({ verdict, with: own, without, against, difference }) {
  const [other, signed] = [against ? `with revision ${against}` : "without it", (it) => (it > 0 ? "+" : "") + number(it)];
  const each = `${signed(difference.steps.mean)} steps and ${signed(difference.tokens.mean)} tokens a task`;
  return `trial: ${verdict}; ${own.succeeded} of ${own.runs} succeeded, and ${without.succeeded} ${other}; ${each}`;
}

function outcomes(all) {
  const row = (it) => [
    `Revision ${it.revision}`,
    it.runs.length,
    [h("meter", { max: it.runs.length, value: it.succeeded }), ` ${it.succeeded}`, it.worse && [" ", h("span.badge.bad", "worse")]],
    it.unchecked,
    it.median_steps,
    it.median_tokens != null && number(it.median_tokens),
    it.trial ? aboutTrial(it.trial) : it.few_runs && h("span.muted", "too few checked runs to tell"),
  ];
  const used = all.filter((it) => it.runs.length > 0 || it.trial);
  if (!used.length) return empty("No run has used it yet.");
  return table(["", "Runs", "Succeeded", "Unchecked", "Median steps", "Median tokens", ""], used.map(row));
}

function revision(skill, it, change) {
  const about = facts(`by ${it.author}`, time(it.time), it.run && runLink(it.run, it.event));
  if (it.mark) return h("li.panel", h("strong", it.mark), about);
  const changes = h("div");
  const ontoggle = acting(async () => fill(changes, diff((await get(path`skills/${skill.name}/diff?revision=${it.revision}`)).diff)));
  const back = it.revision < skill.revision && h("div.row", button("Revert to this", change({ revert_to: it.revision })));
  return h("li.panel", h("strong", `Revision ${it.revision}`), about, h("p.text", it.reason), h("details", { ontoggle }, h("summary", "Changes"), changes), back);
}

export async function skill(signal, name) {
  const page = h("div.stack");
  const change = (body) => async () => refresh(await post(path`skills/${name}`, body));
  const draw = ([it, history, fared]) => [
    heading(
      it.name,
      history.length > 0 && [
        it.pinned ? button("Unpin", change({ mark: "unpinned" })) : button("Pin", change({ mark: "pinned" })),
        it.state === "archived" ? button("Restore", change({ mark: "restored" })) : button("Archive", change({ mark: "archived" }), "danger"),
      ],
      facts(badge(it.state), it.root, it.category, count(it.uses, "use"), h("a", { href: path`#/graph/skill:${it.name}` }, "in the graph")),
    ),
    h("section.panel", h("p.muted", it.description), markdown((it.content ?? "").replace(/^---\n[^]*?\n---\n/, ""))),
    h("h2", "Outcomes"),
    outcomes(fared),
    history.length > 0 && [h("h2", "History"), h("ol.stack", history.toReversed().map((entry) => revision(it, entry, change)))],
  ];
  const refresh = await keepFresh(signal, 10_000, async () => {
    const it = await get(path`skills/${name}`);
    const history = it.root === "profile" ? await get(path`skills/${name}/revisions`) : [];
    redraw(page, [it, history, await get(path`skills/${name}/outcomes`)], draw);
  });
  return page;
}
