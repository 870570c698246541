// Records, and their form on the wire.
import { fromBase64, textOrBytes, toBase64, utf8, utf8Length } from "./bytes.js";
import { checkName, checkNumber, invalid, WadiError } from "./error.js";
import { parse, stringify } from "./json.js";

export type HeaderValue = string | Uint8Array | null;
export type Header = readonly [name: string, value: HeaderValue];

export interface RecordOptions {
  key?: string | Uint8Array | null;
  /** A list keeps its order and may repeat a name. */
  headers?: Readonly<Record<string, HeaderValue>> | Iterable<Header>;
  partition?: number;
  /** Chooses the partition in place of the key, and is not stored. */
  partitionKey?: string;
  timestamp?: number | Date;
}

export interface NewRecord extends RecordOptions {
  /** A `Uint8Array` is stored as it is, `null` is a tombstone, and anything else is stored as JSON. */
  value: unknown;
}

export interface Placement {
  topic: string;
  partition: number;
  offset: number;
}

export interface WireRecord {
  offset: number;
  timestamp: number;
  key?: string | null;
  key_base64?: string | null;
  value?: unknown;
  value_text?: string | null;
  value_base64?: string | null;
  headers?: { key: string; value?: string | null; value_base64?: string | null }[];
}

/** Marks bytes that a reader would otherwise take for JSON. */
const BYTES_HEADER = ["content-type", "application/octet-stream"] as const;
/** Senders label JSON with these when they are not told otherwise. */
const VAGUE_TYPES = ["", "text/plain", "application/x-www-form-urlencoded"];
const NOT_JSON = Symbol();
/** A record holds 1 MiB, and escapes can make its JSON longer. This much still fits in a request. */
const MAX_ENCODED_BYTES = 4_000_000;

function jsonIn(stored: string | Uint8Array): unknown {
  if (typeof stored !== "string") return NOT_JSON;
  try {
    return parse(stored);
  } catch {
    return NOT_JSON;
  }
}

function readField(text?: string | null, base64?: string | null): string | Uint8Array | null {
  return text ?? (base64 == null ? null : textOrBytes(fromBase64(base64)));
}

function toBytes(field: string | Uint8Array | null): Uint8Array | null {
  return typeof field === "string" ? utf8(field) : field;
}

function isContentType([name, value]: Header): boolean {
  return /^content-type$/i.test(name) && Boolean(value);
}

function mediaType(headers: readonly Header[]): string {
  const label = headers.filter(isContentType).at(-1)?.[1] ?? "";
  return typeof label === "string" ? label.replace(/;.*/s, "").trim().toLowerCase() : BYTES_HEADER[1];
}

function mayBeJson(media: string): boolean {
  return VAGUE_TYPES.includes(media) || media.endsWith("json");
}

/** JSON if the bytes are that, and their media type does not say otherwise. The Python client has the same rule. */
function decode(stored: string | Uint8Array | null, media: string): unknown {
  if (stored === null) return null;
  const json = mayBeJson(media) ? jsonIn(stored) : NOT_JSON;
  return json !== NOT_JSON ? json : media.startsWith("text/") ? stored : toBytes(stored);
}

/** A record that was read. `T` is what you expect of its value, and is not checked. */
export class WadiRecord<T = unknown> {
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  /** Milliseconds since the epoch. */
  readonly timestamp: number;
  /** Text, unless it is not UTF-8. */
  readonly key: string | Uint8Array | null;
  /** Parsed JSON, a string for other text that is labelled as text, a `Uint8Array`, or `null` for a tombstone. */
  readonly value: T;
  /** The last value of each header: text, unless it is not UTF-8. */
  readonly headers: Record<string, HeaderValue>;
  readonly #headerList: Header[];
  readonly #stored: string | Uint8Array | null;

  /** @internal */
  constructor(topic: string, partition: number, wire: WireRecord) {
    this.topic = topic;
    this.partition = partition;
    this.offset = wire.offset;
    this.timestamp = wire.timestamp;
    this.key = readField(wire.key, wire.key_base64);
    this.#headerList = (wire.headers ?? []).map((header) => [header.key, readField(header.value, header.value_base64)]);
    this.headers = this.#headerList.length > 0 ? Object.fromEntries(this.#headerList) : {};
    this.#stored = wire.value == null ? readField(wire.value_text, wire.value_base64) : JSON.stringify(wire.value);
    this.value = decode(this.#stored, mediaType(this.#headerList)) as T;
  }

  /** The value as it is stored, or `null` for a tombstone. */
  get bytes(): Uint8Array | null {
    return toBytes(this.#stored);
  }

  /** The stored value as text, or `null` if it is a tombstone or not UTF-8. */
  get text(): string | null {
    return typeof this.#stored === "string" ? this.#stored : null;
  }

  get keyBytes(): Uint8Array | null {
    return toBytes(this.key);
  }

  /** Every header, in order. */
  get headerList(): readonly Header[] {
    return this.#headerList;
  }
}

function asBytes(value: unknown): Uint8Array | undefined {
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return value instanceof ArrayBuffer ? new Uint8Array(value) : undefined;
}

function quote(what: string, text: unknown): string {
  if (typeof text !== "string") throw invalid(`${what} must be a string, not ${typeof text}`);
  if (/\p{Surrogate}/u.test(text)) throw invalid(`${what} has half of a surrogate pair, which UTF-8 cannot hold`);
  return JSON.stringify(text);
}

function writeField(name: string, what: string, value: unknown): string {
  const bytes = asBytes(value);
  return bytes ? `"${name}_base64":"${toBase64(bytes)}"` : `"${name}":${value === null ? "null" : quote(what, value)}`;
}

export interface Encoded {
  json: string;
  size: number;
}

/** A record that was read, given whole or as a value, is sent on with its very bytes and is placed afresh. */
export function encodeRecord(given: NewRecord, topic?: string): Encoded {
  const record: NewRecord = given instanceof WadiRecord ? { value: given } : given;
  const source = record.value instanceof WadiRecord ? record.value : undefined;
  const {
    key = source?.key,
    timestamp = source?.timestamp,
    headers: named = source?.headerList,
    partitionKey,
  } = record;
  const value = source ? source.bytes : record.value;
  const headers = !named ? [] : Symbol.iterator in named ? [...named] : Object.entries(named);
  const isText = typeof value === "string" && !mayBeJson(mediaType(headers));
  const bytes = asBytes(value);
  if (bytes && !source && !mediaType(headers) && jsonIn(textOrBytes(bytes)) !== NOT_JSON) {
    headers.push(BYTES_HEADER);
  }
  let json = bytes
    ? `{"value_base64":"${toBase64(bytes)}"`
    : isText
      ? `{"value_text":${quote("the value", value)}`
      : `{"value":${stringify(value)}`;
  if (topic !== undefined) json += `,"topic":"${checkName(topic)}"`;
  if (key != null) json += `,${writeField("key", "a key that is not bytes", key)}`;
  if (partitionKey !== undefined) json += `,"partition_key":${quote("partitionKey", partitionKey)}`;
  if (record.partition !== undefined) json += `,"partition":${checkNumber("partition", record.partition, 0)}`;
  if (timestamp !== undefined) json += `,"timestamp":${checkNumber("timestamp", Number(timestamp), -1)}`;
  if (headers.length > 0) {
    const write = ([name, item]: Header): string =>
      `{"key":${quote("a header's name", name)},${writeField("value", "a header that is not bytes", item)}}`;
    json += `,"headers":[${headers.map(write).join()}]`;
  }
  json += "}";
  const size = utf8Length(json) + 1;
  if (size > MAX_ENCODED_BYTES) {
    throw new WadiError("too_large", `the record takes ${size} bytes, and a record holds 1 MiB`, { written: "no" });
  }
  return { json, size };
}

/** A request is full at this size, which leaves room for Lambda to escape a body within its own 6 MB. */
export const REQUEST_BYTES = 3 * 1024 * 1024;
const REQUEST_RECORDS = 50_000;

/** How many of these, from the first, go in one request. */
export function countForRequest(records: readonly Encoded[], most = REQUEST_RECORDS): number {
  let [count, size] = [0, 0];
  for (const record of records) {
    size += record.size;
    if (count >= Math.min(most, REQUEST_RECORDS) || (count > 0 && size > REQUEST_BYTES)) break;
    count++;
  }
  return count;
}

export function recordsBody(records: readonly Encoded[], rest: object = {}): string {
  const others = JSON.stringify(rest).slice(1);
  return `{"records":[${records.map((record) => record.json).join()}]${others === "}" ? "" : ","}${others}`;
}
