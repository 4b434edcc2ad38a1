// All that waits for a person: calls, questions, and changes to skills and memories.

import { get, keepFresh, path, post } from "./api.js";
import { h, redrawEach, toast } from "./dom.js";
import { button, composer, diff, editAsDiff, empty, facts, heading, inert, runLink, time } from "./parts.js";

/** A file's change as a diff. Otherwise the text, which is all that is asked. */
function subject({ tool, text, arguments: given }) {
  const workdir = tool === "terminal" && JSON.parse(given || "{}").workdir;
  if (workdir) return h("pre", inert(`${text}\n(in the folder ${workdir})`));
  if (!["write_file", "patch"].includes(tool)) return h("pre", inert(text));
  const { path: file, old_string, new_string, content, replace_all } = JSON.parse(given);
  return [editAsDiff(file, old_string, new_string ?? content), replace_all && h("p.muted", "At every place that has it.")];
}

export function approvalCard(request, refresh) {
  const answer = async (decision, text = "") => refresh(await post(path`approvals/${request.id}`, { decision, text }));
  const rules = request.rules.length > 0 && `${request.workflow ? "" : "by the rule "}${request.rules.join(", ")}`;
  const approvers = request.approvers && `only ${request.approvers.join(" or ")} may approve`;
  const origin = facts(runLink(request.run), time(request.requested_at), `for ${request.requester}`, rules, approvers);
  if (request.kind === "question") {
    const choices = request.choices.map((choice) => button(choice, () => answer("approve", choice)));
    return h("section.panel.asks", h("h3", "A question"), origin, h("p.text", request.text), composer("Your answer", "Answer", (text) => answer("approve", text), choices));
  }
  const choices = [
    button("Approve", () => answer("approve"), "primary"),
    request.always && button(request.grants ? "Always in this project" : "Always in this run", () => answer("always")),
    button("Deny", () => answer("deny"), "danger"),
  ];
  const always = request.always && h("p.muted", inert(`"Always" allows${request.grants ? "" : ", for the rest of this run,"} ${request.always}.`));
  return h("section.panel.asks", h("h3", `${request.workflow ? `The workflow ${request.workflow}` : request.tool} needs approval`), origin, subject(request), always, h("div.row", choices));
}

function proposalCard(proposal, refresh) {
  const decide = (accept) => async () => refresh(await post(path`proposals/${proposal.id}`, { accept }));
  return h(
    "section.panel",
    h("h3", `A change to the ${proposal.lesson.replace(":", " ")}`),
    facts(`by ${proposal.author}`, proposal.run && runLink(proposal.run), time(proposal.time), `held as ${proposal.hold}`),
    h("p.text", proposal.reason),
    diff(proposal.diff),
    h("div.row", button("Accept", decide(true), "primary"), button("Reject", decide(false), "danger")),
  );
}

function learnedCard({ lesson, text, author, run, time: when }) {
  const title = h("h3", author === "engine" ? "Withdrawn: " : "Learned: ", h("a", { href: path`#/graph/${lesson}` }, `the ${lesson.replace(":", " ")}`));
  return h("section.panel", title, facts(`by ${author}`, run && runLink(run), time(when)), h("p.text", text), run && h("div.row", ratingButtons(run)));
}

export function ratingButtons(run, refresh = () => toast("The run is rated.")) {
  return ["good", "bad"].map((rating) => button(`Rate ${rating}`, async () => refresh(await post(path`runs/${run}/rating`, { rating }))));
}

export async function approvals(signal) {
  const [requests, proposals, learned, nothing] = [h("div.stack"), h("div.stack"), h("div.stack"), empty("Nothing waits for you.")];
  const refresh = await keepFresh(signal, 2000, async () => {
    const [open, proposed, news] = await Promise.all([get("approvals"), get("proposals"), get("learned")]);
    const distinct = [...new Map(open.map((it) => [it.id, it])).values()];
    redrawEach(requests, distinct, (it) => it.id + it.requested_at, (it) => approvalCard(it, () => refresh()));
    redrawEach(proposals, proposed, (it) => it.id, (it) => proposalCard(it, () => refresh()));
    redrawEach(learned, news.learned.toReversed(), (it) => it.lesson + it.revision, learnedCard);
    nothing.hidden = open.length + proposed.length > 0;
  });
  return [heading("Approvals"), nothing, requests, proposals, learned];
}
