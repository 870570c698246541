import type { Placement } from "./record.js";

type Handler<A, B> = ((argument: A) => B | PromiseLike<B>) | null;

/**
 * Where a record landed, once it is durable. Awaiting it sends the record without waiting for the pace. It may be
 * ignored: its failure is never an unhandled rejection, and `flush` reports it.
 */
export class Delivery implements Promise<Placement> {
  readonly #hurry: (() => void) | undefined;
  #outcome: Placement | Error | undefined;
  #promise: Promise<Placement> | undefined;
  #notify: ((outcome: Placement | Error) => void) | undefined;

  /** @internal */
  constructor(hurry?: () => void) {
    this.#hurry = hurry;
  }

  /** @internal */
  settle(outcome: Placement | Error): void {
    this.#outcome = outcome;
    this.#notify?.(outcome);
  }

  /** The same result, leaving the record to go at the topic's pace. */
  unhurried(): Promise<Placement> {
    return (this.#promise ??= new Promise((resolve, reject) => {
      this.#notify = (outcome) => (outcome instanceof Error ? reject(outcome) : resolve(outcome));
      if (this.#outcome) this.#notify(this.#outcome);
    }));
  }

  then<A = Placement, B = never>(onWritten?: Handler<Placement, A>, onFailed?: Handler<unknown, B>): Promise<A | B> {
    if (!this.#outcome) this.#hurry?.();
    return this.unhurried().then(onWritten, onFailed);
  }

  /** Watching for a failure does not hurry the record. */
  catch<B = never>(onFailed?: Handler<unknown, B>): Promise<Placement | B> {
    return this.unhurried().catch(onFailed);
  }

  finally(onSettled?: (() => void) | null): Promise<Placement> {
    return this.then().finally(onSettled);
  }

  get [Symbol.toStringTag](): string {
    return "Delivery";
  }
}
