// Objects' boxes and labels: one layout, rendered as elements for the screen and on a canvas for snapshots.

import { setColour, createElement } from "./elements.js";
import { formatDistance } from "./objects.js";

const LABEL = { font: "600 12px system-ui, sans-serif", colour: "#0c0f14", height: 17, padding: 5, gap: 2 };
const SNAPSHOT_LAYOUT_SIDE = 640; // in an image with a longer side than this, lines and labels scale up
const textMeasurer = Object.assign(createElement("canvas").getContext("2d"), { font: LABEL.font });

const clamp = (value, maximum) => Math.max(0, Math.min(value, maximum));
const toPixels = (value) => `${value}px`;

// `size` is the full image's, at `scale` times the colour image's. A panel is wider than its colour image.
// If the distances do not all fit, the labels have only ids. An id that does not fit either is omitted.
function layOutBoxes(objects, scale, size) {
  const layOutWithTexts = (formatLabel) => {
    const labels = [];
    return objects.map((object) => {
      const [left, top, right, bottom] = object.box.map((value) => value * scale);
      const box = { left, top, width: right - left, height: bottom - top };
      const isFree = (candidate) => !labels.some((other) => hasOverlap(candidate, other));
      const label = listLabelCandidates(formatLabel(object), box, size).find(isFree);
      if (label) labels.push(label);
      return { id: object.id, colour: object.colour, box, label };
    });
  };
  const layout = layOutWithTexts((object) => `#${object.id}  ${formatDistance(object)}`.trim());
  return layout.every(({ label }) => label) ? layout : layOutWithTexts(({ id }) => `#${id}`);
}

// At each corner of the box, outside and inside, and always within the image.
function listLabelCandidates(text, box, size) {
  const [width, height] = [Math.ceil(textMeasurer.measureText(text).width) + 2 * LABEL.padding, LABEL.height];
  const bottom = box.top + box.height;
  const tops = [box.top - height - LABEL.gap, box.top, bottom + LABEL.gap, bottom - height];
  const lefts = [box.left, box.left + box.width - width];
  if (width > size.width || height > size.height) return [];
  return tops.flatMap((top) =>
    lefts.map((left) => ({ text, width, height, left: clamp(left, size.width - width), top: clamp(top, size.height - height) })),
  );
}

function hasOverlap(first, second) {
  const overlapsOnAxis = (start, length) =>
    first[start] < second[start] + second[length] + 1 && second[start] < first[start] + first[length] + 1;
  return overlapsOnAxis("left", "width") && overlapsOnAxis("top", "height");
}

function positionElement(target, { left, top, width, height }) {
  Object.assign(target.style, { left: toPixels(left), top: toPixels(top), width: toPixels(width), height: toPixels(height) });
  return target;
}

export function showBoxes(container, { objects, height, target }) {
  const size = container.parentElement.getBoundingClientRect(); // the container itself may be hidden
  const layout = layOutBoxes(objects, size.height / height, size);
  const createPart = (tag, { id, colour }, rectangle, ...children) => {
    const part = createElement(tag, { className: id === target?.id ? "is-target" : "" }, ...children);
    if (tag === "span") part.dataset.id = id; // a click on a label follows its object
    return setColour(positionElement(part, rectangle), colour);
  };
  const boxes = layout.map((entry) => createPart("div", entry, entry.box));
  const labels = layout.filter(({ label }) => label).map((entry) => createPart("span", entry, entry.label, entry.label.text));
  Object.assign(container.style, { font: LABEL.font, color: LABEL.colour });
  container.replaceChildren(...boxes, ...labels);
}

// The canvas has the image at its full size.
export function drawBoxes(canvas, { objects, width, height }) {
  const zoom = Math.max(1, Math.max(width, height) / SNAPSHOT_LAYOUT_SIDE);
  const layout = layOutBoxes(objects, 1 / zoom, { width: canvas.width / zoom, height: canvas.height / zoom });
  const context = canvas.getContext("2d");
  context.scale(zoom, zoom);
  Object.assign(context, { font: LABEL.font, textAlign: "center", textBaseline: "middle", lineWidth: 2 });
  for (const { colour, box } of layout) {
    context.strokeStyle = colour;
    context.strokeRect(box.left + 1, box.top + 1, box.width - 2, box.height - 2);
  }
  for (const { colour, label } of layout.filter(({ label }) => label)) {
    context.fillStyle = colour;
    context.fillRect(label.left, label.top, label.width, label.height);
    context.fillStyle = LABEL.colour;
    context.fillText(label.text, label.left + label.width / 2, label.top + label.height / 2 + 1);
  }
}
