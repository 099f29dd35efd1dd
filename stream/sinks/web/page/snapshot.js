// The frame on the screen as a PNG file.

import { drawBoxes } from "./boxes.js";
import { buildUrl, sendRequest } from "./connection.js";
import { createElement } from "./elements.js";

const MAX_NAME_LENGTH = 48;

// The server has the frame losslessly and with its alpha. Once it no longer has it, the JPEG is the only copy.
export async function saveSnapshot(camera, header, jpeg, withBoxes) {
  const source = await sendRequest(buildUrl("snapshot.png", { camera, frame: header.frame }))
    .then((response) => response.blob())
    .catch(() => jpeg);
  const bitmap = await createImageBitmap(source);
  const paneCount = Math.round(bitmap.width / bitmap.height / (header.width / header.height));
  const canvas = createElement("canvas", { width: paneCount * header.width, height: header.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  if (withBoxes) drawBoxes(canvas, header);
  const href = URL.createObjectURL(await new Promise((resolve) => canvas.toBlob(resolve)));
  const stem = camera.replace(/[^\p{L}\p{N}_-]+/gu, "_").slice(-MAX_NAME_LENGTH);
  createElement("a", { href, download: `${stem}-${String(header.frame).padStart(6, "0")}.png` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
