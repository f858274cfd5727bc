// Runs a graph on each feed of a JSON list on stdin, and prints the outputs. A tensor is [type, items, shape].
import { readFileSync } from "node:fs";
import { InferenceSession, Tensor } from "onnxruntime-web";

const session = await InferenceSession.create(readFileSync(process.argv[2]));
const results = [];
for (const feed of JSON.parse(readFileSync(0, "utf8"))) {
  const inputs = Object.entries(feed).map(([name, [type, items, shape]]) => [
    name,
    new Tensor(type, type === "int64" ? items.map(BigInt) : items, shape),
  ]);
  const outputs = await session.run(Object.fromEntries(inputs));
  results.push(session.outputNames.map((name) => outputs[name]).map((x) => [x.type, [...x.data].map(Number), x.dims]));
}
console.log(JSON.stringify(results));
