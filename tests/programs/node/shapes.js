// Allocates from every shape of JavaScript code, on the main thread and in a worker.
'use strict';
const { once } = require('events');
const vm = require('vm');
const { Worker, isMainThread, parentPort } = require('worker_threads');
const { checkpoint, keep, kept, note, truth } = require('./subject.js');

const SIZE = 100_000;
globalThis.keep = keep;

class Cache {
  first = keep(SIZE);
  constructor() {
    keep(SIZE);
  }
  get entry() {
    return keep(SIZE);
  }
  static #hidden() {
    keep(SIZE);
  }
  static fill() {
    [1, 2].forEach(() =>
      Cache.#hidden());
  }
}

function* produce() {
  yield 0;
  yield keep(SIZE);
}

async function afterAwait() {
  await null;
  keep(SIZE);
}

function größe() {
  keep(SIZE);
}

function mapPages() {
  note(1 << 20), kept.push(new ArrayBuffer(1 << 20, { maxByteLength: 1 << 20 }));
}

/** Code that V8 made from strings. */
async function fromStrings() {
  eval(`// a secret\n(function evaluated() {\n keep(${SIZE}); })()`);
  new Function('size', '"a secret";\nkeep(size)')(SIZE);
  eval(`\n\nkeep(${SIZE})\n//# sourceURL=webpack://app/named.js`);
  const wide = `// 日本語\r\n// one\r// two\u2028function wide() {\r\n keep(${SIZE}) }\r\nwide()`;
  vm.runInThisContext(wide, { filename: '/virtual/wide.js', lineOffset: 100 });
  const names = Array.from({ length: 80 }, (_, index) => `v${index}`);
  vm.runInThisContext(
    `(function crowded() { let ${names};\n keep(${SIZE}); return () => [${names}] })()`,
    { filename: '/virtual/crowded.js' });
  await import(`data:text/javascript,/* a secret */ keep(${SIZE})`);
}

async function everyShape() {
  new Cache().entry;
  Cache.fill();
  [...produce()];
  await afterAwait();
  größe();
  const handlers = { named: () => keep(SIZE) };
  handlers.inferred = function () { keep(SIZE); };
  handlers.named(), handlers.inferred();
  JSON.parse('1', () => keep(SIZE));
  mapPages();
  await fromStrings();
}

async function main() {
  const worker = new Worker(__filename);
  await once(worker, 'message');
  checkpoint('ready');
  await everyShape();
  worker.postMessage('begin');
  const [theirs] = await once(worker, 'message');
  for (const [stack, bytes] of Object.entries(theirs)) truth[stack] = (truth[stack] || 0) + bytes;
  checkpoint(truth);
  process.exit();
}

async function work() {
  parentPort.on('message', () => {}).postMessage('started');
  await once(parentPort, 'message');
  await everyShape();
  parentPort.postMessage(truth);
}

isMainThread ? main() : work();
