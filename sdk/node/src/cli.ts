#!/usr/bin/env node
// The `taskyard` command, which the addon holds whole.

import { addon } from "./native.js";

process.exit(addon.runCli([process.execPath, __filename], process.argv.slice(2)));
