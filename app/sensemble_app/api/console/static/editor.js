// Writing a job. It is checked and planned as it is typed, and nothing runs before it is sent.

import { describeRoute } from "./actions.js";
import { api, apiText } from "./api.js";
import {
  attempt,
  button,
  bytes,
  count,
  debounced,
  duration,
  field,
  fill,
  h,
  notice,
  select,
  table,
} from "./dom.js";
import { base64Of, isTable, placeOf, tableUses, usingTable, withFiles } from "./files.js";

const DRAFT = "sensemble-draft";
// They outlast a visit to another page, as the text does.
const attached = new Map();

export async function editorPage(page, { signal, query }) {
  document.title = "New job · Sensemble";
  const examples = await api("console/examples", { signal });
  const text = h("textarea", {
    "aria-label": "The job, in YAML or JSON",
    "aria-describedby": "verdict",
    spellcheck: "false",
    wrap: "off",
    autocapitalize: "off",
  });
  const [lines, verdict, files, message] = [
    h("div", { class: "lines", "aria-hidden": "true" }),
    h("div", { id: "verdict" }),
    h("ul", { class: "files" }),
    h("div"),
  ];
  const start = h("button", { class: "primary", title: "Ctrl+Enter" }, "Run");
  const undo = button("Put the earlier text back", () => replace(earlier), { hidden: true });
  let version = 0,
    prepared,
    earlier,
    checking = Promise.resolve();

  // The body to send. With files, the server first reads them into the job.
  function body() {
    prepared ??= (async (value) => {
      const named = [...attached].filter(
        ([name]) =>
          /^petab:/m.test(value) || value.includes(name) || /\bfile\b|\bsbml\b/.test(value),
      );
      if (!named.length && !/\b(file|sbml|petab)"?\s*:/.test(value))
        return { body: value, type: "application/yaml" };
      const files = Object.fromEntries(
        await Promise.all(named.map(async ([name, file]) => [name, await base64Of(file)])),
      );
      return {
        body: await apiText("console/assemble", {
          method: "POST",
          json: { text: value, files },
          signal,
        }),
        type: "application/json",
      };
    })(text.value);
    prepared.catch(() => (prepared = null));
    return prepared;
  }

  function showLines(marked) {
    const total = text.value.split("\n").length;
    const numbers = (from, to) =>
      Array.from({ length: to - from }, (_, at) => `${from + at + 1}\n`).join("");
    fill(
      lines,
      marked
        ? [numbers(0, marked - 1), h("mark", {}, marked), numbers(marked, total)]
        : numbers(0, total),
    );
    lines.scrollTop = text.scrollTop;
    text.ariaInvalid = marked ? "true" : null;
  }

  function showError(error) {
    if (error.name === "AbortError") return;
    const place = placeOf(text.value, error);
    const line = place === null ? 0 : text.value.slice(0, place).split("\n").length;
    const visit = () => {
      text.setSelectionRange(place, `${text.value}\n`.indexOf("\n", place));
      text.focus();
    };
    showLines(line);
    fill(verdict, notice("error", error.message), line > 0 && button(`Go to line ${line}`, visit));
  }

  // One at a time, and only for the latest text.
  const check = debounced(400, () => {
    const own = version;
    checking = checking.then(async () => {
      if (own !== version || signal.aborted) return;
      try {
        const plan = await api("plan", { method: "POST", signal, ...(await body()) });
        if (own === version) fill(verdict, planOf(plan));
      } catch (error) {
        if (own === version) showError(error);
      }
      if (own === version) verdict.ariaBusy = null;
    });
  });

  function changed() {
    [version, prepared, verdict.ariaBusy] = [version + 1, null, "true"];
    try {
      sessionStorage.setItem(DRAFT, text.value);
    } catch {} // A text of megabytes is not kept.
    showLines();
    fill(
      files,
      [...attached].map(([name, file]) =>
        h(
          "li",
          { class: "row" },
          h("span", {}, `${name}, ${bytes(file.size)}`),
          isTable(name) &&
            !/^petab:/m.test(text.value) &&
            tableUses.map((use) =>
              button(`Use as ${use}`, () => replace(usingTable(text.value, name, use))),
            ),
          button("Remove", () => (attached.delete(name), changed()), {
            "aria-label": `Remove ${name}`,
          }),
        ),
      ),
    );
    check();
  }

  function replace(value) {
    if (text.value && value !== text.value) [earlier, undo.hidden] = [text.value, false];
    text.value = value;
    changed();
  }

  const add = (list) =>
    attempt(message, async () => replace(await withFiles(text.value, [...list], attached)));

  async function run(event) {
    event.preventDefault();
    if (start.disabled) return;
    start.disabled = true;
    try {
      location.hash = `#/jobs/${(await api("jobs", { method: "POST", ...(await body()) })).id}`;
    } catch (error) {
      showError(error);
    }
    start.disabled = false;
  }

  text.value = sessionStorage.getItem(DRAFT) ?? "";
  if (/^[0-9a-f]{32}$/.test(query.get("from"))) {
    const draft = await api(`console/jobs/${query.get("from")}/draft`, { signal });
    for (const [name, content] of Object.entries(draft.files))
      attached.set(name, new File([content], name));
    history.replaceState(null, "", "#/new");
    replace(draft.text);
  } else replace(text.value || examples[0].text);

  const example = select([["", "Choose one"], ...examples.map(({ name }, at) => [at, name])], {
    onchange: () => example.value && replace(examples[example.value].text),
  });
  const chooser = h("input", {
    type: "file",
    multiple: true,
    onchange: () => add(chooser.files).then(() => (chooser.value = "")),
  });
  const ondrop = (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    add(event.dataTransfer.files);
  };
  const ondragover = (event) =>
    event.dataTransfer.types.includes("Files") && event.preventDefault();
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && run(event);
  text.addEventListener("input", changed);
  text.addEventListener("scroll", () => (lines.scrollTop = text.scrollTop));
  fill(
    page,
    h(
      "form",
      { onsubmit: run, ondrop, ondragover, onkeydown },
      h("h1", {}, "New job"),
      h(
        "div",
        { class: "row" },
        field("Start from an example", example),
        field("Add or drop SBML, PEtab, table or job files", chooser),
        undo,
      ),
      message,
      files,
      h(
        "div",
        { class: "columns" },
        h("div", { class: "editor" }, lines, text),
        h("div", {}, h("div", { class: "row" }, start), verdict),
      ),
    ),
  );
}

function planOf({ route, members, estimate, alternatives }) {
  const others = alternatives.map(({ engine, device, reason }) =>
    h("li", {}, `Not ${engine} on ${device}: ${reason}`),
  );
  return [
    h("h2", {}, "Plan"),
    h("p", {}, describeRoute(route)),
    table([
      ["Members", "Time", "Memory", "Result"],
      [
        count(members),
        `about ${duration(estimate.seconds)}`,
        bytes(estimate.memory_bytes),
        bytes(estimate.result_bytes),
      ],
    ]),
    h(
      "details",
      {},
      h("summary", {}, "Why"),
      h(
        "ul",
        {},
        [...route.reasons, ...estimate.basis].map((reason) => h("li", {}, reason)),
        others,
      ),
    ),
  ];
}
