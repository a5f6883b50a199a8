// What both pages share. Text enters a page only as text nodes, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const number = (value, digits = 4) =>
  value.toLocaleString("en", {
    maximumSignificantDigits: digits,
    notation: value && (value < 1e-3 || value >= 1e12) ? "scientific" : value >= 1e5 ? "compact" : "standard",
  });
const whole = (value) => Math.round(value).toLocaleString("en");
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const least = (values) => values.reduce((a, b) => Math.min(a, b));
const most = (values) => values.reduce((a, b) => Math.max(a, b));
const colour = (i) => `color: oklch(0.66 0.15 ${255 + 137.5 * i})`;
const gap = (a, b) => (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2;

function add(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const path = (svg, points, attributes) =>
  add(svg, "path", { d: points.map((p, i) => `${i ? "L" : "M"}${p}`).join(""), ...attributes });
const dots = (svg, points, attributes) => add(svg, "path", { d: points.map((p) => `M${p}h0`).join(""), ...attributes });
const circle = (svg, [cx, cy], r, attributes) => add(svg, "circle", { cx, cy, r, ...attributes });

function nearest(point, sites) {
  let best = 0;
  for (let i = 1; i < sites.length; i++) if (gap(point, sites[i]) < gap(point, sites[best])) best = i;
  return best;
}

function clear(svg, width, height) {
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
}

function pointer(svg, event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  return [x, y];
}

// From the data's square to the middle of a picture of this size.
function fitted(points, width, height) {
  const spans = [0, 1].map((axis) => most(points.map((p) => p[axis])));
  const scale = Math.min((width - 24) / (spans[0] || 1), (height - 24) / (spans[1] || 1));
  return ([x, y]) => [width / 2 + (x - spans[0] / 2) * scale, height / 2 + (y - spans[1] / 2) * scale];
}

function linear(low, high) {
  const rough = (high - low || high || 1) / 5;
  const step = [1, 2, 5, 10].map((m) => m * 10 ** Math.floor(Math.log10(rough))).find((s) => s >= rough);
  const first = Math.floor(low / step + 1e-9);
  const count = Math.max(1, Math.ceil(high / step - 1e-9) - first);
  const ticks = Array.from({ length: count + 1 }, (_, i) => (first + i) * step);
  return { ticks, share: (value) => (value / step - first) / count };
}

function logarithmic(low, high) {
  const all = [];
  for (let power = Math.floor(Math.log10(low)) - 1; power <= Math.log10(high) + 1; power++)
    all.push(...(high / low > 300 ? [1] : [1, 2, 5]).map((m) => m * 10 ** power));
  const ticks = all.slice(all.findLastIndex((t) => t < low), all.findIndex((t) => t > high) + 1);
  return { ticks, share: (value) => Math.log(value / ticks[0]) / Math.log(ticks.at(-1) / ticks[0]) };
}

// Draws the axes, each a scale with a `title` and perhaps a `format`. Returns the function that places a point.
function chart(svg, across, up, height = 280) {
  const [width, left, right, top, bottom] = [520, 60, 498, 26, height - 42];
  const place = ([x, y]) => [left + across.share(x) * (right - left), bottom + up.share(y) * (top - bottom)];
  clear(svg, width, height);
  for (const tick of up.ticks) {
    const y = place([1, tick])[1];
    path(svg, [[left, y], [right, y]], { class: "grid" });
    add(svg, "text", { x: left - 8, y: y + 4, "text-anchor": "end" }, (up.format ?? number)(tick));
  }
  for (const tick of across.ticks)
    add(svg, "text", { x: place([tick, 1])[0], y: bottom + 19, "text-anchor": "middle" }, number(tick));
  add(svg, "text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, across.title);
  add(svg, "text", { x: 0, y: 12 }, up.title);
  return place;
}
