// @ts-check
"use strict";

/**
 * @typedef {object} Reading
 * @property {number} x From 0 to 100.
 * @property {string} time
 * @property {string[]} values The total, then each band in the legend's order.
 */

/**
 * Shows the reading under the pointer, or the one that the arrow keys reach.
 * @param {Element} section
 */
function setUpTimeline(section) {
  const [plot, cursor, readout, data] = [".plot", ".cursor", ".readout", "script"].map(
    (selector) => /** @type {HTMLElement} */ (section.querySelector(selector)),
  );
  /** @type {Reading[]} */
  const readings = JSON.parse(data.textContent ?? "");
  const cells = readout.querySelectorAll("td");
  let shown = readings.length - 1;

  /** @param {number} index */
  function show(index) {
    shown = Math.min(Math.max(index, 0), readings.length - 1);
    const { x, time, values } = readings[shown];
    /** @type {HTMLElement} */ (readout.querySelector("caption")).textContent = time;
    cells.forEach((cell, row) => (cell.textContent = values[row]));
    cursor.style.left = `${x}%`;
    readout.classList.toggle("left", x > 50);
    cursor.hidden = readout.hidden = false;
  }

  function hide() {
    cursor.hidden = readout.hidden = true;
  }

  plot.onpointermove = plot.onpointerdown = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    const distances = readings.map(({ x }) => Math.abs(x - (100 * (event.clientX - left)) / width));
    show(distances.indexOf(Math.min(...distances)));
  };
  plot.onkeydown = (event) => {
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowLeft: shown - 1, ArrowRight: shown + 1, Home: 0, End: readings.length };
    const index = moves[event.key];
    if (event.key === "Escape") hide();
    if (index === undefined) return;
    event.preventDefault();
    show(index);
  };
  plot.onfocus = () => show(shown);
  plot.onmouseleave = plot.onblur = hide;
  plot.tabIndex = 0;
}

document.querySelectorAll(".timeline").forEach(setUpTimeline);
