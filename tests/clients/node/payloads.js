// Values to store. They are random, so that a chunk out of place changes them.

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { CHUNK_SIZE } from "./servers.js";

export const MB = 1_000_000;
export const EVERY_SIZE = [100, CHUNK_SIZE, CHUNK_SIZE + 1, MB, 20 * MB];
export const SMALL_AND_LARGE = [100, MB, 20 * MB];

export const blob = (size) => randomBytes(size);
export const text = (size) => randomBytes(size).toString("base64").slice(0, size);

/** Compares digests, since a failure would otherwise print 20 MB. */
export function assertSame(actual, expected) {
  assert.deepEqual(digest(actual), digest(expected));
}

function digest(value) {
  if (typeof value === "string" || Buffer.isBuffer(value)) {
    const hash = createHash("sha1").update(value).digest("hex");
    return value.length > 50 ? `${typeof value} of ${value.length}: ${hash}` : value;
  }
  if (Array.isArray(value)) {
    return value.map(digest);
  }
  if (value?.constructor === Object) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, digest(item)]));
  }
  return value;
}
