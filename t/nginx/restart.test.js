import { assertFleetRun, fleet, NO_KEEPALIVE as http, SESSIONS } from '../lib/fleet.js';
import { assert, assertNotFound, initialize, test } from '../lib/harness.js';

for (const sdk of ['typescript', 'python']) {
  test(`${sdk}: with Redis, 200 sessions outlive a restart of both edges`, async (lab) => {
    const servers = await fleet();
    const edges = await lab.edges(2, { servers, http, redis: await lab.redis(), workers: 2 });
    const run = lab.load(edges, { sdk, sessions: SESSIONS, calls: 1, hold: 'idle' });
    await run.ready();

    await Promise.all([edges[0].stop(), edges[1].kill()]);
    await Promise.all(edges.map((edge) => edge.start()));
    const report = await run.finish();
    assertFleetRun(report, servers);
    assert.equal(report.succeeded.length, 2 * SESSIONS);
  });
}

test('with Redis, a deleted session stays deleted across a restart', async (lab) => {
  const redis = (await lab.redis()).patient;
  const [edge] = await lab.edges(1, { servers: await fleet(), redis });
  const session = await initialize(edge);
  await session.delete();
  await edge.restart();
  await edge.waitForLog('is up', 2);
  await assertNotFound(await session.call(), 'session_deleted');
});

test('with no Redis, secret file or state path, a restart ends every session', async (lab) => {
  const edge = await lab.edge({ servers: await fleet(), http: 'mcp_state_path off;' });
  const session = await initialize(edge);
  await edge.restart();
  await assertNotFound(await session.call(), 'id_unknown_key');
});

test('sessions outlive a killed worker', async (lab) => {
  const edge = await lab.edge({ servers: await fleet() });
  const session = await initialize(edge);
  const before = await session.whoami();
  await edge.killWorker();
  assert.deepEqual(await session.whoami(), before);
});
