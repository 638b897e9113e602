// The analysis of analysis.py, from Node.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { Sandbox } from "portcullis";

const sbx = await Sandbox.create({ registries: true });
await sbx.pipInstall(["pandas", "matplotlib"]);
await sbx.putFile("sales.csv", readFileSync("sales.csv"));
await sbx.runCode("import pandas as pd\nsales = pd.read_csv('sales.csv')", { timeout: 120 });

const totals = await sbx.runCode("totals = sales.groupby('region').amount.sum()\ntotals");
assert.deepEqual(totals.results[0].table.rows[0], ["north", 42]);
assert.equal(totals.results[0].table.totalRows, 2);
const plotted = await sbx.runCode("totals.plot.bar();", { timeout: 120 });
assert.equal(plotted.results[0].png.toString("latin1", 1, 4), "PNG");

const { refused } = await sbx.runCode("pd.read_csv('https://docs.test/more.csv')");
assert.deepEqual(refused, [{ what: "docs.test:443", reason: "host_not_allowed", count: 1 }]);
await sbx.close();
console.log("analysed");
