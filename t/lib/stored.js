// An edge answers first and writes to Redis afterwards. A test waits for that write before it turns
// to another edge. In a lab without Redis there is nothing to wait for.
import { Redis } from './redis.js';
import { waitFor } from './util.js';

// A record's second byte is its state; see docs/internals/formats.md.
const isEnded = (record) => record.charCodeAt(1) === 3;

async function untilRecords(lab, condition, what) {
  const redis = lab.services.find((service) => service instanceof Redis);
  if (!redis) return;
  await waitFor(async () => {
    const keys = await redis.keys('mcp:1:*:s:*');
    return keys.length && condition((await redis.command('MGET', ...keys)).filter(Boolean));
  }, `${what} in Redis`);
}

const holds = (records, text) => records.some((record) => record.includes(text));

/** Waits until each ASCII text, such as a backend's id or a subscription's URI, is in a record. */
export const stored = (lab, ...texts) =>
  untilRecords(
    lab,
    (records) => texts.every((text) => holds(records, text)),
    texts.join().slice(0, 100),
  );

export const unstored = (lab, text) =>
  untilRecords(lab, (records) => !holds(records, text), `the removal of "${text}"`);

/** Waits until `count` sessions have a tombstone. */
export const endsStored = (lab, count = 1) =>
  untilRecords(lab, (records) => records.filter(isEnded).length >= count, 'the tombstone');
