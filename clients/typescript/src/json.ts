// JSON that keeps every digit of an integer. Node 20's own has no way to.
import { randomId } from "./bytes.js";
import { invalid } from "./error.js";

const MAX_DEPTH = 128;
const STRING = String.raw`"[^"\\]*(?:\\.[^"\\]*)*"`;
const STRING_OR_NUMBER = new RegExp(String.raw`${STRING}|-?\d[\d.eE+-]*`, "g");
const STRING_OR_MARK = new RegExp(String.raw`${STRING}|[[\]{},:]`, "g");

function isUnsafeInteger(value: unknown): boolean {
  return Number.isInteger(value) && !Number.isSafeInteger(value);
}

/** Whether `JSON.stringify`, which is much faster, would write this as `write` does. */
function isPlain(value: unknown, depth: number): boolean {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return true;
  if (typeof value === "number") return Math.abs(value) <= Number.MAX_SAFE_INTEGER && !Object.is(value, -0);
  if (typeof value !== "object" || depth >= MAX_DEPTH) return false;
  if (Array.isArray(value)) {
    for (const item of value) if (!isPlain(item, depth + 1)) return false;
    return true;
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) return false;
  for (const name in value) if (!isPlain((value as Record<string, unknown>)[name], depth + 1)) return false;
  return true;
}

function write(given: unknown, path: string, depth: number): string {
  const toJSON = (given as { toJSON?: unknown } | null | undefined)?.toJSON;
  const isBadDate = given instanceof Date && Number.isNaN(given.getTime());
  const converts = typeof given === "object" && typeof toJSON === "function" && !ArrayBuffer.isView(given);
  const value: unknown = converts && !isBadDate ? toJSON.call(given) : given;
  if (typeof value === "string" || typeof value === "boolean" || value === null) return JSON.stringify(value);
  if (typeof value === "bigint") return value.toString();
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw invalid(`${path} is ${value}, which JSON cannot hold`);
    // With an exponent it comes back as a number, and not as a bigint with digits that it never had.
    return isUnsafeInteger(value) ? value.toExponential() : Object.is(value, -0) ? "-0.0" : String(value);
  }
  if (depth >= MAX_DEPTH) throw invalid(`the value contains itself, or nests more than ${MAX_DEPTH} deep`);
  if (Array.isArray(value)) {
    return `[${Array.from(value, (item, index) => write(item, `${path}[${index}]`, depth + 1)).join()}]`;
  }
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (kind !== "Object") {
    throw invalid(`${path} is ${value === undefined ? "undefined" : `of type ${kind}`}, which JSON cannot hold`);
  }
  const member = ([name, item]: [string, unknown]): string =>
    `${JSON.stringify(name)}:${write(item, `${path}.${name}`, depth + 1)}`;
  return `{${Object.entries(value as object)
    .map(member)
    .join()}}`;
}

/** Refuses whatever `JSON.stringify` would drop or turn into `null`. */
export function stringify(value: unknown): string {
  return isPlain(value, 0) ? JSON.stringify(value) : write(value, "value", 0);
}

/** An integer that a number cannot hold exactly becomes a bigint. */
export function parse(text: string): unknown {
  const value: unknown = JSON.parse(text);
  if (!hasUnsafeInteger(value)) return value;
  const mark = randomId();
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token,
  );
  return JSON.parse(marked, (_, item: unknown) =>
    typeof item === "string" && item.startsWith(mark) ? BigInt(item.slice(mark.length)) : item,
  );
}

/** Whether `JSON.parse` may have rounded an integer in making this. */
export function hasUnsafeInteger(value: unknown): boolean {
  if (typeof value === "number") return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (typeof value !== "object" || value === null) return false;
  if (Array.isArray(value)) return value.some(hasUnsafeInteger);
  for (const name in value) if (hasUnsafeInteger((value as Record<string, unknown>)[name])) return true;
  return false;
}

/** Parses JSON whose records lie `recordDepth` deep, keeping the very text of each `value` as `value_text`. */
export function parseKeepingValues(text: string, recordDepth: number): unknown {
  let [kept, copied, depth, previous, inValue] = ["", 0, 0, "", false];
  for (const { 0: token, index } of text.matchAll(STRING_OR_MARK)) {
    if (depth === recordDepth && inValue && (token === "," || token === "}")) {
      const value = text.slice(copied, index).trim();
      kept += `null,"value_text":${value === "null" ? value : JSON.stringify(value)}`;
      [copied, inValue] = [index, false];
    } else if (depth === recordDepth && token === ":" && previous === '"value"') {
      kept += text.slice(copied, index + 1);
      [copied, inValue] = [index + 1, true];
    }
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    previous = token;
  }
  return JSON.parse(kept + text.slice(copied));
}
