// What a run has done to files: each call's diff, the files at a version, download and undo.

import { get, path, post, request } from "./api.js";
import { fill, h, redraw, toast } from "./dom.js";
import { badge, button, count, diff, inert, number, short } from "./parts.js";

const MAX_ROWS = 300;

const upTo = (version) => (version ? path`at=${version}` : "");

/** An element whose content is fetched when it is first unfolded. */
function folded(summary, load) {
  const body = h("div.stack");
  const ontoggle = () => body.hasChildNodes() || load().then((it) => fill(body, it), (error) => fill(body, h("p.problem", error.message)));
  return h("details", { ontoggle }, h("summary", summary), body);
}

function rows(items, row) {
  return [items.slice(0, MAX_ROWS).map(row), items.length > MAX_ROWS && h("p.muted", `and ${number(items.length - MAX_ROWS)} more`)];
}

function change(it) {
  const remark = it.left ? `left: ${it.left}` : it.not_captured ? "not captured" : it.uncertain && `uncertain: ${it.uncertain}`;
  const line = [badge(it.change), " ", h("code", inert(it.path)), remark && h("span.problem", ` ${remark}`)];
  return it.patch ? h("div", line, diff(it.patch)) : h("div", line);
}

export function changesOfCall(run, { call, changes, more, inherited }) {
  const summary = `Changed ${count(changes.length + more, "file")}`;
  // A fork's ancestor has the snapshots of these.
  const load = async () => rows(inherited ? changes : await get(path`runs/${run}/changes?patch=true&call=${call}`), change);
  return h("div.changes", folded(summary, load));
}

function file(run, version, it) {
  const line = [h("code", inert(it.path)), h("span.muted", it.not_captured ? " not captured" : ` ${count(it.size, "byte")}`)];
  const text = async () => (await request(path`runs/${run}/file?masked=true&path=${it.path}&` + upTo(version))).text();
  return it.kind === "folder" || it.not_captured ? h("div", line) : folded(line, async () => h("pre", inert(await text())));
}

async function download(run, version) {
  const archive = await (await request(path`runs/${run}/archive?` + upTo(version))).blob();
  const link = h("a", { href: URL.createObjectURL(archive), download: `${short(run)}.tar` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** `show` draws it for a version, or with null for the present, unless the files' revision is as it was. */
export function filesPanel(run, refresh) {
  const element = h("section.files.panel.stack", { "aria-label": "Files", hidden: true });
  let asked;

  async function undo(version) {
    if (!confirm(version ? `Revert the changes to files after version ${version}?` : "Revert all of this run's changes to files?")) return;
    const changes = await post(path`runs/${run}/undo`, { to: version ?? undefined });
    const left = changes.filter((it) => it.left).map((it) => `${it.path} (${it.left})`);
    if (left.length > 0) toast(`Left as they are: ${left.slice(0, 5).join(", ")}${left.length > 5 ? ", and more" : ""}`);
    else if (changes.length === 0) toast("There is no change to undo.");
    refresh();
  }

  async function show(state, version, revision) {
    const key = JSON.stringify([version, revision, state.activity ? null : state.version]);
    if (asked === key) return;
    asked = key;
    const changes = await get(path`runs/${run}/changes?` + upTo(version)).catch(() => []);
    if (asked !== key) return;
    element.hidden = !revision && changes.length === 0 && !state.fresh_workspace;
    redraw(element, [key, changes], () => [
      h("h2", version ? `Files at version ${version}` : "Files"),
      changes.length > 0 ? rows(changes, change) : h("p.muted", "No file has been changed."),
      changes.length > 0 && folded("Diff", async () => rows(await get(path`runs/${run}/changes?patch=true&` + upTo(version)), change)),
      folded("All files", async () => rows(await get(path`runs/${run}/files?` + upTo(version)), (it) => file(run, version, it))),
      h(
        "div.row",
        button("Download", () => download(run, version)),
        !state.activity && (version || changes.length > 0) && button(version ? "Undo later changes" : "Undo", () => undo(version), "danger"),
      ),
    ]);
  }

  return { element, show };
}
