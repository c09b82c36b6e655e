// Two official servers, two edges of two workers each, and Redis under Sentinel.
import { fakeClock } from '../lib/clock.js';
import { gauges, METRICS } from '../lib/prometheus.js';
import { redisRelay } from '../lib/redis-relay.js';
import { sentinelGroup } from '../lib/redis-topologies.js';
import { times, waitFor } from '../lib/util.js';
import { watchRedis } from './sightings.js';

export const STREAM_CAP = 2;

/**
 * For each worker, and more than the streams and the slow calls can hold. It is not in a `zone`,
 * where nginx would count a killed worker's connections for good.
 */
const MAX_CONNS = 6;

/** Each edge reaches Redis through relays of its own, so that it can be cut off alone. */
async function startEdge(lab, name, { servers, nodes, sentinel, idle, recover }, released) {
  const clock = fakeClock(lab);
  const relays = await Promise.all([sentinel, ...nodes].map((node) => redisRelay(lab, node)));
  relays[0].rewrite = (text) =>
    relays.reduce((all, { redis, port }) => all.replace(`\n${redis.port}\r`, `\n${port}\r`), text);

  const edge = await lab.edge({
    ...clock.options,
    name,
    servers: servers.map(({ address }) => `${address} max_conns=${released ? 0 : MAX_CONNS}`),
    released,
    log: ['mcp_queue_time', 'http_x_client', 'http_x_call', 'upstream_bytes_sent'],
    upgradable: true,
    workers: 2,
    redis: `${relays[0].url} sentinel=main timeout=1s`,
    upstream: `mcp_idle_timeout ${idle}ms;
      mcp_max_streams per_server=${STREAM_CAP};
      mcp_recover ${recover ? `on keep=${recover.keep}ms` : 'off'};
      mcp_queue 100;`,
    // With no idle connection to close under a client, a reload excuses no failure.
    server: `keepalive_timeout 0; ${METRICS}`,
    // Every slow call, and many that wait, get their header early.
    location: `mcp_heartbeat 300ms;
      proxy_set_header X-Edge ${name}; proxy_set_header X-Worker $pid;`,
  });
  await edge.waitForLog(/mcp store ".*" is up/);
  const emptyZone = (await gauges(edge))('zone_used_bytes');
  return Object.assign(edge, { relays, emptyZone, clock });
}

/** With `mixed`, the second edge is of the last release. With `evicts`, Redis's policy says so. */
export async function createWorld(lab, { idle, recover, mixed, evicts }) {
  const clocks = [fakeClock(lab), fakeClock(lab)];
  const [servers, group] = await Promise.all([
    times(2, (i) => lab.typescript({ json: i === 1, sessionless: true })),
    sentinelGroup(lab, {
      count: 1,
      envs: clocks.map(({ options }) => options.env),
      args: evicts ? ['--maxmemory-policy', 'volatile-lru'] : [],
    }),
  ]);
  const [sentinel] = group.sentinels;
  const nodes = [group.primary, group.replica];
  nodes.forEach((node, i) => (node.clock = clocks[i]));

  // Failovers happen when the seed says so.
  await sentinel.command('SENTINEL', 'SET', 'main', 'down-after-milliseconds', 120_000);
  await sentinel.command('SENTINEL', 'SET', 'main', 'failover-timeout', 10_000);

  const world = {
    lab,
    idle,
    recover,
    mixed,
    evicts,
    servers,
    nodes,
    sentinel,
    primary: group.primary,
  };
  world.edges = await times(2, (i) => startEdge(lab, `edge${i + 1}`, world, mixed && i === 1));
  world.faults = [];
  world.clients = [];
  world.sightings = watchRedis(world);
  return world;
}

export const storeIsUp = ({ edges }) =>
  waitFor(
    () => edges.every((edge) => / is up/.test(edge.errorLog(/mcp store ".*" is /).at(-1))),
    'every edge to reach Redis',
    45_000,
  );
