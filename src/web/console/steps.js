// A workflow's steps as a graph, each in the column after the last that it needs, and one of them in full.

import { fill, h, redraw, svg } from "./dom.js";
import { badge, clip, count, facts, inert, runLink, table, time, tone } from "./parts.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [184, 54, 224, 70];

/** Of a step or an item that has ended. */
function duration({ started_at, ended_at }) {
  if (!started_at || !ended_at) return "";
  const seconds = (new Date(ended_at) - new Date(started_at)) / 1000;
  const [size, unit] = [[86_400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${(seconds / size).toFixed(1)}${unit}`;
}

const asText = (value) => inert(typeof value === "string" ? value : JSON.stringify(value, null, 2));

function graph(steps, chosen, choose) {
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
    const onclick = (event) => (event.preventDefault(), choose(step.name));
    return svg(
      `a.step.${tone(step.status)}`,
      { href: `#${step.name}`, onclick, "aria-expanded": String(step.name === chosen), transform: `translate(${x} ${y})` },
      svg("title", step.error ?? step.name),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
      svg("text.name", { x: 12, y: 23 }, clip(step.name, 15)),
      svg("text.duration", { x: WIDTH - 12, y: 23, "text-anchor": "end" }, duration(step)),
      svg("text", { x: 12, y: 41 }, `${step.kind} · ${step.status.replace("_", " ")}${items}`),
    );
  };
  const boxes = steps.map(box);
  const edges = steps.flatMap((step) => step.needs.map((need) => edge(placeOf(need), placeOf(step.name))));
  const size = { width: Math.max(0, filled.length - 1) * ACROSS + WIDTH + 4, height: (Math.max(1, ...filled) - 1) * DOWN + HEIGHT + 4 };
  return svg("svg", { ...size, role: "group", "aria-label": "Steps" }, edges, boxes);
}

function details(step) {
  const output = (it) => [it.error && h("pre.problem", inert(it.error)), it.output != null && it.output !== "" && h("pre.output", asText(it.output))];
  const row = (it) => [h("span.mono", clip(asText(it.item), 200)), badge(it.status), duration(it), it.run && runLink(it.run), output(it)];
  const awaited = step.signal && `for the signal ${step.signal.name}${step.signal.key ? `, with the key ${inert(step.signal.key)}` : ""}`;
  return h(
    "div.chosen.stack",
    h("h3", step.name),
    facts(badge(step.status), awaited, step.until && ["until ", time(step.until)], duration(step), step.attempts > 1 && count(step.attempts, "attempt"), step.run && ["run ", runLink(step.run)]),
    step.items.length > 0 ? table(["Item", "Status", "Took", "Run", "Output"], step.items.map(row)) : output(step),
  );
}

/** An element, and a function that draws a workflow in it. The step that is chosen stays so. */
export function stepsPanel() {
  const [picture, below] = [h("div.steps"), h("div")];
  let [steps, chosen] = [[], null];
  const choose = (name) => ((chosen = name === chosen ? null : name), draw());
  function draw() {
    redraw(picture, [steps, chosen], () => graph(steps, chosen, choose));
    const step = steps.find((it) => it.name === chosen);
    redraw(below, step ?? null, (it) => it && details(it));
  }
  return [h("div.stack", picture, below), (workflow) => (workflow ? ((steps = workflow.steps), draw()) : fill(picture))];
}
