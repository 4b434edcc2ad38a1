// The stored workflows, each with a form that starts it, and the newest runs of workflows.

import { get, keepFresh, post } from "./api.js";
import { h, redraw, redrawEach } from "./dom.js";
import { acting, empty, facts, heading, runBadges, runHref, short, time } from "./parts.js";
import { stepsPanel } from "./steps.js";

const [LOOKED_AT, SHOWN] = [200, 20];

function field(name, { type, default: usual, options, description }) {
  const choices = options ?? (type === "boolean" && [...new Set([usual ?? "false", "true", "false"])]);
  const attributes = { name, required: usual == null };
  const step = { integer: 1, number: "any" }[type];
  let input;
  if (choices) input = h("select", attributes, choices.map((it) => h("option", { selected: it === usual, value: it }, it)));
  else if (step) input = h("input", { ...attributes, type: "number", step, value: usual });
  else input = h("textarea", { ...attributes, rows: 1 }, usual);
  return h("label", h("span.mono", name), description && h("span.muted", description), input);
}

function startForm({ id, revision, description, inputs, after }) {
  const onsubmit = acting(async () => {
    // The revision whose inputs are shown.
    const run = await post("workflows", { workflow: `${id}@${revision}`, inputs: Object.fromEntries(new FormData(form)), attended: true });
    location.hash = runHref(run.id);
  });
  const form = h("form.start.stack", { onsubmit }, Object.entries(inputs).map(([name, it]) => field(name, it)), h("div.row", h("button.primary", "Start")));
  return h("details.panel", h("summary", h("strong", id), " ", h("span.muted", description)), facts(`revision ${revision}`, after && `starts after ${after}`), form);
}

export async function workflows(signal) {
  const [stored, list, shows] = [h("div.stack"), h("div.stack"), new WeakMap()];
  const nothing = empty("No recent run is a workflow. Store one with ", h("code", "kiroku workflow add FILE"), ", and start it here.");
  const panel = (run) => {
    const [about, [steps, show]] = [h("div"), stepsPanel()];
    const element = h("section.panel", h("h3", h("a", { href: runHref(run.id) }, run.workflow.name)), about, steps);
    shows.set(element, (it) => {
      redraw(about, [it.status, it.outcome], () => facts(runBadges(it), h("span.mono", short(it.id)), time(it.created_at), it.schedule));
      show(it.workflow);
    });
    return element;
  };
  await keepFresh(signal, 2500, async () => {
    const [kept, runs] = await Promise.all([get("stored-workflows"), get(`runs?top_level=true&limit=${LOOKED_AT}`)]);
    const all = runs.filter((it) => it.workflow).slice(0, SHOWN);
    redrawEach(stored, kept, (it) => `${it.id}@${it.revision}`, startForm);
    redrawEach(list, all, (it) => it.id, panel);
    all.forEach((run, place) => shows.get(list.children[place])(run));
    nothing.hidden = all.length > 0;
  });
  return [heading("Workflows"), stored, h("h2", "Runs"), nothing, list];
}
