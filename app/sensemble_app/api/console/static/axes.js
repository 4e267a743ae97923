// An axis: from values to places and back, and its ticks.

export function short(value, digits = 4) {
  const size = Math.abs(value);
  const rounded = +value.toPrecision(digits);
  return size && (size < 1e-3 || size >= 1e6)
    ? rounded.toExponential().replace("e+", "e")
    : String(rounded);
}

export function scaleOf(axis, [from, to]) {
  const [ahead, back] = {
    linear: [(x) => x, (x) => x],
    log: [Math.log10, (x) => 10 ** x],
    symlog: [(x) => Math.asinh((2 * x) / axis.linear), (x) => (Math.sinh(x) * axis.linear) / 2],
  }[axis.scale];
  const [first, last] = axis.range.map(ahead);
  const place = (value) =>
    value == null ? NaN : from + ((ahead(value) - first) / (last - first)) * (to - from);
  place.back = (at) => back(first + ((at - from) / (to - from)) * (last - first));
  return place;
}

// Each is a value and its text.
export function ticksOf(axis, most) {
  const [low, high] = axis.range.toSorted((a, b) => a - b);
  const within = (ticks) => ticks.filter(([value]) => value >= low && value <= high);
  if (axis.ticks) return within(axis.ticks);
  if (axis.scale === "symlog" || (axis.scale === "log" && high > 20 * low)) {
    const first = Math.ceil(Math.log10(axis.linear ?? low) - 1e-9);
    const decades = Math.floor(Math.log10(high)) - first + 1;
    const every = Math.ceil(decades / most) || 1;
    const values = Array.from(
      { length: Math.ceil(decades / every) },
      (_, at) => 10 ** (first + at * every),
    );
    return within([0, ...values].map((value) => [value, short(value)]));
  }
  const rough = (high - low) / most;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((multiple) => multiple * decade >= rough);
  const digits = Math.min(
    Math.max(Math.ceil(Math.log10(Math.max(-low, high) / step)) + 1, 1) || 4,
    16,
  );
  const values = Array.from({ length: most + 1 }, (_, at) => (Math.ceil(low / step) + at) * step);
  return within(values.map((value) => [value, short(value, digits)]));
}
