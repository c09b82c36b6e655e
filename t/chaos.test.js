// One short chaos run, and for each of its checks a planted fault that it must find.
import { FINAL, HISTORY, REMAINS, violations } from './chaos/checks.js';
import { Client } from './chaos/clients.js';
import { runChaos } from './chaos/run.js';
import { createWorld } from './chaos/world.js';
import { assert, initialize, Session, test, times, waitFor } from './lib/harness.js';

const CHECKS = { ...HISTORY, ...REMAINS, ...FINAL };

test('every fault in turn loses nothing', { timeout: 150_000 }, async (lab, t) => {
  const run = await runChaos(lab, 2, { pause: 500, idle: 2000 });
  t.diagnostic(run.summary);
  assert.deepEqual(run.violations, []);
});

/** A client, and its session as its server and the other server know it. */
async function opened(world) {
  const client = await Client.open(world, 'planted');
  const { server, session: id } = (await client.call()).result;
  const [home, other] =
    world.servers[0].name === server ? world.servers : world.servers.toReversed();
  return { client, atHome: new Session(home, { id }), atOther: new Session(other, { id }) };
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
