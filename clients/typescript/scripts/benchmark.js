// Writes and reads the sample with this client, and with kafkajs through `wadi gateway`.
// Usage: WADI_BIN=target/release/wadi node scripts/benchmark.js [COPIES [ROUNDS]]
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import kafkajs from "kafkajs";
import { Client } from "wadi-client";
import { binary, freePort, range, sorted, startServer } from "../test/harness.js";

const [copies = 100, rounds = 5] = process.argv.slice(2).map(Number);
const lines = gunzipSync(readFileSync(new URL("../../../samples/flights.ndjson.gz", import.meta.url))).toString();
const sample = lines
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line));
const count = sample.length * copies;
const miles = sample.reduce((sum, flight) => sum + flight.distance, 0) * copies;
const median = (numbers) => sorted(numbers)[numbers.length >> 1];

const server = await startServer("--maintain-every", "1h");
const broker = `127.0.0.1:${await freePort()}`;
const gateway = spawn(binary, ["gateway", "--url", server.url, "--listen", broker], { stdio: "ignore" });
const wadi = new Client({ url: server.url });
const kafka = new kafkajs.Kafka({ brokers: [broker], logLevel: kafkajs.logLevel.NOTHING });

// Each step calls `start` once it is connected. Both clients begin and end with objects.
const steps = {
  async "wadi-client write"(topic, start) {
    const producer = wadi.producer();
    start();
    for (let copy = 0; copy < copies; copy++) {
      for (const flight of sample) {
        await producer.ready();
        producer.send(topic, flight, { key: flight.tailnum });
      }
    }
    await producer.close();
  },

  async "kafkajs write"(topic, start) {
    const producer = kafka.producer({ idempotent: true, createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
    await producer.connect();
    start();
    // About as many records as fill one of wadi-client's requests.
    for (let sent = 0; sent < count; sent += 10_000) {
      const flights = range(Math.min(10_000, count - sent)).map((at) => sample[(sent + at) % sample.length]);
      const messages = flights.map((flight) => ({ key: flight.tailnum, value: JSON.stringify(flight) }));
      await producer.send({ topic, messages });
    }
    return () => producer.disconnect();
  },

  async "wadi-client read"(topic, start) {
    let sum = 0;
    start();
    for await (const { value } of wadi.consume(topic, { group: topic, untilEnd: true })) sum += value.distance;
    assert.equal(sum, miles);
  },

  async "kafkajs read"(topic, start) {
    const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 100 });
    await consumer.connect();
    await consumer.subscribe({ topic, fromBeginning: true });
    consumer.on(consumer.events.GROUP_JOIN, start);
    let [sum, seen] = [0, 0];
    await new Promise((resolve, reject) => {
      const eachBatch = async ({ batch }) => {
        for (const { value } of batch.messages) sum += JSON.parse(value).distance;
        if ((seen += batch.messages.length) >= count) resolve();
      };
      consumer.run({ eachBatch }).catch(reject);
    });
    assert.equal(sum, miles);
    return () => consumer.disconnect();
  },
};

function importMs(name) {
  const program = `const at = performance.now(); await import("${name}"); console.log(performance.now() - at)`;
  return median(range(11).map(() => Number(execFileSync(process.execPath, ["--input-type=module", "-e", program]))));
}

try {
  const results = Object.fromEntries(Object.keys(steps).map((name) => [name, []]));
  for (const round of range(rounds)) {
    for (const [name, step] of Object.entries(steps)) {
      const topic = `${name.split(" ")[0]}-${round}`;
      await wadi.createTopic(topic, { partitions: 8 });
      let started, cpu;
      const close = await step(topic, () => ([started, cpu] = [performance.now(), process.cpuUsage()]));
      const { user, system } = process.cpuUsage(cpu);
      results[name].push({
        rate: Math.round((count * 1000) / (performance.now() - started)),
        cpu: (user + system) / count,
      });
      await close?.();
    }
  }
  for (const [name, runs] of Object.entries(results)) {
    const [rates, cpu] = [sorted(runs.map(({ rate }) => rate)), median(runs.map(({ cpu }) => cpu)).toFixed(1)];
    console.log(
      `${name}: ${median(rates)} records/s (${rates[0]} to ${rates.at(-1)}), ${cpu} µs of client CPU a record`,
    );
  }
  for (const name of ["wadi-client", "kafkajs", "@aws-sdk/client-cloudformation"])
    console.log(`${name} import: ${importMs(name).toFixed(1)} ms`);
} finally {
  gateway.kill();
  await server.stop();
}
