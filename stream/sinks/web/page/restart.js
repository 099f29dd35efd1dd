// The look across a restart of the stream. The browser stores it, so that it also survives a reload of the page.

import { getElement, setText } from "./elements.js";

const STORAGE_KEY = "rgbd-saliency-look";
const SETTINGS = ["style", "threshold", "opacity", "colour_map"];

const pickSettings = (look) => Object.fromEntries(SETTINGS.map((name) => [name, look[name]]));
const isSameLook = (first, second) => SETTINGS.every((name) => first[name] === second[name]);
const formatLook = ({ style, threshold, opacity, colour_map }) =>
  `${style}, threshold ${threshold}, opacity ${opacity ?? "default"}, ${colour_map}`;

export class LookStore {
  #run = loadRun(); // { run_id, initial_look, look, isUserSet }
  #applyLook;
  #unrestoredLook = null;

  constructor(applyLook) {
    this.#applyLook = applyLook;
    getElement("dismiss-restart").onclick = () => (getElement("restart").hidden = true);
  }

  recordUserChange(look) {
    this.#save({ ...this.#run, look, isUserSet: true });
  }

  update({ run_id, initial_look, look, writes_files }) {
    if (!look) return;
    const previous = this.#run;
    const isSameRun = previous?.run_id === run_id;
    this.#save({ run_id, initial_look, look, isUserSet: isSameRun && previous.isUserSet });
    if (!isSameRun || (this.#unrestoredLook && isSameLook(look, this.#unrestoredLook))) {
      this.#unrestoredLook = null; // the offer is outdated, or another viewer has accepted it
      getElement("restart").hidden = true;
    }
    if (isSameRun) return;
    if (!previous || isSameLook(previous.look, previous.initial_look) || isSameLook(previous.look, look)) return;
    // A stored look must override neither new options nor another viewer, and must not alter output files without confirmation.
    const isUnchanged = isSameLook(initial_look, previous.initial_look) && isSameLook(look, initial_look);
    const description = `previous look (${formatLook(previous.look)})`;
    if (previous.isUserSet && isUnchanged && !writes_files) {
      this.#applyLook(pickSettings(previous.look));
      this.#offerLook(`The stream has restarted, and the ${description} is restored.`, "Undo", look);
    } else {
      this.#unrestoredLook = previous.look;
      const warning = writes_files ? " Restoring it also changes the files being written." : "";
      this.#offerLook(`The stream has restarted without the ${description}.${warning}`, "Restore", previous.look);
    }
  }

  #offerLook(message, action, look) {
    setText(getElement("restart-message"), message);
    setText(getElement("restart-action"), action);
    getElement("restart-action").onclick = () => {
      this.#applyLook(pickSettings(look));
      getElement("restart").hidden = true;
    };
    getElement("restart").hidden = false;
  }

  #save(run) {
    if (JSON.stringify(run) === JSON.stringify(this.#run)) return;
    this.#run = run;
    try {
      localStorage.setItem(STORAGE_KEY, JSON.stringify(run));
    } catch {} // storage is blocked, so the look lasts as long as the page
  }
}

function loadRun() {
  try {
    return JSON.parse(localStorage.getItem(STORAGE_KEY));
  } catch {
    return null;
  }
}
