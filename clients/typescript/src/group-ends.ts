// The end offsets at which a group's member is to stop.
import { topicOffsets } from "./fetch.js";
import type { Placement } from "./record.js";
import type { Transport } from "./transport.js";
import type { Topic } from "./types.js";

export class GroupEnds {
  readonly #transport: Transport;
  readonly #group: string;
  readonly #names: string[];
  #topics: Map<string, Topic> | undefined;

  constructor(transport: Transport, group: string, topics: string[]) {
    this.#transport = transport;
    this.#group = group;
    this.#names = topics;
  }

  #describe(signal?: AbortSignal): Promise<Topic[]> {
    return Promise.all(this.#names.map((name) => topicOffsets(this.#transport, name, signal)));
  }

  async load(signal?: AbortSignal): Promise<void> {
    this.#topics ??= new Map((await this.#describe(signal)).map((topic) => [topic.name, topic]));
  }

  of(topic: string, partition: number): number {
    return this.#topics?.get(topic)?.partitions[partition]?.endOffset ?? 0;
  }

  areReachedBy(owned: Iterable<{ topic: string; partition: number; finished: number }>): boolean {
    return [...owned].every(({ topic, partition, finished }) => finished >= this.of(topic, partition));
  }

  /** The whole group must be done, since the share of a member that has died is yet to come to this one. */
  async areCommitted(signal?: AbortSignal): Promise<boolean> {
    const path = ["groups", this.#group, "offsets"];
    const [topics, { body }] = await Promise.all([
      this.#describe(signal),
      this.#transport.call<{ offsets: Placement[] }>({ to: "groups", method: "GET", path, effect: "read", signal }),
    ]);
    const committed = new Map(body.offsets.map(({ topic, partition, offset }) => [`${topic}/${partition}`, offset]));
    // Records that went with their topic, or by retention, are no longer waited for.
    const lasting = topics.filter(({ name, id }) => this.#topics?.get(name)?.id === id);
    return lasting.every(({ name, partitions }) =>
      partitions.every(
        ({ partition, startOffset }) =>
          Math.max(startOffset, committed.get(`${name}/${partition}`) ?? 0) >= this.of(name, partition),
      ),
    );
  }
}
