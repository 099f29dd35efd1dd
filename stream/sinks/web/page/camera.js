// One camera's card.

import { showBoxes } from "./boxes.js";
import { getElement, formatMilliseconds, setText } from "./elements.js";
import { explainNoDistance, createRow } from "./objects.js";
import { Plot, sumValues } from "./plot.js";
import { saveSnapshot } from "./snapshot.js";
import { TargetControl } from "./target.js";

const PREVIEWS_IN_FLIGHT = 2;
const STALE_SECONDS = 2;
const CAPTIONS = {
  failed: "The camera has failed.",
  reconnecting: "The camera is lost. Reconnecting.",
  waiting: "Waiting for the camera.",
  stalled: "The camera has stalled.",
  starting: "Starting.",
  ended: "The source has ended without a frame.",
};

const formatDrops = ([cause, count]) => `${count} by the ${cause.replaceAll("_", " ")}`;

export class Camera {
  #requestPreview;
  #targetControl;
  #shownAt = null;
  #shown = null; // { header, jpeg } of the preview on the screen
  #displayQueue = Promise.resolve();

  constructor(index, name, showError) {
    Object.assign(this, { index, name, card: getElement("camera").content.firstElementChild.cloneNode(true) });
    Object.assign(this.getPart("h2"), { textContent: name, title: name });
    this.getPart(".snapshot").onclick = () => {
      // Later previews wait, so that the server still has this one.
      this.#displayQueue = this.#displayQueue.then(() => this.#saveSnapshot()).catch((error) => showError(error.message));
    };
    this.#targetControl = new TargetControl(this.card, name, showError);
    new ResizeObserver(() => this.#showObjects()).observe(this.getPart(".frame"));
    this.plot = new Plot(this.getPart(".plot"), this.getPart(".legend"));
  }

  getPart(selector) {
    return this.card.querySelector(selector);
  }

  update(report, requestPreview) {
    if (requestPreview !== this.#requestPreview) {
      this.#requestPreview = requestPreview;
      for (let count = 0; count < PREVIEWS_IN_FLIGHT; count++) requestPreview(this.index, this.#getDisplayHeight());
    }
    this.#showState(...this.#getDisplayState(report));
    this.#showStatistics({
      rate: report.frames_per_second.toFixed(1),
      latency: formatMilliseconds(sumValues(report.stages_ms) || null),
      p99: formatMilliseconds(report.latency_ms.p99),
      dropped: String(sumValues(report.drops)),
    });
    this.getPart(".dropped").title = Object.entries(report.drops).map(formatDrops).join("\n");
    setText(this.getPart(".summary"), report.summary ?? "");
    this.plot.addSample(report.stages_ms);
  }

  disconnect() {
    if (["ended", "failed"].includes(this.card.dataset.state)) return; // a final state stays true
    this.#showState("offline", "Not connected.");
    this.#showStatistics({ rate: "–", latency: "–" });
    this.plot.addSample({});
  }

  // The next preview is requested at a screen refresh, and a hidden page has none.
  receivePreview(header, jpeg) {
    const [requestPreview, receivedAt] = [this.#requestPreview, performance.now()];
    this.#displayQueue = this.#displayQueue
      .then(async () => this.#showPreview(header, jpeg, await createImageBitmap(jpeg), receivedAt))
      .catch(console.error)
      .then(() => requestAnimationFrame(() => requestPreview(this.index, this.#getDisplayHeight())));
  }

  #showPreview(header, jpeg, bitmap, receivedAt) {
    const { frame, width, height, objects } = header;
    const aspect = bitmap.width / bitmap.height;
    const canvas = this.getPart(".picture");
    if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
    }
    canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
    canvas.dataset.frame = frame;
    this.card.style.setProperty("--aspect", aspect);
    this.card.classList.toggle("wide", aspect > 2.5);
    this.getPart(".snapshot").disabled = false;
    setText(this.getPart(".size"), `${width} × ${height}`);
    objects.sort((first, second) => first.id - second.id); // a stable order keeps rows and labels still
    [this.#shown, this.#shownAt] = [{ header, jpeg }, receivedAt];
    this.#showObjects();
  }

  // The boxes and the list are only ever updated together, from the header of the preview on the screen.
  #showObjects() {
    if (!this.#shown) return;
    const isCurrent = ["live", "ended"].includes(this.card.dataset.state);
    const header = isCurrent ? this.#shown.header : { ...this.#shown.header, objects: [], no_distance_reason: null, target: null };
    const { frame, objects, no_distance_reason, target, style, coordinate_frame } = header;
    showBoxes(this.getPart(".boxes"), style === "objects" ? { ...header, objects: [] } : header); // that style has its own
    this.getPart("tbody").replaceChildren(...objects.map((object) => createRow(object, no_distance_reason, object.id === target?.id)));
    this.#targetControl.update(header, this.card.dataset.state === "live");
    setText(this.getPart(".position"), coordinate_frame === "robot" ? "Robot x, y, z (m)" : "x, y, z (m)");
    setText(this.getPart(".no-distance"), explainNoDistance(no_distance_reason));
    setText(this.getPart(".count"), isCurrent ? `${objects.length || "nothing stands out"} in frame ${frame}` : "");
  }

  #getDisplayHeight() {
    return Math.max(1, Math.round(this.getPart(".frame").clientHeight * devicePixelRatio));
  }

  // A stale image must not appear live, whether the camera, its reader or the network is behind.
  #getDisplayState({ state, error, age_s, frames }) {
    if (state === "ended" && frames) return [state, ""];
    if (state !== "streaming") return [state, [CAPTIONS[state], error].filter(Boolean).join(" ")];
    if (this.#shownAt === null) return ["starting", CAPTIONS.starting];
    const age = Math.max(age_s, (performance.now() - this.#shownAt) / 1000);
    return age < STALE_SECONDS ? ["live", ""] : ["delayed", `This image is ${Math.round(age)} s old.`];
  }

  #showState(state, caption) {
    const hasChanged = this.card.dataset.state !== state;
    this.card.dataset.state = state;
    setText(this.getPart(".state"), state);
    setText(this.getPart(".caption"), caption);
    if (hasChanged) this.#showObjects();
  }

  #showStatistics(statistics) {
    for (const [name, text] of Object.entries(statistics)) setText(this.getPart(`.${name}`), text);
  }

  #saveSnapshot() {
    const withBoxes = getElement("show-boxes").checked && this.getPart(".boxes").hasChildNodes();
    return saveSnapshot(this.name, this.#shown.header, this.#shown.jpeg, withBoxes);
  }
}
