// The subject's half of the handshake, and its own account of where it allocates.
'use strict';
const fs = require('fs');

/** @type {unknown[]} */
const kept = [];
/** Bytes by stack, a frame a line. @type {Record<string, number>} */
const truth = {};

/** @param {unknown} line */
function checkpoint(line) {
  fs.writeSync(1, `${typeof line === 'string' ? line : JSON.stringify(line)}\n`);
  if (fs.readSync(0, Buffer.alloc(1)) !== 1) process.exit(0);
}

/** @param {NodeJS.CallSite} call @returns {string} */
function describe(call) {
  const file = (call.getScriptNameOrSourceURL() || '<anonymous>').replace(/^data:.*/s, 'data:[…]');
  return `${call.getFunctionName() || '<anonymous>'} ${file}:${call.getLineNumber()}`;
}

/** Charges the caller's stack, without built-ins and awaiting functions. @param {number} size */
function note(size) {
  const { prepareStackTrace } = Error;
  const holder = { stack: /** @type {NodeJS.CallSite[]} */ ([]) };
  Error.stackTraceLimit = Infinity;
  Error.prepareStackTrace = (_, calls) => calls;
  Error.captureStackTrace(holder, note);
  const calls = holder.stack.filter((it) => it.getLineNumber() !== null && !it.isAsync());
  Error.prepareStackTrace = prepareStackTrace;
  const stack = calls.map(describe).join('\n');
  truth[stack] = (truth[stack] || 0) + size;
}

/** @param {number} size */
function keep(size) {
  if (size > 0) note(size), kept.push(new ArrayBuffer(size));
  return size;
}

/** @type {(() => void) | undefined} */
let gc;

/** Collects all garbage. */
function collect() {
  require('v8').setFlagsFromString('--expose-gc');
  (gc ??= require('vm').runInNewContext('gc'))();
}

module.exports = { checkpoint, collect, keep, kept, note, truth };
