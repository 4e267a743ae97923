// The server: its workers and devices, and what the reader keeps on it.

import { STATES } from "./actions.js";
import { api, download, session } from "./api.js";
import {
  attempt,
  button,
  bytes,
  confirmed,
  count,
  fill,
  h,
  moment,
  notice,
  repeat,
  section,
  table,
} from "./dom.js";

export async function serverPage(page, { signal }) {
  document.title = "Server · Sensemble";
  const [workers, usage, engines, tensors, message, outage] = Array.from({ length: 6 }, () =>
    h("div"),
  );
  fill(engines, h("p", {}, "Asking the workers…"));
  fill(
    page,
    h("h1", {}, "Server"),
    h("p", {}, `Sensemble ${session.version}`),
    outage,
    section("Workers", workers),
    section("Engines and devices", engines),
    section("Your usage", usage),
    section("Your tensors", message, tensors),
  );

  api("engines", { signal }).then(
    ({ items }) =>
      fill(
        engines,
        table([
          ["Engine", "Devices", "Methods", "Detail"],
          ...items.map((engine) => [
            engine.name,
            engine.available ? engine.devices.join(", ") : "not available",
            engine.methods.join(", "),
            engine.detail,
          ]),
        ]),
      ),
    (error) => fill(engines, notice("error", error.message)),
  );

  const showTensors = (cursor) =>
    attempt(message, async () => {
      const { items, next } = await api("tensors", { query: { cursor }, signal });
      const remove = (id) =>
        attempt(message, async () => {
          if (!(await confirmed(`Delete tensor ${id}?`, "Delete"))) return;
          await api(`tensors/${id}`, { method: "DELETE" });
          showTensors(cursor);
        });
      const rows = items.map(({ id, shape, dtype, device, created_at }) => [
        h("code", {}, id),
        `${dtype} [${shape.join(", ")}]`,
        bytes(shape.reduce((a, b) => a * b) * (dtype === "float32" ? 4 : 8)),
        device,
        moment(created_at),
        h(
          "div",
          { class: "row" },
          button("Download", () =>
            attempt(message, () => download(`${id}.npy`, `tensors/${id}/data`)),
          ),
          button("Delete", () => remove(id)),
        ),
      ]);
      fill(
        tensors,
        rows.length
          ? table([["Id", "Array", "Size", "Device", "Made", ""], ...rows])
          : h("p", {}, "None. They come from uploads, and from jobs that keep arrays."),
        h(
          "div",
          { class: "row" },
          cursor && button("First page", () => showTensors()),
          next && button("Next page", () => showTensors(next)),
        ),
      );
    });
  showTensors();

  await repeat(signal, 3000, () =>
    attempt(outage, async () => {
      const found = await api("console/overview", { signal });
      const [names, stored] = [Object.entries(found.workers), found.usage.stored_bytes ?? 0];
      fill(
        workers,
        names.length
          ? table([
              ["Worker", "State"],
              ...names.map(([name, isReady]) => [name, isReady ? "ready" : "starting"]),
            ])
          : notice("warning", "No worker is running, so jobs wait. Start sensemble worker."),
        h(
          "p",
          {},
          `Of everyone's jobs, ${count(found.unfinished.running)} are running and ${count(found.unfinished.queued)} are queued.`,
        ),
      );
      fill(
        usage,
        h(
          "p",
          { class: "row" },
          h("meter", { max: found.max_stored_bytes, value: stored, "aria-label": "Storage" }),
          `${bytes(stored)} of ${bytes(found.max_stored_bytes)} stored.`,
        ),
        table([STATES, STATES.map((state) => count(found.usage[state] ?? 0))]),
      );
    }),
  );
}
