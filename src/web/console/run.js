// One run: its timeline, live, and a slider that winds it back.

import { follow, get, keepFresh, path, post } from "./api.js";
import { approvalCard, ratingButtons } from "./approvals.js";
import { runTable } from "./board.js";
import { fill, h, redraw, redrawEach } from "./dom.js";
import { changesOfCall, filesPanel } from "./files.js";
import { markdown } from "./markdown.js";
import { badge, button, clip, composer, count, editAsDiff, facts, money, runBadges, runHref, runLink, short, time, tokens } from "./parts.js";
import { sentAt } from "./request.js";
import { stepsPanel } from "./steps.js";

const MAX_CHILDREN = 50;
const LIVE_OUTPUT = 20_000;
const isOver = (run) => !run.activity;

/** The beats as elements. Each knows its version, so that what came later can be hidden. */
class Timeline {
  element = h("ol.timeline");
  calls = new Map();
  marked = [];
  /** It rises whenever the files may have changed. */
  filesRevision = 0;

  constructor(run) {
    this.run = run;
  }

  mark(element, beat) {
    this.marked.push([element, beat.inherited ? 0 : beat.version]);
    return element;
  }

  add(beat) {
    const item = (...parts) => this.element.append(this.mark(h(`li.${beat.kind}`, parts), beat));
    if (beat.kind === "prompt") {
      item(facts(h("strong", beat.actor), time(beat.time), beat.mode !== "queue" && `to ${beat.mode}`), h("p.text", beat.text));
    } else if (beat.kind === "reply" && (beat.text || beat.reasoning)) {
      const used = [tokens(beat.usage) > 0 && count(tokens(beat.usage), "token"), beat.usage.cost != null && `cost ${money(beat.usage.cost)}`];
      const reasoning = beat.reasoning && h("details", h("summary.muted", "Reasoning"), h("p.text.muted", beat.reasoning));
      item(facts(h("strong", "Agent"), time(beat.time), ...used), reasoning, markdown(beat.text));
    } else if (beat.kind === "call") {
      const summary = h("summary", h("strong", beat.tool), h("code", clip(beat.subject, 200)));
      const given = beat.edit ? editAsDiff(beat.edit.path, beat.edit.old, beat.edit.new) : h("pre.muted", beat.arguments);
      const [live, details] = [h("pre.output"), h("details", summary, given)];
      this.calls.set(beat.call, { summary, details, live });
      item(details, live);
    } else if (beat.kind === "result" && this.calls.has(beat.call)) {
      const { summary, details, live } = this.calls.get(beat.call);
      live.remove();
      summary.append(this.mark(badge(beat.outcome), beat));
      details.append(this.mark(h("pre.output", beat.text), beat));
    } else if (beat.kind === "changes") {
      this.filesRevision += 1;
      this.calls.get(beat.call)?.details.after(this.mark(changesOfCall(this.run, beat), beat));
    } else if (beat.kind === "note") {
      item(h(`p.text.${beat.is_error ? "problem" : "muted"}`, beat.text));
    }
  }

  windTo(version) {
    this.marked.forEach(([element, own]) => (element.hidden = own > version));
  }
}

function header(run, refresh) {
  const [own, below] = [run.usage, run.children_usage];
  const isOneSum = own.currency === below.currency && own.cost != null;
  const costs = isOneSum ? [{ ...own, cost: own.cost + (below.cost ?? 0) }] : [own, below].filter((it) => it.cost != null);
  const cancel = async () => refresh(await post(path`runs/${run.id}/cancel`));
  const retry = async () => refresh((location.hash = runHref((await post(path`runs/${run.id}/retry`)).id)));
  const steps = run.workflow ? count(run.workflow.steps.length, "step") : count(run.steps, "step");
  return [
    h("h1", clip(run.prompt?.trim().split("\n")[0] || short(run.id), 120)),
    !isOver(run) && button(run.workflow?.cleanup_until ? "Stop the cleanup" : "Cancel", cancel, "danger"),
    run.workflow && run.status === "failed" && button("Retry", retry),
    isOver(run) && ratingButtons(run.id, refresh),
    facts(
      runBadges(run),
      run.verify && ["verify: ", h("code", clip(run.verify, 80))],
      h("span.mono", short(run.id)),
      run.model,
      run.workflow?.revision && `revision ${run.workflow.revision}`,
      run.workflow?.waits_for_key && `waits for its concurrency key, ${run.workflow.concurrency_key}`,
      !run.fresh_workspace && run.workspace && h("span.mono", run.workspace),
      steps,
      count(tokens(run.usage) + tokens(run.children_usage), "token"),
      costs.length > 0 && `cost ${costs.map((it) => `${money(it.cost)} ${it.currency ?? ""}`.trim()).join(" and ")}`,
      run.parent && [run.forked_at ? "fork of " : "child of ", runLink(run.parent, run.forked_at)],
      run.schedule && h("a", { href: path`#/schedules/${run.schedule}` }, run.schedule),
      run.rating && `rated ${run.rating}`,
      run.opinion && `its review's opinion, which is no check: ${run.opinion.text}`,
      run.problem && h("span.problem", run.problem),
    ),
  ];
}

function relatives(children, lessons) {
  const link = ({ lesson, how }) => h("a.chip", { href: path`#/graph/${lesson}` }, `${how} ${lesson.replace(":", " ")}`);
  return [children.length > 0 && [h("h2", "Runs below it"), runTable(children)], lessons.length > 0 && h("div.row", lessons.map(link))];
}

export async function run(signal, id, startAt) {
  const timeline = new Timeline(id);
  const files = filesPanel(id, () => refresh());
  const [steps, showSteps] = stepsPanel();
  const [top, requests, below, draft] = [h("header.page"), h("div.stack"), h("div.stack"), h("div.draft")];
  const [seen, place] = [h("div"), h("output.muted")];
  const slider = h("input", { type: "range", min: 1, "aria-label": "Version" });
  const children = new Map();
  let [state, reached, isFollowing, refresh] = [null, 0, false, () => {}];
  /** The version that is shown, or null for the present. */
  let at = Number(startAt) || null;
  let [written, answered, lookup] = [{ request: 0, text: "" }, 0, 0];

  const fork = composer("Another prompt for the fork (optional)", "Fork from here", async (prompt) => {
    const made = await post(path`runs/${id}/fork`, { at: at ?? reached, prompt: prompt.trim() || undefined, attended: true });
    location.hash = runHref(made.id);
  });
  fork.querySelector("textarea").required = false;
  const past = h("section.past.panel", { "aria-label": "At this version" }, h("h2", "What the model saw"), seen, fork);
  const mode = h("select", { "aria-label": "During a turn" }, ["queue", "steer", "interrupt"].map((it) => h("option", it)));
  const send = async (prompt) => refresh(await post(path`runs/${id}/messages`, { prompt, mode: mode.value, attended: true }));
  const message = composer("Send a message", "Send", send, mode);
  const present = h("div.stack", draft, requests, below, message);
  const live = h("button", { onclick: () => wind(null) }, "Now");

  function position() {
    [slider.max, slider.value] = [reached, at ?? reached];
    place.textContent = `${at ?? reached} of ${reached}`;
    [past.hidden, live.disabled, present.hidden] = [!at, !at, Boolean(at)];
    timeline.windTo(at ?? Infinity);
  }

  const showFiles = () => files.show(state, at, timeline.filesRevision);

  function wind(version) {
    at = version;
    position();
    clearTimeout(lookup);
    const look = async () => {
      const shown = await sentAt(id, version);
      if (at === version) fill(seen, shown);
    };
    lookup = setTimeout(() => Promise.all([version && look(), showFiles()]), 120);
  }

  function hear(name, data) {
    if (name === "token" && data.request > answered && (data.offset === 0 || data.request === written.request)) {
      written = { request: data.request, text: (data.offset ? written.text : "") + data.text };
      fill(draft, markdown(written.text, draft.firstChild ?? undefined));
    } else if (name === "output" && timeline.calls.has(data.call)) {
      const { live } = timeline.calls.get(data.call);
      live.textContent = (live.textContent + data.text).slice(-LIVE_OUTPUT);
    } else if (!name) refresh();
  }

  refresh = await keepFresh(signal, 1500, async () => {
    state = await get(path`runs/${id}`);
    while (reached < state.version) {
      const page = await get(path`runs/${id}/timeline?after=${reached}`);
      page.beats.forEach((beat) => timeline.add(beat));
      answered = page.beats.findLast((it) => !it.inherited && ["reply", "note"].includes(it.kind))?.version ?? answered;
      if (page.version === reached) break;
      reached = page.version;
    }
    if (written.request < answered) fill(draft);
    const ids = state.workflow ? state.reviews : [...state.children, ...state.reviews].slice(-MAX_CHILDREN);
    for (const child of ids.filter((it) => !children.has(it) || !isOver(children.get(it)))) children.set(child, await get(path`runs/${child}`));

    redraw(top, state, () => header(state, () => refresh()));
    showSteps(state.workflow);
    redrawEach(requests, state.approvals, (it) => it.id + it.requested_at, (it) => approvalCard(it, () => refresh()));
    redraw(below, [ids.map((it) => children.get(it)), state.lessons], (it) => relatives(...it));
    [mode.hidden, message.hidden] = [isOver(state), Boolean(state.workflow || state.problem)];
    position();
    await showFiles();
    if (!isOver(state) && !isFollowing) {
      isFollowing = true;
      // The next refresh opens a stream that has broken off again.
      follow(id, reached, signal, hear).catch(() => {}).then(() => (isFollowing = false));
    }
  });
  slider.addEventListener("input", () => wind(slider.valueAsNumber));
  wind(at && Math.min(at, reached));
  return [top, steps, h("div.slider", slider, place, live), h("div.run", h("div.stack", timeline.element, files.element, present), past)];
}
