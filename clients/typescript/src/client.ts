import { Admin } from "./admin.js";
import { type ConsumeOptions, Consumer } from "./consumer.js";
import { WadiError } from "./error.js";
import { fetchPartitions } from "./fetch.js";
import { Producer, type ProducerOptions } from "./producer.js";
import { type QueueRecord, receive, type ReceiveOptions, settle, type Settled, type Settlement } from "./queue.js";
import { encodeRecord, type NewRecord, type Placement, type RecordOptions, WadiRecord } from "./record.js";
import { transform, type Transformer, type TransformOptions } from "./transform.js";
import { fromProblem } from "./transport.js";
import { type JobHandler, work, type WorkOptions } from "./worker.js";
import { write, type WriteOptions } from "./write.js";
import { type EventOptions, resolveRecords } from "./handlers.js";

export interface AppendOptions extends WriteOptions {
  /** 0 by default. */
  partition?: number;
  /** The offset that the first record must get. */
  expectedOffset: number;
}

const BODY_BYTES = 4 * 1024 * 1024;

/** A Wadi deployment. It holds nothing open, so make one outside a Lambda's handler and never close it. */
export class Client extends Admin {
  /** Writes one record, once, and says where it landed. */
  async send(topic: string, value: unknown, options: RecordOptions & WriteOptions = {}): Promise<Placement> {
    return (await this.sendBatch(topic, [{ ...options, value }], options))[0]!;
  }

  /** Writes the records in one request, once, and all or none. */
  sendBatch(topic: string, records: Iterable<NewRecord>, options: WriteOptions = {}): Promise<Placement[]> {
    return this.#write(topic, records, options);
  }

  /** Writes only if the partition's next offset is the expected one, and otherwise fails with `offset_mismatch`. */
  append(topic: string, records: Iterable<NewRecord>, options: AppendOptions): Promise<Placement[]> {
    const { partition = 0, expectedOffset: offset } = options;
    const placed = Array.from(records, (record) => ({
      ...(record instanceof WadiRecord ? { value: record } : record),
      partition,
    }));
    return this.#write(topic, placed, options, { expected_offsets: [{ partition, offset }] });
  }

  async #write(
    topic: string,
    records: Iterable<NewRecord>,
    options: WriteOptions,
    conditions?: object,
  ): Promise<Placement[]> {
    const encoded = Array.from(records, (record) => encodeRecord(record));
    if (encoded.length === 0 && !conditions) return [];
    const size = encoded.reduce((sum, record) => sum + record.size, 0);
    if (size > BODY_BYTES) {
      const message = `the records take ${size} bytes, and a request holds 4 MiB; a producer splits them`;
      throw new WadiError("too_large", message, { written: "no" });
    }
    const { body } = await write(this.transport, topic, encoded, options, conditions);
    return body.records.map(({ partition, offset }) => ({ topic, partition, offset }));
  }

  producer(options: ProducerOptions = {}): Producer {
    return new Producer(this.transport, options);
  }

  /** With a `group`, a record is committed once the loop asks for the next one. */
  consume<T = unknown>(topics: string | readonly string[], options: ConsumeOptions = {}): Consumer<T> {
    return new Consumer(this.transport, topics, options);
  }

  /** The record at one offset, or `undefined` if compaction has removed it. */
  async read<T = unknown>(
    { topic, partition, offset }: Placement,
    topicId?: string,
  ): Promise<WadiRecord<T> | undefined> {
    const { body } = await fetchPartitions(this.transport, {
      partitions: [{ topic, partition, offset }],
      max_records: 1,
    });
    const reply = body.partitions[0]!;
    if (reply.error) throw fromProblem(reply.error, { topic, partition });
    if (topicId !== undefined && reply.topic_id !== topicId) {
      throw new WadiError("unknown_topic", `the topic ${topic} has been deleted and made anew`, { topic });
    }
    const wire = reply.records.find((record) => record.offset === offset);
    return wire && new WadiRecord(topic, partition, wire);
  }

  /** As the function `records`, but it fetches those that the event does not hold whole. */
  records<T = unknown>(event: unknown, options: EventOptions = {}): Promise<WadiRecord<T>[]> {
    return resolveRecords(event, { ...options, client: this });
  }

  /** Writes what `change` returns for each record, exactly once. `change` itself may run again for a record. */
  transform<T = unknown>(
    topics: string | readonly string[],
    change: Transformer<T>,
    options: TransformOptions,
  ): Promise<void> {
    return transform(this.transport, topics, change, options);
  }

  /** Runs `handler` for each record of a queue. Returning accepts the record, and throwing releases it. */
  work<T = unknown>(queue: string, handler: JobHandler<T>, options: WorkOptions<T> = {}): Promise<void> {
    return work(this.transport, queue, handler, options);
  }

  /** Locks some of a queue's records, for you to `settle`. */
  async receive<T = unknown>(queue: string, options: ReceiveOptions = {}): Promise<QueueRecord<T>[]> {
    return (await receive<T>(this.transport, queue, options)).records;
  }

  settle(queue: string, settlement: Settlement): Promise<Settled> {
    return settle(this.transport, queue, settlement);
  }
}
