import { checkName, checkNumber, hasCode, invalid } from "./error.js";
import type { Fetched } from "./fetch.js";
import { type GroupOptions, Member } from "./member.js";
import { Reader, type ReadOptions } from "./reader.js";
import { WadiRecord } from "./record.js";
import type { Transport } from "./transport.js";

export type ConsumeOptions = Partial<GroupOptions>;

/** Checks what every reader is given, and lists its topics. */
export function checkReading(topics: string | readonly string[], { from, maxRecords = 1 }: ReadOptions): string[] {
  const names = [...new Set(typeof topics === "string" ? [topics] : topics)].map(checkName);
  if (names.length === 0) throw invalid("name at least one topic");
  checkNumber("maxRecords", maxRecords, 1);
  if (from !== undefined && from !== "earliest" && from !== "latest") {
    const { offset, timestamp } = from as { offset?: number; timestamp?: number | Date };
    if (!Number.isInteger(offset ?? Number(timestamp))) {
      throw invalid('from must be "earliest", "latest", { offset } or { timestamp }');
    }
  }
  return names;
}

/** Records for one `for await` loop. */
export class Consumer<T = unknown> implements AsyncIterable<WadiRecord<T>> {
  readonly #records: AsyncGenerator<WadiRecord<T>, void>;
  #member: Member | undefined;

  /** @internal */
  constructor(transport: Transport, topics: string | readonly string[], options: ConsumeOptions) {
    const [names, { group }] = [checkReading(topics, options), options];
    this.#records =
      group === undefined
        ? readAlone(new Reader(transport, names, options), options.signal)
        : this.#readInGroup(transport, names, { ...options, group });
  }

  [Symbol.asyncIterator](): AsyncGenerator<WadiRecord<T>, void> {
    return this.#records;
  }

  /** Counts the record in hand as finished, and commits now. Call it before `break`, or that record comes again. */
  async commit(): Promise<void> {
    if (!this.#member) throw invalid("only a group's consumer can commit, and only inside its loop");
    await this.#member.commitInHand();
  }

  async *#readInGroup(
    transport: Transport,
    topics: string[],
    options: GroupOptions,
  ): AsyncGenerator<WadiRecord<T>, void> {
    const member = (this.#member = new Member(transport, topics, options, false));
    try {
      while (await member.fetch()) {
        while (!options.signal?.aborted) {
          if (member.isUnsettled) await member.settle();
          const record = member.take<T>();
          if (!record) break;
          yield record;
          // `break` and a throw both skip this line, and a generator cannot tell them apart.
          member.finish();
        }
      }
    } catch (error) {
      if (!hasCode(error, "aborted")) throw error;
    } finally {
      this.#member = undefined;
      await member.leave();
    }
  }
}

async function* readAlone<T>(reader: Reader, signal?: AbortSignal): AsyncGenerator<WadiRecord<T>, void> {
  const reading = new AbortController();
  const stop = (): void => reading.abort();
  signal?.addEventListener("abort", stop);
  try {
    let ahead: Promise<Fetched[] | undefined> | undefined;
    while (!signal?.aborted) {
      const replies = await (ahead ?? reader.next(reading.signal));
      if (!replies) return;
      // The next part of a backlog is fetched while this one is handled.
      ahead = reader.hasBacklog ? reader.next(reading.signal) : undefined;
      ahead?.catch(() => undefined);
      for (const { topic, partition, records } of replies) {
        for (const wire of records) {
          if (signal?.aborted) return;
          yield new WadiRecord(topic, partition, wire);
        }
      }
    }
  } catch (error) {
    if (!hasCode(error, "aborted")) throw error;
  } finally {
    signal?.removeEventListener("abort", stop);
    stop();
  }
}
