// echo '[{"boxes": [10, 10, 90, 90], "scores": [0.9], "classes": [0], "size": [640, 480]}]' | node keep.mjs model.wasm
import { readFileSync } from "node:fs";
import { loadModel } from "./model.mjs";

const keep = await loadModel(readFileSync(process.argv[2]));
const images = JSON.parse(readFileSync(0, "utf8"));
console.log(JSON.stringify(images.map((image) => keep(image, ...image.size))));
