// At each step, makes argv[2] malloc and free pairs under 30 JavaScript frames, each its own function.
'use strict';
const vm = require('vm');
const { checkpoint } = require('./subject.js');

/** The cheapest way to one malloc and one free: an addon. @type {{pair: () => void}} */
const addon = require(process.argv[3]);

/** @param {number} pairs */
function innermost(pairs) {
  for (let pair = 0; pair < pairs; pair++) addon.pair();
}

let outermost = innermost;
for (let depth = 2; depth < 29; depth++) {
  const source = `(next) => function frame_${depth}(pairs) { next(pairs); }`;
  outermost = vm.runInThisContext(source, { filename: `/srv/layer_${depth}.js` })(outermost);
}

/** Called from the event loop, so that the loader's frames are not on the stack. */
function main() {
  for (;;) {
    checkpoint('resting');
    outermost(Number(process.argv[2]));
  }
}
setImmediate(main);
