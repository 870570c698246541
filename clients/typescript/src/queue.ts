// Receiving and settling a queue's records.
import { toSnake } from "./case.js";
import { FORMAT } from "./fetch.js";
import { WadiRecord, type WireRecord } from "./record.js";
import type { Transport } from "./transport.js";

interface WireJob extends WireRecord {
  topic: string;
  partition: number;
  deliveries: number;
  receipt: string;
}

export class QueueRecord<T = unknown> extends WadiRecord<T> {
  /** How often it has been delivered, counting this time. */
  readonly deliveries: number;
  readonly receipt: string;

  /** @internal */
  constructor(wire: WireJob) {
    super(wire.topic, wire.partition, wire);
    this.deliveries = wire.deliveries;
    this.receipt = wire.receipt;
  }
}

export interface ReceiveOptions {
  maxRecords?: number;
  /** How long the server may wait for a first record, up to 20 s. */
  waitMs?: number;
  lockMs?: number;
  signal?: AbortSignal;
}

type Receipts = readonly (string | { receipt: string })[];

export interface Settlement {
  accept?: Receipts;
  release?: Receipts;
  reject?: Receipts;
  renew?: Receipts;
  /** How long the released records wait, in place of the queue's backoff. */
  delayMs?: number;
  lockMs?: number;
  /** Goes on the dead letters that this makes. */
  reason?: string;
}

/** The receipts that changed nothing. */
export interface Settled {
  finished: string[];
  lost: string[];
}

export async function receive<T>(
  transport: Transport,
  queue: string,
  { signal, ...options }: ReceiveOptions,
): Promise<{ records: QueueRecord<T>[]; lockMs: number; hasMore: boolean; paceMs: number }> {
  const { body, paceMs } = await transport.call<{ records: WireJob[]; lock_ms: number; more?: boolean }>({
    to: "groups",
    method: "POST",
    path: ["queues", queue, "receive"],
    body: toSnake({ ...options, format: FORMAT }),
    effect: "read",
    waitMs: options.waitMs,
    signal,
  });
  const records = body.records.map((wire) => new QueueRecord<T>(wire));
  return { records, lockMs: body.lock_ms, hasMore: body.more ?? false, paceMs };
}

export async function settle(transport: Transport, queue: string, settlement: Settlement): Promise<Settled> {
  const lists = (["accept", "release", "reject", "renew"] as const).map((verdict): [string, string[] | undefined] => [
    verdict,
    settlement[verdict]?.map((item) => (typeof item === "string" ? item : item.receipt)),
  ]);
  const body = toSnake({ ...settlement, ...Object.fromEntries(lists) });
  const path = ["queues", queue, "settle"];
  const keepsMs = settlement.lockMs;
  return (await transport.call<Settled>({ to: "groups", method: "POST", path, body, effect: "idempotent", keepsMs }))
    .body;
}
