// A scene as charts. Point or use the arrow keys to read values, and drag or press + to zoom.

import { scaleOf, short, ticksOf } from "./axes.js";
import { button, fill, h, svg } from "./dom.js";
import { DRAW, pointsOf, swatchOf } from "./marks.js";

const LETTER = 6.6;
let clips = 0;

export function chartsOf(scene, isLogarithmic) {
  const marks = scene.panels.flatMap((panel) => panel.marks);
  const labelled = new Map(marks.filter((mark) => mark.label).map((mark) => [mark.label, mark]));
  const scales = marks.filter((mark) => mark.shades).map((mark) => mark.meaning + mark.range);
  const isOneScale = new Set(scales).size < 2 && marks.every((mark) => mark.kind !== "dots");
  const shaded = marks.findLast((mark) => mark.shades);
  return [
    h("p", { class: "title" }, scene.title.replace("\n", " ")),
    h(
      "div",
      { class: "charts" },
      scene.panels.map((panel) => chartOf(isLogarithmic ? logarithmic(panel) : panel, !isOneScale)),
    ),
    h(
      "p",
      { class: "row legend" },
      [...labelled].map(([label, mark]) => h("span", {}, swatchOf(mark), ` ${label}`)),
      shaded && isOneScale && keyOf(shaded),
    ),
  ];
}

function keyOf({ shades, range, meaning }) {
  const boxes = shades.map((colour, at) =>
    svg("rect", { x: 3 * at, width: 3.5, height: 12, fill: colour }),
  );
  return h(
    "span",
    {},
    `${short(range[0])} `,
    svg("svg", { width: 3 * shades.length, height: 12, "aria-hidden": "true" }, boxes),
    ` ${short(range[1])}: ${meaning}`,
  );
}

function logarithmic(panel) {
  const values = panel.marks.flatMap((mark) => mark.y.flat()).filter((value) => value > 0);
  if (panel.y.ticks || panel.y.scale !== "linear" || !values.length) return panel;
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  return {
    ...panel,
    y: { ...panel.y, scale: "log", range: [Math.max(low, high * 1e-12) / 1.5, high * 1.5] },
  };
}

function chartOf(panel, hasOwnKey) {
  const name = (panel.title || panel.y.label || panel.x.label).replace("\n", "");
  const picture = svg("svg", {
    tabindex: 0,
    role: "img",
    "aria-label": `Chart of ${name}. The arrow keys read its values, and + and - zoom.`,
  });
  const readout = h("output");
  const reset = button("Zoom out", () => (zoom(panel.x.range), picture.focus()), { hidden: true });
  const series = panel.marks
    .map((mark) =>
      pointsOf(mark, Boolean(panel.y.ticks)).filter(([a, b]) => a != null && b != null),
    )
    .filter((points) => points.length);
  const [cursor, brush] = [
    svg("circle", { class: "cursor", r: 0 }),
    svg("rect", { class: "brush" }),
  ];
  const height = Math.max(250, 60 + 20 * (panel.y.ticks?.length ?? 0));
  let range = panel.x.range,
    x,
    y,
    dragged,
    which = series.length - 1,
    at = -1;

  // Along the stretch that is shown, the chart is as high as its values need.
  function heights() {
    const inView = series
      .flat()
      .filter(([a, b]) => a >= range[0] && a <= range[1] && (b > 0 || panel.y.scale !== "log"));
    if (range === panel.x.range || panel.y.ticks || inView.length < 2) return panel.y;
    const [low, high] = [Math.min, Math.max].map((pick) =>
      inView.reduce((most, [, b]) => pick(most, b), inView[0][1]),
    );
    if (low === high) return panel.y;
    const wide = scaleOf({ ...panel.y, range: [low, high] }, [0, 1]);
    return { ...panel.y, range: [wide.back(-0.05), wide.back(1.05)] };
  }

  function draw() {
    const [width, across, up] = [picture.clientWidth, { ...panel.x, range }, heights()];
    if (!width) return;
    const [levels, longest] = [
      ticksOf(up, 6),
      (texts) => LETTER * Math.max(0, ...texts.map((text) => text.length)),
    ];
    const left = Math.min(
      longest(levels.map(([, text]) => text)) + (up.label ? 28 : 10),
      width / 2,
    );
    const [right, top, bottom] = [width - 14 - longest(up.asides ?? []), 8, height - 38];
    [x, y] = [scaleOf(across, [left, right]), scaleOf(up, [bottom, top])];
    const [id, text] = [
      `clip-${++clips}`,
      (content, properties) => svg("text", properties, content),
    ];
    picture.setAttribute("height", height);
    brush.setAttribute("height", bottom);
    cursor.setAttribute("r", 0);
    fill(
      picture,
      svg(
        "clipPath",
        { id },
        svg("rect", { x: left, y: top, width: Math.max(right - left, 0), height: bottom - top }),
      ),
      levels.map(([value, label], index) => [
        svg("path", { class: "grid", d: `M${left} ${y(value)}H${right}` }),
        text(label, { x: left - 5, y: y(value) + 4, "text-anchor": "end" }),
        up.asides && text(up.asides[index], { x: right + 5, y: y(value) + 4, class: "aside" }),
      ]),
      ticksOf(across, Math.max(2, Math.floor((right - left) / 60))).map(([value, label]) => [
        svg("path", { class: "grid", d: `M${x(value)} ${top}V${bottom + 4}` }),
        text(label, { x: x(value), y: bottom + 16, "text-anchor": "middle" }),
      ]),
      text(across.label, { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }),
      text(up.label.replace("\n", ""), {
        transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`,
        "text-anchor": "middle",
      }),
      svg(
        "g",
        { "clip-path": `url(#${id})` },
        panel.marks.map((mark) => DRAW[mark.kind](mark, x, y)),
      ),
      panel.notes.map((note) =>
        text(note, { x: (left + right) / 2, y: height / 2, "text-anchor": "middle" }),
      ),
      brush,
      cursor,
    );
  }

  function zoom(ends) {
    range = ends;
    reset.hidden = ends === panel.x.range;
    draw();
  }

  function read() {
    const [a, b, more] = series[which][at];
    const along = (axis, value) =>
      axis.ticks && axis === panel.y
        ? axis.ticks.find(([tick]) => tick === Math.round(value))?.[1]
        : `${axis.label.replace("\n", "") || "value"} = ${short(value, 6)}`;
    readout.textContent = [along(panel.x, a), along(panel.y, b), more].filter(Boolean).join(", ");
    const isShown = Number.isFinite(x(a) + y(b));
    for (const [key, value] of Object.entries(isShown ? { cx: x(a), cy: y(b), r: 5 } : { r: 0 }))
      cursor.setAttribute(key, value);
  }

  const placeOf = (event) => [
    event.clientX - picture.getBoundingClientRect().left,
    event.clientY - picture.getBoundingClientRect().top,
  ];

  function point(event) {
    const [across, down] = placeOf(event);
    if (dragged != null) {
      brush.setAttribute("x", Math.min(dragged, across));
      brush.setAttribute("width", Math.abs(across - dragged));
    }
    let least = Infinity;
    series.forEach((points, index) =>
      points.forEach(([a, b], place) => {
        const distance = Math.hypot(x(a) - across, y(b) - down);
        if (distance < least) [least, which, at] = [distance, index, place];
      }),
    );
    if (least < Infinity) read();
  }

  function release(event) {
    const ends = [dragged, placeOf(event)[0]].toSorted((a, b) => a - b);
    brush.setAttribute("width", 0);
    if (dragged != null && event.type === "pointerup" && ends[1] - ends[0] > 8)
      zoom(ends.map(x.back));
    dragged = null;
  }

  function press(event) {
    const [along, between] =
      { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key] ??
      [];
    if (event.ctrlKey || event.metaKey || event.altKey || !series.length) return;
    if (event.key === "-") zoom(panel.x.range);
    else if (event.key === "+" || event.key === "=") {
      const [middle, reach] = [
        at < 0 ? (x(range[0]) + x(range[1])) / 2 : x(series[which][at][0]),
        (x(range[1]) - x(range[0])) / 4,
      ];
      zoom([x.back(middle - reach), x.back(middle + reach)]);
    } else if (along !== undefined) {
      which = (which + between + series.length) % series.length;
      at = Math.min(Math.max(at + along * (event.shiftKey ? 10 : 1), 0), series[which].length - 1);
      read();
    } else return;
    event.preventDefault();
  }

  const begin = (event) => {
    point(event);
    dragged = placeOf(event)[0];
    picture.setPointerCapture(event.pointerId);
  };
  const listeners = {
    pointermove: point,
    pointerdown: begin,
    pointerup: release,
    pointercancel: release,
    keydown: press,
  };
  for (const [kind, listener] of Object.entries(listeners))
    picture.addEventListener(kind, listener);
  let drawnAt;
  new ResizeObserver(() => {
    if (picture.clientWidth !== drawnAt) requestAnimationFrame(draw);
    drawnAt = picture.clientWidth;
  }).observe(picture);
  const shaded = hasOwnKey && panel.marks.find((mark) => mark.shades);
  return h(
    "figure",
    {},
    h("figcaption", {}, panel.title.replace("\n", "")),
    picture,
    shaded && keyOf(shaded),
    h("div", { class: "row spread readout" }, readout, reset),
  );
}
