// Allocates from code at each level of optimisation: forced there, and then arriving by itself.
'use strict';
const assert = require('assert');
const { checkpoint, keep, truth } = require('./subject.js');

const SIZE = 50_000;
require('v8').setFlagsFromString('--allow-natives-syntax');
/** @type {(name: string) => (target: Function) => number} */
const native = (name) => eval(`(target) => %${name}(target)`);
const [prepare, baseline, maglev, turbofan, deoptimise, never] = [
  'PrepareFunctionForOptimization', 'CompileBaseline', 'OptimizeMaglevOnNextCall',
  'OptimizeFunctionOnNextCall', 'DeoptimizeFunction', 'NeverOptimizeFunction',
].map(native);
const isMaglev = native('ActiveTierIsMaglev');
const isTurbofan = native('ActiveTierIsTurbofan');
const isBaseline = native('ActiveTierIsSparkplug');

/** The sum makes the bytecode wide. @param {string} name @returns {Function[]} */
function chain(name) {
  const sum = Array.from({ length: 300 }, (_, index) => `size * ${index}.5`).join(' + ');
  return require('vm').runInThisContext(`(() => {
    function inner(size, last) {
      last(0);
      return last(size) + 1;
    }
    function middle(size, last) {
      let sum = 0;
      for (let round = 0; round < 3; round++) {
        sum += inner(size, last);
      }
      return sum;
    }
    function outer(size, last) {
      const first = size < 0 ? ${sum} : middle(0, last);
      return first +
        middle(size, last);
    }
    return [outer, middle, inner];
  })()`, { filename: `/virtual/${name}.js` });
}

/** @type {Function | undefined} */
let doomed;

/** @param {number} size */
function last(size) {
  if (size > 0 && doomed) deoptimise(doomed);
  return keep(size);
}

/** @param {string} name @param {Function} compile @param {Function} isReached */
function force(name, compile, isReached) {
  const functions = chain(name);
  const [outer] = functions;
  functions.forEach(prepare);
  for (let round = 0; round < 20; round++) outer(0, last);
  (compile === baseline ? functions : [outer]).forEach((it) => compile(it));
  outer(0, last);
  assert(isReached(outer), name);
  outer(SIZE, last);
  if (compile === baseline) return;
  // The optimised frame is still on the stack when its code is thrown away.
  doomed = outer;
  outer(SIZE, last);
  assert(!isReached(outer), name);
  doomed = undefined;
}

/** It is optimised while it loops, with all that it calls. @param {Function} outer */
function hotLoop(outer) {
  for (let round = 0; round < 1_000_000; round++) {
    outer(round < 20 || round % 20_000 === 0 ? SIZE : 0, keep);
  }
}

checkpoint('ready');
never(last);
force('baseline', baseline, isBaseline);
if (process.versions.node.startsWith('24.')) force('maglev', maglev, isMaglev);
force('turbofan', turbofan, isTurbofan);
hotLoop(chain('hot')[0]);
checkpoint(truth);
