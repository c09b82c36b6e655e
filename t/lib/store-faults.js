// What the tests of a Redis that forgets, and of clocks that step, have in common.
import { withAdmin } from './admin.js';
import { waitFor } from './harness.js';
import { gauges } from './prometheus.js';
import { redisRelay } from './redis-relay.js';

export const PREFIX = 'mcp:1:{workers}:';

export const EVICTING = { config: 'maxmemory-policy volatile-lru' };

/** A Redis, a server (a scripted one, or `backend`) and edges with one worker each. */
export async function setUp(lab, { count = 2, store, backend, ...options } = {}) {
  const redis = await lab.redis(store);
  const server = backend ?? (await lab.scripted());
  const all = withAdmin({ servers: [server], redis: redis.patient, workers: 1, ...options });
  const edges = await lab.edges(count, all);
  return { redis, server, edges, options: all };
}

/** The same with two edges: `near` reaches Redis through a relay, and `far` directly. */
export async function setUpRelayed(lab, timeout, settings) {
  const { redis, server, edges, options } = await setUp(lab, { ...settings, count: 1 });
  const relay = await redisRelay(lab, redis);
  const [near] = await lab.edges(1, { ...options, redis: `${relay.url} timeout=${timeout}` });
  return { redis, server, relay, near, far: edges[0] };
}

export const untilKeys = (redis, pattern, count) =>
  waitFor(async () => (await redis.keys(PREFIX + pattern)).length === count, `${count} ${pattern}`);

/** Deletes keys as an eviction would. */
export async function evict(redis, ...patterns) {
  const keys = await Promise.all(patterns.map((pattern) => redis.keys(PREFIX + pattern)));
  await redis.command('DEL', ...keys.flat());
}

export const untilMetric = (edge, name, value) =>
  waitFor(async () => (await gauges(edge))(name) === value, `${name} to be ${value}`);

export const deleted = (server) => server.deletes().map(({ session }) => session);
