// A queue's worker: it runs a handler for each record, and keeps the locks meanwhile.
import { utf8 } from "./bytes.js";
import { toCamel } from "./case.js";
import { checkNumber, hasCode, messageOf } from "./error.js";
import { logFailure } from "./handlers.js";
import { type QueueRecord, receive, settle, type Settlement } from "./queue.js";
import { END_CHECK_MS, every, now, Pacer, sleep } from "./time.js";
import type { Transport } from "./transport.js";
import type { Queue } from "./types.js";

/** Thrown by a queue's handler, it dead-letters the record now. */
export class Reject extends Error {
  override readonly name = "Reject";
}

export interface WorkOptions<T = unknown> {
  /** How many handlers run at once: 1. */
  concurrency?: number;
  /** The most records in one receive: ten for each handler. */
  maxRecords?: number;
  lockMs?: number;
  /** Stops once every record that was there at the start is finished, by whichever worker. */
  untilEnd?: boolean;
  /** Lets the running handlers finish, releases the other records, and ends with no error. */
  signal?: AbortSignal;
  /** Is told what a handler threw. By default that goes to `console.error`. */
  onError?: (error: unknown, record: QueueRecord<T>) => void;
}

export type JobHandler<T> = (record: QueueRecord<T>) => unknown;

function verdictOn(error: unknown, record: QueueRecord, backoffMs: number): Settlement {
  // A reason has at most 1,000 bytes, and must be whole characters.
  const reason = new TextDecoder().decode(utf8(messageOf(error)).subarray(0, 1000), { stream: true });
  if (error instanceof Reject) return { reject: [record], reason };
  // With no wait, an outage downstream would use up the record's deliveries at once.
  const delayMs = backoffMs > 0 ? undefined : 1000 * 2 ** Math.min(record.deliveries - 1, 5);
  return { release: [record], reason, delayMs };
}

async function workThrough<T>(
  settleNow: (settlement: Settlement) => ReturnType<typeof settle>,
  records: QueueRecord<T>[],
  handler: JobHandler<T>,
  {
    concurrency = 1,
    signal,
    onError = logFailure,
    lockMs,
    backoffMs,
  }: WorkOptions<T> & { lockMs: number; backoffMs: number },
): Promise<void> {
  const locked = new Set(records.map(({ receipt }) => receipt));
  const accepted = new Set<string>();
  let [renewed, next, hasFailed] = [now(), 0, false];
  let renewal: Promise<void> | undefined;
  const renewIfDue = (): Promise<void> | undefined => {
    if (renewal || now() - renewed < lockMs / 3) return renewal;
    const [started, accept] = [now(), [...accepted]];
    return (renewal = settleNow({ accept, renew: [...locked], lockMs })
      .then(({ lost, finished }) => {
        renewed = started;
        for (const receipt of accept) accepted.delete(receipt);
        for (const receipt of [...lost, ...finished]) locked.delete(receipt);
      })
      .finally(() => (renewal = undefined)));
  };
  const runHandlers = async (): Promise<void> => {
    for (let record; !hasFailed && !signal?.aborted && (record = records[next++]);) {
      // A handler that never yields to the event loop leaves the timer no turn.
      await renewIfDue();
      if (!locked.has(record.receipt)) continue;
      try {
        await handler(record);
        accepted.add(record.receipt);
        locked.delete(record.receipt);
      } catch (error) {
        locked.delete(record.receipt);
        await settleNow(verdictOn(error, record, backoffMs));
        onError(error, record);
      }
    }
  };
  const stopTimer = every(lockMs / 9, () => void renewIfDue()?.catch(() => undefined));
  const runs = Array.from({ length: concurrency }, () =>
    runHandlers().catch((error: unknown) => {
      hasFailed = true;
      throw error;
    }),
  );
  await Promise.allSettled(runs);
  stopTimer();
  await Promise.allSettled([renewal]);
  if (accepted.size + locked.size > 0) await settleNow({ accept: [...accepted], release: [...locked] });
  await Promise.all(runs);
}

function isFinished(first: Queue, { partitions = [] }: Queue): boolean {
  return partitions.every(({ partition, offset, endOffset }) => {
    return offset >= Math.min(endOffset, first.partitions?.[partition]?.endOffset ?? 0);
  });
}

export async function work<T>(
  transport: Transport,
  queue: string,
  handler: JobHandler<T>,
  options: WorkOptions<T>,
): Promise<void> {
  const { concurrency = 1, maxRecords = 10 * concurrency, lockMs, untilEnd, signal } = options;
  checkNumber("concurrency", concurrency, 1, 500);
  checkNumber("maxRecords", maxRecords, 1, 5000);
  const describe = async (): Promise<Queue> =>
    toCamel(
      (await transport.call({ to: "groups", method: "GET", path: ["queues", queue], effect: "read", signal })).body,
    );
  try {
    const [first, pacer] = [await describe(), new Pacer()];
    while (!signal?.aborted) {
      const [started, waitMs] = [now(), untilEnd ? END_CHECK_MS : pacer.waitMs];
      const received = await receive<T>(transport, queue, { maxRecords, lockMs, waitMs, signal });
      pacer.note(started, received.paceMs, received.records.length > 0, received.hasMore);
      const settings = { ...options, lockMs: received.lockMs, backoffMs: first.backoffMs };
      await workThrough((settlement) => settle(transport, queue, settlement), received.records, handler, settings);
      if (!untilEnd) await sleep(pacer.restMs, signal);
      else if (isFinished(first, await describe())) return;
    }
  } catch (error) {
    if (!hasCode(error, "aborted")) throw error;
  }
}
