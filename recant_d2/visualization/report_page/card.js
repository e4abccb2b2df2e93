// Draws one card: the image, its masks, boxes and scores, and a caption.

const TARGET_COLORS = ["#00b4e6", "#00d0a0", "#5c8dff"];
const PREDICTION_COLORS = ["#ff8a00", "#ff6ec7", "#ffe100", "#ff5c5c", "#d9a0ff", "#ffd0a8"];

// Returns the run lengths of COCO's compressed RLE. utils/rle.py describes the encoding.
function decodeRuns(counts) {
  const runs = [];
  let value = 0, shift = 0;
  for (const character of counts) {
    const code = character.charCodeAt(0) - 48;
    value |= (code & 31) << shift;
    shift += 5;
    if (code & 32) continue;
    if (code & 16) value |= -1 << shift;
    runs.push(value + (runs.length > 2 ? runs.at(-2) : 0));
    value = shift = 0;
  }
  return runs;
}

// Returns a path with one rectangle per column of each foreground run, scaled to the image.
function createMask({ size: [rowCount, columnCount], counts }, width, height) {
  let path = "", offset = 0;
  decodeRuns(counts).forEach((length, index) => {
    const end = offset + length;
    while (index % 2 && offset < end) {
      const row = offset % rowCount, step = Math.min(end - offset, rowCount - row);
      path += `M${(offset - row) / rowCount} ${row}h1v${step}h-1z`;
      offset += step;
    }
    offset = end;
  });
  const transform = `scale(${width / columnCount} ${height / rowCount})`;
  return createSvg("path", { class: "mask", d: path, transform });
}

// Returns a label per box, on its border, inside the image, and clear of the earlier labels.
function createScoreLabels(boxes, width, height, fontSize) {
  const labelWidth = 2.7 * fontSize, labelHeight = 1.3 * fontSize, occupied = [];
  const clamp = (value, max) => Math.max(0, Math.min(value, max));
  const isFree = ([x, y]) => occupied.every(([otherX, otherY]) =>
    Math.abs(x - otherX) >= 0.99 * labelWidth || Math.abs(y - otherY) >= 0.99 * labelHeight);
  return boxes.map(([x0, y0, x1, y1, score]) => {
    const rows = [y0 - labelHeight, y0, y1, ...[1, 2, 3, 4].map((n) => y0 + n * labelHeight)];
    const candidates = rows.flatMap((y) => [x0, x1 - labelWidth].map((x) =>
      [clamp(x, width - labelWidth), clamp(y, height - labelHeight)]));
    const [x, y] = candidates.find(isFree) ?? candidates[0];
    occupied.push([x, y]);
    return createSvg("g", { class: "score" },
      createSvg("rect", { x, y, width: labelWidth, height: labelHeight }),
      createSvg("text", { x: x + labelWidth / 2, y: y + labelHeight / 2, "font-size": fontSize },
        score.toFixed(2)));
  });
}

// `fontScale` is the size of a score label as a fraction of the card's width.
function createCard(card, fontScale) {
  const image = data.images[card.image];
  const getExtent = (index) => Math.max(1, ...[...card.targets, ...card.boxes].map((box) => box[index]));
  const [height, width] = image.size ?? card.size ?? card.masks?.[0]?.size ?? [getExtent(3), getExtent(2)];
  const labels = createScoreLabels(card.boxes, width, height, fontScale * Math.max(width, height * 4 / 3));

  const createGroup = (role, index, ...children) => {
    const colors = role === "target" ? TARGET_COLORS : PREDICTION_COLORS;
    return createSvg("g", { class: role, color: colors[index % colors.length] }, ...children);
  };
  // Different dash offsets keep coincident predictions visible.
  const createBox = ([x, y, x1, y1], index) =>
    createSvg("rect", { class: "box", x, y, width: x1 - x, height: y1 - y, "stroke-dashoffset": 4 * index });
  const createMasks = (role, masks = []) =>
    masks.flatMap((mask, index) => mask ? createGroup(role, index, createMask(mask, width, height)) : []);
  const drawing = createSvg("svg", { viewBox: `0 0 ${width} ${height}` },
    ...(image.jpeg ? [createSvg("image", { href: `data:image/jpeg;base64,${image.jpeg}`, width, height })] : []),
    ...createMasks("target", card.targetMasks),
    ...createMasks("prediction", card.masks),
    ...card.targets.map((box, index) => createGroup("target", index, createBox(box, index))),
    // The highest score is drawn last, on top.
    ...card.boxes.map((box, index) => createGroup("prediction", index, createBox(box, index))).reverse(),
    ...labels.map((label, index) => createGroup("prediction", index, label)).reverse());

  const createNote = (...parts) => createHtml("small", {}, parts.filter(Boolean).join(" · "));
  return createHtml("figure", {}, drawing, createHtml("figcaption", {},
    createHtml("span", { dir: "auto" }, card.text),
    createNote(card.outcomes.map((index) => data.outcomes[index]).join(", "), card.kind, card.note),
    createNote(`id ${card.id}`, image.name, !image.jpeg && "image not embedded")));
}
