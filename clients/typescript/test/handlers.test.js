import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { after, test } from "node:test";
import { Client, records, triggerHandler, verifyWebhook } from "wadi-client";
import { range, readAll, startServer } from "./harness.js";

const server = await startServer();
const wadi = new Client({ url: server.url });
after(server.stop);

const fixture = (name) => readFileSync(new URL(`../../../crates/push/fanout/tests/fixtures/${name}`, import.meta.url));
const kinesis = (...data) => ({
  Records: data.map((one, at) => ({
    kinesis: { data: Buffer.from(one).toString("base64"), sequenceNumber: `s${at}` },
  })),
});
const envelope = (fields) =>
  JSON.stringify({ wadi: 1, topic: "a", topic_id: "a", partition: 0, offset: 0, timestamp: 0, value: 0, ...fields });
const delivery = (...values) => ({
  trigger: "t",
  records: values.map((value) => ({ topic: "a", partition: 0, offset: value, value })),
});
const whole = (record) => ({ ...record, bytes: record.bytes, headerList: record.headerList });
const failed = ({ batchItemFailures }) => batchItemFailures.map(({ itemIdentifier }) => itemIdentifier);

async function deliver(name, settings) {
  const hook = createServer().listen(0, "127.0.0.1");
  await once(hook, "listening");
  const arrived = once(hook, "request");
  const { secret } = await wadi.createTrigger(name, {
    ...settings,
    target: { url: `http://127.0.0.1:${hook.address().port}/` },
  });
  const [request, response] = await arrived;
  const body = await buffer(request);
  response.writeHead(204, { connection: "close" }).end();
  hook.close();
  return { secret, body, headers: request.headers };
}

test("a real trigger's deliveries, in each shape, give the records that a consumer gets", async () => {
  const values = [
    { value: { id: 1234567890123456789n, text: '"value":}' } },
    Buffer.from("12"),
    Uint8Array.of(255),
    "value",
    null,
  ];
  await wadi.sendBatch(
    "pushed",
    values.map((value) => ({ value, key: "value", headers: { value: Uint8Array.of(200), b: "c" } })),
  );
  const expected = (await readAll(wadi, "pushed")).map(whole);
  for (const [name, settings] of Object.entries({ json: {}, text: { format: "text" }, msk: { event: "msk" } })) {
    const { secret, body, headers } = await deliver(name, { topic: "pushed", ...settings });
    assert.deepEqual((await verifyWebhook(body, headers, secret)).map(whole), expected);
    assert.deepEqual(records({ Records: [{ messageId: "m", body: body.toString() }] }).map(whole), expected);
    const parsed = JSON.parse(body);
    assert.deepEqual((await wadi.records(parsed)).map(whole), expected);
    if (name === "json") assert.throws(() => records(parsed), { code: "incomplete", message: /rounded/ });
    else assert.deepEqual(records(parsed).map(whole), expected);
  }
});

test("with `exact`, a value that Lambda has parsed is fetched", async () => {
  await fetch(`${server.url}/v1/topics/spaced/records`, {
    method: "POST",
    body: '{"records": [{"value": [1.50, 2]}]}',
  });
  const event = JSON.parse((await deliver("spaced", { topic: "spaced" })).body);
  assert.throws(() => records(event, { exact: true }), { code: "incomplete" });
  assert.equal((await wadi.records(event, { exact: true }))[0].text, "[1.50, 2]");
});

test("a webhook that is changed, old or unsigned is refused", async () => {
  await wadi.send("signed", 1);
  const { secret, body, headers } = await deliver("signed", { topic: "signed" });
  assert.equal((await verifyWebhook(body.toString(), new Headers(headers), secret)).length, 1);
  for (const given of [
    [`${body} `, headers, secret],
    [body, { ...headers, "webhook-id": "other" }, secret],
    [body, { ...headers, "webhook-signature": "v1,!" }, secret],
    [body, {}, secret],
    [body, headers, `whsec_${btoa("another secret of some length")}`],
    [body, headers, secret, { toleranceMs: -1 }],
  ]) {
    await assert.rejects(verifyWebhook(...given), { code: "unauthenticated" });
  }
  await assert.rejects(verifyWebhook(body, headers, undefined), { code: "invalid" });
});

test("the bridge's own aggregate gives its envelopes, and stops at its pointer", async () => {
  const [seen, errors] = [[], []];
  const handler = triggerHandler((record) => seen.push(record), { onError: ({ code }) => errors.push(code) });
  assert.deepEqual(failed(await handler(kinesis(fixture("aggregate.bin")))), ["s0"]);
  assert.deepEqual(errors, ["incomplete"]);
  const expected = [
    ["東京", '{"total": 1.50}'],
    [Uint8Array.of(254), "not JSON"],
    ["", null],
    [null, "null"],
  ];
  assert.deepEqual(
    seen.map(({ key, text }) => [key, text]),
    expected,
  );
});

test("a Kinesis event's pointers are fetched, and its repeats and other topics left out", async () => {
  await wadi.send("pointed", "large");
  const pointer = {
    topic: "pointed",
    topic_id: (await wadi.describeTopic("pointed")).id,
    value: undefined,
    pointer: true,
  };
  const event = kinesis(envelope({}), envelope(pointer), envelope(pointer));
  assert.deepEqual(
    (await wadi.records(event, { topics: "pointed" })).map(({ value }) => value),
    ["large"],
  );
  await assert.rejects(wadi.records(kinesis(envelope({ ...pointer, topic_id: "older" }))), { code: "unknown_topic" });
  assert.throws(() => records(kinesis(envelope({ wadi: 2 }))), /version is 2/);
});

test("an aggregate's checksum is right at every length, and any damage is an error", () => {
  for (const length of range(130)) {
    const body = Buffer.concat(range(length).map((at) => (at ? Buffer.of(8, at % 128) : Buffer.of(8, 129, 1))));
    const data = Buffer.concat([Buffer.from("f3899ac2", "hex"), body, createHash("md5").update(body).digest()]);
    assert.deepEqual(records(kinesis(data)), []);
  }
  const good = fixture("aggregate.bin");
  for (const at of range(good.length)) {
    for (const bad of [good.subarray(0, at), good.map((byte, index) => (index === at ? byte ^ 1 : byte))]) {
      assert.throws(() => records(kinesis(bad)), { code: /^(damaged|malformed)$/ });
    }
  }
  for (const event of [
    null,
    {},
    "{",
    { records: [null] },
    { records: { a: 1 } },
    { Records: [{}] },
    { Records: [null] },
    { Records: [{ kinesis: { data: "!" } }] },
  ]) {
    assert.throws(() => records(event), { code: "malformed" });
  }
});

test("failures are named as each source expects, with all that was not handled", async () => {
  const run = async (event, options) =>
    failed(await triggerHandler(({ value }) => assert.notEqual(value, 1), { onError() {}, ...options })(event));
  const sqs = (eventSourceARN) => ({
    Records: range(3).map((at) => ({ messageId: `m${at}`, eventSourceARN, body: JSON.stringify(delivery(at)) })),
  });
  const msk = { records: { "a-0": [{ topic: "a", partition: 0, offset: 4, value: btoa("1"), headers: [] }] } };
  assert.deepEqual(await run(delivery(0, 2)), []);
  assert.deepEqual(await run(delivery(0, 1, 2)), [1, 2]);
  assert.deepEqual(await run(delivery(0, 1, 2), { ordered: false }), [1]);
  assert.deepEqual(await run(msk), [{ partition: "a-0", offset: 4 }]);
  assert.deepEqual(await run(sqs("arn:aws:sqs:::ship")), ["m1"]);
  assert.deepEqual(await run(sqs("arn:aws:sqs:::ship.fifo")), ["m1", "m2"]);
  assert.deepEqual(await run(kinesis(envelope({}), "junk", envelope({ offset: 2 }))), ["s1", "s2"]);
});
