// @ts-check
// An HTTP server on loopback, with its own client; cases.c explains the arguments. Each request makes
// garbage Buffers, and the one case, `uploads`, keeps one too.
"use strict";
const http = require("node:http");
const { once } = require("node:events");
const { gzipSync } = require("node:zlib");

/** @type {Buffer[]} */
const uploads = [];

/** @param {Buffer[]} pieces @returns {void} */
function rememberUpload(pieces) {
  uploads.push(Buffer.concat(pieces)); // culprit: uploads
}

const server = http.createServer(async (request, response) => {
  rememberUpload(await request.toArray());
  response.end(gzipSync(Buffer.alloc(10000, "x")));
});

/** @returns {Promise<void>} */
async function upload() {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const request = http.request({ host: "127.0.0.1", port, method: "POST" });
  const [response] = await once(request.end(Buffer.alloc(20000, 1)), "response");
  await response.toArray();
}

server.listen(0, "127.0.0.1", async () => {
  for (let step = 0; step < Number(process.argv[3]); step++) await upload();
  console.log("ready");
  process.stdin.once("data", () => setInterval(upload, 20)).on("end", () => process.exit());
});
