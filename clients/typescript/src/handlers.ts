// Helpers for a function or a webhook that records are pushed to.
import { WadiError } from "./error.js";
import { type EventRecord, type Item, type ItemIdentifier, itemsOf } from "./events.js";
import { hasUnsafeInteger } from "./json.js";
import { type Placement, WadiRecord } from "./record.js";

export interface EventOptions {
  /** Leaves out the records of other topics, which a Kinesis stream also carries. */
  topics?: string | readonly string[];
  /** Counts a value that Lambda has already parsed as not whole, so that `bytes` is always what was stored. */
  exact?: boolean;
}

export interface HandlerOptions<T = unknown> extends EventOptions {
  /** Fetches the records that an event does not hold whole. */
  client?: { read<V>(place: Placement, topicId?: string): Promise<WadiRecord<V> | undefined> };
  /** Whether to stop at the first failure. True, except for a standard SQS queue. Match it to the trigger's setting. */
  ordered?: boolean;
  /** Is told of each failure, with the record if it could be read. By default that goes to `console.error`. */
  onError?: (error: unknown, record: WadiRecord<T> | undefined) => void;
}

export interface BatchResponse {
  batchItemFailures: { itemIdentifier: ItemIdentifier }[];
}

/** Opens the items of one event in order, leaving out other topics and what the stream repeats. */
function opener({ topics }: EventOptions): (item: Item) => EventRecord[] {
  const wanted = topics === undefined ? undefined : new Set([topics].flat());
  const seen = new Set<string>();
  return (item) =>
    item.open().filter(({ topic, topic_id: id, partition, offset }) => {
      const place = `${id}/${partition}/${offset}`;
      if (wanted?.has(topic) === false || seen.has(place)) return false;
      if (id !== undefined) seen.add(place);
      return true;
    });
}

function whyIncomplete({ pointer, value }: EventRecord, { exact }: EventOptions): string | undefined {
  if (pointer) return "was too large for the stream";
  // Lambda's runtime parses an event before any handler sees it.
  if (exact && value != null) return 'has lost its very bytes, which the trigger\'s format "text" prevents';
  return hasUnsafeInteger(value)
    ? 'has a number that may have been rounded, which the trigger\'s format "text" prevents'
    : undefined;
}

function whole<T>(record: EventRecord, options: EventOptions): WadiRecord<T> {
  const { topic, partition, offset } = record;
  const why = whyIncomplete(record, options);
  if (why === undefined) return new WadiRecord(topic, partition, record);
  const remedy = "to fetch it, use client.records(event), or give triggerHandler a `client`";
  throw new WadiError("incomplete", `the record at offset ${offset} of ${topic}/${partition} ${why}; ${remedy}`, {
    topic,
    partition,
  });
}

async function resolve<T>(record: EventRecord, options: HandlerOptions<T>): Promise<WadiRecord<T> | undefined> {
  const { client } = options;
  return client && whyIncomplete(record, options) ? client.read<T>(record, record.topic_id) : whole(record, options);
}

/** The records of a trigger's event or body, of the SQS messages that a trigger sent, or of a Kinesis event. */
export function records<T = unknown>(event: unknown, options: EventOptions = {}): WadiRecord<T>[] {
  return itemsOf(event)
    .items.flatMap(opener(options))
    .map((record) => whole<T>(record, options));
}

export async function resolveRecords<T>(event: unknown, options: HandlerOptions<T>): Promise<WadiRecord<T>[]> {
  const resolved: WadiRecord<T>[] = [];
  for (const found of itemsOf(event).items.flatMap(opener(options))) {
    const record = await resolve<T>(found, options);
    if (record) resolved.push(record);
  }
  return resolved;
}

export function logFailure(error: unknown, record: Placement | undefined): void {
  const place = record
    ? `offset ${record.offset} of ${record.topic}/${record.partition}`
    : "a record that cannot be read";
  console.error("wadi: the handler failed on %s:", place, error);
}

/** A Lambda handler that calls `handle` for each record, and reports those that throw as `batchItemFailures`. */
export function triggerHandler<T = unknown, Context = unknown>(
  handle: (record: WadiRecord<T>, context: Context) => unknown,
  options: HandlerOptions<T> = {},
): (event: unknown, context?: Context) => Promise<BatchResponse> {
  return async (event, context) => {
    const { items, isOrdered } = itemsOf(event);
    const { ordered = isOrdered, onError = logFailure } = options;
    const open = opener(options);
    const batchItemFailures: BatchResponse["batchItemFailures"] = [];
    for (const item of items) {
      // What is not listed counts as done, so the records after an ordered failure are listed too.
      if (ordered && batchItemFailures.length > 0) {
        batchItemFailures.push({ itemIdentifier: item.id });
        continue;
      }
      let record: WadiRecord<T> | undefined;
      try {
        for (const found of open(item)) {
          record = undefined;
          record = await resolve<T>(found, options);
          if (record) await handle(record, context as Context);
        }
      } catch (error) {
        batchItemFailures.push({ itemIdentifier: item.id });
        onError(error, record);
      }
    }
    return { batchItemFailures };
  };
}
