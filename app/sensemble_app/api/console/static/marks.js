// The things in a chart: how each is drawn, and the points at which it can be read.

import { short } from "./axes.js";
import { svg } from "./dom.js";

const DASHES = { "--": "6 4", "-.": "7 3 2 3", ":": "2 3" };
// These would vanish on a dark page.
const INKS = {
  "#000000": "currentColor",
  "#003b5c": "currentColor",
  "#1f77b4": "currentColor",
  "#555555": "#888888",
  "#0072b2": "#1a85c7",
};

const inkOf = (colour) => INKS[colour] ?? colour;
const pair = (x, y) => `${x.toFixed(1)} ${y.toFixed(1)}`;
const bounded = (at) => Math.min(Math.max(at, -1e5), 1e5);

function pathThrough(mark, x, y, rest = "") {
  let isJoined = false;
  return mark.x
    .map((value, at) => {
      const [across, down] = [bounded(x(value)), bounded(y(mark.y[at]))];
      const move = isJoined && !rest ? "L" : "M";
      isJoined = !Number.isNaN(across + down);
      return isJoined ? `${move}${pair(across, down)}${rest}` : "";
    })
    .join("");
}

function shadeOf({ shades, range: [low, high] }, value) {
  if (value == null) return "#999999";
  const share = Math.min(Math.max((value - low) / (high - low) || 0, 0), 1);
  return shades[Math.round(share * (shades.length - 1))];
}

// One path for each colour, since thousands of elements would be slow.
function byColour(pieces, make) {
  return [...Map.groupBy(pieces, ([colour]) => colour)].map(([colour, own]) =>
    make(inkOf(colour), own.map(([, path]) => path).join("")),
  );
}

const box = (left, right, top, bottom) =>
  Number.isNaN(left + right + top + bottom)
    ? ""
    : `M${pair(left, bounded(top))}H${right.toFixed(1)}V${bounded(bottom).toFixed(1)}H${left.toFixed(1)}Z`;

const round = (stroke, d, width, opacity) =>
  svg("path", { d, stroke, opacity, "stroke-width": width, "stroke-linecap": "round" });

export const DRAW = {
  line(mark, x, y) {
    const [stroke, isFaint] = [inkOf(mark.colour), mark.opacity < 1];
    const look = {
      stroke,
      fill: "none",
      opacity: mark.opacity,
      "stroke-width": isFaint ? 1 : 1.8,
      "stroke-dasharray": DASHES[mark.dashes],
    };
    return [
      mark.dashes !== "None" && svg("path", { d: pathThrough(mark, x, y), ...look }),
      mark.marker === "+" && round(stroke, pathThrough(mark, x, y, "m-4 0h8m-4 -4v8"), 1.5),
      mark.marker &&
        mark.marker !== "+" &&
        round(stroke, pathThrough(mark, x, y, "h0"), mark.marker === "o" ? 7 : 4.5),
    ];
  },
  area: (mark, x, y) =>
    svg("path", { d: pathThrough(mark, x, y), fill: inkOf(mark.colour), opacity: mark.opacity }),
  dots(mark, x, y) {
    const pieces = mark.x.map((value, at) => [
      mark.values ? shadeOf(mark, mark.values[at]) : (mark.colours?.[at] ?? mark.colour),
      pathThrough({ x: [value], y: [mark.y[at]] }, x, y, "h0"),
    ]);
    const width = mark.x.length > 1000 && !mark.values ? 2.5 : mark.opacity < 1 ? 4 : 6;
    return byColour(pieces, (colour, d) => round(colour, d, width, mark.opacity));
  },
  bars: (mark, x, y) =>
    svg("path", {
      fill: inkOf(mark.colour),
      d: mark.x.map((across, at) => box(...across.map(x), ...mark.y[at].map(y))).join(""),
    }),
  cells(mark, x, y) {
    const pieces = mark.values.flatMap((values, row) =>
      values.map((value, at) => [
        shadeOf(mark, value),
        box(x(mark.x[at]), x(mark.x[at + 1]), y(mark.y[row]), y(mark.y[row + 1])),
      ]),
    );
    return byColour(pieces, (fill, d) => svg("path", { d, fill, "shape-rendering": "crispEdges" }));
  },
};

// Each is x, y, and what else there is to say there.
export function pointsOf(mark, hasNamesAlongY) {
  const middle = (edges, at) => (edges[at] + edges[at + 1]) / 2;
  const valued = (value) => (value == null ? "no value" : `value ${short(value)}`);
  if (mark.kind === "cells") {
    return mark.values.flatMap((values, row) =>
      values.map((value, at) => [middle(mark.x, at), middle(mark.y, row), valued(value)]),
    );
  }
  if (mark.kind === "bars") {
    return mark.x.map((across, at) =>
      hasNamesAlongY
        ? [across[0] || across[1], middle(mark.y[at], 0), ""]
        : [middle(across, 0), mark.y[at][1], ""],
    );
  }
  return mark.x.map((value, at) => [
    value,
    mark.y[at],
    mark.values ? valued(mark.values[at]) : mark.label,
  ]);
}

export function swatchOf(mark) {
  const same = (value) => value;
  const isLine = mark.kind === "line" && mark.dashes !== "None";
  const shape =
    mark.kind === "area"
      ? { x: [0, 24, 24, 0], y: [1, 1, 11, 11] }
      : isLine
        ? { x: [0, 24], y: [6, 6], marker: "" }
        : { x: [12], y: [6] };
  return svg(
    "svg",
    { width: 24, height: 12, "aria-hidden": "true" },
    DRAW[mark.kind]({ ...mark, ...shape }, same, same),
  );
}
