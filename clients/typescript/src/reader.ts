// A consumer with no group: it reads every partition, and stores no offsets.
import { hasCode } from "./error.js";
import { type Fetched, fetchPartitions, topicOffsets } from "./fetch.js";
import { now, Pacer, sleep } from "./time.js";
import { fromProblem, type Transport } from "./transport.js";
import type { Start } from "./types.js";

export interface ReadOptions {
  /** Where to start: `"earliest"`. For a group, it applies to partitions with no committed offset. */
  from?: Start;
  /** Stops at the end offsets seen at the start. A group's member stops once the whole group has reached them. */
  untilEnd?: boolean;
  /** Ends the reading, with no error. */
  signal?: AbortSignal;
  /** The most records in one fetch. */
  maxRecords?: number;
}

interface Position {
  topic: string;
  partition: number;
  offset?: number | "earliest";
  timestamp?: number;
  stopAt: number;
}

const FETCH_PARTITIONS = 1000;
/** How often to look for new partitions: at pace 0, and at any other. */
const REFRESH_MS = 10_000;
const PACED_REFRESH_MS = 30_000;

export class Reader {
  readonly #transport: Transport;
  readonly #names: string[];
  readonly #options: ReadOptions;
  readonly #topics = new Map<string, { id: string; positions: Position[] }>();
  readonly #pacer = new Pacer();
  #refreshed = -Infinity;
  #hasMore = false;
  #failure: Error | undefined;

  constructor(transport: Transport, topics: string[], options: ReadOptions) {
    this.#transport = transport;
    this.#names = topics;
    this.#options = options;
  }

  get hasBacklog(): boolean {
    return this.#hasMore;
  }

  async #refresh(signal: AbortSignal): Promise<void> {
    const { from = "earliest", untilEnd } = this.#options;
    this.#refreshed = now();
    for (const { name, id, partitions } of await Promise.all(
      this.#names.map((name) => topicOffsets(this.#transport, name, signal)),
    )) {
      const known = this.#topics.get(name);
      const positions = known?.id === id ? known.positions : [];
      // New partitions, and a topic that was made anew, are read from their start.
      const start = known ? "earliest" : from;
      for (const { partition, startOffset, endOffset } of partitions.slice(positions.length)) {
        const position: Position = { topic: name, partition, stopAt: untilEnd ? endOffset : Infinity };
        if (typeof start === "string") position.offset = start === "latest" ? endOffset : start;
        else if ("offset" in start) position.offset = Math.min(Math.max(start.offset, startOffset), endOffset);
        else position.timestamp = Number(start.timestamp);
        positions.push(position);
      }
      this.#topics.set(name, { id, positions });
    }
  }

  /** The next records, which may be none, or `undefined` at the end. */
  async next(signal: AbortSignal): Promise<Fetched[] | undefined> {
    const { untilEnd, maxRecords } = this.#options;
    if (this.#failure) throw this.#failure;
    if (!untilEnd) await sleep(this.#pacer.restMs, signal);
    const refreshMs = this.#pacer.waitMs > 0 ? REFRESH_MS : PACED_REFRESH_MS;
    if (this.#topics.size === 0 || (!untilEnd && now() - this.#refreshed >= refreshMs)) await this.#refresh(signal);
    const all = [...this.#topics.values()].flatMap(({ positions }) => positions);
    const open = all.filter(({ offset, stopAt }) => typeof offset !== "number" || offset < stopAt);
    if (open.length === 0) return undefined;

    const shares: Position[][] = [];
    for (let at = 0; at < open.length; at += FETCH_PARTITIONS) shares.push(open.slice(at, at + FETCH_PARTITIONS));
    // One share's long poll would hold up the records of another.
    const waitMs = untilEnd || this.#hasMore ? 0 : Math.min(this.#pacer.waitMs, shares.length > 1 ? 500 : REFRESH_MS);
    const started = now();
    const replies = await Promise.all(
      shares.map((share) => {
        const partitions = share.map(({ stopAt: _, ...position }) => position);
        return fetchPartitions(this.#transport, { partitions, max_records: maxRecords, wait_ms: waitMs }, signal);
      }),
    );

    const read: Fetched[] = [];
    let [isStale, isTroubled] = [false, false];
    const refused = new Map<Position, Error>();
    this.#hasMore = false;
    for (const [index, reply] of replies.flatMap(({ body }) => body.partitions).entries()) {
      const position = open[index]!;
      if (reply.error) {
        const error = fromProblem(reply.error, { topic: reply.topic, partition: reply.partition });
        isTroubled ||= error.retriable;
        if (!error.retriable) refused.set(position, error);
        isStale ||= hasCode(error, "offset_out_of_range", "unknown_partition");
      } else if (reply.topic_id !== this.#topics.get(reply.topic)?.id) {
        isStale = true;
      } else {
        position.offset = reply.next_offset;
        delete position.timestamp;
        this.#hasMore ||= reply.next_offset < Math.min(reply.end_offset, position.stopAt);
        const records = reply.records.filter(({ offset }) => offset < position.stopAt);
        if (records.length > 0) read.push({ ...reply, records });
      }
    }
    if (isStale) await this.#refresh(signal);
    // A refusal stands unless the topic turned out to be a new one. The records beside it are handed out first.
    for (const [position, error] of refused) {
      if (this.#topics.get(position.topic)?.positions.includes(position)) this.#failure ??= error;
    }
    if (isTroubled && read.length === 0) await sleep(500, signal);
    this.#pacer.note(
      started,
      Math.min(...replies.map(({ paceMs }) => paceMs)),
      read.length > 0,
      this.#hasMore || isStale,
    );
    return read;
  }
}
