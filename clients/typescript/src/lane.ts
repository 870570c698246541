// A producer's records for one topic. One request is on its way at a time, which is what keeps their order.
import { Delivery } from "./delivery.js";
import { hasCode, WadiError } from "./error.js";
import { countForRequest, type Encoded, type Placement, REQUEST_BYTES } from "./record.js";
import { now } from "./time.js";
import type { Reply } from "./transport.js";
import type { Produced } from "./write.js";

const LINGER_AT_PACE_0_MS = 100;
/** Refusals that may be the fault of one record, or of the request's size. */
const RECORD_FAULTS = ["invalid", "malformed", "too_large", "unknown_partition", "wrong_partition", "key_refused"];

interface Pending extends Encoded {
  delivery: Delivery;
}

export interface LaneHost {
  lingerMs: number | undefined;
  write(records: readonly Encoded[]): Promise<Reply<Produced>>;
  settled(size: number, failure: Error | undefined): void;
}

export class Lane {
  readonly #topic: string;
  readonly #host: LaneHost;
  /** A request's records stay here until they are settled. */
  readonly #pending: Pending[] = [];
  #size = 0;
  /** How many of the first pending records somebody is waiting for. */
  #hurried = 0;
  /** It shrinks after a refusal, so that many bad records do not each cost a full request. */
  #mostRecords = Infinity;
  #settledCount = 0;
  #paceMs: number | undefined;
  #lastSent = -Infinity;
  #waitingSince = 0;
  #isSending = false;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(topic: string, host: LaneHost) {
    this.#topic = topic;
    this.#host = host;
  }

  add({ json, size }: Encoded): Delivery {
    const number = this.#settledCount + this.#pending.length + 1;
    const delivery = new Delivery(() => this.#hurry(number - this.#settledCount));
    if (this.#pending.length === 0) this.#waitingSince = now();
    this.#pending.push({ json, size, delivery });
    this.#size += size;
    if (!this.#timer || this.#size >= REQUEST_BYTES) this.#schedule();
    return delivery;
  }

  /** Sends what is pending now, and waits until it is settled either way. */
  async drain(): Promise<void> {
    await this.#pending.at(-1)?.delivery.then(undefined, () => undefined);
  }

  #hurry(count: number): void {
    this.#hurried = Math.max(this.#hurried, count);
    this.#schedule();
  }

  #schedule(): void {
    if (this.#isSending || this.#pending.length === 0) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#hurried > 0 || this.#size >= REQUEST_BYTES) return void this.#send();
    const lingerMs = this.#host.lingerMs ?? (this.#paceMs === 0 ? LINGER_AT_PACE_0_MS : undefined);
    const due = lingerMs === undefined ? this.#lastSent + (this.#paceMs ?? 0) : this.#waitingSince + lingerMs;
    this.#timer = setTimeout(() => this.#hurry(1), Math.max(0, due - now()));
  }

  async #send(): Promise<void> {
    this.#isSending = true;
    // Records that are sent in the same turn as the one that is awaited go with it.
    await Promise.resolve();
    this.#lastSent = this.#waitingSince = now();
    const batch = this.#pending.slice(0, countForRequest(this.#pending, this.#mostRecords));
    try {
      const { body, paceMs } = await this.#host.write(batch);
      this.#paceMs = paceMs;
      this.#mostRecords *= 2;
      this.#settle(batch.length, (index) => ({ topic: this.#topic, ...body.records[index]! }));
    } catch (error) {
      this.#fail(batch.length, error as Error);
    }
    this.#isSending = false;
    this.#schedule();
  }

  /** A refused request wrote nothing, so the records that were not at fault go again. */
  #fail(count: number, error: Error): void {
    if (error instanceof WadiError && error.retriable) {
      // The records behind would each wait as long again, and could overtake a request that is still on its way.
      const message = `it was not sent, since the request before it failed: ${error.message}`;
      const unsent = new WadiError(error.code, message, { cause: error, retriable: true, written: "no" });
      return this.#settle(this.#pending.length, (index) => (index < count ? error : unsent));
    }
    if (count === 1 || !hasCode(error, ...RECORD_FAULTS) || error.written !== "no") {
      return this.#settle(count, () => error);
    }
    this.#hurried = Math.max(this.#hurried, count);
    // Records settle in order, so those before the culprit go first, and it is then refused at the front.
    if (error.record === 0) this.#settle(1, () => error);
    this.#mostRecords = error.record && error.record < count ? error.record : Math.ceil(count / 2);
  }

  #settle(count: number, outcomeOf: (index: number) => Placement | Error): void {
    const outcomes = Array.from({ length: count }, (_, index) => outcomeOf(index));
    this.#settledCount += count;
    this.#hurried = Math.max(0, this.#hurried - count);
    this.#pending.splice(0, count).forEach(({ size, delivery }, index) => {
      const outcome = outcomes[index]!;
      this.#size -= size;
      this.#host.settled(size, outcome instanceof Error ? outcome : undefined);
      delivery.settle(outcome);
    });
  }
}
