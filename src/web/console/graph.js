// The learning graph as a picture, with the evidence behind the chosen node beside it.

import { get, path } from "./api.js";
import { fill, h, svg, toast } from "./dom.js";
import { arrange } from "./layout.js";
import { clip, empty, facts, heading, runHref, time } from "./parts.js";
import { aboutTrial } from "./skills.js";

const MAX_NODES = 400;
const SHAPES = {
  skill: () => svg("rect.shape", { x: -12, y: -12, width: 24, height: 24, rx: 6 }),
  memory: () => svg("path.shape", { d: "M0-13 13 0 0 13-13 0z" }),
  run: () => svg("circle.shape", { r: 9 }),
};

const LINES = {
  learned_from: "learned from",
  "used_in.unchecked": "used",
  "used_in.succeeded": "succeeded",
  "used_in.failed": "failed",
  tried_on: "tried on",
  related: "related",
};

function evidence({ node, revision, because }) {
  const own = node.kind === "skill" ? path`#/skills/${node.label}` : null;
  const link = h("a", { href: node.kind === "run" ? runHref(node.id) : own }, node.label);
  const what = revision ? [`revision ${revision.revision}, by ${revision.author}`, time(revision.time)] : [node.kind, node.status, node.outcome];
  const words = revision && node.kind !== "run" ? h("span", revision.reason) : [link, revision?.reason && h("p.reason", revision.reason)];
  const saved = node.saved?.runs > 0 && `has saved about ${node.saved.failures} failures, ${node.saved.steps} steps and ${node.saved.tokens} tokens in ${node.saved.runs} runs`;
  const worth = !revision && node.trial && facts(aboutTrial(node.trial), saved);
  return h("li", facts(...what), revision && node.kind === "run" && "Taught by ", words, worth, because.length > 0 && h("ul", because.map(evidence)));
}

/** Dragging moves it and the wheel zooms. Returns a function that zooms too. */
function explorable(picture, nodes) {
  const span = (axis, margin) => [Math.min(...nodes.map((it) => it[axis])) - margin, Math.max(...nodes.map((it) => it[axis])) + margin];
  const [[left, right], [top, bottom]] = [span("x", 110), span("y", 50)];
  const view = { x: (left + right) / 2, y: (top + bottom) / 2, width: Math.max(right - left, 420), height: Math.max(bottom - top, 420) };
  const apply = () => picture.setAttribute("viewBox", [view.x - view.width / 2, view.y - view.height / 2, view.width, view.height].join(" "));
  const zoom = (factor) => apply(Object.assign(view, { width: view.width * factor, height: view.height * factor }));
  const move = (x, y) => apply(Object.assign(view, { x: view.x + x / picture.getScreenCTM().a, y: view.y + y / picture.getScreenCTM().a }));
  picture.addEventListener("wheel", (event) => (event.preventDefault(), zoom(event.deltaY > 0 ? 1.1 : 1 / 1.1)), { passive: false });
  picture.addEventListener("pointermove", (event) => event.buttons === 1 && move(-event.movementX, -event.movementY));
  picture.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [-40, 0], ArrowRight: [40, 0], ArrowUp: [0, -40], ArrowDown: [0, 40] }[event.key];
    if (step) event.preventDefault(), move(...step);
  });
  apply();
  return zoom;
}

export async function graph(signal, around) {
  const whole = await get(around ? path`graph?around=${around}&depth=2` : "graph");
  if (!whole.nodes.length) return [heading("Learning graph"), empty("Nothing has been learned yet. Skills and memories appear here, with the runs that taught them.")];
  const first = (one, other) => (other.id === around) - (one.id === around) || (one.kind === "run") - (other.kind === "run") || other.time.localeCompare(one.time);
  const nodes = whole.nodes.sort(first).slice(0, MAX_NODES);
  const byId = new Map(nodes.map((it) => [it.id, it]));
  const edges = whole.edges.map((it) => ({ ...it, from: byId.get(it.source), to: byId.get(it.target) })).filter((it) => it.from && it.to);
  arrange(nodes, edges);
  // A phone is tall, not wide.
  if (innerWidth < innerHeight) nodes.forEach((it) => ([it.x, it.y] = [it.y * 1.3, it.x * 0.7]));

  const side = h("section.panel.evidence", { "aria-live": "polite" }, h("p.muted", "Choose a node to see where it has come from."));
  let chosen;
  const choose = async (node) => {
    chosen = node;
    const own = edges.filter((it) => it.from === node || it.to === node);
    const near = new Set([node, ...own.flatMap((it) => [it.from, it.to])]);
    nodes.forEach((it) => (it.element.classList.toggle("far", !near.has(it)), it.element.classList.toggle("chosen", it === node)));
    edges.forEach((it) => it.element.classList.toggle("far", !own.includes(it)));
    const found = await get(path`graph/why/${node.id}`).catch((error) => toast(error.message));
    if (found && chosen === node) fill(side, h("ul", evidence(found)), h("a", { href: path`#/graph/${node.id}` }, "Only what is near it"));
  };
  for (const edge of edges) {
    const { from, to, kind, outcome, trial } = edge;
    const words = [kind.replace("_", " "), outcome, trial && `without it: ${trial.without.succeeded ? "succeeded" : "failed"}`].filter(Boolean);
    edge.element = svg(`line.edge.${kind}.${outcome ?? "unchecked"}`, { x1: from.x, y1: from.y, x2: to.x, y2: to.y }, svg("title", words.join(", ")));
  }
  for (const node of nodes) {
    const onkeydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), choose(node));
    const attributes = { transform: `translate(${node.x} ${node.y})`, tabindex: 0, role: "button", "aria-label": `${node.kind} ${node.label}` };
    const parts = [svg("circle.reach", { r: 30 }), SHAPES[node.kind](), svg("text", { y: 29 }, clip(node.label, 24))];
    node.element = svg(`g.node.${node.kind}`, { ...attributes, onclick: () => choose(node), onkeydown }, parts);
  }
  const picture = svg("svg", { role: "group", "aria-label": "The learning graph" }, [...edges, ...nodes].map((it) => it.element));
  const zoom = explorable(picture, nodes);
  const zoomer = (label, sign, factor) => h("button", { "aria-label": label, onclick: () => zoom(factor) }, sign);
  const key = (kind) => h("span.key", svg(`svg.node.${kind}`, { viewBox: "-14 -14 28 28" }, SHAPES[kind]()), kind);
  const line = ([classes, words]) => h("span.key", svg("svg", { viewBox: "0 -7 14 14" }, svg(`line.edge.${classes}`, { x2: 14 })), words);
  const shown = nodes.length < whole.nodes.length && `the newest ${nodes.length} of ${whole.nodes.length} nodes`;
  if (byId.has(around)) choose(byId.get(around));
  return [
    heading("Learning graph", zoomer("Zoom in", "+", 0.8), zoomer("Zoom out", "−", 1.25), facts(...Object.keys(SHAPES).map(key), ...Object.entries(LINES).map(line), shown, around && h("a", { href: "#/graph" }, "Show all"))),
    h("div.explorer", h("div.panel.picture", picture), side),
  ];
}
