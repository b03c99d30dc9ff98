#!/usr/bin/env node
// Stands in for `npx -y PACKAGE ARGUMENT...`. It runs the copy that tests/tools.sh has installed.
const [, name] = process.argv.splice(2, 2);
import(`${name}/dist/index.js`);
