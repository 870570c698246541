import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "wadi-client";
import { loseReply, meddling, range, readAll, startServer, valuesOf } from "./harness.js";

const server = await startServer();
const wadi = new Client({ url: server.url });
after(server.stop);

test("records are written once and in order through lost replies and a restart, where their deliveries say", async () => {
  await wadi.createTopic("stormy", { partitions: 3 });
  const { client } = meddling(server.url, "/records", async (pass, _, count) => {
    if (count !== 3) return count % 3 === 1 ? loseReply(pass) : pass();
    await pass();
    await server.kill();
    await server.start();
    throw new TypeError("the server died");
  });
  const producer = client.producer();
  const deliveries = [];
  for (const value of range(300)) {
    deliveries.push(producer.send("stormy", value, { key: `key-${value % 7}` }));
    if (value % 60 === 0) await deliveries.at(-1);
  }
  await producer.close();
  const records = await readAll(wadi, "stormy");
  const placed = records
    .toSorted((a, b) => a.value - b.value)
    .map(({ topic, partition, offset }) => ({ topic, partition, offset }));
  assert.deepEqual(placed, await Promise.all(deliveries));
  for (const partition of range(3)) {
    const offsets = placed.filter((place) => place.partition === partition).map(({ offset }) => offset);
    assert.deepEqual(offsets, range(offsets.length));
  }
});

test("it waits for the pace, unless a delivery is awaited", { timeout: 50_000 }, async () => {
  await wadi.createTopic("paced", { paceMs: 60_000 });
  const { client, calls } = meddling(server.url, "/records");
  const producer = client.producer();
  await producer.send("paced", 0).unhurried();
  for (const value of range(3)) await producer.send("paced", value);
  for (const value of range(5)) {
    producer.send("paced", value).catch(assert.fail);
    await sleep(50);
  }
  await producer.close();
  assert.deepEqual(
    calls.map(({ json }) => json.records.length),
    [1, 1, 1, 1, 5],
  );
  assert.throws(() => producer.send("paced", 1), /closed/);
});

test("a bad record fails alone, and every flush that waited for it says so", async () => {
  await wadi.createTopic("picky", { keyRules: [{ action: "refuse", key: "bad" }] });
  const producer = wadi.producer();
  const faults = {
    3: [3, { key: "bad" }],
    4: [NaN],
    9: ["x".repeat(1_100_000)],
    12: [12, { partition: 5 }],
    19: [19, { key: "bad" }],
  };
  const deliveries = range(20).map((value) => producer.send("picky", ...(faults[value] ?? [value])));
  const flushes = [producer.flush(), producer.flush()];
  await Promise.all(flushes.map((flush) => assert.rejects(flush, { written: "no", message: /^5 records failed/ })));
  await producer.close();
  const codes = (await Promise.allSettled(deliveries)).flatMap(({ reason }) => reason?.code ?? []);
  assert.deepEqual(codes, ["key_refused", "invalid", "too_large", "unknown_partition", "key_refused"]);
  assert.deepEqual(
    await valuesOf(wadi, "picky"),
    range(20).filter((value) => !faults[value]),
  );
});

test("it splits at the request's limit, and holds no more than its buffer", async () => {
  const { client, calls } = meddling(server.url, "/records");
  const producer = client.producer({ bufferBytes: 6_000_000 });
  const send = (number) => producer.send("wide", { number, text: "é".repeat(400_000) });
  range(8).forEach(send);
  assert.throws(() => send(8), { code: "buffer_full", written: "no" });
  for (const number of [8, 9, 10, 11]) {
    await producer.ready();
    send(number);
  }
  await producer.close();
  assert.ok(calls.every(({ body }) => Buffer.byteLength(body) < 4 * 1024 * 1024));
  assert.deepEqual(
    (await valuesOf(wadi, "wide")).map(({ number }) => number),
    range(12),
  );
});

test("when a request runs out of time in doubt, the records behind it are not sent", async () => {
  let behind;
  const { client, calls } = meddling(server.url, "/records", (pass) => {
    behind ??= producer.send("late", 2);
    return loseReply(pass);
  });
  const producer = client.producer({ retryMs: 0 });
  await assert.rejects(producer.send("late", 1), { written: "maybe" });
  await assert.rejects(behind, { written: "no" });
  await assert.rejects(producer.close(), { code: "unavailable", written: "maybe", retriable: true });
  assert.equal(calls.length, 1);
});
