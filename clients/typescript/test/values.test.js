import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Client } from "wadi-client";
import { readAll, startServer, valuesOf } from "./harness.js";

const server = await startServer();
const wadi = new Client({ url: server.url });
const bytes = (text) => new TextEncoder().encode(text);
after(server.stop);

test("values come back as sent", async () => {
  const values = [
    ...[{ total: 12 }, [], 0, -0, 1.5, 1e20, 1e300, true, null, "", "12", "null", "東京 \u0000 \ud800", "\ufeffmark"],
    ...[1234567890123456789n, { ids: [-9007199254740993n, 9007199254740991], text: '" 1234567890123456789' }],
    ...[bytes(""), bytes("12"), bytes("null"), bytes(' {"a": 1}\n'), bytes("\ufeff1"), Uint8Array.of(0, 255)],
    JSON.parse('{"__proto__": {"a": 1}}'),
    10n ** 400n,
  ];
  await wadi.sendBatch(
    "values",
    values.map((value) => ({ value })),
  );
  assert.deepEqual(await valuesOf(wadi, "values"), values);
});

test("only bytes that look like JSON get a header", async () => {
  await wadi.sendBatch("labels", [{ value: { a: 1 } }, { value: "a" }, { value: bytes("a") }, { value: bytes("1") }]);
  const headers = (await readAll(wadi, "labels")).map((record) => record.headers);
  assert.deepEqual(headers, [{}, {}, {}, { "content-type": "application/octet-stream" }]);
});

test("a string that is labelled as text is stored without quotes", async () => {
  await wadi.send("html", "<p>", { headers: { "Content-Type": "text/html; charset=utf-8" } });
  const [record] = await readAll(wadi, "html");
  assert.deepEqual([record.value, record.bytes], ["<p>", bytes("<p>")]);
});

test("a record is sent on with its very bytes, key, headers and time", async () => {
  const body = '{"records": [{"value": {"a": 1.50}, "key_base64": "/g==", "timestamp": 5, "headers": HEADERS}]}';
  const headers =
    '[{"key": "a", "value": "1"}, {"key": "a", "value_base64": "/w=="}, {"key": "__proto__", "value": null}]';
  await fetch(`${server.url}/v1/topics/source/records`, { method: "POST", body: body.replace("HEADERS", headers) });
  const [source] = await readAll(wadi, "source");
  await wadi.send("copy", source);
  await wadi.append("copy", [source], { expectedOffset: 1 });
  const copies = await readAll(wadi, "copy");
  assert.equal(copies.length, 2);
  for (const copy of copies) {
    assert.deepEqual([copy.text, copy.key, copy.timestamp], ['{"a": 1.50}', Uint8Array.of(254), 5]);
    assert.deepEqual(copy.headerList, [
      ["a", "1"],
      ["a", Uint8Array.of(255)],
      ["__proto__", null],
    ]);
  }
});

test("what JSON would change in silence is refused, by its path", async () => {
  const circle = {};
  circle.self = circle;
  for (const [value, message] of [
    [undefined, /^value is undefined/],
    [{ a: [1, NaN] }, /^value\.a\[1\] is NaN/],
    [{ a: undefined }, /^value\.a is undefined/],
    [new Array(1), /^value\[0\] is undefined/],
    [-Infinity, /Infinity/],
    [new Map(), /Map/],
    [{ a: Buffer.of(1) }, /Uint8Array/],
    [{ a: () => 1 }, /Function/],
    [new Date(NaN), /Date/],
    [circle, /contains itself/],
  ]) {
    await assert.rejects(wadi.send("refused", value), { code: "invalid", written: "no", retriable: false, message });
  }
  for (const options of [
    { key: 1 },
    { key: "\ud800" },
    { headers: { a: 1 } },
    { partition: NaN },
    { idempotencyKey: "é" },
  ]) {
    await assert.rejects(wadi.send("refused", 1, options), { code: "invalid", written: "no" });
  }
  await assert.rejects(wadi.describeTopic("refused"), { code: "unknown_topic" });
});
