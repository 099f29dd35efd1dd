// DOM helpers. Text is always inserted as text, never as markup.

const PALETTE = ["#5aa9ff", "#3ed0c0", "#a4d65e", "#ffd25e", "#ff7a3d", "#ff6b9a", "#c08bff", "#8f9bb3", "#c99a6b", "#d9e2f1"];

export const getElement = (id) => document.getElementById(id);
export const getColour = (index) => PALETTE[index % PALETTE.length];
export const formatMilliseconds = (value) => value?.toFixed(value < 10 ? 2 : value < 1000 ? 1 : 0) ?? "–";

export function createElement(tag, properties = {}, ...children) {
  const target = Object.assign(document.createElement(tag), properties);
  target.append(...children);
  return target;
}

export function setColour(target, colour) {
  target.style.setProperty("--colour", colour);
  return target;
}

// Writing the same text again would make a screen reader repeat it, and undo a selection.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}
