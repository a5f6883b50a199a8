function showFacts() {
  byId("name").textContent = data.name;
  for (const [name, value] of Object.entries(data.facts)) {
    const fact = add(byId("facts"), "div");
    add(fact, "dt", {}, name);
    add(fact, "dd", {}, value);
  }
  data.table.forEach((cells, i) => {
    const line = add(byId("readings"), "tr", { class: cells[0].startsWith("recall") ? "orange" : "" });
    for (const cell of cells) add(line, i ? "td" : "th", {}, cell);
  });
}

function showCurve() {
  const svg = byId("curve");
  const times = data.readings.map((reading) => reading.median_us);
  const place = chart(
    svg,
    { ...logarithmic(least(times), most(times)), title: "median microseconds a query" },
    { ...linear(Math.min(0.9, ...data.readings.map((reading) => reading.recall)), 1), title: `recall@${data.k}` },
    360,
  );
  const points = data.readings.map((reading, i) => place([times[i], reading.recall]));
  const byLists = points.filter((_, i) => data.readings[i].search.startsWith("nprobe"));
  if (byLists.length) path(svg, byLists, { class: "curve blue" });
  const labelled = [];
  data.readings.forEach(({ search }, i) => {
    const [kind, value] = search.split("=");
    const [tone, dx, dy, anchor] = {
      nprobe: ["blue", 5, 16, "start"],
      recall: ["orange", -8, -5, "end"],
      exact: ["", 0, -10, "middle"],
    }[kind];
    add(circle(svg, points[i], 5, { class: `mark ${tone}` }), "title", {}, search);
    const [x, y] = [points[i][0] + dx, points[i][1] + dy];
    if (labelled.some((other) => Math.abs(other[0] - x) < 26 && Math.abs(other[1] - y) < 11)) return;
    labelled.push([x, y]);
    add(svg, "text", { x, y, "text-anchor": anchor, class: `named ${tone}` }, kind === "exact" ? kind : value);
  });
}

function showSizes() {
  const svg = byId("sizes");
  const width = Math.ceil((most(data.sizes) + 1) / 40);
  const bins = Array(Math.floor(most(data.sizes) / width) + 1).fill(0);
  for (const size of data.sizes) bins[Math.floor(size / width)]++;
  const place = chart(
    svg,
    { ...linear(0, bins.length * width), title: "rows in a list" },
    { ...linear(0, Math.max(5, ...bins)), title: "lists" },
  );
  bins.forEach((count, i) => {
    if (!count) return;
    const [[x, top], [right, bottom]] = [place([i * width, count]), place([(i + 1) * width, 0])];
    const height = Math.max(bottom - top, 2); // one giant list must show
    const bar = add(svg, "rect", { x, y: bottom - height, width: right - x - 1, height, class: "bubble blue" });
    add(bar, "title", {}, `${whole(count)} of ${whole(i * width)} to ${whole((i + 1) * width - 1)} rows`);
  });
}

function showTraining({ rows, clusters, curve }) {
  byId("training-note").textContent =
    `${whole(clusters)} clusters trained again on ${whole(rows)} rows: an index keeps no such record.`;
  if (!curve.length) return;
  const errors = curve.map(([, error]) => error);
  const place = chart(
    byId("training"),
    { ...linear(0, curve.at(-1)[0]), title: "passes over the rows" },
    { ...linear(least(errors), most(errors)), title: "mean squared error of a batch" },
  );
  path(byId("training"), curve.map(place), { class: "curve blue" });
}

function showMap({ rows, centroids, lists, regions, nearest: ids, variance }) {
  const svg = byId("map");
  const some = lists.length < data.sizes.length ? `${whole(lists.length)} of the ` : "The ";
  byId("map-note").textContent =
    `${some}${whole(data.sizes.length)} centroids, sized by their lists and coloured by region, over ` +
    `${whole(rows.length)} rows in grey. The axes are the first two principal components, which hold ` +
    `${percent(variance)} of the variance, so points that look near may be far apart.`;
  clear(svg, 1080, 620);
  const place = fitted([...rows, ...centroids], 1080, 620);
  const spots = centroids.map(place);
  const sizes = lists.map((list) => data.sizes[list]);
  const unit = Math.min(20 / Math.sqrt(most(sizes)), 190 / Math.sqrt(sizes.reduce((a, b) => a + b)));
  const radius = (i) => (sizes[i] ? Math.max(1, unit * Math.sqrt(sizes[i])) : 1);
  dots(svg, rows.map(place), { class: "dots faint", opacity: 0.5 });
  spots.forEach((spot, i) => circle(svg, spot, radius(i), { class: "bubble", style: colour(regions[i]) }));
  const ring = add(svg, "g");
  svg.onpointermove = (event) => {
    const i = nearest(pointer(svg, event), spots);
    ring.replaceChildren();
    circle(ring, spots[i], radius(i) + 3, { class: "curve" });
    byId("pointed").textContent = `List ${lists[i]}: ${whole(sizes[i])} rows; nearest id ${ids[i]}`;
  };
}

showFacts();
showCurve();
byId("lists").hidden = !data.map;
byId("no-lists").hidden = !!data.map;
if (data.map) {
  showSizes();
  showTraining(data.training);
  showMap(data.map);
}
