// Drives `Client`, with the commands of ../python/blocking.py. Durations come in seconds.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, type NewRecord, type Placement, Reject, verifyWebhook, WadiError, type WadiRecord } from "wadi-client";

interface Options {
  client?: { url?: string; stack?: string; region?: string; key?: string; retry_for?: number };
  topic: string;
  queue: string;
  group: string;
  trigger: string;
  url: string;
  to: string[];
  partitions: number;
  expected_offset: number;
  buffer_bytes?: number;
  member?: string;
  start?: "latest";
  until_end?: boolean;
  max_records?: number;
  lease?: number;
  lock?: number;
  seconds?: number;
  hold?: unknown[];
  failing?: unknown[];
}

function parse<T>(line: string): T {
  return JSON.parse(line, (_, value: { $bytes?: string; $int?: string } | null) => {
    if (value?.$bytes !== undefined) return Buffer.from(value.$bytes, "hex");
    return value?.$int === undefined ? value : BigInt(value.$int);
  }) as T;
}

function emit(event: object): void {
  const tagged = (_: string, value: unknown): unknown => {
    if (value instanceof Uint8Array) return { $bytes: Buffer.from(value).toString("hex") };
    return typeof value === "bigint" ? { $int: String(value) } : value;
  };
  console.log(JSON.stringify(event, tagged));
}

const input = createInterface({ input: process.stdin });
const lines = input[Symbol.asyncIterator]();

async function* messages<T>(): AsyncGenerator<T> {
  for await (const line of lines) yield parse<T>(line);
}

class HandlerError extends Error {}

async function reporting(kind: string, work: () => Promise<unknown>): Promise<void> {
  try {
    await work();
  } catch (error) {
    if (error instanceof HandlerError) return emit({ [kind]: { message: error.message } });
    if (!(error instanceof WadiError)) throw error;
    const { code, retriable, written = null, actualOffset = null, message } = error;
    emit({ [kind]: { code, retriable, written, actual_offset: actualOffset, message } });
  }
}

const options = parse<Options>(process.argv[3]);
const { topic, group, member, until_end: untilEnd, max_records: maxRecords } = options;
const held = new Set(options.hold);
const stop = new AbortController();
process.on("SIGTERM", () => stop.abort());

const ms = (seconds?: number): number | undefined => seconds && seconds * 1000;
const retryMs = ms(options.client?.retry_for);
const reading = { group, member, untilEnd, maxRecords, from: options.start, leaseMs: ms(options.lease), signal: stop.signal };
const shown = ({ partition, offset, key, value, headers }: WadiRecord): object => ({ partition, offset, key, value, headers });
const placed = ({ partition, offset }: Placement): void => emit({ placed: [partition, offset] });

async function handle(record: WadiRecord): Promise<string | undefined> {
  let verdict;
  emit({ start: shown(record) });
  if (held.delete(record.value)) {
    emit({ held: shown(record) });
    verdict = parse<string>((await lines.next()).value as string);
  }
  if (options.seconds) await sleep(ms(options.seconds));
  if (verdict === "fail" || options.failing?.includes(record.value)) throw new HandlerError("the handler failed");
  if (verdict === "reject") throw new Reject("no such customer");
  emit({ done: shown(record) });
  return verdict;
}

const commands: Record<string, (wadi: Client) => Promise<unknown>> = {
  async send(wadi) {
    for await (const { value, idempotency_key, ...rest } of messages<NewRecord & { idempotency_key?: string }>()) {
      placed(await wadi.send(topic, value, { ...rest, idempotencyKey: idempotency_key }));
    }
  },

  async append(wadi) {
    for await (const record of messages<NewRecord>()) {
      placed((await wadi.append(topic, [record], { expectedOffset: options.expected_offset++ }))[0]);
    }
  },

  async produce(wadi) {
    const deliveries: Promise<Placement>[] = [];
    await reporting("error", async () => {
      await using producer = wadi.producer({ bufferBytes: options.buffer_bytes, retryMs });
      for await (const { flush, value, ...rest } of messages<NewRecord & { flush?: number }>()) {
        if (flush) {
          const flushes = await Promise.allSettled(Array.from({ length: flush }, () => producer.flush()));
          emit({ flushed: flushes.map(({ status }) => status === "fulfilled") });
        } else {
          await producer.ready();
          deliveries.push(producer.send(topic, value, rest));
        }
      }
    });
    for (const delivery of deliveries) await reporting("failed", () => delivery.then(placed));
  },

  async consume(wadi) {
    const consumer = wadi.consume(topic, reading);
    for await (const record of consumer) {
      const verdict = await handle(record);
      if (verdict === "commit") await consumer.commit();
      if (verdict === "commit" || verdict === "break") break;
      if (verdict === "stop") stop.abort();
    }
  },

  work: (wadi) => wadi.work(options.queue, handle, { untilEnd, lockMs: ms(options.lock), signal: stop.signal }),

  transform(wadi) {
    const change = async (record: WadiRecord) => {
      await handle(record);
      return options.to.map((to) => ({ topic: to, value: record.value, partition: record.partition }));
    };
    return wadi.transform(topic, change, reading);
  },

  create_topic: (wadi) => wadi.createTopic(topic, { partitions: options.partitions }),

  async create_trigger(wadi) {
    emit({ secret: (await wadi.createTrigger(options.trigger, { topic, target: { url: options.url } })).secret });
  },

  async verify() {
    type Delivery = { body: Uint8Array; headers: Record<string, string>; secret: string };
    for await (const { body, headers, secret } of messages<Delivery>()) {
      await reporting("refused", async () => emit({ verified: (await verifyWebhook(body, headers, secret)).map(shown) }));
    }
  },
};

const { url, stack, region, key } = options.client ?? {};
const aws = region ? { region } : undefined;
await reporting("error", () => commands[process.argv[2]](new Client({ url, stack, aws, key, retryMs })));
input.close();
