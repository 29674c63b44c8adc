// Usage: node bullmq.js PORT. It fails if the server answers wrongly.
import assert from "node:assert/strict";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";

const options = { connection: { host: "127.0.0.1", port: Number(process.argv[2]) } };
const queue = new Queue("sums", options);
const events = new QueueEvents("sums", options);
const flows = new FlowProducer(options);
await events.waitUntilReady();

const order = [];
async function work(job) {
  order.push(job.name);
  if (job.name === "flaky" && job.attemptsMade === 0) throw new Error("try again");
  if (job.name === "parent") return Object.values(await job.getChildrenValues()).reduce((sum, part) => sum + part);
  await job.updateProgress(100);
  return job.data.number * 2;
}

// These wait before the worker starts, so their order is decided by priority.
const jobs = await queue.addBulk([
  { name: "low", data: { number: 1 }, opts: { priority: 9 } },
  { name: "high", data: { number: 2 }, opts: { priority: 1 } },
]);
const worker = new Worker("sums", work, options);
jobs.push(await queue.add("delayed", { number: 3 }, { delay: 300 }));
jobs.push(await queue.add("flaky", { number: 4 }, { attempts: 2, backoff: { type: "fixed", delay: 50 } }));
const children = [10, 20].map((number) => ({ name: "child", queueName: "sums", data: { number } }));
jobs.push((await flows.add({ name: "parent", queueName: "sums", children })).job);

assert.deepEqual(await Promise.all(jobs.map((job) => job.waitUntilFinished(events))), [2, 4, 6, 8, 60]);
assert.ok(order.indexOf("high") < order.indexOf("low"));
assert.deepEqual(await queue.getJobCounts("completed", "failed"), { completed: 7, failed: 0 });
assert.equal((await queue.getWorkers()).length, 1);

await worker.close();
await queue.obliterate();
assert.equal(await queue.getCompletedCount(), 0);
await Promise.all([queue.close(), events.close(), flows.close()]);
