// The Standard Webhooks signature on a trigger's deliveries.
import { fromBase64, utf8 } from "./bytes.js";
import { invalid, WadiError } from "./error.js";
import { records } from "./handlers.js";
import type { WadiRecord } from "./record.js";

export type WebhookHeaders = Headers | Readonly<Record<string, string | string[] | undefined>>;

function decoded(base64: string): Uint8Array<ArrayBuffer> | undefined {
  try {
    return fromBase64(base64);
  } catch {
    return undefined;
  }
}

function refused(why: string): WadiError {
  return new WadiError("unauthenticated", `the webhook is refused: ${why}`);
}

function header(headers: WebhookHeaders, name: string): string {
  const entries = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
  const value = entries.find(([key]) => key.toLowerCase() === name)?.[1];
  if (!value) throw refused(`it has no ${name} header`);
  return [value].flat().join(" ");
}

/** Gives a delivery's records if its signature is right and recent, and otherwise rejects with `unauthenticated`. */
export async function verifyWebhook<T = unknown>(
  body: string | Uint8Array,
  headers: WebhookHeaders,
  secret: string,
  { toleranceMs = 300_000 }: { toleranceMs?: number } = {},
): Promise<WadiRecord<T>[]> {
  const secretBytes = typeof secret === "string" ? decoded(secret.replace(/^whsec_/, "")) : undefined;
  if (!secretBytes?.length) throw invalid("a webhook's secret is whsec_ and then base64");
  if (typeof body !== "string" && !(body instanceof Uint8Array)) {
    throw invalid("a signature covers the body as it came, so give its text or bytes, and not parsed JSON");
  }
  const [id, seconds] = [header(headers, "webhook-id"), header(headers, "webhook-timestamp")];
  if (!(Math.abs(Date.now() - Number(seconds) * 1000) <= toleranceMs)) throw refused("its timestamp is not recent");
  const [prefix, content] = [utf8(`${id}.${seconds}.`), typeof body === "string" ? utf8(body) : body];
  const signed = new Uint8Array(prefix.length + content.length);
  signed.set(prefix);
  signed.set(content, prefix.length);
  const key = await crypto.subtle.importKey("raw", secretBytes, { name: "HMAC", hash: "SHA-256" }, false, ["verify"]);
  for (const offered of header(headers, "webhook-signature").split(" ")) {
    const signature = offered.startsWith("v1,") ? decoded(offered.slice(3)) : undefined;
    if (signature && (await crypto.subtle.verify("HMAC", key, signature, signed))) return records(body);
  }
  throw refused("its signature is wrong");
}
