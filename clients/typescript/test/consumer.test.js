import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "wadi-client";
import { loseReply, meddling, numbered, range, sorted, startServer, until, valuesOf } from "./harness.js";

const server = await startServer();
const wadi = new Client({ url: server.url });
after(server.stop);

async function fill(topic, count, settings) {
  await wadi.createTopic(topic, settings);
  await wadi.sendBatch(topic, numbered(count));
}

function follow(client, topic, options, each = () => {}) {
  const [stopping, values] = [new AbortController(), []];
  const loop = (async () => {
    for await (const record of client.consume(topic, { ...options, signal: stopping.signal })) {
      values.push(record.value);
      await each(record);
    }
  })();
  return { values, stop: () => (stopping.abort(), loop) };
}

for (const group of [undefined, "group"]) {
  const [who, named] = [
    group ? "a member" : "a lone reader",
    (name) => [`${name}-${group}`, group && `${name}-${group}`],
  ];

  test(`${who} starts where it is told`, async () => {
    const [topic] = named("from");
    await wadi.sendBatch(
      topic,
      range(5).map((value) => ({ value, timestamp: value * 1000 })),
    );
    const starts = [
      ["latest", []],
      [{ offset: 3 }, [3, 4]],
      [{ offset: 9 }, []],
      [{ timestamp: new Date(4000) }, [4]],
    ];
    for (const [index, [from, values]] of starts.entries()) {
      assert.deepEqual(await valuesOf(wadi, topic, { from, group: group && `from-${index}` }), values);
    }
  });

  test(`${who} never waits with a backlog, and then waits for the pace`, { timeout: 50_000 }, async () => {
    const [topic, group] = named("paced");
    await fill(topic, 50, { paceMs: 60_000 });
    const { client, calls } = meddling(server.url, group ? "/poll" : "/fetch");
    const reader = follow(client, topic, { group, maxRecords: 10, leaseMs: 600_000 });
    await until(() => reader.values.length === 50);
    await sleep(500);
    await reader.stop();
    assert.deepEqual(
      calls.filter(({ json }) => json.max_records > 0).map(({ json }) => json.wait_ms),
      [0, 0, 0, 0, 0],
    );
    if (group) assert.equal((await wadi.describeGroup(group)).partitions[0].offset, 50);
  });

  test(`${who} follows a topic that grows, and one that is made anew`, async () => {
    const [topic, group] = named("changing");
    await fill(topic, 3);
    const reader = follow(wadi, topic, { group }, async ({ value }) => {
      if (value !== "grown") return;
      await wadi.deleteTopic(topic);
      await wadi.send(topic, "anew");
    });
    await until(() => reader.values.length === 3);
    await wadi.alterTopic(topic, { partitions: 2 }, { force: true });
    await wadi.send(topic, "grown", { partition: 1 });
    await until(() => reader.values.length >= 5);
    await reader.stop();
    assert.deepEqual(reader.values, [0, 1, 2, "grown", "anew"]);
  });

  test(`${who} stops at the end that it first saw`, async () => {
    const [topic, group] = named("ends");
    await fill(topic, 4);
    const values = [];
    for await (const { value } of wadi.consume(topic, { group, untilEnd: true, maxRecords: 3 })) {
      values.push(value);
      await wadi.send(topic, "later");
    }
    assert.deepEqual(values, range(4));
    assert.deepEqual(
      await valuesOf(wadi, topic, { group, from: { offset: 4 } }),
      range(4).map(() => "later"),
    );
  });
}

test("the record in hand at a break or a throw comes again, unless it was committed", async () => {
  await fill("exits", 6);
  const seen = [];
  const run = async (body) => {
    const consumer = wadi.consume("exits", { group: "exits" });
    for await (const { value } of consumer) {
      seen.push(value);
      if (await body(value, consumer)) break;
    }
  };
  await run((value) => value === 1);
  await assert.rejects(run((value) => assert.ok(value < 2)));
  await run(async (value, consumer) => value === 3 && (await consumer.commit(), true));
  assert.deepEqual((await wadi.describeGroup("exits")).members, []);
  assert.deepEqual(seen, [0, 1, 1, 2, 2, 3]);
  assert.deepEqual(await valuesOf(wadi, "exits", { group: "exits" }), [4, 5]);
});

test("heartbeats go on through slow work, and commit nothing ahead of it", async () => {
  await fill("slow", 3);
  const { client, calls } = meddling(server.url, "/poll");
  for await (const { offset } of client.consume("slow", { group: "slow", untilEnd: true, leaseMs: 4000 })) {
    if (offset !== 1) continue;
    await until(() => calls.length >= 4);
    assert.equal((await wadi.describeGroup("slow")).partitions[0].offset, 1);
  }
});

test("a heartbeat that gets no reply is tried again, long before the client's own timeout", async () => {
  await fill("stalled", 1);
  const stall = (pass, { signal }, count) =>
    count === 2 ? once(signal, "abort").then(() => Promise.reject(signal.reason)) : pass();
  const { client, calls } = meddling(server.url, "/poll", stall, { timeoutMs: 3_600_000 });
  const member = follow(client, "stalled", { group: "stalled", leaseMs: 15_000 }, () => until(() => calls.length >= 3));
  await until(() => calls.length >= 3);
  await member.stop();
  assert.deepEqual(calls[2].json, calls[1].json);
});

test("a member that joins takes over partitions with no record repeated", async () => {
  await fill("shared", 200, { partitions: 4 });
  let second;
  const first = follow(wadi, "shared", { group: "shared" }, async () => {
    second ??= follow(wadi, "shared", { group: "shared" });
    if (second.values.length === 0) await sleep(500);
  });
  await until(() => first.values.length + (second?.values.length ?? 0) >= 200);
  await Promise.all([first.stop(), second.stop()]);
  assert.ok(second.values.length > 0);
  assert.deepEqual(sorted([...first.values, ...second.values]), range(200));
});

test("a member that has lost its partition drops the records that it had fetched", async () => {
  await fill("lost", 10);
  const values = [];
  for await (const { value } of wadi.consume("lost", { group: "lost", untilEnd: true, leaseMs: 1000, maxWorkMs: 1 })) {
    values.push(value);
    assert.deepEqual(await valuesOf(wadi, "lost", { group: "lost" }), range(10));
  }
  assert.deepEqual(values, [0]);
});

test("a member whose name is taken stops with fenced", async () => {
  await fill("named", 2);
  const options = { group: "named", member: "one", maxRecords: 1 };
  const older = wadi.consume("named", options)[Symbol.asyncIterator]();
  await older.next();
  const newer = follow(wadi, "named", options);
  await until(() => newer.values.length === 2);
  await assert.rejects(older.next(), { code: "fenced" });
  await newer.stop();
});

test("a transform writes each output once through lost replies, a crash, slow work and large outputs", async () => {
  await fill("input", 40, { partitions: 2 });
  await wadi.createTopic("output");
  const { client, calls } = meddling(server.url, "/commit", (pass, _, count) => (count % 2 ? loseReply(pass) : pass()));
  let count = 0;
  const change = async ({ value }) => {
    if (++count % 12 === 0) await sleep(1100);
    if (count === 15) throw new Error("crashed");
    return value % 10 === 0
      ? undefined
      : [{ value: { value, padding: "x".repeat(count > 28 && count < 35 ? 900_000 : 0) } }];
  };
  const run = () => client.transform("input", change, { group: "once", to: "output", untilEnd: true });
  await assert.rejects(run(), /crashed/);
  await run();
  assert.deepEqual(
    sorted((await valuesOf(wadi, "output")).map(({ value }) => value)),
    range(40).filter((value) => value % 10),
  );
  assert.ok(count <= 43, "work that was committed is not done again");
  assert.ok(calls.length >= 6);
});

test("a transform that has lost its partition commits none of its output", async () => {
  await fill("raced", 5);
  await wadi.createTopic("winners");
  const options = { group: "raced", to: "winners", untilEnd: true };
  const stall = async () => {
    await wadi.transform("raced", (record) => record, options);
    return { value: "stale" };
  };
  await wadi.transform("raced", stall, { ...options, leaseMs: 1000, maxWorkMs: 1 });
  assert.deepEqual(await valuesOf(wadi, "winners"), range(5));
});
