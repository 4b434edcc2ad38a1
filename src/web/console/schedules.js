// Schedules, and what became of their firings.

import { get, keepFresh, path, post } from "./api.js";
import { h, redraw } from "./dom.js";
import { badge, button, clip, empty, facts, heading, inert, runBadges, runHref, runLink, table, time } from "./parts.js";

const firingBadges = (it) => (it.status ? runBadges(it) : badge(it.fate));

function controls(it, refresh) {
  const order = (verb) => post(path`schedules/${it.name}/${verb}`);
  const [label, verb] = { active: ["Pause", "pause"], paused: ["Resume", "resume"], proposed: ["Accept", "resume"] }[it.status] ?? [];
  return [verb && button(label, async () => refresh(await order(verb))), button("Run now", async () => (location.hash = runHref((await order("run")).id)))];
}

export async function schedules(signal) {
  const list = h("div");
  const row = (it) => [
    [h("a", { href: path`#/schedules/${it.name}` }, it.name), h("p.reason", clip(it.prompt ?? it.command ?? it.workflow ?? "", 80))],
    badge(it.status),
    it.schedule,
    it.status === "active" && it.next[0] && time(it.next[0]),
    it.last && firingBadges(it.last),
    // One that an agent has proposed is read whole first.
    it.status !== "proposed" && h("div.row", controls(it, () => refresh())),
  ];
  const refresh = await keepFresh(signal, 3000, async () => {
    const none = () => empty("There are no schedules. Add one with ", h("code", "kiroku cron add"), ".");
    redraw(list, await get("schedules"), (all) => (all.length ? table(["Schedule", "Status", "When", "Next", "Last", ""], all.map(row)) : none()));
  });
  return [heading("Schedules"), list];
}

export async function schedule(signal, name) {
  const page = h("div.stack");
  const row = (it) => [
    time(it.due_at),
    [firingBadges(it), it.count > 1 && ` × ${it.count}`],
    it.run && runLink(it.run),
    it.deliveries.map((delivery) => badge(delivery.status)),
    it.error ?? it.reason,
  ];
  const draw = ([it, history]) => [
    heading(it.name, controls(it, () => refresh()), facts(badge(it.status), it.schedule, it.zone, it.model, it.workspace, it.network && "with the network")),
    h(
      "section.panel",
      Object.entries({ prompt: it.prompt, workflow: it.workflow, command: it.command, check: it.check, verify: it.verify, "delivers to": it.deliver.length > 0 && JSON.stringify(it.deliver) })
        .filter(([, text]) => text)
        .map(([title, text]) => [h("p.muted", title), h("pre", inert(text))]),
    ),
    h("h2", "Firings"),
    history.length ? table(["Due", "Status", "Run", "Delivery", "Why"], history.map(row)) : empty("It has not fired yet."),
  ];
  const refresh = await keepFresh(signal, 3000, async () => {
    redraw(page, await Promise.all([get(path`schedules/${name}`), get(path`schedules/${name}/history`)]), draw);
  });
  return page;
}
