// @ts-check
"use strict";

/**
 * @typedef {object} Matches
 * @property {Frame[]} frames Widest first, whether or not they are wide enough to be drawn.
 * @property {Frame[]} outermost Those not called by another match: their bytes can be summed.
 * @property {Set<Frame>} callers Every frame above a match.
 */

/** @param {string} text @returns {string} */
function simplify(text) {
  return text.trim().replace(/\s+/g, " ").toLowerCase();
}

/**
 * Where `name` stands in `line` as a whole name; -1 if it does not.
 * @param {string} line @param {string} name @returns {number}
 */
function positionIn(line, name) {
  // A caption leaves out the parameters, and the page cuts very long names.
  const stem = name.replace(/(.)\(.*|…$/, "$1");
  const at = line.indexOf(stem);
  if (at < 0 || /[\w:.$]$/.test(line.slice(0, at))) return -1;
  const continues = /^([\w$]|::|\.\w)/.test(line.slice(at + stem.length));
  return continues && !name.endsWith("…") ? -1 : at;
}

/**
 * The names that contain the text. If none does, it may be a pasted line of a stack, such as
 * `grow+0x1f in libfoo.so at table.c:42`: then the name that stands first in it.
 * @param {string[]} names @param {string} text @returns {Set<string>}
 */
function matchingNames(names, text) {
  const wanted = simplify(text);
  if (wanted === "") return new Set();
  const containing = names.filter((name) => simplify(name).includes(wanted));
  if (containing.length > 0) return new Set(containing);
  const positions = names.map((name) => positionIn(wanted, simplify(name)));
  const first = positions.reduce((least, at) => (at < 0 ? least : Math.min(least, at)), Infinity);
  return new Set(names.filter((_, index) => positions[index] === first));
}

/** @param {Frame[]} all Parents first. @param {Set<string>} names @returns {Matches} */
function findFrames(all, names) {
  const frames = all.filter((frame) => names.has(frame.name));
  /** @type {Set<Frame>} */
  const callers = new Set();
  const outermost = frames.filter((frame) => {
    const above = callersOf(frame);
    above.forEach((caller) => callers.add(caller));
    return !above.some((caller) => names.has(caller.name));
  });
  return { frames, outermost, callers };
}
