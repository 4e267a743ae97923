// The list of jobs. It keeps itself up to date, and its filters stand in the address.

import { actionsOf, nameOf, stateOf, STATES, tagsOf } from "./actions.js";
import { api, session } from "./api.js";
import {
  attempt,
  button,
  count,
  debounced,
  field,
  fill,
  h,
  moment,
  repeat,
  select,
} from "./dom.js";

const PAGE = 50;
const HEAD = ["Job", "State", "Members", "Submitted", ""];

export async function listPage(page, { signal, query }) {
  document.title = "Jobs · Sensemble";
  const choose = (name, all, values) =>
    select([["", all], ...values.map((value) => [value, value])], {}, query.get(name));
  const filters = {
    name: h("input", { type: "search", value: query.get("name"), maxlength: 200 }),
    tag: h("input", { type: "search", value: query.get("tag") }),
    state: choose("state", "any", STATES),
    since: h("input", { type: "date", value: query.get("since") }),
    owner: choose("owner", "anyone", session.owners),
  };
  const [body, message, outage, footer] = [
    h("tbody"),
    h("div"),
    h("div"),
    h("div", { class: "row" }),
  ];
  const shown = new Map();
  let cursors = [],
    asked = 0,
    footing;

  const chosen = () =>
    Object.fromEntries(
      Object.entries(filters)
        .map(([name, input]) => [name, input.value])
        .filter(([, value]) => value),
    );

  const refresh = () =>
    attempt(outage, async () => {
      const [ticket, { since, ...rest }] = [++asked, chosen()];
      const query = {
        ...rest,
        since: since && new Date(`${since}T00:00`).toISOString(),
        limit: PAGE,
        cursor: cursors.at(-1),
      };
      const { items, next } = await api("jobs", { query, signal });
      if (ticket !== asked) return;
      showRows(items);
      const state = JSON.stringify([items.length > 0, Boolean(next), cursors, chosen()]);
      footer.dataset.next = next;
      if (state !== footing) showFooter(items, next);
      footing = state;
    });

  // Rows that have not changed are left alone, so that the keyboard keeps its place.
  function showRows(jobs) {
    for (const id of shown.keys()) {
      if (jobs.some((job) => job.id === id)) continue;
      shown.get(id).row.remove();
      shown.delete(id);
    }
    jobs.forEach((job, at) => {
      const key = JSON.stringify([job.name, job.tags, job.share, job.description, job.ended_at]);
      if (shown.get(job.id)?.key !== key) {
        shown.get(job.id)?.row.remove();
        shown.set(job.id, { key, row: rowOf(job) });
      }
      const { row } = shown.get(job.id);
      fill(row.cells[1], stateOf(job));
      if (body.rows[at] !== row) body.insertBefore(row, body.rows[at] ?? null);
    });
  }

  function rowOf(job) {
    const sharing =
      job.owner !== session.owner
        ? `from ${job.owner}`
        : job.share.length > 0 && `shared with ${job.share.join(", ")}`;
    return h(
      "tr",
      {},
      h(
        "td",
        {},
        h("a", { class: "name", href: `#/jobs/${job.id}` }, nameOf(job)),
        tagsOf(job),
        sharing && h("small", {}, sharing),
      ),
      h("td"),
      h("td", { "data-unit": job.members === 1 ? " member" : " members" }, count(job.members)),
      h("td", {}, moment(job.created_at)),
      h("td", {}, h("div", { class: "row" }, actionsOf(job, message, refresh))),
    );
  }

  function showFooter(items, next) {
    const turn = (change) => () => (change(), refresh());
    const isFiltered = Object.keys(chosen()).length > 0;
    fill(
      footer,
      !items.length &&
        h(
          "p",
          {},
          isFiltered
            ? "No job fits these filters."
            : ["No jobs yet. ", h("a", { href: "#/new" }, "Start from an example.")],
        ),
      cursors.length > 0 &&
        button(
          "Newer",
          turn(() => cursors.pop()),
        ),
      next &&
        button(
          "Older",
          turn(() => cursors.push(footer.dataset.next)),
        ),
    );
  }

  const oninput = debounced(200, () => {
    if (signal.aborted) return;
    cursors = [];
    history.replaceState(null, "", `#/?${new URLSearchParams(chosen())}`);
    refresh();
  });
  fill(
    page,
    h("h1", {}, "Jobs"),
    h(
      "div",
      { class: "row filters", role: "search", oninput },
      field("Name", filters.name),
      field("Tag", filters.tag),
      field("State", filters.state),
      field("Since", filters.since),
      session.owners.length > 1 && field("Owner", filters.owner),
    ),
    message,
    outage,
    h(
      "table",
      { class: "jobs" },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          HEAD.map((text) => h("th", {}, text)),
        ),
      ),
      body,
    ),
    footer,
  );
  await repeat(signal, 1000, refresh);
}
