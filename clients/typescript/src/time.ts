// Waiting, and when a reader looks again.

export function now(): number {
  return performance.now();
}

/** Ends early, with no error, if the signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  if (ms <= 0 || signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}

/** Calls `tick` until the function that this returns is called. It keeps no process alive. */
export function every(ms: number, tick: () => void): () => void {
  const timer = setInterval(tick, ms);
  (timer as { unref?: () => void }).unref?.();
  return () => clearInterval(timer);
}

const LONG_POLL_MS = 20_000;
const SLOWEST_MS = 10_000;
/** How often a reader that is to stop at the end looks whether the others have got there. */
export const END_CHECK_MS = 250;

export class Pacer {
  #paceMs: number | undefined;
  #nextLook = 0;
  #lastNews = now();

  /** `started` is when the look was sent, so that slow replies do not stretch the pace. */
  note(started: number, paceMs: number, hasNews: boolean, hasBacklog: boolean): void {
    if (hasNews || hasBacklog) this.#lastNews = started;
    const restMs = Math.max(paceMs, Math.min((started - this.#lastNews) / 10, SLOWEST_MS));
    this.#paceMs = paceMs;
    this.#nextLook = hasBacklog || paceMs === 0 ? 0 : started + restMs;
  }

  /** How long the server should hold a look. Until a reply has given the pace, it should not. */
  get waitMs(): number {
    return this.#paceMs === 0 ? LONG_POLL_MS : 0;
  }

  get restMs(): number {
    return this.#nextLook - now();
  }
}
