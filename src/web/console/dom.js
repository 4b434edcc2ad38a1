// Making elements. A string is only ever a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";

const nodes = (children) => children.flat(Infinity).filter((it) => it || it === 0);

function make(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(rest));
  return element;
}

/** `h("a.card", { href, onclick }, ...children)`; the attributes may be left out. */
export const h = (selector, ...rest) => make((tag) => document.createElement(tag), selector, rest);
export const svg = (selector, ...rest) => make((tag) => document.createElementNS(SVG, tag), selector, rest);

export const fill = (element, ...children) => element.replaceChildren(...nodes(children));

const drawn = new WeakMap();

/** Draws only if the data has changed, and keeps the keyboard's place. */
export function redraw(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const focused = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  fill(element, draw(data));
  if (focused) element.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus();
}

/** Keeps an element for each item, so that what is typed or unfolded in one outlasts changes to the others. */
export function redrawEach(element, items, keyOf, draw) {
  const old = new Map([...element.children].map((child) => [child.dataset.key, child]));
  items.forEach((item, place) => {
    const key = keyOf(item);
    const child = old.get(key) ?? draw(item);
    child.dataset.key = key;
    if (element.children[place] !== child) element.insertBefore(child, element.children[place] ?? null);
    old.delete(key);
  });
  old.forEach((child) => child.remove());
}

export function toast(message) {
  const note = h("div.toast", { role: "alert", onclick: () => note.remove() }, message);
  document.querySelector(".toast")?.remove();
  document.body.append(note);
  setTimeout(() => note.remove(), 10_000);
}
