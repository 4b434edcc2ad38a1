// A workflow's steps as a graph, each in the column after the last that it needs.

import { get, keepFresh } from "./api.js";
import { h, redraw, svg } from "./dom.js";
import { clip, empty, facts, heading, runBadges, runHref, short, time, tone } from "./parts.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [164, 54, 204, 70];
const [LOOKED_AT, SHOWN] = [200, 20];

export function stepGraph({ steps }) {
  const [byName, places, filled] = [new Map(steps.map((it) => [it.name, it])), new Map(), []];
  const placeOf = (name) => {
    if (!places.has(name)) {
      const column = Math.max(-1, ...byName.get(name).needs.map((it) => placeOf(it).column)) + 1;
      filled[column] = (filled[column] ?? 0) + 1;
      places.set(name, { column, x: column * ACROSS + 2, y: (filled[column] - 1) * DOWN + 2 });
    }
    return places.get(name);
  };
  const edge = (from, to) => {
    const [x, y, middle] = [from.x + WIDTH, from.y + HEIGHT / 2, (from.x + WIDTH + to.x) / 2];
    return svg("path.edge", { d: `M${x} ${y}C${middle} ${y} ${middle} ${to.y + HEIGHT / 2} ${to.x} ${to.y + HEIGHT / 2}` });
  };
  const box = (step) => {
    const { x, y } = placeOf(step.name);
    const items = step.items.length > 0 ? ` ${step.items.filter((it) => it.status === "completed").length}/${step.items.length}` : "";
    return svg(
      `a.step.${tone(step.status)}`,
      { href: step.run && runHref(step.run), transform: `translate(${x} ${y})` },
      svg("title", step.error ?? step.name),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
      svg("text.name", { x: 12, y: 23 }, clip(step.name, 18)),
      svg("text", { x: 12, y: 41 }, `${step.kind} · ${step.status.replace("_", " ")}${items}`),
    );
  };
  const boxes = steps.map(box);
  const edges = steps.flatMap((step) => step.needs.map((need) => edge(placeOf(need), placeOf(step.name))));
  const size = { width: (filled.length - 1) * ACROSS + WIDTH + 4, height: (Math.max(...filled) - 1) * DOWN + HEIGHT + 4 };
  return h("div.steps", svg("svg", { ...size, role: "group", "aria-label": "Steps" }, edges, boxes));
}

export async function workflows(signal) {
  const list = h("div.stack");
  const panel = (run) =>
    h(
      "section.panel",
      h("h3", h("a", { href: runHref(run.id) }, run.workflow.name)),
      facts(runBadges(run), h("span.mono", short(run.id)), time(run.created_at), run.schedule),
      stepGraph(run.workflow),
    );
  await keepFresh(signal, 2500, async () => {
    const all = (await get(`runs?limit=${LOOKED_AT}`)).filter((it) => it.workflow).slice(0, SHOWN);
    redraw(list, all, () => (all.length ? all.map(panel) : empty("No recent run is a workflow. Start one with ", h("code", "kiroku workflow submit FILE"), ".")));
  });
  return [heading("Workflows"), list];
}
