// Fills V8's heap with small objects and one large array, and says how much V8 has touched for them.
'use strict';
const { checkpoint, collect, kept } = require('./subject.js');

for (let id = 0; id < 1_000_000; id++) kept.push({ id, name: `a secret ${id}` });
collect();
collect();
for (;;) checkpoint(require('v8').getHeapStatistics().total_physical_size);
