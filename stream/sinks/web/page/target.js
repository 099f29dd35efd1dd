// Following: a click or a button sends the id of an object in the displayed frame, which may lag behind the stream.

import { buildUrl, sendRequest } from "./connection.js";
import { createElement, setText } from "./elements.js";

const HINT = "Click an object to follow it.";
const CLICK_TOLERANCE = 6; // in CSS pixels, around an outline
const hitTester = createElement("canvas").getContext("2d");

export class TargetControl {
  #header = null; // of the displayed frame
  #isLive = false;
  #pressedId; // the object under the pointer when it was pressed, null for the background, or undefined
  #requests = Promise.resolve(); // one at a time, so that the last click takes effect last

  constructor(card, camera, showError) {
    Object.assign(this, { camera, showError, getPart: (selector) => card.querySelector(selector) });
    // An object moves between the press and the release, and its label and row are replaced with each frame.
    // The release is therefore used instead of `click`. A scroll gesture cancels the pointer.
    for (const area of [this.getPart(".frame"), this.getPart("tbody")]) {
      area.onpointerdown = (event) => (this.#pressedId = event.button === 0 ? this.#findId(event) : undefined);
      area.onpointerleave = () => (this.#pressedId = undefined);
      area.onpointerup = () => {
        if (this.#pressedId !== undefined) this.#sendTarget(this.#pressedId);
        this.#pressedId = undefined;
      };
    }
    this.getPart(".follow-next").onclick = () => this.#followNext();
    this.getPart(".release").onclick = () => this.#sendTarget(null);
  }

  update(header, isLive) {
    [this.#header, this.#isLive] = [header, isLive];
    const { objects, target, target_text } = header;
    this.getPart(".target").dataset.state = target?.state ?? "";
    setText(this.getPart(".target-text"), target ? target_text : isLive ? HINT : "");
    // A screen reader announces the state, but not each change of the range.
    setText(this.getPart(".target-announcement"), target?.id ? `Target ${target.id} ${target.state}` : "");
    // Unlike `disabled`, this keeps the keyboard's focus on the button.
    this.getPart(".follow-next").setAttribute("aria-disabled", !(isLive && objects.length));
    this.getPart(".release").setAttribute("aria-disabled", !(isLive && target));
  }

  #findId({ target, clientX, clientY }) {
    const labelled = target.closest("[data-id]");
    if (labelled) return Number(labelled.dataset.id);
    if (!this.#header || !target.closest(".frame")) return undefined;
    const { objects, width, height } = this.#header;
    const frame = this.getPart(".frame").getBoundingClientRect();
    const scale = height / frame.height;
    const point = [((clientX - frame.left) * scale) % width, (clientY - frame.top) * scale]; // a panel has three images
    const paths = objects.map(({ id, outlines }) => ({ id, path: buildPath(outlines) }));
    Object.assign(hitTester, { lineWidth: 2 * CLICK_TOLERANCE * scale, lineJoin: "round" });
    const hit =
      paths.find(({ path }) => hitTester.isPointInPath(path, ...point, "evenodd")) ??
      paths.find(({ path }) => hitTester.isPointInStroke(path, ...point));
    return hit?.id ?? null;
  }

  #followNext() {
    const { objects = [], target } = this.#header ?? {}; // they are sorted by id
    const next = objects.find(({ id }) => id > (target?.id ?? 0)) ?? objects[0];
    if (next) this.#sendTarget(next.id);
  }

  #sendTarget(target) {
    if (!this.#isLive) return;
    const options = { method: "POST", body: JSON.stringify({ target }) };
    this.#requests = this.#requests
      .then(() => sendRequest(buildUrl("follow", { camera: this.camera }), options))
      .catch((error) => this.showError(error.message));
  }
}

const buildPath = (outlines) => new Path2D(outlines.map((points) => `M${points.join(" ")}Z`).join(""));
