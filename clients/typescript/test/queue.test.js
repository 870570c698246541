import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Client, Reject } from "wadi-client";
import { meddling, numbered, range, readAll, sorted, startServer, until } from "./harness.js";

const server = await startServer();
const wadi = new Client({ url: server.url });
after(server.stop);

async function fill(name, count, settings) {
  await wadi.sendBatch(name, numbered(count));
  await wadi.createQueue(name, { topic: name, ...settings });
}

test("a handler that returns accepts, one that throws releases, and Reject dead-letters", async () => {
  await fill("jobs", 30);
  const [done, errors] = [[], []];
  const handle = ({ value, deliveries }) => {
    if (value === 3 && deliveries === 1) throw new Error("not yet");
    if (value === 7) throw new Reject("é".repeat(600));
    done.push(value);
  };
  await wadi.work("jobs", handle, { untilEnd: true, concurrency: 2, onError: (_, { value }) => errors.push(value) });
  assert.deepEqual([sorted(done), sorted(errors)], [range(30).filter((value) => value !== 7), [3, 7]]);
  const letters = await readAll(wadi, "jobs.dead");
  assert.deepEqual(
    letters.map(({ value, headers }) => [value, headers["wadi-error"]]),
    [[7, "é".repeat(500)]],
  );
});

test("locks are renewed through slow work", async () => {
  await fill("slow", 2, { lockMs: 3000 });
  const { client, calls } = meddling(server.url, "/settle");
  await client.work("slow", () => until(() => calls.length >= 2), { untilEnd: true, onError: assert.fail });
  assert.deepEqual(
    calls.slice(0, 2).map(({ json }) => json.renew.length),
    [2, 2],
  );
});

test("an aborted worker accepts what it finished, and releases the rest", async () => {
  await fill("stopped", 4);
  const stopping = new AbortController();
  await wadi.work("stopped", ({ value }) => value === 1 && stopping.abort(), { signal: stopping.signal });
  const left = await wadi.receive("stopped");
  assert.deepEqual(
    left.map(({ value }) => value),
    [2, 3],
  );
  assert.deepEqual(await wadi.settle("stopped", { accept: left }), { finished: [], lost: [] });
  assert.equal((await wadi.describeQueue("stopped")).backlog.lagRecords, 0);
});
