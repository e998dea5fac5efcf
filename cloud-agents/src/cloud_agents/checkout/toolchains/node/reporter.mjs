// Node's TAP reporter, with each test's file before its name. A file that cannot be loaded is
// reported by its path alone, and this is what ties that failure to the tests in it.
import { resolve } from "node:path";
import { tap } from "node:test/reporters";
import { fileURLToPath } from "node:url";

async function* withFiles(events) {
  for await (const { type, data } of events) {
    const file = data.file?.startsWith("file:") ? fileURLToPath(data.file) : data.file;
    const named = file && data.nesting === 0 && data.name && resolve(data.name) !== file;
    yield { type, data: named ? { ...data, name: `${file}::${data.name}` } : data };
  }
}

export default async function* (events) {
  yield* tap(withFiles(events));
}
