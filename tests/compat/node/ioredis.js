// Usage: node ioredis.js PORT. It fails if the server answers wrongly.
import assert from "node:assert/strict";
import { once } from "node:events";
import Redis from "ioredis";

const redis = new Redis(Number(process.argv[2]), "127.0.0.1", { retryStrategy: null });
const other = redis.duplicate();

const pipeline = redis.pipeline();
for (let number = 0; number < 300; number++) pipeline.set(`item:${number}`, number, "EX", 600);
assert.ok((await pipeline.exec()).every(([error, reply]) => !error && reply === "OK"));
assert.equal((await redis.scanStream({ match: "item:*", count: 25 }).toArray()).flat().length, 300);

assert.deepEqual(await redis.multi().hset("cart", { sku: 4 }).hincrby("cart", "sku", 3).hgetall("cart").exec(), [
  [null, 1],
  [null, 7],
  [null, { sku: "7" }],
]);

redis.defineCommand("addTo", { numberOfKeys: 1, lua: "return redis.call('INCRBY', KEYS[1], ARGV[1])" });
assert.deepEqual([await redis.addTo("item:5", 2), await redis.addTo("item:5", 2)], [7, 9]);

const bytes = Buffer.from([0, 255, 13, 10]);
await redis.set("binary", bytes);
assert.deepEqual(await redis.getBuffer("binary"), bytes);

const popped = other.blpop("queue", 0);
await redis.rpush("queue", "job");
assert.deepEqual(await popped, ["queue", "job"]);

await other.subscribe("news");
const message = once(other, "message");
assert.equal(await redis.publish("news", "hello"), 1);
assert.deepEqual(await message, ["news", "hello"]);

await Promise.all([redis.quit(), other.quit()]);
