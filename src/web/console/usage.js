// Tokens and cost of the last 30 days.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { empty, heading, money, number, table, tokens } from "./parts.js";

const [DAYS, COLOURS] = [30, 5];

// Each currency is a measure of its own.
function measuresOf(rows) {
  const currencies = [...new Set(rows.filter((it) => it.cost > 0).map((it) => it.currency))];
  const cost = (currency) => [currency ? `Cost in ${currency}` : "Cost", [(it) => Number((it.currency === currency && it.cost) || 0), money]];
  const costs = (currencies.length ? currencies : [undefined]).map(cost);
  return { Tokens: [tokens, number], ...Object.fromEntries(costs), Calls: [(it) => it.calls, number] };
}

const sum = (rows, measure) => rows.reduce((total, it) => total + measure(it), 0);

function chart(rows, models, [measure, format]) {
  const days = Array.from({ length: DAYS }, (_, place) => new Date(Date.now() - (DAYS - 1 - place) * 86_400_000).toISOString().slice(0, 10));
  const of = (day) => rows.filter((it) => it.day === day);
  const highest = Math.max(...days.map((day) => sum(of(day), measure)));
  const piece = (row) => {
    const element = h(`span.series-${models.indexOf(row.model) % COLOURS}`);
    element.style.height = `${(100 * measure(row)) / (highest || 1)}%`;
    return element;
  };
  const bar = (day) => {
    const label = `${day}: ${format(sum(of(day), measure))}`;
    return h("div.bar", { role: "img", title: label, "aria-label": label }, of(day).map(piece));
  };
  return [h("p.muted", format(highest)), h("div.chart", days.map(bar)), h("div.axis.muted", h("span", days[0]), h("span", "today, in UTC"))];
}

export async function usage() {
  const rows = await get(`usage?by=day,model&days=${DAYS}`);
  if (!rows.length) return [heading("Usage"), empty(`No model has been asked in the last ${DAYS} days.`)];
  const [models, picture] = [[...new Set(rows.map((it) => it.model))].sort(), h("section.panel")];
  const measures = measuresOf(rows);
  const choose = (name) => {
    tiles.forEach((tile) => tile.setAttribute("aria-pressed", tile.value === name));
    fill(picture, chart(rows, models, measures[name]));
  };
  const tiles = Object.entries(measures).map(([name, [measure, format]]) =>
    h("button.tile", { value: name, onclick: () => choose(name) }, h("span.muted", name), h("strong", format(sum(rows, measure)))),
  );
  const row = (model, place) => {
    const own = rows.filter((it) => it.model === model);
    const unpriced = sum(own, (it) => it.unpriced_calls);
    const totals = Object.values(measures).map(([measure, format]) => format(sum(own, measure)));
    return [[h(`span.swatch.series-${place % COLOURS}`), model], ...totals, unpriced > 0 && number(unpriced)];
  };
  choose("Tokens");
  return [heading("Usage", h("span.muted", `the last ${DAYS} days`)), h("div.tiles", tiles), picture, table(["Model", ...Object.keys(measures), "Calls with no price"], models.map(row))];
}
