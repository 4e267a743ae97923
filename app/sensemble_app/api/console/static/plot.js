// A result's plot, with the choice of what it shows. The server thins the members.

import { nameOf } from "./actions.js";
import { api, download } from "./api.js";
import { chartsOf } from "./charts.js";
import { attempt, button, debounced, field, fill, h, section, select } from "./dom.js";

const PICTURES = {
  omega: "goodness of fit",
  pred: "each subject",
  observed_quantiles: "the predictive check",
  estimate: "the fit",
  first_order: "Sobol indices",
  mu_star: "elementary effects",
  total_order_bound: "derivative-based measures",
  quantiles: "bands",
  sensitivity: "normalised sensitivities",
  jacobian: "derivatives",
  gradient: "the gradient",
  shared_gradient: "the shared gradient",
  y: "the outputs",
  dv: "the measurements",
};

export function plotOf(job, signal) {
  const [controls, message, charts] = [
    h("div", { class: "row controls" }),
    h("div"),
    h("div", { class: "plot" }),
  ];
  const path = `console/jobs/${job.id}/plot`;
  const choice = {};
  let asked = 0,
    controlled,
    scene,
    isLogarithmic = false;

  const draw = () => fill(charts, chartsOf(scene, isLogarithmic));

  async function refresh() {
    const ticket = ++asked;
    charts.ariaBusy = "true";
    await attempt(message, async () => {
      const found = await api(path, { query: choice, signal });
      if (ticket !== asked) return;
      scene = found;
      if (scene.array !== controlled) showControls();
      draw();
    });
    if (ticket === asked) charts.ariaBusy = null;
  }
  const soon = debounced(300, refresh);

  function picker(title, key) {
    const names = scene[key];
    if (names.length < 2) return null;
    const boxes = names.map((_, value) => h("input", { type: "checkbox", value }));
    const summary = h("summary", {}, `${title}: all`);
    const onchange = () => {
      const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
      choice[key] = chosen.join();
      summary.textContent = `${title}: ${chosen.length === 1 ? names[chosen[0]] : chosen.length || "all"}`;
      soon();
    };
    const labels = boxes.map((box, at) => h("label", {}, box, ` ${names[at]}`));
    const find = ({ target }) =>
      labels.forEach(
        (label, at) =>
          (label.hidden = !names[at].toLowerCase().includes(target.value.toLowerCase())),
      );
    const search =
      names.length > 12 &&
      h("input", { type: "search", "aria-label": `Find among the ${key}`, oninput: find });
    return h("details", { class: "picker" }, summary, h("div", { onchange }, search, labels));
  }

  function showControls() {
    const hadFocus = controls.contains(document.activeElement);
    controlled = scene.array;
    const show = ({ target }) => {
      Object.assign(choice, { array: target.value, outputs: "", parameters: "" });
      refresh();
    };
    const pick = ({ target }) => {
      choice.members = target.value;
      soon();
    };
    const scale = ({ target }) => {
      isLogarithmic = target.checked;
      draw();
    };
    const saving = (format) =>
      button(format.toUpperCase(), () =>
        attempt(message, () => download(`${nameOf(job)}.${format}`, path, { ...choice, format })),
      );
    fill(
      controls,
      scene.arrays.length > 1 &&
        field(
          "Show",
          select(
            scene.arrays.map((name) => [name, PICTURES[name] ?? name]),
            { onchange: show },
            scene.array,
          ),
        ),
      scene.members &&
        field(
          "Members",
          h("input", {
            value: choice.members,
            placeholder: `all, or as in ${scene.members.join(", ")}`,
            oninput: pick,
          }),
        ),
      picker(scene.array === "observed_quantiles" ? "Strata" : "Outputs", "outputs"),
      picker("Parameters", "parameters"),
      scene.panels.some((panel) => !panel.y.ticks) &&
        h(
          "label",
          { class: "check" },
          h("input", { type: "checkbox", checked: isLogarithmic, onchange: scale }),
          " Logarithmic",
        ),
      saving("png"),
      saving("svg"),
    );
    if (hadFocus) controls.querySelector("select")?.focus();
  }

  refresh();
  return section("Plot", controls, message, charts);
}
