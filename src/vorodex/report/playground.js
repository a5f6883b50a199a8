const [WIDTH, HEIGHT, CLOSE_HEIGHT] = [520, 400, 260];
const METHODS = { lloyd: "orange", emeans: "blue" };
const NEIGHBOURS = 25;
const STEP_MILLISECONDS = 160;

let set, place, rows, lowest; // the set shown, and its rows in the picture
let runs, moments, timer; // the seed shown, and the passes at which either method takes a step
let cells, homes, query;

// The part of the picture that is nearer to sites[i] than to any other site.
function cell(sites, i) {
  let corners = [[-2, -2], [WIDTH + 2, -2], [WIDTH + 2, HEIGHT + 2], [-2, HEIGHT + 2]];
  for (const other of sites) {
    const side = (point) => gap(point, sites[i]) - gap(point, other);
    corners = corners.flatMap((a, j) => {
      const b = corners[(j + 1) % corners.length];
      const t = side(a) / (side(a) - side(b));
      const crossing = side(a) <= 0 === side(b) <= 0 ? [] : [[a[0] + t * (b[0] - a[0]), a[1] + t * (b[1] - a[1])]];
      return side(a) <= 0 ? [a, ...crossing] : crossing;
    });
  }
  return [...corners, ...corners.slice(0, 1)];
}

// Clustering

const excess = (error) => (lowest ? error / lowest - 1 : 0);
const isStuck = (run) => run.errors.at(-1) > data.stuck * lowest;
const stepAt = (run, passes) => run.passes.findLastIndex((done) => done <= passes);

function showFit(method, passes) {
  const [svg, run, step] = [byId(method), runs[method], stepAt(runs[method], passes)];
  const steps = run.centroids.slice(0, step + 1).map((centroids) => centroids.map(place));
  const members = steps[step].map(() => []);
  for (const row of rows) members[nearest(row, steps[step])].push(row);
  clear(svg, WIDTH, HEIGHT);
  members.forEach((own, i) => {
    path(svg, cell(steps[step], i), { class: "cell", style: colour(i) });
    dots(svg, own, { class: "dots", style: colour(i) });
  });
  const moves = { trail: "", jump: "" };
  steps.slice(1).forEach((after, t) =>
    after.forEach((to, i) => {
      // A mean of a cell's rows lies in that cell, so a centroid that leaves its own was sent away.
      moves[nearest(to, steps[t]) === i ? "trail" : "jump"] += `M${steps[t][i]}L${to}`;
    }),
  );
  for (const [kind, d] of Object.entries(moves)) add(svg, "path", { d, class: kind });
  for (const centroid of steps[step]) circle(svg, centroid, set.k > 20 ? 3.5 : 5.5, { class: "mark" });

  const [state, done] = [byId(`${method}-state`), step === run.passes.length - 1];
  const verdict = isStuck(run) ? `stuck ${percent(excess(run.errors[step]))} above the best` : "as good as the best";
  state.textContent = `error ${number(run.errors[step])}${done ? `, ${verdict}` : ""}`;
  state.className = !done ? "" : isStuck(run) ? "red" : "green";
}

function showErrors(passes) {
  const svg = byId("errors");
  const highest = most(Object.values(runs).flatMap((run) => run.errors));
  const at = chart(
    svg,
    { ...linear(0, moments.at(-1)), title: "passes over the rows" },
    { ...linear(0, highest), title: "error" },
    230,
  );
  for (const [method, tone] of Object.entries(METHODS)) {
    const [run, step] = [runs[method], stepAt(runs[method], passes)];
    const points = run.passes.map((done, t) => at([done, run.errors[t]]));
    path(svg, points, { class: `curve ${tone}`, opacity: 0.25 });
    path(svg, points.slice(0, step + 1), { class: `curve ${tone}` });
    circle(svg, points[step], 5, { class: `mark ${tone}` });
  }
}

function showOutcomes(chosen) {
  const [svg, count] = [byId("outcomes"), set.runs.length];
  const final = (run) => excess(run.errors.at(-1));
  const highest = Math.max(0.05, ...set.runs.flatMap((pair) => Object.values(pair).map(final)));
  const ticks = [...set.runs.keys()].filter((seed) => count <= 20 || seed % 5 === 0);
  const up = { ...linear(0, highest), title: "final error above the best", format: percent };
  const at = chart(svg, { ticks, share: (seed) => (seed + 0.5) / count, title: "seed (click to choose)" }, up, 230);
  set.runs.forEach((pair, seed) => {
    const [[x, y], [right, bottom]] = [at([seed - 0.5, up.ticks.at(-1)]), at([seed + 0.5, 0])];
    const column = { x, y: y - 7, width: right - x, height: bottom - y + 14, rx: 4 };
    add(svg, "rect", { ...column, class: seed === chosen ? "seed chosen" : "seed" }).onclick = () => chooseSeed(seed);
    Object.entries(METHODS).forEach(([method, tone], i) =>
      circle(svg, at([seed - 0.16 + 0.32 * i, final(pair[method])]), 4.5, { class: `mark inert ${tone}` }),
    );
  });
  const stuck = (method) => set.runs.filter((pair) => isStuck(pair[method])).length;
  byId("tally").textContent =
    `Over ${percent(data.stuck - 1)} above the best of all runs: ` +
    `Lloyd ${stuck("lloyd")} of ${count}, e-means ${stuck("emeans")} of ${count}.`;
}

function goTo(moment) {
  byId("moment").value = moment;
  const passes = moments[byId("moment").value];
  byId("time").textContent = `pass ${passes.toFixed(2)}`;
  for (const method in METHODS) showFit(method, passes);
  showErrors(passes);
}

const advance = (steps) => goTo(byId("moment").valueAsNumber + steps);
const atEnd = () => byId("moment").valueAsNumber === moments.length - 1;

function pause() {
  timer = clearInterval(timer);
  byId("play").textContent = "Play";
}

function play() {
  if (atEnd()) goTo(0);
  byId("play").textContent = "Pause";
  timer = setInterval(() => {
    advance(1);
    if (atEnd()) pause();
  }, STEP_MILLISECONDS);
}

function chooseSeed(seed) {
  const ended = moments && atEnd(); // someone who compares endings wants the next ending
  runs = set.runs[seed];
  moments = [...new Set(Object.values(runs).flatMap((run) => run.passes))].sort((a, b) => a - b);
  byId("seed").value = seed;
  byId("moment").max = moments.length - 1;
  for (const method in METHODS)
    byId(`${method}-call`).textContent = `KMeans(${set.k}, algorithm="${method}", init="random", random_state=${seed})`;
  showOutcomes(seed);
  goTo(ended ? moments.length - 1 : 0);
}

// Searching

const byDistance = (points) => {
  const gaps = points.map((point) => gap(point, query));
  return [...gaps.keys()].sort((a, b) => gaps[a] - gaps[b]);
};

function showSearch() {
  const [order, nprobe] = [byDistance(cells), byId("nprobe").valueAsNumber];
  const turns = homes.map((home) => order.indexOf(home) + 1); // the nprobe from which each row is scanned
  const truth = byDistance(rows).slice(0, Math.min(NEIGHBOURS, Math.ceil(rows.length / 4)));
  const within = (probes, among) => among.filter((row) => turns[row] <= probes);
  const all = [...rows.keys()];
  let probes = nprobe;
  while (within(probes, all).length < truth.length) probes++; // as the library does, to have enough results
  const [scanned, found] = [within(probes, all), within(probes, truth)];
  const missed = truth.filter((row) => turns[row] > probes);
  const reach = Math.sqrt(gap(query, rows[truth.at(-1)]));

  const draw = (svg, height, move, scale) => {
    const sites = cells.map(move);
    clear(svg, WIDTH, height);
    order.forEach((i, turn) => path(svg, cell(sites, i), { class: turn < probes ? "cell blue" : "cell closed" }));
    for (const [tone, group] of Object.entries({ faint: all, blue: scanned, green: found, red: missed }))
      dots(svg, group.map((row) => move(rows[row])), { class: `dots ${tone}` });
    for (const site of sites) circle(svg, site, 3.5, { class: "mark" });
    circle(svg, move(query), reach * scale, { class: "ring" });
    add(svg, "path", { d: `M${move(query)}m-7,0h14m-7,-7v14`, class: "curve" });
  };
  const zoom = (0.4 * CLOSE_HEIGHT) / Math.max(reach, 0.1);
  const closer = ([x, y]) => [WIDTH / 2 + (x - query[0]) * zoom, CLOSE_HEIGHT / 2 + (y - query[1]) * zoom];
  draw(byId("search"), HEIGHT, (point) => point, 1);
  draw(byId("close"), CLOSE_HEIGHT, closer, zoom);

  byId("probed").textContent = `${probes} of ${cells.length}`;
  byId("scanned").textContent = percent(scanned.length / rows.length, 1);
  byId("found").textContent = found.length;
  byId("missed").textContent = missed.length;
  byId("advice").textContent =
    `Close up: the ring holds the ${truth.length} true neighbours; nprobe=${most(truth.map((row) => turns[row]))} finds them all.` +
    (probes > nprobe ? " More cells are probed than asked, because those held too few rows." : "");
}

function moveQuery([x, y]) {
  query = [Math.min(Math.max(x, 0), WIDTH), Math.min(Math.max(y, 0), HEIGHT)];
  showSearch();
}

function chooseSet(index) {
  set = data.sets[index];
  place = fitted(set.rows, WIDTH, HEIGHT);
  rows = set.rows.map(place);
  lowest = least(set.runs.flatMap((pair) => Object.values(pair).map((run) => run.errors.at(-1))));
  [...byId("sets").children].forEach((button, i) => button.setAttribute("aria-pressed", i === index));
  chooseSeed(Number(byId("seed").value));
  cells = set.cells.map(place);
  homes = rows.map((row) => nearest(row, cells));
  byId("nprobe").max = cells.length;
  moveQuery([rows[0][0] + 6, rows[0][1] - 6]);
}

data.sets.forEach(({ name }, i) => (add(byId("sets"), "button", {}, name).onclick = () => chooseSet(i)));
data.sets[0].runs.forEach((_, seed) => add(byId("seed"), "option", {}, seed));
byId("seed").onchange = (event) => chooseSeed(Number(event.target.value));
byId("play").onclick = () => (timer ? pause() : play());
byId("back").onclick = () => (pause(), advance(-1));
byId("next").onclick = () => (pause(), advance(1));
byId("moment").oninput = () => (pause(), advance(0));
byId("nprobe").oninput = showSearch;
byId("search").onpointerdown = (event) => {
  event.currentTarget.setPointerCapture(event.pointerId);
  moveQuery(pointer(event.currentTarget, event));
};
byId("search").onpointermove = (event) => {
  if (event.currentTarget.hasPointerCapture(event.pointerId)) moveQuery(pointer(event.currentTarget, event));
};
byId("search").onkeydown = (event) => {
  const shift = { ArrowLeft: [-4, 0], ArrowRight: [4, 0], ArrowUp: [0, -4], ArrowDown: [0, 4] }[event.key];
  if (!shift) return;
  event.preventDefault();
  moveQuery([query[0] + shift[0], query[1] + shift[1]]);
};
chooseSet(0);
