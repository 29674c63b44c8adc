// Usage: node cluster.js PORT. It does with ioredis what tests/cluster/client.py does.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { Cluster } from "ioredis";

const cluster = new Cluster([{ host: "127.0.0.1", port: Number(process.argv[2]) }]);
cluster.on("error", () => {});
const keys = Array.from({ length: 100 }, (_, number) => `node:${number}`);
let isOver = false;
process.stdin.on("end", () => (isOver = true)).resume();

async function insist(command) {
  for (;;) {
    try {
      return await command();
    } catch {
      await setTimeout(100);
    }
  }
}

for (let round = 0; !isOver; round++) {
  const exchange = async (key) => {
    if (round > 0) assert.equal(await insist(() => cluster.get(key)), `${key} ${round - 1}`);
    await insist(() => cluster.set(key, `${key} ${round}`));
  };
  await Promise.all(keys.map(exchange));
  console.log("round", round);
  await setTimeout(200);
}
cluster.disconnect();
