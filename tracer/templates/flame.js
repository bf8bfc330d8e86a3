// @ts-check
"use strict";

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {string} style Its CSS classes. `rough` marks an estimate from too few samples.
 * @property {number} width
 * @property {number | undefined} before Only in a diff.
 * @property {number} after
 * @property {Frame | undefined} parent
 * @property {Frame[]} children Widest first.
 */

/**
 * @typedef {object} FlameData
 * @property {string[]} names
 * @property {string[]} styles
 * @property {number[][]} nodes
 */

/** Narrower frames, as a share of the view, appear on zooming in. */
const NARROWEST = 0.002;
/** How many narrower ones are drawn all the same, because they lead to a match. */
const NARROW_MATCHES = 3000;

/** @param {number} bytes @returns {string} */
function human(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  const value = bytes / 1024 ** power;
  return value.toFixed(power > 0 && value < 99.95 ? 1 : 0) + ["B", "KB", "MB", "GB", "TB", "PB", "EB"][power];
}

/** @param {FlameData} data @returns {Frame[]} The root first. */
function linkFrames({ names, styles, nodes }) {
  /** @type {Frame[]} */
  const frames = [];
  for (const [parentIndex, name, style, width, before, after = width] of nodes) {
    const parent = frames[parentIndex];
    const frame = { name: names[name], style: styles[style], width, before, after, parent, children: [] };
    parent?.children.push(frame);
    frames.push(frame);
  }
  return frames;
}

/** @param {Frame} frame @returns {Frame[]} The root first. */
function callersOf(frame) {
  const callers = [];
  for (let caller = frame.parent; caller; caller = caller.parent) callers.push(caller);
  return callers.reverse();
}

/**
 * The size of frames of which none calls another.
 * @param {Frame[]} frames @param {Frame} root @returns {string}
 */
function sizeOf(frames, root) {
  if (frames.every((frame) => frame.style.includes("rough"))) return "(too few samples)";
  const after = frames.reduce((sum, frame) => sum + frame.after, 0);
  const change = after - frames.reduce((sum, frame) => sum + (frame.before ?? 0), 0);
  const detail = root.before === undefined
    ? `${((100 * after) / root.width).toFixed(1)}%`
    : `${change < 0 ? "-" : "+"}${human(Math.abs(change))}`;
  return `${human(after)} (${detail})`;
}

/**
 * Where an arrow key leads.
 * @param {Frame} frame @param {string} key @returns {Frame | undefined}
 */
function neighbour(frame, key) {
  const siblings = frame.parent?.children ?? [];
  const at = siblings.indexOf(frame);
  return { ArrowUp: frame.parent, ArrowDown: frame.children[0], ArrowLeft: siblings[at - 1], ArrowRight: siblings[at + 1] }[key];
}

/**
 * Replaces the still picture that the page came with.
 * @param {Element} section
 */
function setUpFlame(section) {
  const [controls, search, tally, reset, status, view, data] = [
    ".controls", "input", ".tally", ".reset", "output", ".frames", "script",
  ].map((selector) => /** @type {HTMLInputElement} */ (section.querySelector(selector)));
  /** @type {FlameData} */
  const flame = JSON.parse(data.textContent ?? "");
  const frames = linkFrames(flame);
  const root = frames[0];
  /** @type {Map<Frame, HTMLElement>} */
  const boxes = new Map();
  let zoomed = root;
  /** The one frame that Tab stops at. */
  let current = root;
  let names = matchingNames([], "");
  let matches = findFrames([], names);

  /** @param {Frame} frame @returns {string} */
  const describe = (frame) => `${sizeOf([frame], root)} ${frame.name}`;

  /** @param {Frame} frame @param {number} row @param {number} left @param {number} share @returns {HTMLElement} */
  function addBox(frame, row, left, share) {
    const box = document.createElement("button");
    box.textContent = share > 0.015 ? frame.name : "";
    box.title = describe(frame);
    box.className = frame.style + (names.has(frame.name) ? " found" : "");
    box.style.cssText = `--row:${row};left:${100 * left}%;width:${100 * share}%`;
    box.tabIndex = frame === current ? 0 : -1;
    box.onmouseenter = box.onfocus = () => (status.textContent = box.title);
    box.onclick = () => zoom(frame).focus();
    boxes.set(frame, box);
    return box;
  }

  function draw() {
    boxes.clear();
    const above = callersOf(zoomed);
    above.forEach((frame, row) => addBox(frame, row, 0, 1).classList.add("above"));
    let [rows, spare] = [0, NARROW_MATCHES];
    const queue = [{ frame: zoomed, row: above.length, left: 0 }];
    for (let { frame, row, left } of queue) {
      addBox(frame, row, left, frame.width / zoomed.width);
      rows = row + 1;
      for (const child of frame.children) {
        const share = child.width / zoomed.width;
        const isWanted = names.has(child.name) || matches.callers.has(child);
        if (share >= NARROWEST || (isWanted && spare-- > 0)) queue.push({ frame: child, row: rows, left });
        left += share;
      }
    }
    const drawn = document.createDocumentFragment();
    boxes.forEach((box) => drawn.append(box));
    view.style.setProperty("--rows", `${rows}`);
    view.replaceChildren(drawn);
    status.textContent = describe(zoomed);
    reset.disabled = zoomed === root;

    const count = matches.frames.length;
    const place = matches.frames.indexOf(zoomed) + 1;
    const found = `${place > 0 ? `${place} of ` : ""}${count} ${count === 1 ? "frame" : "frames"}`;
    tally.textContent = count > 0 ? `${found}, ${sizeOf(matches.outermost, root)}` : search.value.trim() && "No match";
  }

  /** @param {Frame} frame @returns {HTMLElement} Its box. */
  function zoom(frame) {
    zoomed = current = frame;
    draw();
    return /** @type {HTMLElement} */ (boxes.get(frame));
  }

  function find() {
    names = matchingNames(flame.names, search.value);
    matches = findFrames(frames, names);
    zoom(zoomed);
    reveal(matches.frames[0]);
  }

  /**
   * Scrolls a deep graph, but not the page, so that the search field stays in view.
   * @param {Frame} frame
   */
  function reveal(frame) {
    view.scrollTop = (boxes.get(frame)?.offsetTop ?? 0) - view.clientHeight / 2;
  }

  search.oninput = find;
  reset.onclick = () => zoom(root).focus();
  search.onkeydown = (event) => {
    const { frames: found } = matches;
    if (event.key !== "Enter" || found.length === 0) return;
    const at = found.indexOf(zoomed);
    zoom(found[event.shiftKey ? (at > 0 ? at : found.length) - 1 : (at + 1) % found.length]);
    reveal(zoomed);
  };
  view.onkeydown = (event) => {
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const next = neighbour(current, event.key);
    if (!next) return;
    boxes.get(current)?.setAttribute("tabindex", "-1");
    const box = boxes.get(next) ?? zoom(next);
    current = next;
    box.tabIndex = 0;
    box.focus();
  };
  // On the document, since a click beside the graph takes the keyboard away from it.
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || (zoomed === root && search.value === "")) return;
    event.preventDefault();
    const hadFocus = view.contains(document.activeElement);
    if (zoomed === root) search.value = "";
    zoomed = root;
    find();
    if (hadFocus) boxes.get(root)?.focus();
  });
  controls.hidden = false;
  draw();
}

document.querySelectorAll(".flame").forEach(setUpFlame);
