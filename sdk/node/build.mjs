// Builds dist/: the addon for this machine, the library, and the task center's client for browsers.
// With --debug the addon is quicker to build, and much slower to run.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL(".", import.meta.url)));

/** @param {string[]} flags */
function tsc(...flags) {
  const compiler = "node_modules/typescript/bin/tsc";
  execFileSync(process.execPath, [compiler, ...flags], { stdio: "inherit" });
}

function buildAddon() {
  const profile = process.argv.includes("--debug") ? [] : ["--release"];
  const flags = ["--locked", "--package=taskyard-node", "--message-format=json-render-diagnostics"];
  const messages = execFileSync("cargo", ["build", ...flags, ...profile], {
    stdio: ["ignore", "pipe", "inherit"],
    encoding: "utf8",
    maxBuffer: Infinity,
  });
  /** @type {{ target?: { name: string }, filenames: string[] }[]} */
  const artifacts = JSON.parse(`[${messages.trim().replaceAll("\n", ",")}]`);
  const library = artifacts.findLast(({ target }) => target?.name === "taskyard_node")
    ?.filenames[0];
  if (!library) throw new Error("cargo built no addon");
  copyFileSync(library, `dist/taskyard.${process.platform}-${process.arch}.node`);
}

function buildBrowser() {
  for (const name of ["client.js", "types.d.ts"]) {
    copyFileSync(`../../src/web/center/lib/${name}`, `dist/browser/${name}`);
  }
  writeFileSync("dist/browser/package.json", '{ "type": "module" }\n');
  const declare = ["--ignoreConfig", "--allowJs", "--declaration", "--emitDeclarationOnly"];
  tsc(...declare, "--module", "nodenext", "dist/browser/client.js");
}

rmSync("dist", { recursive: true, force: true });
mkdirSync("dist/browser", { recursive: true });
buildAddon();
tsc();
buildBrowser();
