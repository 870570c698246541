// Each build is one file, since a cold start pays for every file that it opens.
import { execFileSync } from "node:child_process";
import { cpSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
execFileSync(process.execPath, [createRequire(import.meta.url).resolve("typescript/bin/tsc")], { stdio: "inherit" });
// TypeScript takes declarations to be CommonJS's only if the nearest package.json says so.
cpSync("dist/types", "dist/types-cjs", { recursive: true });
writeFileSync("dist/types-cjs/package.json", '{ "type": "commonjs" }\n');

const shared = { entryPoints: ["src/index.ts"], bundle: true, packages: "external", target: "es2022" };
const withoutNode = {
  name: "without-node",
  setup: (bundler) => bundler.onResolve({ filter: /^\.\/aws\.js$/ }, () => ({ path: resolve("src/aws.browser.ts") })),
};
await build({ ...shared, platform: "node", format: "esm", outfile: "dist/index.js" });
await build({ ...shared, platform: "node", format: "cjs", outfile: "dist/index.cjs" });
await build({ ...shared, platform: "browser", format: "esm", outfile: "dist/browser.js", plugins: [withoutNode] });
