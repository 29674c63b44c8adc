// Usage: node node-redis.js PORT. It fails if the server answers wrongly.
import assert from "node:assert/strict";
import { WatchError, createClient } from "redis";

const socket = { host: "127.0.0.1", port: Number(process.argv[2]), reconnectStrategy: false };
const redis = await createClient({ socket }).connect();
const other = await redis.duplicate().connect();

await Promise.all(Array.from({ length: 300 }, (_, score) => redis.zAdd("board", { score, value: `p${score}` })));
assert.deepEqual(await redis.zRangeWithScores("board", 0, 0, { REV: true }), [{ value: "p299", score: 299 }]);
const seen = new Set();
for await (const members of redis.zScanIterator("board")) members.forEach(({ value }) => seen.add(value));
assert.equal(seen.size, 300);

await redis.watch("funds");
await other.set("funds", "5");
await assert.rejects(redis.multi().incr("funds").exec(), WatchError);
assert.deepEqual(await redis.multi().incr("funds").get("funds").exec(), [6, "6"]);

await redis.xGroupCreate("events", "readers", "$", { MKSTREAM: true });
const reading = other.xReadGroup("readers", "one", { key: "events", id: ">" }, { BLOCK: 0 });
const id = await redis.xAdd("events", "*", { kind: "click" });
const [{ messages }] = await reading;
assert.deepEqual([messages[0].id, messages[0].message.kind], [id, "click"]);
assert.equal(await redis.xAck("events", "readers", id), 1);

let deliver;
const message = new Promise((resolve) => (deliver = resolve));
await other.subscribe("news", deliver);
assert.equal(await redis.publish("news", "hello"), 1);
assert.equal(await message, "hello");

await Promise.all([redis.close(), other.close()]);
