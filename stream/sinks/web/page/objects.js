// Objects, as rows of a table and as the texts of their labels.

import { setColour, createElement } from "./elements.js";

// By the server's `no_distance_reason`: the text of an object's row, and the explanation above the table.
const NO_DISTANCE = {
  no_depth_frame: ["no depth frame", "No depth frame: the source has none, or none within --max-skew of this colour frame."],
  relative_depth: ["relative depth", "The depth is 8-bit and relative, so it has no unit. Distances need 16-bit or float depth."],
  no_calibration: [null, "No calibration, so only the depth along the optical axis (z) is known. Distances, positions and sizes need --calibration FILE."],
};
const NO_READING = "no depth reading on the object";

const formatValues = (values, separator) => values.map((value) => value.toFixed(2)).join(separator);
const createCell = (text, colSpan = 1) => createElement("td", { colSpan }, text);

export const explainNoDistance = (reason) => NO_DISTANCE[reason]?.[1] ?? "";

export function formatDistance({ distance_m, depth_m }) {
  if (distance_m !== null) return `${distance_m.toFixed(2)} m`;
  return depth_m === null ? "" : `z ${depth_m.toFixed(2)} m`;
}

export function createRow(object, reason, isTarget) {
  const { id, colour, depth_m, position_m, extent_m, score } = object;
  const cells = [];
  if (depth_m === null) cells.push(createCell(NO_DISTANCE[reason]?.[0] ?? NO_READING, 3));
  else if (position_m === null) cells.push(createCell(formatDistance(object)), createCell("no calibration", 2));
  else cells.push(...[formatDistance(object), formatValues(position_m, ", "), formatValues(extent_m.slice(0, 2), " × ")].map((text) => createCell(text)));
  const row = createElement("tr", { className: isTarget ? "is-target" : "" }, createCell(`#${id}`), ...cells, createCell(score.toFixed(2)));
  row.dataset.id = id;
  return setColour(row, colour);
}
