// The headline, the metric tables and the threshold curve.

const CURVE_COLORS = { Pr: "#1c2430", N_acc: "#7b4fd0", T_acc: "#147a52" };
const AXIS_COLOR = "#596273", BEST_COLOR = "#c2185b";
const formatPercent = (value) => `${value.toFixed(2)}%`;

function renderMetrics() {
  document.title = `${data.predictionsFile} · recant report`;
  select("h1").append(data.title);
  select("#predictions-file").append(data.predictionsFile);
  select("#headline").append("Pr ", createHtml("b", {}, formatPercent(data.metrics.Pr)),
    ` against ${formatPercent(data.metrics.Pr_nothing)} for always predicting no target`);
  for (const { caption, rows } of data.tables) {
    const body = rows.map(([name, value, definition]) => createHtml("tr", {},
      createHtml("th", { scope: "row" }, name),
      createHtml("td", {}, formatPercent(value)),
      createHtml("td", {}, definition)));
    select("#tables").append(createHtml("table", rows[0][2] ? { class: "definitions" } : {},
      createHtml("caption", {}, caption), createHtml("tbody", {}, ...body)));
  }
}

// Returns the [threshold, metrics] with the highest Pr. Ties go to the nearest to data.threshold.
function findBestPoint() {
  const getDistance = ([threshold]) => Math.abs(threshold - data.threshold);
  return data.curve.toSorted((a, b) => b[1].Pr - a[1].Pr || getDistance(a) - getDistance(b))[0];
}

function renderCurve() {
  const toX = (threshold) => 40 + 405 * threshold, toY = (percent) => 255 - 2.2 * percent;
  const createLine = (points, stroke, attributes) => createSvg("polyline", {
    points: points.map(([threshold, percent]) => `${toX(threshold)},${toY(percent)}`).join(" "),
    fill: "none", stroke, ...attributes,
  });
  const createText = (x, y, text, fill = AXIS_COLOR, attributes = {}) =>
    createSvg("text", { x, y, fill, "text-anchor": "middle", ...attributes }, text);
  const curve = select("#curve"), slider = select("#curve-cursor");

  for (let tick = 0; tick <= 100; tick += 20) {
    curve.append(createLine([[0, tick], [1, tick]], "#dde1e7"),
      createText(18, toY(tick) + 4, `${tick}%`), createText(toX(tick / 100), 270, tick / 100));
  }
  const baseline = data.metrics.Pr_nothing;
  curve.append(createText(242, 286, "score threshold"), createText(370, 14, "╌ Pr_nothing"),
    createLine([[0, baseline], [1, baseline]], AXIS_COLOR, { "stroke-dasharray": "4 4" }));
  const names = Object.keys(CURVE_COLORS).filter((name) => name in data.metrics);
  names.forEach((name, index) => {
    const points = data.curve.map(([threshold, metrics]) => [threshold, metrics[name]]);
    curve.append(createLine(points, CURVE_COLORS[name], { "stroke-width": 2, "data-metric": name }),
      createText(80 + 90 * index, 14, `━ ${name}`, CURVE_COLORS[name]));
  });

  const [bestThreshold, { Pr: bestPr }] = findBestPoint();
  const cursor = createLine([[0, 0], [0, 100]], AXIS_COLOR);
  curve.append(cursor,
    createSvg("circle", { cx: toX(bestThreshold), cy: toY(bestPr), r: 4.5, fill: BEST_COLOR }),
    createText(toX(Math.min(Math.max(bestThreshold, 0.15), 0.85)), toY(bestPr) - 9,
      `best: ${formatPercent(bestPr)} at ${bestThreshold}`, BEST_COLOR,
      { stroke: "white", "stroke-width": 3, "paint-order": "stroke" }));
  select("#best-threshold").append(`Best threshold: ${bestThreshold}, with Pr ${formatPercent(bestPr)}.`);

  const moveCursor = (index) => {
    const [threshold, metrics] = data.curve[index];
    slider.value = index;
    cursor.setAttribute("transform", `translate(${toX(threshold) - toX(0)})`);
    select("#curve-values").textContent = `At threshold ${threshold}: `
      + names.map((name) => `${name} ${formatPercent(metrics[name])}`).join(", ");
  };
  const resetCursor = () => moveCursor(data.curve.findIndex(([t]) => t === data.threshold));
  slider.max = data.curve.length - 1;
  slider.oninput = () => moveCursor(slider.valueAsNumber);
  curve.onpointermove = ({ clientX, clientY }) => {
    const { x } = new DOMPoint(clientX, clientY).matrixTransform(curve.getScreenCTM().inverse());
    const distances = data.curve.map(([threshold]) => Math.abs(toX(threshold) - x));
    moveCursor(distances.indexOf(Math.min(...distances)));
  };
  curve.onpointerleave = resetCursor;
  resetCursor();
}

renderMetrics();
renderCurve();
