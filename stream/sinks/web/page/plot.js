// Latency over time, with the stages stacked in processing order.

import { setColour, getColour, createElement, formatMilliseconds } from "./elements.js";

const SPAN_MS = 30000;
const GAP_MS = 1500;
const MARGIN = { left: 34, top: 7, bottom: 7 };

export const sumValues = (stages) => Object.values(stages).reduce((sum, value) => sum + value, 0);

export class Plot {
  #runs = []; // contiguous runs of samples, so that an outage is drawn as a gap
  #stages = [];

  constructor(canvas, legend) {
    Object.assign(this, { canvas, legend });
  }

  addSample(stages) {
    const time = performance.now();
    const names = Object.keys(stages);
    if (names.length) {
      if (!(time - this.#runs.at(-1)?.at(-1).time < GAP_MS)) this.#runs.push([]);
      this.#runs.at(-1).push({ time, stages });
      this.#stages = [...new Set([...this.#stages, ...names])];
    }
    this.#runs = this.#runs.map((run) => run.filter((sample) => time - sample.time < SPAN_MS)).filter((run) => run.length);
    if (document.hidden) return;
    const createEntry = (name) => createElement("li", {}, createElement("span", {}, name), createElement("b", {}, formatMilliseconds(stages[name])));
    this.legend.replaceChildren(...this.#stages.map((name, index) => setColour(createEntry(name), getColour(index))));
    this.#draw(time);
  }

  #draw(now) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const top = roundUpAxisLimit(Math.max(0, ...this.#runs.flat().map((sample) => sumValues(sample.stages))) || 1);
    const toX = (time) => width - ((now - time) / SPAN_MS) * (width - MARGIN.left);
    const toY = (value) => height - MARGIN.bottom - (value / top) * (height - MARGIN.top - MARGIN.bottom);

    Object.assign(context, { font: "11px system-ui, sans-serif", textAlign: "right", textBaseline: "middle" });
    for (const value of [0, top / 2, top]) {
      context.fillStyle = "#2a313d";
      context.fillRect(MARGIN.left, Math.round(toY(value)), width, 1);
      context.fillStyle = "#93a0b4";
      context.fillText(Number(value.toPrecision(3)), MARGIN.left - 7, toY(value));
    }
    // From the top down: each stage paints over the lower part of the previous area.
    for (let count = this.#stages.length; count > 0; count--) {
      const below = this.#stages.slice(0, count);
      context.fillStyle = getColour(count - 1);
      context.beginPath();
      for (const run of this.#runs) {
        context.moveTo(toX(run[0].time), toY(0));
        for (const { time, stages } of run) context.lineTo(toX(time), toY(sumValues(below.map((name) => stages[name] ?? 0))));
        context.lineTo(toX(run.at(-1).time), toY(0));
      }
      context.fill();
    }
  }
}

function roundUpAxisLimit(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * [1, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * decade >= value * 0.999);
}
