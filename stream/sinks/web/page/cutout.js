// A page for a compositor such as OBS: one camera's cut-out on a transparent background.
// Its audience must not see a frozen image or an outage's message, so it is blank unless frames arrive.

import { Connection } from "./connection.js";
import { setText } from "./elements.js";

const PREVIEWS_IN_FLIGHT = 2;
const STALE_MS = 2000;
const cameraName = new URLSearchParams(location.search).get("camera");
const canvas = document.querySelector("canvas");
const context = canvas.getContext("2d");
const showError = (text) => setText(document.querySelector("p"), text);
let subscription = null; // { requestPreview, camera } of the current socket
let displayQueue = Promise.resolve();
let staleTimer;

const requestNext = ({ requestPreview, camera }) => requestPreview(camera, Math.max(1, Math.round(innerHeight * devicePixelRatio)));

function clearCanvas() {
  context.clearRect(0, 0, canvas.width, canvas.height);
  delete canvas.dataset.frame;
}

async function drawCutout({ frame, jpeg_bytes }, images) {
  const parts = [images.slice(0, jpeg_bytes), images.slice(jpeg_bytes)];
  const [colour, alpha] = await Promise.all(parts.map((part) => createImageBitmap(part)));
  if (canvas.width !== colour.width || canvas.height !== colour.height) {
    Object.assign(canvas, { width: colour.width, height: colour.height });
  }
  for (const [bitmap, operation] of [[colour, "copy"], [alpha, "destination-in"]]) {
    context.globalCompositeOperation = operation;
    context.drawImage(bitmap, 0, 0);
    bitmap.close();
  }
  canvas.dataset.frame = frame;
  clearTimeout(staleTimer);
  staleTimer = setTimeout(clearCanvas, STALE_MS);
}

const listeners = {
  onStatus({ cameras }, requestPreview) {
    const camera = cameraName === null ? 0 : cameras.findIndex(({ name }) => name === cameraName);
    const isUnknown = camera < 0 && cameras.length && cameras.every(({ frames }) => frames); // a name may change until then
    showError(isUnknown ? `There is no camera ${cameraName}. Choose from ${cameras.map(({ name }) => name).join(", ")}.` : "");
    if (cameras[camera]?.state !== "streaming" || subscription?.requestPreview === requestPreview) return;
    subscription = { requestPreview, camera };
    for (let count = 0; count < PREVIEWS_IN_FLIGHT; count++) requestNext(subscription);
  },
  // The next preview is requested at a screen refresh, and a hidden page has none.
  onPreview(header, images) {
    const current = subscription;
    displayQueue = displayQueue
      .then(() => drawCutout(header, images))
      .catch(console.error)
      .then(() => requestAnimationFrame(() => requestNext(current)));
  },
  onLost: (reason, isRejection) => showError(isRejection ? reason : ""),
};

new Connection(listeners, { cutout: "" });
