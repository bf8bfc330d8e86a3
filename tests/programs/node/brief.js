// Allocates, and exits at once.
'use strict';

function lastWords() {
  return new ArrayBuffer(3_000_000);
}

globalThis.kept = lastWords();
process.reallyExit(0);
