// Exactly once: outputs, and the offsets of the records that gave them, are committed in one transaction.
import { randomId } from "./bytes.js";
import { checkReading } from "./consumer.js";
import { hasCode, invalid } from "./error.js";
import { type GroupOptions, Member } from "./member.js";
import { countForRequest, type Encoded, encodeRecord, type NewRecord, recordsBody, WadiRecord } from "./record.js";
import { now } from "./time.js";
import type { Transport } from "./transport.js";

export interface TransformOptions extends GroupOptions {
  /** The topic of outputs that name none. */
  to?: string;
}

export interface Output extends NewRecord {
  topic?: string;
}

type Outputs = Output | readonly Output[] | null | undefined | void;
export type Transformer<T> = (record: WadiRecord<T>) => Outputs | Promise<Outputs>;

/** Slow work is committed this often, so that a crash or a rebalance repeats little of it. */
const COMMIT_MS = 1000;

function encodeOutput(output: Output, to: string | undefined): Encoded {
  // A record that is passed on as it came still names the topic that it came from.
  const topic = output instanceof WadiRecord ? to : (output.topic ?? to);
  if (topic === undefined)
    throw invalid("a transform returns { topic, value }, or { value } if it has the option `to`");
  return encodeRecord(output, topic);
}

async function commit(transport: Transport, member: Member, group: string, outputs: Encoded[]): Promise<void> {
  // An API key's grant on the group covers an id that is the group's name, a dot and more.
  const id = `${group}.${randomId()}`;
  const post = async <T>(route: string, body: string): Promise<T> => {
    const path = ["transactions", id, route];
    return (await transport.call<T>({ to: "groups", method: "POST", path, body, effect: "idempotent" })).body;
  };
  const uploads: string[] = [];
  for (let count; (count = countForRequest(outputs)) < outputs.length;) {
    uploads.push((await post<{ upload: string }>("stage", recordsBody(outputs.splice(0, count)))).upload);
  }
  await member.transact((offsets) => post("commit", recordsBody(outputs, { uploads, group, ...offsets })));
}

export async function transform<T>(
  transport: Transport,
  topics: string | readonly string[],
  change: Transformer<T>,
  options: TransformOptions,
): Promise<void> {
  const member = new Member(transport, checkReading(topics, options), options, true);
  try {
    while (await member.fetch()) {
      const outputs: Encoded[] = [];
      let committed = now();
      while (!options.signal?.aborted) {
        if (member.isUnsettled) await member.settle();
        const record = member.take<T>();
        if (!record) break;
        for (const output of [(await change(record)) ?? []].flat()) outputs.push(encodeOutput(output, options.to));
        member.finish();
        if (now() - committed < COMMIT_MS) continue;
        await commit(transport, member, options.group, outputs.splice(0));
        committed = now();
      }
      await commit(transport, member, options.group, outputs);
    }
  } catch (error) {
    if (!hasCode(error, "aborted") || !options.signal?.aborted) throw error;
  } finally {
    await member.leave();
  }
}
