// One short chaos run, and for each of its checks a planted fault that it must find.
import { cancelledCalls, FINAL, HISTORY, REMAINS, violations } from './checks.js';
import { Client } from './clients.js';
import { excuseFailure, excuseLeak } from './excuses.js';
import { inflict, LOAD_FAULTS } from './faults.js';
import { runChaos } from './run.js';
import { createWorld } from './world.js';
import { assert, initialize, Session, sleep, test, times, waitFor } from '../lib/harness.js';
import { gauges } from '../lib/prometheus.js';
import { readText } from '../lib/util.js';

const CHECKS = { ...HISTORY, ...REMAINS, ...FINAL };

test('every fault in turn loses nothing', { timeout: 240_000 }, async (lab, t) => {
  const run = await runChaos(lab, 2, { pause: 500, idle: 2000 });
  t.diagnostic(run.summary);
  if (run.violations.length) t.diagnostic(readText(`${lab.dir}/history.json`));
  assert.deepEqual(run.violations, []);
});

/** A client, and its session as its server and the other server know it. */
async function opened(world, options) {
  const client = await Client.open(world, 'planted', options);
  const { server, session: id } = (await client.call()).result;
  const [home, other] =
    world.servers[0].name === server ? world.servers : [...world.servers].reverse();
  return { client, home, atHome: new Session(home, { id }), atOther: new Session(other, { id }) };
}

/** Each plants a fault, and returns what the check must say of it. */
const PLANTS = {
  async leakedSlots({ primary, servers: [server] }) {
    const key = `mcp:1:{workers}:slots:${server.address}`;
    await primary.command('HSET', key, 'f'.repeat(32), `${Date.now() + 3_600_000} 1 0 0`);
    return `${server.name} takes only 1 streams`;
  },

  async immortalKeys({ primary }) {
    await primary.command('SET', 'mcp:1:{workers}:s:planted', '');
    return 's:planted never expires';
  },

  async leakedSessions({ servers: [server] }) {
    return `${(await initialize(server)).id} of undefined is still on ${server.name}`;
  },

  /** Open streams keep these sessions in the zone. */
  async leakedMemory({ edges: [edge] }) {
    await times(20, async () => (await initialize(edge)).listen(), 1);
    return `${edge.name} holds`;
  },

  async wrongServer(world) {
    const { atOther } = await opened(world);
    await atOther.call();
    return `${atOther.id}, which is not its own`;
  },

  async ranTwice(world) {
    const { client } = await opened(world);
    await times(2, () => client.call(0, 'repeated'), 1);
    return 'repeated ran more than once';
  },

  /** The call is cancelled in the queue, and then given to its server. */
  async ranCancelled(world) {
    const { client, atHome, home } = await opened(world, { edges: [world.edges[0]] });
    await home.control('refuse');
    const unsent = () => cancelledCalls(world).find(({ sent }) => !sent);
    const cancelling = (async () => {
      while (!unsent()) await client.cancel(0, 500);
    })();
    const { tag } = await waitFor(unsent, 'a call to be cancelled unsent');
    await home.control('accept');
    await cancelling;
    assert.deepEqual(CHECKS.ranCancelled(world), []);
    await atHome.call('sleep', { ms: 0, tag });
    return `${tag} was cancelled unsent, and ran`;
  },

  async reapedInUse(world) {
    const { client, atHome } = await opened(world);
    await atHome.delete();
    return `${atHome.id} of ${client.name} was deleted`;
  },

  async failedCalls(world) {
    const { client, atHome } = await opened(world);
    await atHome.delete();
    await client.call();
    return `${client.name} failed to call`;
  },

  /** Its calls outlast the test and keep every connection, so no plant can follow. */
  async lastingBacklog(world) {
    const fault = { start: Date.now(), end: Infinity };
    world.faults.push(fault);
    await LOAD_FAULTS.burst(world, { between: () => 600_000, pick: ([edge]) => edge }, fault, 2000);
    assert.ok(fault.left.queued > 0);
    return `${world.edges[0].name} did not clear`;
  },
};

test('each check finds a planted fault', async (lab, t) => {
  assert.deepEqual(Object.keys(PLANTS).sort(), Object.keys(CHECKS).sort());

  const world = await createWorld(lab, { idle: 60_000, recover: false });
  await (await opened(world)).client.leave({ terminate: true });
  await waitFor(async () => !(await violations(world, REMAINS)).length, 'nothing to be left');
  assert.deepEqual(await violations(world, CHECKS), []);

  for (const [name, plant] of Object.entries(PLANTS)) {
    await t.test(name, async () => {
      const expected = await plant(world);
      const found = await CHECKS[name](world, 2000);
      assert.ok(
        found.some((text) => text.includes(expected)),
        `"${expected}" is not among ${JSON.stringify(found)}`,
      );
    });
  }
});

/** Faults without pauses, which strike the first edge. */
const strike = (world, ...names) =>
  inflict(world, { between: () => 0, pick: ([first]) => first }, names, 0);

/** An edge that fails to write back, for no reason that the checks know of. */
const silence = (edge) => edge.relays.forEach((relay) => relay.cut());

/**
 * Each makes Redis lose a session that `open(edges)` starts on the first of these edges, and returns
 * the checks that must then object to its leftover and to a 404 for it.
 */
const LOSSES = {
  async 'its only edge is killed, and Redis wiped'(world, open) {
    silence(world.edges[1]);
    await open([world.edges[0]]);
    await strike(world, 'killEdge', 'wipeRedis');
    return [];
  },

  async 'another edge writes it back, with its initialize body'(world, open) {
    const sighting = await open(world.edges);
    await strike(world, 'killEdge', 'wipeRedis');
    await waitFor(() => sighting().seen > world.faults.at(-1).end, 'the write-back');
    return ['leakedSessions', 'failedCalls'];
  },

  async 'another edge fails to write it back'(world, open) {
    await open(world.edges);
    silence(world.edges[1]);
    await strike(world, 'killEdge', 'wipeRedis');
    return ['leakedSessions', 'failedCalls'];
  },

  async 'its edge had time to write it back'(world, open) {
    await open([world.edges[0]]);
    silence(world.edges[0]);
    await strike(world, 'wipeRedis');
    await sleep(1500);
    await strike(world, 'killEdge');
    return ['leakedSessions', 'failedCalls'];
  },

  async 'its index is evicted, and its only edge killed'(world, open) {
    silence(world.edges[1]);
    await open([world.edges[0]]);
    silence(world.edges[0]);
    const onlyTheIndex = { between: () => 0, shuffle: () => ['mcp:1:{workers}:seen'] };
    await inflict(world, onlyTheIndex, ['evictKeys'], 0);
    await strike(world, 'killEdge');
    return ['failedCalls'];
  },

  async 'the wipe came before it'(world, open) {
    await strike(world, 'wipeRedis');
    await open([world.edges[0]]);
    await strike(world, 'killEdge');
    await world.primary.command('DEL', ...(await world.primary.keys('mcp:1:{workers}:s:*')));
    return ['leakedSessions', 'failedCalls'];
  },
};

test('a lost record is excused only if no edge could save it', async (lab, t) => {
  const world = await createWorld(lab, { idle: 60_000, recover: { keep: 60_000 } });
  const { deletable, replayable } = world.sightings;
  let client, id;

  async function open([opener, reader = opener]) {
    const recorded = (since = Date.now()) =>
      waitFor(() => replayable[id]?.seen > since, 'its record');

    for (const edge of [opener, reader]) {
      await waitFor(async () => (await gauges(edge))('store_up'));
    }

    // The reader gets the fourth request: before Redis has the record, it would rebuild one.
    client = await Client.open(world, 'planted', { edges: [opener, opener, opener, reader] });
    id = (await client.call()).result.session;
    await recorded();
    await client.call();
    await recorded();
    return () => deletable[id];
  }

  for (const [name, lose] of Object.entries(LOSSES)) {
    await t.test(name, async () => {
      const expected = await lose(world, open);
      const gone = () => replayable[id].missed || replayable[id].seen > world.faults.at(-1).end;
      await waitFor(gone, 'its record to be missed, or to be back');
      client.steps.push({ start: Date.now(), end: Date.now(), error: '404', gone: true });

      const { leakedSessions, failedCalls } = CHECKS;
      const found = await violations(world, { leakedSessions, failedCalls });
      world.edges.forEach((edge) => edge.relays.forEach((relay) => relay.mend()));
      const own = found.filter((text) => text.includes(` ${client.name} `));
      assert.deepEqual(
        own.map((text) => text.split(':')[0]),
        expected,
      );
    });
  }
});

test('a new zone is excused only if Redis never held the record long enough', () => {
  const faults = [
    { emptied: 'edge', start: 1000, end: 1000 },
    { redis: true, loses: true, connected: true, start: 20_000, end: 20_000 },
  ];
  const session = { id: 'id', initialize: { edge: 'edge', time: 0 }, requests: [] };
  const excused = (since, ...earlier) => {
    const deletable = { id: { since, seen: 19_990, missed: 20_040, earlier } };
    return excuseLeak({ faults, sightings: { deletable } }, session);
  };

  assert.ok(excused(18_500));
  assert.ok(excused(18_500, { since: 0, seen: 1500 }));
  assert.equal(excused(0), false);
  assert.equal(excused(17_500), false);
  assert.equal(excused(18_500, { since: 0, seen: 18_000 }), false);
});

test('an edge gets longer to write back only what Redis has held back', () => {
  const session = { id: 'id', initialize: { edge: 'edge', time: 0 }, requests: [] };
  const excused = (asked, emptied, evicts = true) => {
    const faults = [
      { redis: true, loses: true, connected: true, start: 5000, end: 5000 },
      { emptied: 'edge', start: emptied, end: emptied },
    ];
    const deletable = { id: { since: 0, seen: 4990, missed: 5040, earlier: [], asked } };
    return excuseLeak({ faults, evicts, sightings: { deletable } }, session);
  };

  assert.ok(excused(5200, 7000));
  assert.equal(excused(undefined, 7000), false);
  assert.equal(excused(6500, 7000), false);
  assert.equal(excused(5200, 7000, false), false);
  assert.equal(excused(5200, 10_500), false);
});

test('a closing listener excuses only a request that its server never had', () => {
  const excused = (action, { calls = [], requests = [], logged = [], start = 1000 } = {}) => {
    const world = {
      faults: [{ start: 1000, refusing: 1100 }],
      servers: [
        {
          ledger: {
            calls: () => calls,
            requests: () => requests,
            events: () => [],
            live: () => [],
          },
        },
      ],
      edges: [{ accessLog: () => logged }],
    };
    const step = { action, tag: 'tag', reason: 'server_failed', start, end: start + 10 };
    return excuseFailure(world, { name: 'planted' }, step);
  };
  const requests = [{ method: 'DELETE', headers: { 'x-client': 'planted' } }];

  for (const action of ['call', 'cancel', 'delete']) {
    assert.ok(excused(action));
    assert.equal(excused(action, { start: 1200 }), false);
  }
  assert.equal(excused('call', { calls: [{}] }), false);
  assert.ok(excused('cancel', { calls: [{}] }));
  assert.equal(excused('cancel', { calls: [{}], logged: [{}] }), false);
  assert.equal(excused('delete', { requests }), false);
});

test('a call that a DELETE cuts short is excused only if Redis could not know of it', () => {
  const restart = { edge: 'edge', start: 3000, end: 4000 };
  const outage = { redis: true, loses: true, start: 4500, end: 7000 };
  const cutOff = { redis: true, isolated: 'edge', start: 4000, end: 8000 };
  const unlisted = { edge: 'edge', seen: 4490, missed: 4540 };

  const excused = (faults, { idle = 2000, absences = [], deleted = 5700, used = 10 } = {}) => {
    const headers = { 'x-client': 'planted', 'x-edge': 'edge' };
    const request = [
      { time: 0, rpc: 'initialize', headers },
      { time: 5000, rpc: 'tools/call', headers, session: 'id' },
      { time: deleted, method: 'DELETE', headers: {}, session: 'id' },
    ];
    const call = [{ session: 'id', tag: 'tag' }];
    const events = (type) => ({ request, call, open: [{ session: 'id', time: 0 }] })[type] ?? [];
    const ledger = { events, requests: () => request, calls: () => call, live: () => [] };
    const step = { action: 'call', tag: 'tag', reason: 'server_failed', start: 5000, end: 5710 };
    const client = { name: 'planted', steps: [{ start: 0, end: used }, step] };
    const world = { faults, idle, servers: [{ ledger }], sightings: { absences } };
    return excuseFailure(world, client, step);
  };

  assert.ok(excused([restart, outage]));
  assert.ok(excused([outage, cutOff], { absences: [unlisted] }));
  assert.equal(excused([restart]), false);
  assert.equal(excused([outage], { absences: [unlisted] }), false);
  assert.equal(excused([{ ...restart, edge: 'other' }, outage]), false);
  assert.equal(excused([restart, { ...outage, isolated: 'other' }]), false);
  assert.equal(excused([restart, outage], { idle: 5500 }), false);
  assert.equal(excused([restart, outage], { deleted: 6000 }), false);
  assert.equal(excused([restart, outage], { used: 3500 }), false);
  assert.equal(excused([{ ...restart, start: 100, end: 600 }, outage]), false);
  assert.equal(excused([outage, cutOff], { absences: [unlisted], idle: 6000 }), false);
});

test('an early DELETE is excused only while Redis has lost the edge in use', async (lab) => {
  const world = await createWorld(lab, { idle: 60_000, recover: false });
  const { absences } = world.sightings;
  const clients = await times(2, (i) => Client.open(world, 'planted', { edges: [world.edges[i]] }));
  const homes = await times(2, async (i) => (await clients[i].call()).result);
  await waitFor(() => world.sightings.deletable[homes[1].session], 'the records');

  silence(world.edges[1]);
  await strike(world, 'killRedis');
  const absent = () => absences.filter(({ back }) => !back).map(({ edge }) => edge);
  await waitFor(() => absent().join() === world.edges[1].name, 'the other edge to be back');
  await sleep(300); // a DELETE may be this far behind the decision to send it
  for (const { server, session: id } of homes) {
    await new Session(
      world.servers.find(({ name }) => name === server),
      { id },
    ).delete();
  }
  world.faults.at(-1).end = Date.now(); // however long that took, the fault still counts

  const reaped = (await CHECKS.reapedInUse(world)).map((text) => text.split(' ')[0]);
  assert.deepEqual(reaped, [homes[0].session]);
});
