// Where a deployment's functions are.
import { invalid } from "./error.js";
import type { Endpoints } from "./types.js";

/** A URL to which a path can be appended. */
export function baseUrl(text: string): string {
  if (text.includes("@")) throw invalid("a URL cannot hold a user name or password; give the key as `key`");
  if (!URL.canParse(text) || !/^https?:\/\/[^?#]+$/i.test(text.trim())) {
    throw invalid(`${JSON.stringify(text.split("?")[0])} is not a URL with no query, such as http://127.0.0.1:7420`);
  }
  return new URL(text).href.replace(/\/+$/, "");
}

/** An empty URL in the reply of `/v1/endpoints` stands for the one that was asked. */
export function fillEndpoints(named: Partial<Endpoints>, bootstrap: string): Endpoints {
  const fill = (given?: string): string => {
    const url = baseUrl(given || bootstrap);
    if (bootstrap.startsWith("https:") && !url.startsWith("https:")) {
      throw invalid(`${bootstrap} names ${url}, where a key would travel unencrypted`);
    }
    return url;
  };
  return {
    admin: fill(named.admin),
    produce: fill(named.produce),
    fetch: fill(named.fetch),
    groups: fill(named.groups),
  };
}

export function functionUrlRegion(url: URL): string | undefined {
  return /^[^.]+\.lambda-url\.([^.]+)\./.exec(url.hostname)?.[1];
}
