// The faults. Each undoes itself, and notes in `fault` what the checks need to know of it.
import assert from 'node:assert/strict';
import { gauges } from '../lib/prometheus.js';
import { range, sleep, waitFor } from '../lib/util.js';
import { Client } from './clients.js';

const follow = (node) => `repl-diskless-sync-delay 0\nreplicaof 127.0.0.1 ${node.port}`;

async function promoteReplica(world) {
  const ask = (...words) => world.sentinel.command('SENTINEL', ...words, 'main');
  const replica = world.nodes.find((node) => node !== world.primary);
  const begun = () => ask('FAILOVER').catch((error) => assert.match(error.message, /^NOGOODSLAVE/));
  const done = async () => (await ask('GET-MASTER-ADDR-BY-NAME'))[1] === String(replica.port);
  await waitFor(begun, 'the sentinel to see a sound replica', 30_000);
  await waitFor(done, 'the replica to be promoted', 45_000);
  world.primary = replica;
}

async function stepAndReturn(clock, dice) {
  clock.set(dice.pick([3600, -3600, 20, -20]));
  await sleep(dice.between(500, 2500));
  clock.set(0);
}

export const REDIS_FAULTS = {
  async killRedis({ primary }, dice, fault) {
    fault.loses = true;
    await primary.kill();
    await sleep(dice.between(100, 1500));
    await primary.start({ config: 'repl-diskless-sync-delay 0' });
  },

  async freezeRedis({ primary }, dice) {
    primary.freeze();
    await sleep(dice.between(500, 2500));
    primary.thaw();
  },

  async wipeRedis({ primary }, dice, fault) {
    Object.assign(fault, { loses: true, connected: true });
    await primary.command('FLUSHALL');
  },

  /** The old primary either crashes, or goes on taking writes that are then lost. */
  async failOver(world, dice, fault) {
    const old = world.primary;
    Object.assign(fault, { loses: true, crash: dice.pick([true, false]) });
    if (fault.crash) await old.kill();
    await promoteReplica(world);
    await sleep(dice.between(0, 1000));
    if (fault.crash) await old.start({ config: follow(world.primary) });
    else await old.command('REPLICAOF', '127.0.0.1', world.primary.port);
  },

  async cutOffEdge({ edges }, dice, fault) {
    const { name, relays } = dice.pick(edges);
    fault.isolated = name;
    relays.forEach((relay) => relay.cut());
    await sleep(dice.between(1000, 5000));
    relays.forEach((relay) => relay.mend());
  },

  /** Any third of the keys, the indexes and the change log included. */
  async evictKeys({ primary }, dice, fault) {
    Object.assign(fault, { loses: true, harmless: true });
    const keys = dice.shuffle((await primary.keys()).sort());
    if (keys.length) await primary.command('DEL', ...keys.slice(0, Math.ceil(keys.length / 3)));
  },

  /** Keys whose time to live the step passes are lost. */
  async stepRedisClock({ primary }, dice, fault) {
    Object.assign(fault, { loses: true, harmless: true });
    await stepAndReturn(primary.clock, dice);
  },
};

export const SERVER_FAULTS = {
  async freezeServer({ servers }, dice) {
    const server = dice.pick(servers);
    server.freeze();
    await sleep(dice.between(500, 2000));
    server.thaw();
  },

  /** The sessions stay, and calls wait in the queue. */
  async refuseConnections({ servers }, dice, fault) {
    await Promise.all(servers.map((server) => server.control('refuse')));
    fault.refusing = Date.now();
    await sleep(dice.between(500, 1500));
    await Promise.all(servers.map((server) => server.control('accept')));
  },
};

/**
 * The sessionless calls of a burst. With all other requests they fit into the queue, so none may be
 * refused. A crowd of sessions would let one kill use up the run's allowance of lost records.
 */
const BURST = 58;

/** Less than the queue's timeout, which would empty any queue. */
const CLEARING = 25_000;

export const LOAD_FAULTS = {
  /** Over twice the requests that one edge has connections for, while the other clients go on. */
  async burst(world, dice, fault, patience = CLEARING) {
    const edge = dice.pick(world.edges.filter(({ options }) => !options.released));
    const ms = dice.between(200, 400);
    const open = (kind) => Client.open(world, kind, { edges: [edge] });
    const crowd = await open('sessionless');
    Object.assign(fault, { flooded: edge.name, crowd: crowd.name });

    // Behind those come a session's call and an initialize.
    const early = await open('burst');
    const visit = async (client) => {
      await client?.call(ms);
      await client?.leave({ terminate: true });
    };
    const visits = [
      ...range(BURST).map(() => crowd.call(ms)),
      visit(early),
      open('burst').then(visit),
    ];
    let busy = visits.length;
    visits.forEach((each) => each.then(() => busy--));

    // The edge may be down.
    const queued = () =>
      gauges(edge).then(
        (gauge) => gauge('queue_length'),
        () => 'unknown',
      );
    await waitFor(async () => !busy && (await queued()) === 0, 'the backlog', patience).catch(
      async () => (fault.left = { busy, queued: await queued() }),
    );
  },
};

export const NGINX_FAULTS = {
  async killWorker({ edges }, dice, fault) {
    const edge = dice.pick(edges);
    Object.assign(fault, { workerOf: edge.name, killed: [dice.pick(edge.workers())] });
    await edge.killWorker(fault.killed[0]);
  },

  async killEdge({ edges }, dice, fault) {
    const edge = dice.pick(edges);
    Object.assign(fault, { edge: edge.name, killed: edge.allWorkers() });
    await edge.kill();
    await sleep(dice.between(0, 1500));
    await edge.start();
  },

  async reload({ edges }, dice, fault) {
    const edge = dice.pick(edges);
    fault.reloaded = edge.name;
    await edge.reload();
  },
};

/** Each gives an edge a new, empty zone, or moves its clock. */
export const ZONE_FAULTS = {
  async upgradeBinary({ edges }, dice, fault) {
    const edge = dice.pick(edges);
    fault.emptied = edge.name;
    await edge.upgrade();
  },

  async resizeZone({ edges }, dice, fault) {
    const edge = dice.pick(edges);
    fault.emptied = edge.name;
    await edge.reload({ affinity: 'size=15m' });
  },

  stepEdgeClock: ({ edges }, dice) => stepAndReturn(dice.pick(edges).clock, dice),
};

const FAULTS = {
  ...REDIS_FAULTS,
  ...NGINX_FAULTS,
  ...ZONE_FAULTS,
  ...SERVER_FAULTS,
  ...LOAD_FAULTS,
};

/** Causes the named faults one after the other, and adds them to `world.faults`. */
export async function inflict(world, dice, names, longestPause) {
  for (const name of names) {
    await sleep(dice.between(0, longestPause));
    const fault = { name, redis: name in REDIS_FAULTS, start: Date.now(), end: Infinity };
    world.faults.push(fault);
    await FAULTS[name](world, dice, fault);
    fault.end = Date.now();
  }
}
