// An edge answers first and writes to Redis afterwards. A test waits for that write before it turns
// to another edge. In a lab without Redis there is nothing to wait for.
import { Redis } from './redis.js';
import { waitFor } from './util.js';

// See docs/internals/formats.md.
const isEnded = (record) => record.charCodeAt(1) === 3;
const credentialsOf = (records) => records.map((record) => record.slice(61, 77)).join();

async function until(lab, condition, what) {
  const redis = lab.services.find((service) => service instanceof Redis);
  if (redis) await waitFor(() => condition(redis), `${what} in Redis`);
}

function untilRecords(lab, condition, what) {
  const met = async (redis) => {
    const keys = await redis.keys('mcp:1:*:s:*');
    return keys.length && condition((await redis.command('MGET', ...keys)).filter(Boolean));
  };
  return until(lab, met, what);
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

/** Makes a call with a new token in the only session, and waits until its record knows of that. */
export async function rotated(lab, call) {
  let before;
  await untilRecords(lab, (records) => (before = credentialsOf(records)), 'the record');
  await call();
  await untilRecords(lab, (records) => credentialsOf(records) !== before, 'the new token');
}

/** Waits until the sets with this letter, which count against the clients' caps, hold `count` in all. */
function counted(lab, letter, count) {
  const met = async (redis) => {
    const epoch = await redis.command('HGET', 'mcp:1:{workers}:meta', 'epoch');
    const keys = await redis.keys(`mcp:1:*:${letter}:${epoch}:*`);
    const sizes = await Promise.all(keys.map((key) => redis.command('ZCARD', key)));
    return sizes.reduce((sum, size) => sum + size, 0) === count;
  };
  return until(lab, met, `a count of ${count}`);
}

export const streamsCounted = (lab, count) => counted(lab, 'l', count);

export const noReservations = (lab) => counted(lab, 'r', 0);
