// What a browser has in place of aws.ts.
import type * as node from "./aws.js";
import { invalid } from "./error.js";

const refuse = (): Promise<never> => Promise.reject(invalid("in a browser, give the client a `url` and a `key`"));

export const environment: typeof node.environment = () => undefined;
export const stackEndpoints: typeof node.stackEndpoints = refuse;
export const makeSigner: typeof node.makeSigner = refuse;
export const fetchFunctionUrl: typeof node.fetchFunctionUrl = (url, request) => fetch(url, request);
