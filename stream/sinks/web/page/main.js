// The entry point, which wires up the connection, the controls and the cameras' cards.

import { Camera } from "./camera.js";
import { Connection } from "./connection.js";
import { Controls } from "./controls.js";
import { getElement, setText } from "./elements.js";

const ERROR_DISPLAY_MS = 5000;
const controls = new Controls(showError);
let cameras = [];
let camerasKey = "";
let runError = ""; // it stays on the page after the server has gone
let lastError = { text: "", until: 0 };

function showError(text) {
  lastError = { text, until: performance.now() + ERROR_DISPLAY_MS };
}

function showConnectionState(state, notice) {
  getElement("notice").classList.toggle("error", Boolean(runError));
  getElement("link").dataset.state = state;
  setText(getElement("link"), state);
  setText(getElement("notice"), notice);
  getElement("notice").hidden = !notice;
}

addEventListener("keydown", ({ key }) => {
  if (key === "Escape") cameras.forEach((camera) => camera.getPart(".release").click());
});

new Connection({
  onStatus(status, requestPreview) {
    const names = status.cameras.map((report) => report.name);
    const key = JSON.stringify([status.run_id, names]);
    if (key !== camerasKey) {
      camerasKey = key;
      cameras = names.map((name, index) => new Camera(index, name, showError));
      getElement("cameras").replaceChildren(...cameras.map((camera) => camera.card));
    }
    const recentError = performance.now() < lastError.until ? lastError.text : "";
    runError = status.error ? `The stream has ended with an error: ${status.error}` : "";
    showConnectionState("connected", status.engine === null ? "Loading the model." : runError || recentError);
    setText(getElement("engine"), status.engine ?? "");
    controls.update(status);
    cameras.forEach((camera) => camera.update(status.cameras[camera.index], requestPreview));
  },
  onPreview: (header, jpeg) => cameras[header.camera].receivePreview(header, jpeg),
  onLost(reason, isRejection) {
    if (isRejection) runError = ""; // another server has this port now
    showConnectionState("reconnecting", runError || reason);
    controls.disable();
    cameras.forEach((camera) => camera.disconnect());
  },
});
