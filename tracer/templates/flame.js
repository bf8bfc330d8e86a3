// @ts-check
"use strict";

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {number} width
 * @property {number | undefined} before Only in a diff.
 * @property {number} after
 * @property {Frame | undefined} parent
 * @property {Frame[]} children
 */

const ROW_PIXELS = 18;
/** Narrower frames, as a share of the view, appear on zooming in. */
const NARROWEST = 0.002;

/** @param {number} bytes @returns {string} */
function human(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  const value = bytes / 1024 ** power;
  return value.toFixed(power > 0 && value < 99.95 ? 1 : 0) + ["B", "KB", "MB", "GB", "TB", "PB", "EB"][power];
}

/**
 * @param {object} data
 * @param {string[]} data.names
 * @param {number[][]} data.nodes
 * @returns {Frame} The root.
 */
function grow({ names, nodes }) {
  /** @type {Frame[]} */
  const frames = [];
  for (const [parentIndex, name, width, before, after = width] of nodes) {
    const parent = frames[parentIndex];
    const frame = { name: names[name], width, before, after, parent, children: [] };
    parent?.children.push(frame);
    frames.push(frame);
  }
  return frames[0];
}

/** @param {Frame} frame @returns {string} */
function colour({ name, width, before, after }) {
  if (before === undefined) {
    let hash = 0;
    for (const letter of name) hash = (hash * 31 + letter.charCodeAt(0)) % 997;
    return `hsl(${130 + (hash % 60)} 42% ${68 + (hash % 13)}%)`;
  }
  if (after === before) return "hsl(0 0% 88%)";
  return `hsl(${after > before ? 6 : 215} 85% ${90 - (22 * Math.abs(after - before)) / width}%)`;
}

/** @param {Frame} frame @param {Frame} root @returns {string} */
function describe({ name, width, before, after }, root) {
  const detail = before === undefined
    ? `${((100 * width) / root.width).toFixed(1)}%`
    : `${after < before ? "-" : "+"}${human(Math.abs(after - before))}`;
  return `${human(after)} (${detail}) ${name}`;
}

/** @param {Element} section */
function setUp(section) {
  const [search, status, view, data] = ["input", "output", ".frames", "script"].map(
    (selector) => /** @type {HTMLInputElement} */ (section.querySelector(selector)),
  );
  const root = grow(JSON.parse(data.textContent ?? ""));
  let focus = root;

  /** @param {Frame} frame @param {number} row @param {number} left @param {number} share @returns {HTMLElement} */
  function box(frame, row, left, share) {
    const button = document.createElement("button");
    button.textContent = share > 0.015 ? frame.name : "";
    button.title = describe(frame, root);
    button.style.cssText = `top:${row * ROW_PIXELS}px;left:${100 * left}%;width:${100 * share}%;background:${colour(frame)}`;
    const wanted = search.value.toLowerCase();
    button.classList.toggle("found", wanted !== "" && frame.name.toLowerCase().includes(wanted));
    button.onmouseenter = () => (status.textContent = button.title);
    button.onclick = () => {
      focus = frame;
      draw();
    };
    return button;
  }

  function draw() {
    const boxes = document.createDocumentFragment();
    /** @type {Frame[]} */
    const above = [];
    for (let frame = focus.parent; frame; frame = frame.parent) above.unshift(frame);
    above.forEach((frame, row) => boxes.appendChild(box(frame, row, 0, 1)).classList.add("above"));

    let rows = 0;
    const queue = [{ frame: focus, row: above.length, left: 0 }];
    for (let { frame, row, left } of queue) {
      boxes.append(box(frame, row, left, frame.width / focus.width));
      rows = row + 1;
      for (const child of frame.children) {
        if (child.width / focus.width < NARROWEST) break;
        queue.push({ frame: child, row: rows, left });
        left += child.width / focus.width;
      }
    }
    view.style.height = `${rows * ROW_PIXELS}px`;
    view.replaceChildren(boxes);
    status.textContent = describe(focus, root);
  }

  search.oninput = draw;
  draw();
}

document.querySelectorAll(".flame").forEach(setUp);
