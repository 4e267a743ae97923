// Elements are built node by node and never from HTML, so a user's text is always text.

const SVG = "http://www.w3.org/2000/svg";

function build(element, properties, children) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export const h = (tag, properties, ...children) =>
  build(document.createElement(tag), properties, children);

export const svg = (tag, properties, ...children) =>
  build(document.createElementNS(SVG, tag), properties, children);

export function fill(element, ...children) {
  const all = children.flat(Infinity).filter((child) => child != null && child !== false);
  element.replaceChildren();
  for (const child of all) element.append(child);
  return element;
}

export const button = (text, onclick, properties) =>
  h("button", { type: "button", onclick, ...properties }, text);

export const field = (text, input) => h("label", { class: "field" }, h("span", {}, text), input);

export const select = (options, properties, chosen) =>
  h(
    "select",
    properties,
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );

export const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);

export const notice = (kind, text) =>
  h("p", { class: `notice ${kind}`, role: kind === "error" ? "alert" : null }, text);

export function table([head, ...rows], properties) {
  const cells = (tag, row) =>
    h(
      "tr",
      {},
      row.map((cell) => h(tag, {}, cell)),
    );
  const content = [
    h("thead", {}, cells("th", head)),
    h(
      "tbody",
      {},
      rows.map((row) => cells("td", row)),
    ),
  ];
  return h("div", { class: "scrolls" }, h("table", properties, content));
}

export function confirmed(question, verb) {
  return new Promise((resolve) => {
    const answers = [
      button("Keep it", () => dialog.close()),
      button(verb, () => dialog.close("yes"), { class: "danger" }),
    ];
    const dialog = h(
      "dialog",
      { "aria-label": question },
      h("p", {}, question),
      h("div", { class: "row" }, answers),
    );
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
    document.body.append(dialog);
    dialog.showModal();
  });
}

// Runs an action, and shows in `place` what goes wrong with it.
export async function attempt(place, action) {
  try {
    await action();
    fill(place);
  } catch (error) {
    if (error.name !== "AbortError") fill(place, notice("error", error.message));
  }
}

// Calls `action` until it returns false or the page is left. A hidden tab asks nothing.
export async function repeat(signal, milliseconds, action) {
  while (!signal.aborted && (document.hidden || (await action()) !== false)) {
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

export function debounced(milliseconds, action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

export const count = (number) => number.toLocaleString("en-US");

export const moment = (text) =>
  new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function bytes(number) {
  const power = Math.min(Math.floor(Math.log10(number || 1) / 3), 4);
  return `${+(number / 1000 ** power).toPrecision(3)} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${+(seconds * 1000).toPrecision(2)} ms`;
  return seconds < 120 ? `${+seconds.toPrecision(2)} s` : `${count(Math.round(seconds / 60))} min`;
}
