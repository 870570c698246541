import { Delivery } from "./delivery.js";
import { checkName, checkNumber, invalid, WadiError } from "./error.js";
import { Lane } from "./lane.js";
import { encodeRecord, type RecordOptions } from "./record.js";
import type { Transport } from "./transport.js";
import { write } from "./write.js";

export interface ProducerOptions {
  /** A fixed wait for more records, in place of the topic's pace. */
  lingerMs?: number;
  /** The most that unacknowledged records may take: 64 MiB. */
  bufferBytes?: number;
  /** How long a failing request is repeated: 2 minutes. */
  retryMs?: number;
}

interface Failures {
  first: Error;
  count: number;
  isInDoubt: boolean;
}

/** About what a pending record takes beside its JSON. */
const RECORD_OVERHEAD_BYTES = 200;

/** Batches records, and writes each once and in the order sent. Close it, or flush it, before the process ends. */
export class Producer {
  readonly #transport: Transport;
  readonly #lingerMs: number | undefined;
  readonly #bufferBytes: number;
  readonly #retryMs: number;
  readonly #lanes = new Map<string, Lane>();
  #heldBytes = 0;
  readonly #waiting: (() => void)[] = [];
  #failures: Failures | undefined;
  #flushes = 0;
  #reported: WadiError[] = [];
  #isClosed = false;

  /** @internal */
  constructor(transport: Transport, { lingerMs, bufferBytes = 64 * 1024 * 1024, retryMs = 120_000 }: ProducerOptions) {
    this.#transport = transport;
    this.#lingerMs = lingerMs === undefined ? undefined : checkNumber("lingerMs", lingerMs, 0, 3_600_000);
    this.#bufferBytes = checkNumber("bufferBytes", bufferBytes, 1);
    this.#retryMs = checkNumber("retryMs", retryMs, 0);
  }

  /** Takes a record. It throws only if the producer is closed or its buffer is full, which `ready` prevents. */
  send(topic: string, value: unknown, options?: RecordOptions): Delivery {
    if (this.#isClosed) throw invalid("the producer is closed");
    if (this.#heldBytes >= this.#bufferBytes) {
      const message = `the producer holds its ${this.#bufferBytes} bytes; await producer.ready() before each send`;
      throw new WadiError("buffer_full", message, { retriable: true, written: "no" });
    }
    try {
      const record = encodeRecord({ ...options, value });
      const delivery = this.#lane(topic).add(record);
      this.#heldBytes += record.size + RECORD_OVERHEAD_BYTES;
      return delivery;
    } catch (error) {
      const [delivery, failure] = [new Delivery(), error instanceof Error ? error : invalid(String(error))];
      this.#noteFailure(failure);
      delivery.settle(failure);
      return delivery;
    }
  }

  /** Waits until the buffer has room. Await it in a loop that may send faster than the network can. */
  async ready(): Promise<void> {
    // The other half is for tasks that were all told at once that there is room.
    while (this.#heldBytes >= this.#bufferBytes / 2) {
      for (const lane of this.#lanes.values()) void lane.drain();
      await new Promise<void>((resolve) => this.#waiting.push(resolve));
    }
  }

  /** Waits for every record sent so far, and rejects if any has failed since the last flush. */
  async flush(): Promise<void> {
    const before = this.#reported.length;
    this.#flushes++;
    await Promise.all(Array.from(this.#lanes.values(), (lane) => lane.drain()));
    if (this.#failures) this.#reported.push(summarize(this.#failures));
    this.#failures = undefined;
    // Flushes that overlap wait for the same records, so each must hear of their failure.
    const failure = this.#reported[before];
    if (--this.#flushes === 0) this.#reported = [];
    if (failure) throw failure;
  }

  /** Takes no more records, and flushes. */
  close(): Promise<void> {
    this.#isClosed = true;
    return this.flush();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #lane(topic: string): Lane {
    let lane = this.#lanes.get(topic);
    if (!lane) {
      lane = new Lane(checkName(topic), {
        lingerMs: this.#lingerMs,
        write: (records) => write(this.#transport, topic, records, { retryMs: this.#retryMs }),
        settled: (size, failure) => {
          this.#heldBytes -= size + RECORD_OVERHEAD_BYTES;
          if (failure) this.#noteFailure(failure);
          while (this.#waiting.length > 0) this.#waiting.shift()?.();
        },
      });
      this.#lanes.set(topic, lane);
    }
    return lane;
  }

  #noteFailure(error: Error): void {
    this.#failures ??= { first: error, count: 0, isInDoubt: false };
    this.#failures.count++;
    this.#failures.isInDoubt ||= error instanceof WadiError && error.written === "maybe";
  }
}

function summarize({ first, count, isInDoubt }: Failures): WadiError {
  const { code = "invalid", retriable, topic } = first as Partial<WadiError>;
  const message = `${count === 1 ? "a record failed" : `${count} records failed, the first`} with: ${first.message}`;
  return new WadiError(code, message, { cause: first, retriable, topic, written: isInDoubt ? "maybe" : "no" });
}
