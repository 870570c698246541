// A `wadi dev` for one test file, and a network that can misbehave.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "wadi-client";

export const binary = resolve(import.meta.dirname, "../../..", process.env.WADI_BIN ?? "target/debug/wadi");

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export async function until(condition) {
  const deadline = Date.now() + 60_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `it never came true: ${condition}`);
    await sleep(20);
  }
}

export async function startServer(...flags) {
  const data = mkdtempSync(join(tmpdir(), "wadi-"));
  const address = `127.0.0.1:${await freePort()}`;
  const url = `http://${address}`;
  let child;
  const start = async () => {
    child = spawn(binary, ["dev", "--listen", address, "--data", data, ...flags], { stdio: "ignore" });
    await once(child, "spawn");
    await until(() => fetch(`${url}/v1/health`).catch(() => false));
  };
  const kill = async () => {
    child.kill("SIGKILL");
    await once(child, "exit");
  };
  const stop = () => kill().then(() => rmSync(data, { recursive: true }));
  await start();
  return { url, start, kill, stop };
}

/** A client whose calls to paths that end so go through `meddle(pass, request, count)`, and are kept in `calls`. */
export function meddling(url, ending, meddle = (pass) => pass(), options = {}) {
  const calls = [];
  const through = (to, request) => {
    if (!to.pathname.endsWith(ending)) return fetch(to, request);
    calls.push({ ...request, json: request.body && JSON.parse(request.body), at: performance.now() });
    return meddle(() => fetch(to, request), request, calls.length);
  };
  return { client: new Client({ url, fetch: through, ...options }), calls };
}

export async function loseReply(pass) {
  await (await pass()).text();
  throw new TypeError("the connection was reset");
}

export const range = (count) => Array.from({ length: count }, (_, index) => index);
export const numbered = (count) => range(count).map((value) => ({ value, key: `key-${value}` }));
export const sorted = (numbers) => numbers.toSorted((a, b) => a - b);

export async function readAll(client, topic, options) {
  const records = [];
  for await (const record of client.consume(topic, { untilEnd: true, ...options })) records.push(record);
  return records;
}

export const valuesOf = async (...given) => (await readAll(...given)).map(({ value }) => value);
