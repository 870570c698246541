// The shapes in which records reach a handler.
import { unpack } from "./aggregate.js";
import { fromBase64, textOrBytes, toBase64 } from "./bytes.js";
import { messageOf, WadiError } from "./error.js";
import { parseKeepingValues } from "./json.js";
import type { WireRecord } from "./record.js";

export interface EventRecord extends WireRecord {
  topic: string;
  partition: number;
  topic_id?: string;
  pointer?: boolean;
}

export type ItemIdentifier = string | number | { partition: string; offset: number };

/** What a handler can name as failed. A message that cannot be read fails only when it is opened. */
export interface Item {
  id: ItemIdentifier;
  open: () => EventRecord[];
}

interface MskRecord extends Pick<EventRecord, "topic" | "partition" | "offset" | "timestamp"> {
  key?: string;
  value?: string;
  headers: Record<string, number[]>[];
}

interface AwsRecord {
  kinesis?: { data: string; sequenceNumber: string };
  messageId: string;
  body?: string;
  eventSourceARN?: string;
}

interface Event {
  records?: EventRecord[] | Record<string, MskRecord[]>;
  Records?: AwsRecord[];
}

function malformed(why: string): WadiError {
  return new WadiError("malformed", `this is not an event from a Wadi trigger or stream: ${why}`);
}

function parseText(body: string | Uint8Array, recordDepth: number): unknown {
  const text = typeof body === "string" ? body : textOrBytes(body);
  if (typeof text !== "string") throw malformed("it is not UTF-8");
  return parseKeepingValues(text, recordDepth);
}

function checked(record: Partial<EventRecord> | null): EventRecord {
  if (typeof record?.topic === "string" && typeof record.offset === "number") return record as EventRecord;
  throw malformed("a record has no topic or no offset");
}

function fromMsk({ key, value, headers, ...place }: MskRecord): EventRecord {
  const list = headers.flatMap((header) => Object.entries(header));
  const wire = list.map(([name, signed]) => ({ key: name, value_base64: toBase64(Uint8Array.from(signed)) }));
  return checked({ ...place, key_base64: key, value_base64: value, headers: wire });
}

function fromEnvelope(part: Uint8Array): EventRecord {
  const envelope = parseText(part, 1) as (EventRecord & { wadi?: unknown }) | null;
  if (envelope?.wadi !== 1)
    throw malformed(`an envelope's version is ${JSON.stringify(envelope?.wadi)}, and this client reads 1`);
  return checked(envelope);
}

function fromAws({ kinesis, messageId, body }: AwsRecord): Item {
  if (kinesis) return { id: kinesis.sequenceNumber, open: () => unpack(fromBase64(kinesis.data)).map(fromEnvelope) };
  if (typeof body !== "string") throw malformed("its Records are from neither SQS nor Kinesis");
  return { id: messageId, open: () => itemsOf(body).items.flatMap(({ open }) => open()) };
}

function readItems(given: unknown): { items: Item[]; isOrdered: boolean } {
  const isText = typeof given === "string" || given instanceof Uint8Array;
  const { records, Records } = ((isText ? parseText(given, 3) : given) ?? {}) as Event;
  if (Array.isArray(Records)) {
    const isOrdered = Records.some(({ kinesis, eventSourceARN }) => kinesis ?? eventSourceARN?.endsWith(".fifo"));
    return { items: Records.map(fromAws), isOrdered };
  }
  if (Array.isArray(records)) {
    return {
      items: records.map(checked).map((record) => ({ id: record.offset, open: () => [record] })),
      isOrdered: true,
    };
  }
  if (typeof records !== "object" || !records) throw malformed("it has no records");
  const items = Object.entries(records).flatMap(([partition, list]) =>
    list.map((record) => ({ id: { partition, offset: record.offset }, open: () => [fromMsk(record)] })),
  );
  return { items, isOrdered: true };
}

function reading<T>(read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw error instanceof WadiError ? error : malformed(messageOf(error));
  }
}

/** Whatever is wrong with the event's shape, here or in `open`, is `malformed`. */
export function itemsOf(event: unknown): { items: Item[]; isOrdered: boolean } {
  const { items, isOrdered } = reading(() => readItems(event));
  return { items: items.map(({ id, open }) => ({ id, open: () => reading(open) })), isOrdered };
}
