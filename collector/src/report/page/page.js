// Draws the charts and the table. Names come from other users, so they are only ever set as text.

/** @typedef {{numbers: [string, number | null][], names: string[], tone?: string}} Line */
/** @typedef {{title: string, numbers: string[], names: string[], lines: Line[], notes: string[]}} Sheet */
/** @typedef {(number | null)[]} Points */
/** @typedef {{start: number, step: number, titles: string[], series: [number, Points[]][]}} Charts */

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {[Sheet, Charts]} */
const [sheet, charts] = JSON.parse(find("#data").textContent ?? "");
const COLOURS = "#4269d0 #e69f00 #009e73 #e4572e #a463f2 #56b4e9 #cc79a7 #9c6b4e".split(" ");
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [420, 170, 46, 10, 148];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
/** With the table's prefixes. */
const short = (/** @type {number} */ value) =>
  compact.format(value).replace("K", "k").replace("B", "G");
const series = new Map(charts.series);
const points = charts.series[0]?.[1][0]?.length ?? 0;
/** The lines that are drawn, with their colours. */
const drawn = new Map(charts.series.slice(0, 6).map(([line], index) => [line, COLOURS[index]]));

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children);
  return element;
}

/** @typedef {[tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]]} Parts */
/** @param {Parts} parts */
const html = (...[tag, attributes, ...children]) =>
  fill(document.createElement(tag), attributes, children);
/** @param {Parts} parts */
const svg = (...[tag, attributes, ...children]) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A line's colour and its name, with a cgroup's path only where it has no other. */
function key(/** @type {number} */ line, prefix = "") {
  const { names } = sheet.lines[line];
  const hasTitle = Boolean(names[sheet.names.indexOf("name")]);
  const name = names
    .slice(0, hasTitle ? -1 : undefined)
    .filter(Boolean)
    .join(" · ");
  return html(
    "div",
    { class: "key", style: `--colour: ${drawn.get(line)}`, title: name },
    prefix + name,
  );
}

const DAY = 86_400_000;
const length = points * charts.step;

/** The time this many points from the start, as precisely as the whole range needs. */
function clock(/** @type {number} */ point) {
  const text = new Date(charts.start + point * charts.step).toISOString().replace("T", " ");
  return length > DAY ? text.slice(5, 16) : text.slice(11, length < 10_000 ? 21 : 19);
}

/** Up to eight round times, each as its distance in points from the start, and its label. */
function timeTicks() {
  const clockSteps = [1, 2, 5, 10, 15, 30];
  const steps = [
    ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
    ...clockSteps.map((seconds) => seconds * 1000),
    ...clockSteps.map((minutes) => minutes * 60_000),
    ...[1, 2, 3, 6, 12].map((hours) => hours * 3_600_000),
  ];
  const step = steps.find((own) => own * 8 >= length) ?? Math.ceil(length / 8 / DAY) * DAY;
  const ticks = [];
  for (
    let time = Math.ceil(charts.start / step) * step;
    time <= charts.start + length;
    time += step
  ) {
    const text = new Date(time).toISOString();
    let label = text.slice(11, step < 60_000 ? 19 : 16);
    if (step < 1000) label = text.slice(14, step < 100 ? 23 : 21);
    if (step >= 60_000 && time % DAY === 0) label = text.slice(5, 10);
    ticks.push({ point: (time - charts.start) / charts.step, label });
  }
  return ticks;
}

function chart(/** @type {string} */ title, /** @type {number} */ index) {
  const lines = [...drawn.keys()].map((line) => ({
    line,
    values: series.get(line)?.[index] ?? [],
  }));
  const known = lines.flatMap(({ values }) => values.filter((value) => value !== null));
  const [least, most] = [Math.min(0, ...known), Math.max(0, ...known)];
  const range = most - least || 1;
  const power = 10 ** Math.floor(Math.log10(range / 4));
  const tick = power * ([1, 2, 5].find((times) => times * power * 4 >= range) ?? 10);
  const [low, high] = [Math.floor(least / tick), Math.ceil((least + range) / tick)];
  const x = (/** @type {number} */ point) => LEFT + ((WIDTH - LEFT - 2) * point) / points;
  const y = (/** @type {number} */ value) =>
    BOTTOM - ((BOTTOM - TOP) * (value / tick - low)) / (high - low);

  const picture = svg("svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    role: "img",
    "aria-label": title,
  });
  for (let step = low; step <= high; step++) {
    const at = y(step * tick);
    picture.append(
      svg("line", { x1: LEFT, x2: WIDTH, y1: at, y2: at }),
      svg("text", { x: LEFT - 6, y: at + 4, "text-anchor": "end" }, short(step * tick)),
    );
  }
  for (const { point, label } of timeTicks()) {
    const at = x(point);
    picture.append(svg("line", { x1: at, x2: at, y1: TOP, y2: BOTTOM + 4 }));
    // The last label would be cut off at the edge.
    if (at + 3 * label.length > WIDTH) continue;
    picture.append(svg("text", { x: at, y: HEIGHT - 6, "text-anchor": "middle" }, label));
  }
  for (const { line, values } of lines) {
    // A value holds for its whole step, so one between two gaps is a line too.
    const steps = values.map((value, at) => {
      if (value === null) return "";
      const from = (values[at - 1] ?? null) === null ? `M${x(at)} ${y(value)}` : "";
      const to = (values[at + 1] ?? null) === null ? `H${x(at + 1)}` : "";
      return `${from}L${x(at + 0.5)} ${y(value)}${to}`;
    });
    picture.append(svg("path", { d: steps.join(""), stroke: drawn.get(line) ?? "" }));
  }

  const tip = find("#tip");
  picture.onpointerleave = () => tip.toggleAttribute("hidden", true);
  picture.onpointermove = ({ clientX, clientY }) => {
    const { left, width } = picture.getBoundingClientRect();
    const share = (((clientX - left) / width) * WIDTH - LEFT) / (WIDTH - LEFT);
    const at = Math.max(0, Math.min(points - 1, Math.floor(share * points)));
    const keys = lines.map(({ line, values }) =>
      key(line, `${values[at] === null ? "-" : short(values[at])}  `),
    );
    tip.replaceChildren(`${clock(at)} to ${clock(at + 1)}`, ...keys);
    tip.hidden = false;
    tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(clientY + 14, innerHeight - tip.offsetHeight)}px`;
  };
  return known.length ? [html("section", {}, html("h2", {}, title), picture)] : [];
}

function drawCharts() {
  find("#legend").replaceChildren(...[...drawn.keys()].map((line) => key(line)));
  find("#charts").replaceChildren(...charts.titles.flatMap(chart));
}

function checkbox(/** @type {number} */ line) {
  const box = /** @type {HTMLInputElement} */ (
    html("input", { type: "checkbox", "aria-label": "Draw this line" })
  );
  box.checked = drawn.has(line);
  box.style.accentColor = drawn.get(line) ?? "";
  box.onchange = () => {
    const free = COLOURS.find((colour) => ![...drawn.values()].includes(colour));
    if (!drawn.delete(line)) drawn.set(line, free ?? COLOURS[drawn.size % COLOURS.length]);
    box.style.accentColor = drawn.get(line) ?? "";
    drawCharts();
  };
  return box;
}

/**
 * Cells of names, then of numbers. A path that is not the only name comes last, as it is long.
 * Otherwise an empty cell does, to take the rest of the width.
 */
function arranged(/** @type {Node[]} */ cells, /** @type {string} */ tag) {
  const last = sheet.names.length - 1;
  const isPathLast = last > 0 && sheet.names[last] === "cgroup";
  cells.push(isPathLast ? cells.splice(last, 1)[0] : html(tag, {}));
  return cells;
}

const rows = sheet.lines.map(({ names, numbers, tone }, line) => ({
  keys: [...names, ...numbers.map(([, value]) => value)],
  text: names.join(" ").toLowerCase(),
  element: html(
    "tr",
    tone ? { class: tone } : {},
    html("td", {}, series.has(line) ? checkbox(line) : ""),
    ...arranged(
      [
        ...names.map((name) =>
          html(
            "td",
            { class: "name", title: name },
            html("div", {}, html("bdi", { dir: "ltr" }, name)),
          ),
        ),
        ...numbers.map(([text, value]) => html("td", { title: value ?? "" }, text)),
      ],
      "td",
    ),
  ),
}));

function heading(/** @type {string} */ text, /** @type {number} */ column) {
  const isName = column < sheet.names.length;
  const cell = html("th", isName ? { class: "name" } : {}, html("button", {}, text));
  cell.onclick = () => {
    const isRising = cell.ariaSort ? cell.ariaSort === "descending" : isName;
    for (const other of document.querySelectorAll("th")) other.ariaSort = null;
    cell.ariaSort = isRising ? "ascending" : "descending";
    rows.sort(({ keys: { [column]: a } }, { keys: { [column]: b } }) => {
      if (a === null || b === null) return Number(a === null) - Number(b === null);
      return (Number(a > b) - Number(a < b)) * (isRising ? 1 : -1);
    });
    find("tbody").append(...rows.map(({ element }) => element));
  };
  return cell;
}

const filter = /** @type {HTMLInputElement} */ (find("#filter"));
filter.oninput = () => {
  for (const { element, text } of rows) element.hidden = !text.includes(filter.value.toLowerCase());
};
find("#title").append(sheet.title, points ? ". The charts' times are UTC." : "");
find("#notes").append(...sheet.notes.map((note) => html("li", {}, note)));
find("thead").append(
  html(
    "tr",
    {},
    html("th", {}, series.size ? "draw" : ""),
    ...arranged([...sheet.names, ...sheet.numbers].map(heading), "th"),
  ),
);
find("tbody").append(...rows.map(({ element }) => element));
drawCharts();
