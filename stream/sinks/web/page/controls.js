// The look's controls. The look is the stream's, so they follow what any other viewer sets.

import { buildUrl, sendRequest } from "./connection.js";
import { getElement, createElement } from "./elements.js";
import { LookStore } from "./restart.js";

const SETTLE_MS = 400; // a status that is already in transit must not reset a slider

export class Controls {
  #pendingChanges = {};
  #isSending = false;
  #ignoreStatusUntil = 0;
  #styleSettings = {};
  #store = new LookStore((look) => this.#changeLook(look));

  constructor(showError) {
    this.showError = showError;
    getElement("styles").onchange = ({ target }) => this.#changeLook({ style: target.value });
    getElement("colour-map").onchange = ({ target }) => this.#changeLook({ colour_map: target.value });
    getElement("reset-opacity").onclick = () => this.#changeLook({ opacity: null });
    for (const name of ["threshold", "opacity"]) {
      getElement(name).oninput = ({ target }) => {
        showSlider(name, target.valueAsNumber);
        this.#changeLook({ [name]: target.valueAsNumber });
      };
    }
  }

  update(status) {
    const { look, styles, style_settings, colour_maps } = status;
    this.#styleSettings = style_settings;
    if (!getElement("styles").children.length) {
      const createRadio = (value) => createElement("input", { type: "radio", name: "style", value });
      getElement("styles").append(...styles.map((style) => createElement("label", {}, createRadio(style), style)));
      getElement("colour-map").append(...colour_maps.map((name) => new Option(name)));
    }
    getElement("look").disabled = !look;
    if (!look || this.#isSending || performance.now() < this.#ignoreStatusUntil) return;
    showLook(look, style_settings);
    this.#store.update(status);
  }

  disable() {
    getElement("look").disabled = true;
  }

  // One request at a time, so that the last move of a slider takes effect last.
  async #changeLook(changes) {
    Object.assign(this.#pendingChanges, changes);
    if (this.#isSending) return;
    this.#isSending = true;
    try {
      const body = JSON.stringify(this.#pendingChanges);
      this.#pendingChanges = {};
      const look = await (await sendRequest(buildUrl("look"), { method: "POST", body })).json();
      this.#store.recordUserChange(look);
      if (!Object.keys(this.#pendingChanges).length) showLook(look, this.#styleSettings);
    } catch (error) {
      this.showError(error.message);
    }
    this.#isSending = false;
    this.#ignoreStatusUntil = performance.now() + SETTLE_MS;
    if (Object.keys(this.#pendingChanges).length) this.#changeLook({});
  }
}

function showLook(look, styleSettings) {
  for (const group of document.querySelectorAll("[data-setting]")) {
    group.disabled = !styleSettings[look.style].includes(group.dataset.setting);
    group.title = group.disabled ? `This has no effect in the ${look.style} style.` : "";
  }
  for (const radio of getElement("styles").querySelectorAll("input")) radio.checked = radio.value === look.style;
  if (getElement("colour-map").value !== look.colour_map) getElement("colour-map").value = look.colour_map;
  getElement("reset-opacity").hidden = look.opacity === null;
  showSlider("threshold", look.threshold);
  showSlider("opacity", look.strength);
}

function showSlider(name, value) {
  getElement(name).value = value;
  getElement(`${name}-value`).value = value.toFixed(2);
}
