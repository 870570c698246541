// Reads that every kind of consumer makes.
import { toCamel } from "./case.js";
import type { WireRecord } from "./record.js";
import type { Reply, Transport } from "./transport.js";
import type { Topic } from "./types.js";

export interface Fetched {
  topic: string;
  partition: number;
  error?: undefined;
  topic_id: string;
  records: WireRecord[];
  next_offset: number;
  end_offset: number;
}

export type PartitionReply = Fetched | { topic: string; partition: number; error: object };

export interface FetchRequest {
  partitions: { topic: string; partition: number; offset?: number | "earliest"; timestamp?: number }[];
  max_records?: number;
  wait_ms?: number;
}

/** Values are asked for as text, which keeps their very bytes through `JSON.parse`. */
export const FORMAT = "text";

export function fetchPartitions(
  transport: Transport,
  request: FetchRequest,
  signal?: AbortSignal,
): Promise<Reply<{ partitions: PartitionReply[] }>> {
  const body = { ...request, format: FORMAT };
  return transport.call({
    to: "fetch",
    method: "POST",
    path: ["fetch"],
    body,
    effect: "read",
    waitMs: request.wait_ms,
    signal,
  });
}

export async function topicOffsets(transport: Transport, topic: string, signal?: AbortSignal): Promise<Topic> {
  const path = ["topics", topic, "offsets"];
  return toCamel((await transport.call({ to: "fetch", method: "GET", path, effect: "read", signal })).body);
}
