// Takes an order over HTTP, and answers once Wadi has stored it.
import { Client } from "wadi-client";

const wadi = new Client({ retryMs: 10_000, timeoutMs: 10_000 });

export async function handler(event: { body?: string }): Promise<{ statusCode: number; body?: string }> {
  const { customer, item } = parse(event.body);
  if (typeof customer !== "string" || typeof item !== "string") {
    return { statusCode: 400, body: "An order is JSON with a customer and an item." };
  }
  await wadi.send(process.env.TOPIC!, { item }, { key: customer });
  return { statusCode: 201 };
}

function parse(body = ""): Record<string, unknown> {
  try {
    return { ...(JSON.parse(body) as object) };
  } catch {
    return {};
  }
}
