// @ts-check
// The Node services of the verdict scoreboard; cases.c explains the arguments.
"use strict";
const { EventEmitter } = require("node:events");

/** @type {unknown[]} */
const kept = [];
/** @type {Map<number, unknown>} */
const cache = new Map();
const bus = new EventEmitter().setMaxListeners(0);

/** @type {(step: number, count: number) => object[]} */
const rows = (step, count) => Array.from({ length: count }, (_, index) => ({ step, name: `user${index}` }));

/** @type {Record<string, (step: number) => void>} */
const cases = {
  garbageBuffers() {
    Buffer.alloc(40000, 1);
  },
  objectCache(step) {
    cache.set(step, rows(step, 100));
    cache.delete(step - 1000);
  },
  batches(step) {
    kept.push(Buffer.alloc(30000, 1));
    if (step % 400 === 0) kept.length = 0;
  },
  objects(step) {
    Buffer.alloc(40000, 1);
    kept.push(rows(step, 250));
  },
  buffers() {
    kept.push(Buffer.alloc(20000, 1)); // culprit: buffers
  },
  listeners(step) {
    const context = rows(step, 200);
    bus.on("change", () => context.length);
  },
};

const [run, attachedAt] = [cases[process.argv[2]], Number(process.argv[3])];
let step = 0;

/** @returns {void} */
function serveRequest() {
  JSON.parse(JSON.stringify(rows(step, 100)));
  run(step++);
}

/** @type {(due: number) => void} */
function serveAt(due) {
  setTimeout(() => (serveRequest(), serveAt(due + 20)), Math.max(0, due - Date.now()));
}

while (step < attachedAt) serveRequest();
console.log("ready");
process.stdin.once("data", () => serveAt(Date.now())).on("end", () => process.exit());
