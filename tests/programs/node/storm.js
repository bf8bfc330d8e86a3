// Makes and drops functions for as many seconds a step as its argument says. Each one's name tells
// the size of its block and its line, so that a frame with another function's name stands out.
'use strict';
const { checkpoint, collect } = require('./subject.js');

/** So many are made after the last collection of a step, and so can be named at leisure. */
const LAST_FUNCTIONS = 20;
/** @type {[Function, ArrayBuffer][]} */
const recent = [];
let number = 100_000;

function makeAndRun() {
  const [size, line] = [20_000 + (number % 9973), 2 + (number % 50)];
  const made = eval(`(function made_${number}(wanted) {${'\n'.repeat(line - 1)}` +
    `return wanted ? new ArrayBuffer(${size}) : null${'\n'.repeat(52 - line)}})`);
  // Some are compiled first.
  for (let round = 0; number % 5 === 0 && round < 500; round++) made(false);
  recent[number++ % 100] = [made, made(true)];
}

/** @param {number} seconds */
function storm(seconds) {
  const least = number + 100;
  for (const end = Date.now() + seconds * 1000; Date.now() < end || number < least; ) {
    makeAndRun();
    if (number % 100 === 0) collect();
  }
  collect();
  for (let left = LAST_FUNCTIONS; left > 0; left--) makeAndRun();
}

collect();
checkpoint('ready');
for (;;) {
  storm(Number(process.argv[2]));
  checkpoint(String(number));
}
