// One write, which every attempt makes under the same Idempotency-Key.
import { randomId } from "./bytes.js";
import { invalid } from "./error.js";
import { type Encoded, recordsBody } from "./record.js";
import type { Reply, Transport } from "./transport.js";

export interface WriteOptions {
  /** Your own id for the write. A repeat within 24 hours, from any process, writes nothing. */
  idempotencyKey?: string;
  signal?: AbortSignal;
}

export interface Produced {
  records: { partition: number; offset: number }[];
}

export function write(
  transport: Transport,
  topic: string,
  records: readonly Encoded[],
  { idempotencyKey = randomId(), signal, retryMs }: WriteOptions & { retryMs?: number },
  conditions?: object,
): Promise<Reply<Produced>> {
  if (!/^[!-~]([ -~]{0,253}[!-~])?$/.test(idempotencyKey)) {
    throw invalid("idempotencyKey must be 1 to 255 printable ASCII characters, with no space at either end");
  }
  return transport.call({
    to: "produce",
    method: "POST",
    path: ["topics", topic, "records"],
    query: { offsets: true },
    headers: { "idempotency-key": idempotencyKey },
    body: recordsBody(records, conditions),
    effect: "idempotent",
    retryMs,
    signal,
  });
}
