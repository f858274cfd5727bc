// A model from `boxwise export model.boxwise -o model.wasm`, in a browser or under Node.

const PAGE = 65536, BOX_BYTES = 32;

/** Return a function from one image's raw boxes to those that are kept. `bytes` is the content of the .wasm file. */
export async function loadModel(bytes, { mostRaw = 3000, mostKept = 1000 } = {}) {
  const library = (await WebAssembly.instantiate(bytes)).instance.exports;
  const workspaceSize = library.boxwise_workspace_size(mostRaw) >>> 0;
  // The library never allocates, so all memory past its own is ours.
  const start = PAGE * library.memory.grow(Math.ceil((24 * mostRaw + BOX_BYTES * mostKept + workspaceSize) / PAGE));
  const { buffer } = library.memory, after = (array) => array.byteOffset + array.byteLength;
  const boxes = new Float32Array(buffer, start, 4 * mostRaw);
  const scores = new Float32Array(buffer, after(boxes), mostRaw);
  const classes = new Int32Array(buffer, after(scores), mostRaw);
  const numbers = new Float32Array(buffer, after(classes), 8 * mostKept);
  const integers = new Int32Array(buffer, numbers.byteOffset, numbers.length);

  function text(address) {
    const rest = new Uint8Array(buffer, address);
    return new TextDecoder().decode(rest.subarray(0, rest.indexOf(0)));
  }

  /** `raw.boxes` is flat: x1 y1 x2 y2 for each box, in pixels. */
  return (raw, width, height) => {
    boxes.set(raw.boxes);
    scores.set(raw.scores);
    classes.set(raw.classes);
    const count = library.boxwise_run(boxes.byteOffset, scores.byteOffset, classes.byteOffset, raw.scores.length,
      width, height, after(numbers), workspaceSize, numbers.byteOffset, mostKept);
    if (count < 0) throw new Error(text(library.boxwise_error_text(count)));
    return Array.from({ length: count }, (_, at) => ({
      box: [...numbers.subarray(8 * at, 8 * at + 4)],
      score: numbers[8 * at + 4],
      classId: integers[8 * at + 5],
      name: text(library.boxwise_class_name(integers[8 * at + 5])),
      index: integers[8 * at + 6],
    }));
  };
}
