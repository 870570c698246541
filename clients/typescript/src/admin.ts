import { toCamel, toSnake } from "./case.js";
import { checkNumber } from "./error.js";
import { type Call, Transport } from "./transport.js";
import type * as api from "./types.js";

/** The calls that manage topics, groups, queues, triggers and tokens. `Client` has them all. */
export class Admin {
  /** @internal */
  protected readonly transport: Transport;

  constructor(options: api.ClientOptions = {}) {
    this.transport = new Transport(options);
  }

  async #call<T>(method: Call["method"], path: string[], body?: object, rest?: Partial<Call>): Promise<T> {
    const to = path[0] === "topics" || path[0] === "tokens" ? "admin" : "groups";
    const effect = method === "GET" ? "read" : method === "PUT" || method === "PATCH" ? "idempotent" : "write";
    return toCamel(
      (await this.transport.call({ to, method, path, effect, body: body && toSnake(body), ...rest })).body,
    );
  }

  async #list<T>(kind: string): Promise<T[]> {
    let all: T[] = [];
    let after: string | undefined;
    do {
      const page = await this.#call<Record<string, T[]> & { next?: string }>("GET", [kind], undefined, {
        query: { after },
      });
      all = all.concat(page[kind] ?? []);
      after = page.next;
    } while (after);
    return all;
  }

  /** Succeeds if the topic exists with just these settings, and fails with `already_exists` if it has others. */
  createTopic(name: string, settings: Partial<api.TopicConfig> = {}): Promise<api.Topic> {
    return this.#call("PUT", ["topics", name], settings);
  }

  describeTopic(name: string): Promise<api.Topic> {
    return this.#call("GET", ["topics", name]);
  }

  listTopics(): Promise<api.TopicSummary[]> {
    return this.#list("topics");
  }

  /** `force` accepts that keys move to other partitions. */
  alterTopic(
    name: string,
    settings: Partial<api.TopicConfig>,
    { force, dryRun }: { force?: boolean; dryRun?: boolean } = {},
  ): Promise<api.AlteredTopic> {
    return this.#call("PATCH", ["topics", name], settings, { query: { force, dry_run: dryRun } });
  }

  async deleteTopic(name: string): Promise<void> {
    await this.#call("DELETE", ["topics", name]);
  }

  describeGroup(name: string): Promise<api.Group> {
    return this.#call("GET", ["groups", name]);
  }

  listGroups(): Promise<api.GroupSummary[]> {
    return this.#list("groups");
  }

  async deleteGroup(name: string): Promise<void> {
    await this.#call("DELETE", ["groups", name]);
  }

  /** Makes the queue, or changes its settings. */
  createQueue(name: string, settings: api.QueueSettings): Promise<api.Queue> {
    return this.#call("PUT", ["queues", name], settings);
  }

  describeQueue(name: string): Promise<api.Queue> {
    return this.#call("GET", ["queues", name]);
  }

  listQueues(): Promise<api.Queue[]> {
    return this.#list("queues");
  }

  redriveQueue(name: string): Promise<api.Redriven> {
    return this.#call("POST", ["queues", name, "redrive"]);
  }

  async deleteQueue(name: string): Promise<void> {
    await this.#call("DELETE", ["queues", name]);
  }

  /** A webhook that is given no secret gets one, which only this reply has. So that call is not repeated blindly. */
  createTrigger(name: string, settings: api.TriggerSettings): Promise<api.Trigger> {
    const makesSecret = "url" in settings.target && settings.secret === undefined;
    return this.#call("PUT", ["triggers", name], settings, { effect: makesSecret ? "write" : "idempotent" });
  }

  describeTrigger(name: string): Promise<api.Trigger> {
    return this.#call("GET", ["triggers", name]);
  }

  listTriggers(): Promise<api.Trigger[]> {
    return this.#list("triggers");
  }

  alterTrigger(name: string, settings: Partial<Omit<api.TriggerSettings, "topic" | "from">>): Promise<api.Trigger> {
    const mayMakeSecret = settings.target && "url" in settings.target && settings.secret === undefined;
    return this.#call("PATCH", ["triggers", name], settings, { effect: mayMakeSecret ? "write" : "idempotent" });
  }

  pauseTrigger(name: string): Promise<api.Trigger> {
    return this.alterTrigger(name, { paused: true });
  }

  resumeTrigger(name: string): Promise<api.Trigger> {
    return this.alterTrigger(name, { paused: false });
  }

  redriveTrigger(name: string): Promise<api.Redriven> {
    return this.#call("POST", ["triggers", name, "redrive"]);
  }

  async deleteTrigger(name: string): Promise<void> {
    await this.#call("DELETE", ["triggers", name]);
  }

  /** A token that may go in a URL. It stands for one grant of this client's key, and lasts an hour by default. */
  async token(
    allow: `${"produce" | "consume"}:${string}`,
    { ttlMs = 3_600_000 }: { ttlMs?: number } = {},
  ): Promise<string> {
    const body = { allow, expiresMs: Date.now() + checkNumber("ttlMs", ttlMs, 1) };
    return (await this.#call<{ token: string }>("POST", ["tokens"], body, { effect: "read" })).token;
  }
}
