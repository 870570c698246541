/// <reference lib="esnext.disposable" preserve="true" />
export { type AppendOptions, Client } from "./client.js";
export type { ConsumeOptions, Consumer } from "./consumer.js";
export type { Delivery } from "./delivery.js";
export { WadiError, type Written } from "./error.js";
export { type BatchResponse, type EventOptions, type HandlerOptions, records, triggerHandler } from "./handlers.js";
export type { GroupOptions } from "./member.js";
export type { Producer, ProducerOptions } from "./producer.js";
export type { QueueRecord, ReceiveOptions, Settled, Settlement } from "./queue.js";
export type { Header, HeaderValue, NewRecord, Placement, RecordOptions, WadiRecord } from "./record.js";
export type { Output, Transformer, TransformOptions } from "./transform.js";
export type * from "./types.js";
export { verifyWebhook, type WebhookHeaders } from "./webhook.js";
export { Reject, type WorkOptions } from "./worker.js";
export type { WriteOptions } from "./write.js";
